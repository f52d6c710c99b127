"""What removing the reaper's pods and removing rooms share: read each pod again, revalidate, remove, and record."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from podsteward.clients.deadline import WRAP_UP_SECONDS
from podsteward.clients.kube.client import Kubernetes
from podsteward.clients.kube.transport import ApiStatusError, BudgetExceeded
from podsteward.executors.batches import OutcomeRecorder, in_parallel, writing
from podsteward.model.kinds import PODS
from podsteward.model.operation import Outcome, RemovePods, RemoveRooms, Result, Target
from podsteward.model.pod import Pod
from podsteward.rules.reaper.state import room_key
from podsteward.runtime import clock
from podsteward.store.control import PauseRepository
from podsteward.store.heartbeats import HeartbeatRepository

BATCH_SIZE = 100  # a pause, or the end of the function's time, takes effect between batches

FreshPod = tuple[Target, Pod]  # the pod as it has just been read again
Revalidate = Callable[[Sequence[FreshPod]], Mapping[str, str]]  # gives the UID of each pod that must stay, and why
AfterBatch = Callable[[Sequence[Outcome]], None]  # is also called when a transient error cut the batch short
CHANGED = "the pod has changed since it was checked"


@dataclass(frozen=True)
class RemovalOptions:
    evict: bool = False
    grace_seconds: int | None = None
    force: bool = False  # delete a terminating pod at once


@dataclass(frozen=True)
class PodRemover:
    kubernetes: Kubernetes
    recorder: OutcomeRecorder
    pause: PauseRepository
    heartbeats: HeartbeatRepository
    seconds_left: Callable[[], float]

    def reading_with(self, kubernetes: Kubernetes) -> "PodRemover":
        return dataclasses.replace(self, kubernetes=kubernetes)

    def remove(
        self,
        operation: RemovePods | RemoveRooms,
        options: RemovalOptions,
        revalidate: Revalidate,
        after_batch: AfterBatch = lambda outcomes: None,
    ) -> list[Outcome]:
        """Every target's outcome. A second delivery takes up only the pods that have no final outcome yet."""
        uids = {target.uid for target in operation.targets}  # the history also has the operation's notices
        earlier = {outcome.uid: outcome for outcome in self.recorder.earlier(operation) if outcome.uid in uids}
        removal = _Removal(self.kubernetes, self.recorder, self.heartbeats, operation, options, earlier)
        waiting = [target for target in operation.targets if removal.is_open(target)]
        while waiting:
            if why := self.why_stop(operation):
                removal.record([removal.not_removed(target, Result.SKIPPED, why) for target in waiting])
                break
            removal.run_batch(waiting[:BATCH_SIZE], revalidate, after_batch)
            waiting = waiting[BATCH_SIZE:]
        return list(removal.outcomes.values())

    def why_stop(self, operation: RemovePods | RemoveRooms) -> str | None:
        if self.seconds_left() < WRAP_UP_SECONDS:
            return "the function ran out of time; the next cycle plans it again"
        pauses = self.pause.all(clock.now())
        return pauses.get("") or (pauses.get(operation.source) if isinstance(operation, RemovePods) else None)


@dataclass
class _Removal:
    kubernetes: Kubernetes
    recorder: OutcomeRecorder
    heartbeats: HeartbeatRepository
    operation: RemovePods | RemoveRooms
    options: RemovalOptions
    outcomes: dict[str, Outcome]  # by UID, with those of earlier deliveries

    def is_open(self, target: Target) -> bool:
        return target.uid not in self.outcomes or self.outcomes[target.uid].result is Result.UNCONFIRMED

    def run_batch(self, targets: Sequence[Target], revalidate: Revalidate, after_batch: AfterBatch) -> None:
        read, read_error = in_parallel(self._read, targets)
        settled = [item for item in read if isinstance(item, Outcome)]
        found = [item for item in read if not isinstance(item, Outcome)]

        in_use = self._rooms_in_use(found)
        blocked = revalidate(found) if found else {}
        skipped = [
            self._outcome(target, Result.SKIPPED, blocked[pod.uid]) for target, pod in found if pod.uid in blocked
        ]
        going = [(target, pod) for target, pod in found if pod.uid not in blocked]

        intents = [self._outcome(target, Result.UNCONFIRMED, "a request may have been sent") for target, _ in going]
        self.record(settled + skipped, intents)
        # A report is recorded before it is on the pod, so the pod's resourceVersion does not show the latest one.
        now_in_use = self._rooms_in_use(going) - in_use
        answered, remove_error = in_parallel(partial(self._remove, now_in_use=now_in_use), going)

        def save() -> None:
            self.record(answered)
            after_batch(settled + skipped + answered)

        self.recorder.finish_batch(save, skipped + answered, remove_error)
        if read_error:
            raise read_error

    def record(self, outcomes: Sequence[Outcome], intents: Sequence[Outcome] = ()) -> None:
        self.recorder.record(self.operation, outcomes, intents)
        self.outcomes |= {outcome.uid: outcome for outcome in outcomes}

    def not_removed(self, target: Target, result: Result, detail: str) -> Outcome:
        """The outcome when this delivery removes nothing. An earlier delivery's request may have removed the pod."""
        if target.uid in self.outcomes:
            return self._outcome(target, Result.UNCONFIRMED, f"a request may have been sent, and now {detail}")
        return self._outcome(target, result, detail)

    def _read(self, target: Target) -> FreshPod | Outcome:
        try:
            pod = self.kubernetes.get(PODS, target.name, target.namespace)
        except ApiStatusError as error:
            return self.not_removed(target, Result.REFUSED, error.message)
        if pod is None:
            return self.not_removed(target, Result.GONE, "the pod is gone")
        if pod.uid != target.uid:
            return self.not_removed(target, Result.REPLACED, "another pod has its name")
        if pod.terminating and not self.options.force:
            return self.not_removed(target, Result.GONE, "the pod is already terminating")
        return target, pod

    def _rooms_in_use(self, found: Sequence[FreshPod]) -> set[str]:
        """The UIDs of the pods that are rooms, and are in use by their last report."""
        rooms = {room: pod.uid for _, pod in found if (room := room_key(pod))}
        return {rooms[room] for room, report in self.heartbeats.last_reports(rooms).items() if report.in_use}

    def _remove(self, found: FreshPod, now_in_use: Set[str]) -> Outcome:
        (target, pod), options = found, self.options
        if pod.uid in now_in_use:
            return self.not_removed(target, Result.SKIPPED, "the room has just reported that it is in use")
        # A delete fails if the pod has changed since it was judged. The eviction of an unready pod does not, and that
        # of a Ready one still spends a disruption of its PDB. So the pod is read once more, just before the request.
        if options.evict and not pod.terminating:
            if isinstance(last := self._read(target), Outcome):
                return last
            if last[1].metadata.resource_version != pod.metadata.resource_version:
                return self.not_removed(target, Result.SKIPPED, CHANGED)
        try:
            with writing():
                if pod.terminating:
                    self.kubernetes.delete(PODS, pod, grace_seconds=0)
                elif options.evict:
                    self.kubernetes.evict(pod, options.grace_seconds)
                else:
                    self.kubernetes.delete(PODS, pod, options.grace_seconds)
        except ApiStatusError as error:
            if error.status == 404:
                return self.not_removed(target, Result.GONE, "the pod is gone")
            if error.status == 409:
                return self.not_removed(target, Result.SKIPPED, CHANGED)
            refusal = self._outcome(target, Result.REFUSED, error.message)
            return replace(refusal, by_budget=isinstance(error, BudgetExceeded))
        finalizers = ", ".join(pod.metadata.finalizers)
        if pod.terminating and finalizers:
            return self._outcome(target, Result.FINALIZER, f"held by the finalizer {finalizers}")
        how = "deleted by force" if pod.terminating else "evicted" if options.evict else "deleted"
        detail = f"{how}; waits for the finalizer {finalizers}" if finalizers else how
        return self._outcome(target, Result.REMOVED, detail)

    def _outcome(self, target: Target, result: Result, detail: str) -> Outcome:
        return Outcome.of(self.operation, target, result, detail, clock.now())
