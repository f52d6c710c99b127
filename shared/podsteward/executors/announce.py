"""Telling a pod's owners of a notice or a removal: an Event on its workload, an event on the bus, and their channel."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from podsteward.clients.aws.eventbridge import EVENT_FORMAT, EventBus
from podsteward.clients.kube.client import Kubernetes
from podsteward.executors.batches import OutcomeRecorder, in_parallel
from podsteward.model.channels import LINE_BYTES, PODS_LISTED, Digest
from podsteward.model.durations import show_time
from podsteward.model.errors import ExternalError
from podsteward.model.kinds import NODES, REPLICA_SETS
from podsteward.model.meta import Json, OwnerReference
from podsteward.model.operation import Outcome, RemovePods, Result
from podsteward.model.pod import Pod
from podsteward.model.projection import NOTHING
from podsteward.model.snapshot import ObjectRef, group_by
from podsteward.model.text import clip
from podsteward.rules.reaper.guards.workload import controller_refs
from podsteward.runtime import clock
from podsteward.runtime.logging import log
from podsteward.runtime.snapshots import LOOKUP_SECONDS, look_up
from podsteward.store import keys
from podsteward.store.channels import Outbox

_DETAIL_TYPES = {Result.NOTICE: "Pod Removal Notice", Result.REMOVED: "Pod Removed"}


@dataclass(frozen=True)
class Announcer:
    kubernetes: Kubernetes
    recorder: OutcomeRecorder
    bus: EventBus
    outbox: Outbox
    cluster: str

    def tell_workloads(self, outcomes: Sequence[Outcome], pods: Mapping[str, Pod]) -> None:
        """An Event on the workload still shows when the pod has gone. `pods` are by UID. A failure is only logged."""
        workloads = self._workloads([pods[outcome.uid] for outcome in outcomes])
        owned = [outcome for outcome in outcomes if outcome.uid in workloads]
        in_parallel(lambda outcome: self.recorder.create_event(outcome, workloads[outcome.uid]), owned)

    def tell_bus(self, operation: RemovePods, outcomes: Sequence[Outcome], more: Json | None = None) -> None:
        """The outcomes have one result. A failure is only logged, since the history is the record."""
        channels = operation.channels
        details = [
            {
                "formatVersion": EVENT_FORMAT,
                "cluster": self.cluster,
                "policy": outcome.source,
                "namespace": outcome.namespace,
                "name": outcome.name,
                "uid": outcome.uid,
                "time": show_time(outcome.time),
                "cycle": outcome.cycle,
                "operation": outcome.operation,
                "detail": outcome.detail,
                "reasons": outcome.reasons,
                "channel": channels.get(outcome.uid),
                **(more or {}),
            }
            for outcome in outcomes
        ]
        try:
            if outcomes:
                self.bus.put(_DETAIL_TYPES[outcomes[0].result], *details)
        except ExternalError as error:
            log.warning("event lost", policy=operation.source, pods=len(outcomes), error=str(error))

    def tell_channels(self, operation: RemovePods, outcomes: Sequence[Outcome], fallback: str, part: str = "") -> None:
        """Leave a digest for each channel, in place of any for the same `part`. The outcomes have one result."""
        channels, digests = operation.channels, {}
        for channel, own in group_by(outcomes, lambda outcome: channels.get(outcome.uid, "")).items():
            if channel:
                is_notice = own[0].result is Result.NOTICE
                digests[keys.outbox_entry(operation.id, channel, part)] = Digest(
                    channel=channel,
                    fallback=fallback,
                    cycle=operation.cycle,
                    policy=operation.source,
                    time=clock.now(),
                    news="notice" if is_notice else "removed",
                    total=len(own),
                    pods=tuple(map(_line, own[:PODS_LISTED])),
                    detail=own[0].detail if is_notice else "",
                )
        self.outbox.add(digests, clock.now())

    def _workloads(self, pods: Sequence[Pod]) -> dict[str, OwnerReference]:
        """Each pod's controller. In place of a ReplicaSet, that is its Deployment, which is what people describe."""
        owners = {pod.uid: pod.controller for pod in pods if pod.controller and pod.controller.kind != NODES.name}
        refs: dict[str, ObjectRef] = {
            pod.uid: ref
            for pod in pods
            for ref in controller_refs(filter(None, [pod.controller]), pod.namespace)
            if ref.kind is REPLICA_SETS
        }
        lookups = look_up(self.kubernetes.projecting(NOTHING), refs.values(), LOOKUP_SECONDS)
        for uid, ref in refs.items():
            references = found.metadata.owner_references if (found := lookups[ref].found) else ()
            owners[uid] = next((one for one in references if one.controller), owners[uid])
        return owners


def _line(outcome: Outcome) -> str:
    why = "; ".join(reason.message for reason in outcome.reasons)
    return f"{outcome.namespace}/{outcome.name}: {clip(why, LINE_BYTES)}"
