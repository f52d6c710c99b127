"""The workload guard: take one replica at a time, wait for its replacement, and keep the last."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta

from msgspec.structs import replace

from podsteward.model.kinds import CONTROLLER_KINDS
from podsteward.model.meta import OwnerReference
from podsteward.model.pod import Pod
from podsteward.model.snapshot import Lookup, ObjectRef, Snapshot, group_by
from podsteward.rules.reaper.state import OwnerState, PlanInput

IN_FLIGHT = timedelta(minutes=3)  # if a pod is still there this long after its removal was recorded, that failed
REPLACEMENT_WAIT = timedelta(hours=1)  # for owners whose wanted size we cannot read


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
    """Each workload's current pods. A StatefulSet's terminating pods count, since it replaces a pod once it is gone."""

    def counts(pod: Pod) -> bool:
        owner = pod.controller
        return owner is not None and not pod.finished and (not pod.terminating or owner.kind == "StatefulSet")

    return group_by(filter(counts, snapshot.pods), workload_of)


def is_serving(pod: Pod) -> bool:
    """Whether the pod is a Ready replica. A Job's pods are not replicas, or the last could never go."""
    owner = pod.controller
    return owner is not None and owner.kind != "Job" and pod.ready and not pod.terminating and not pod.finished


@dataclass(frozen=True)
class Health:
    replicas: int
    ready: frozenset[str]  # UIDs, without the pods that an executor is removing
    controllers: tuple[OwnerReference, ...]
    unknown: str  # why the wanted number of replicas could not be read, if it could not

    def after_removal(self, pod: Pod, state: OwnerState, now: datetime) -> OwnerState:
        removed = tuple(dict.fromkeys((*_being_removed(state, now), pod.uid)))
        return replace(state, removed_at=now, removed=removed, replicas=self.replicas, controllers=self.controllers)


def controller_refs(owners: Iterable[OwnerReference], namespace: str) -> list[ObjectRef]:
    """Those of the owners that can be asked how many replicas they want."""
    named = sorted({(owner.kind, owner.name) for owner in owners if owner.kind in CONTROLLER_KINDS})
    return [ObjectRef(CONTROLLER_KINDS[kind], name, namespace) for kind, name in named]


def _being_removed(state: OwnerState, now: datetime) -> tuple[str, ...]:
    return state.removed if state.removed_at and now - state.removed_at < IN_FLIGHT else ()


def health_of(workload: str, inputs: PlanInput, look_up: Callable[[ObjectRef], Lookup] | None) -> Health:
    """Count the workload's replicas. With `look_up`, its controllers' `spec.replicas` shows missing pods too."""
    snapshot, now, state = inputs.snapshot, inputs.now, inputs.state.owners.get(workload, OwnerState())
    pods, leaving = snapshot.derived(_present).get(workload, []), _being_removed(state, now)
    ready = frozenset(pod.uid for pod in pods if is_serving(pod) and pod.uid not in leaving)
    controllers = tuple(sorted({owner for pod in pods if (owner := pod.controller)}, key=lambda owner: owner.name))
    kinds = [CONTROLLER_KINDS.get(owner.kind) for owner in controllers]
    wanted, unknown = 0, ""
    if not all(kind and (snapshot.live or snapshot.has(kind)) for kind in kinds):
        wanted = state.replicas if state.removed_at and now - state.removed_at < REPLACEMENT_WAIT else 0
    elif look_up:
        for ref in controller_refs(controllers + state.controllers, workload.partition("/")[0]):
            found, error, _ = look_up(ref)
            wanted += found.spec.replicas if found else 0
            if error:
                unknown = f"the {ref.kind.name} {ref.name} could not be read: {error}"
    return Health(max(len(pods), wanted), ready, controllers, unknown)


@dataclass(frozen=True)
class WorkloadGuard:
    max_unavailable: int = 1
    allow_last_replica: bool = False

    def block_reason(self, pod: Pod, health: Health, chosen: int) -> str | None:
        """`chosen` counts the workload's Ready pods that this cycle has already picked."""
        workload = workload_of(pod)
        if health.unknown:
            return f"the size of {workload} is not known, because {health.unknown}"
        ready = len(health.ready) - chosen
        if pod.uid not in health.ready:  # an earlier delivery recorded its removal, and it is still there
            ready += 1
        if health.replicas - ready >= self.max_unavailable:
            counting = ", counting those that this cycle removes" if chosen else ""
            return (
                f"{workload} has {ready} of {health.replicas} replicas Ready{counting}; "
                "the next goes once a replacement is Ready (guards.workload.maxUnavailable)"
            )
        if ready <= 1 and not self.allow_last_replica:
            return f"is the last Ready replica of {workload}; guards.workload.allowLastReplica lets it go"
        return None
