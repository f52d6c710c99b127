"""Removing an operation's pods, for the reaper and for rooms alike: read again, check again, remove, record."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from podsteward.clients.kube.transport import ApiStatusError
from podsteward.executors.consumer import WRAP_UP_SECONDS, finish_batch, in_parallel, writing
from podsteward.model.kinds import PODS
from podsteward.model.operation import Outcome, RemovePods, RemoveRooms, Result, Target
from podsteward.model.pod import Pod
from podsteward.runtime import clock
from podsteward.runtime.bootstrap import Invocation
from podsteward.runtime.logging import log
from podsteward.runtime.pause import why_paused

BATCH_SIZE = 100  # a pause, or the end of the function's time, takes effect between batches

FreshPod = tuple[Target, Pod]


@dataclass(frozen=True)
class RemovalOptions:
    evict: bool = False
    grace_seconds: int | None = None
    force: bool = False  # delete a terminating pod at once


class Revalidator(Protocol):
    def block_reasons(self, found: Sequence[FreshPod]) -> Mapping[str, str]:
        """For each of these freshly read pods that must stay after all, its UID and why."""

    def note(self, outcomes: Sequence[Outcome]) -> None:
        """Told how each batch ended, also when a passing fault cut it short."""


def remove_targets(
    invocation: Invocation, operation: RemovePods | RemoveRooms, method: RemovalOptions, check: Revalidator
) -> list[Outcome]:
    """Every target's outcome. A second delivery takes up only the pods that have no final outcome yet."""
    removal = _Removal(invocation, operation, method, check)
    waiting = [target for target in operation.targets if removal.is_open(target)]
    while waiting:
        late = invocation.seconds_left() < WRAP_UP_SECONDS
        if (
            stop := "the function ran out of time; the next cycle plans it again"
            if late
            else why_paused(invocation.stack)
        ):
            removal.record([removal.left_alone(target, Result.SKIPPED, stop) for target in waiting])
            break
        removal.run(waiting[:BATCH_SIZE])
        waiting = waiting[BATCH_SIZE:]
    return list(removal.outcomes.values())


class _Removal:
    def __init__(
        self, invocation: Invocation, operation: RemovePods | RemoveRooms, method: RemovalOptions, check: Revalidator
    ) -> None:
        self._invocation = invocation
        self._kubernetes = invocation.kubernetes
        self._operation = operation
        self._method = method
        self._check = check
        earlier = invocation.stack.history.of_operation(operation.id, operation.created_at)
        self.outcomes = {outcome.uid: outcome for outcome in earlier}

    def is_open(self, target: Target) -> bool:
        return target.uid not in self.outcomes or self.outcomes[target.uid].result is Result.UNCONFIRMED

    def run(self, targets: Sequence[Target]) -> None:
        read, read_fault = in_parallel(self._read, targets)
        settled = [item for item in read if isinstance(item, Outcome)]
        found = [item for item in read if not isinstance(item, Outcome)]
        block_reasons = self._check.block_reasons(found) if found else {}
        skipped = [
            self._outcome(target, Result.SKIPPED, block_reasons[pod.uid])
            for target, pod in found
            if pod.uid in block_reasons
        ]
        going = [(target, pod) for target, pod in found if pod.uid not in block_reasons]
        # Written first, so that a function that dies mid-request leaves no removal unrecorded.
        intents = [self._outcome(target, Result.UNCONFIRMED, "a request may have been sent") for target, _ in going]
        self.record(settled + skipped, intents)
        answered, remove_fault = in_parallel(self._remove, going)

        def remember() -> None:
            self.record(answered)
            self._check.note(settled + skipped + answered)

        finish_batch(self._invocation, remember, skipped + answered, remove_fault)
        if read_fault:
            raise read_fault

    def record(self, outcomes: list[Outcome], intents: Sequence[Outcome] = ()) -> None:
        self._invocation.stack.history.record(self._operation, [*outcomes, *intents])
        for outcome in outcomes:
            self.outcomes[outcome.uid] = outcome
            reasons = [reason.message for reason in outcome.reasons]
            fields = {"pod": outcome.name, "namespace": outcome.namespace, "detail": outcome.detail, "reasons": reasons}
            log.info("pod outcome", extra={"result": outcome.result, **fields})

    def left_alone(self, target: Target, result: Result, detail: str) -> Outcome:
        """The outcome of sending no request now. One sent by an earlier delivery may still have removed the pod."""
        if target.uid in self.outcomes:
            return self._outcome(target, Result.UNCONFIRMED, f"a request may have been sent, and now {detail}")
        return self._outcome(target, result, detail)

    def _read(self, target: Target) -> FreshPod | Outcome:
        try:
            pod = self._kubernetes.get(PODS, target.name, target.namespace)
        except ApiStatusError as refusal:
            return self.left_alone(target, Result.REFUSED, refusal.message)
        if pod is None:
            return self.left_alone(target, Result.GONE, "the pod is gone")
        if pod.uid != target.uid:
            return self.left_alone(target, Result.REPLACED, "another pod has its name")
        if pod.terminating and not self._method.force:
            return self.left_alone(target, Result.GONE, "the pod is already terminating")
        return target, pod

    def _remove(self, found: FreshPod) -> Outcome:
        target, pod = found
        try:
            with writing():
                if pod.terminating:
                    self._kubernetes.delete(PODS, pod, grace_seconds=0)
                elif self._method.evict:
                    self._kubernetes.evict(pod, self._method.grace_seconds)
                else:
                    self._kubernetes.delete(PODS, pod, self._method.grace_seconds)
        except ApiStatusError as refusal:
            if refusal.status == 404:
                return self.left_alone(target, Result.GONE, "the pod is gone")
            if refusal.status == 409:
                return self.left_alone(target, Result.SKIPPED, "the pod has changed since it was checked")
            return self._outcome(target, Result.REFUSED, refusal.message)
        finalizers = ", ".join(pod.metadata.finalizers)
        if pod.terminating and finalizers:
            return self._outcome(target, Result.FINALIZER, f"held by the finalizer {finalizers}")
        how = "deleted by force" if pod.terminating else "evicted" if self._method.evict else "deleted"
        return self._outcome(
            target, Result.REMOVED, f"{how}; waits for the finalizer {finalizers}" if finalizers else how
        )

    def _outcome(self, target: Target, result: Result, detail: str) -> Outcome:
        return Outcome.of(self._operation, target, result, detail, clock.now())
