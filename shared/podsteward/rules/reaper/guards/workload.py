"""The workload guard: take one replica at a time, wait for its replacement, and keep the last."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from msgspec.structs import replace

from podsteward.model.kinds import REPLICA_SETS, STATEFUL_SETS, Kind
from podsteward.model.meta import OwnerReference
from podsteward.model.pod import Pod
from podsteward.model.snapshot import Snapshot, group_by
from podsteward.rules.reaper.state import OwnerState, PlanInput

IN_FLIGHT = timedelta(minutes=3)  # a pod that is still there this long after its removal was recorded never went
REPLACEMENT_WAIT = timedelta(hours=1)  # for owners whose wanted size we cannot read
SCALABLE: Mapping[str, Kind[Any]] = {kind.name: kind for kind in (REPLICA_SETS, STATEFUL_SETS)}


def workload_of(pod: Pod) -> str:
    """Such as `shop/Deployment/web`; empty for a bare pod. A Deployment's ReplicaSets are one workload."""
    owner = pod.controller
    if owner is None:
        return ""
    suffix = "-" + pod.metadata.labels.get("pod-template-hash", "")
    if owner.kind == "ReplicaSet" and owner.name.endswith(suffix):
        return f"{pod.metadata.namespace}/Deployment/{owner.name.removesuffix(suffix)}"
    return f"{pod.metadata.namespace}/{owner.kind}/{owner.name}"


def _present(snapshot: Snapshot) -> Mapping[str, list[Pod]]:
    """Each workload's pods, less those that have been replaced. A StatefulSet replaces a pod only once it is gone."""

    def counts(pod: Pod) -> bool:
        owner = pod.controller
        return owner is not None and not pod.finished and (not pod.terminating or owner.kind == "StatefulSet")

    return group_by(filter(counts, snapshot.pods), workload_of)


def is_serving(pod: Pod) -> bool:
    """A Job's pods serve nobody, and would each be its last replica."""
    owner = pod.controller
    return owner is not None and owner.kind != "Job" and pod.ready and not pod.terminating and not pod.finished


@dataclass(frozen=True)
class Health:
    replicas: int
    ready: frozenset[str]  # UIDs, less the pods that an executor is removing
    controllers: tuple[OwnerReference, ...]


def _being_removed(state: OwnerState, now: datetime) -> tuple[str, ...]:
    return state.removed if state.removed_at and now - state.removed_at < IN_FLIGHT else ()


def after_removal(pod: Pod, health: Health, state: OwnerState, now: datetime) -> OwnerState:
    removed = tuple(dict.fromkeys((*_being_removed(state, now), pod.uid)))
    return replace(state, removed_at=now, removed=removed, replicas=health.replicas, controllers=health.controllers)


def health_of(workload: str, inputs: PlanInput, *, ask_controllers: bool) -> Health:
    """Count the workload's replicas. Only its controllers know of replicas that have no pod."""
    snapshot, now, state = inputs.snapshot, inputs.now, inputs.state.owners.get(workload, OwnerState())
    pods, leaving = snapshot.derived(_present).get(workload, []), _being_removed(state, now)
    ready = frozenset(pod.uid for pod in pods if is_serving(pod) and pod.uid not in leaving)
    controllers = tuple(sorted({owner for pod in pods if (owner := pod.controller)}, key=lambda owner: owner.name))
    if not all(owner.kind in SCALABLE and snapshot.has(SCALABLE[owner.kind]) for owner in controllers):
        wanted = state.replicas if state.removed_at and now - state.removed_at < REPLACEMENT_WAIT else 0
    elif ask_controllers:
        named = {(owner.kind, owner.name) for owner in controllers + state.controllers if owner.kind in SCALABLE}
        found = (snapshot.get(SCALABLE[kind], name, workload.partition("/")[0]) for kind, name in named)
        wanted = sum(controller.spec.replicas for controller in found if controller)
    else:
        wanted = 0
    return Health(max(len(pods), wanted), ready, controllers)


@dataclass(frozen=True)
class WorkloadGuard:
    max_unavailable: int = 1
    allow_last_replica: bool = False

    def block_reason(self, pod: Pod, health: Health, chosen: int) -> str | None:
        """`chosen` counts the workload's Ready pods that this cycle has already picked."""
        ready = len(health.ready) + (pod.uid not in health.ready) - chosen
        workload = workload_of(pod)
        if health.replicas - ready >= self.max_unavailable:
            counting = ", counting those that this cycle removes" if chosen else ""
            return (
                f"{workload} has {ready} of {health.replicas} replicas Ready{counting}; "
                "the next goes once a replacement is Ready (guards.workload.maxUnavailable)"
            )
        if ready <= 1 and not self.allow_last_replica:
            return f"is the last Ready replica of {workload}; guards.workload.allowLastReplica lets it go"
        return None
