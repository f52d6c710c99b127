"""Writing the notices of an operation: check each pod again, tell its owners, and only then start its time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime

from podsteward.clients.kube.client import Kubernetes
from podsteward.clients.kube.transport import ApiStatusError, NamespaceTerminating
from podsteward.executors.announce import Announcer
from podsteward.executors.batches import OutcomeRecorder, in_parallel
from podsteward.executors.remove import BATCH_SIZE, FreshPod, Revalidate
from podsteward.model.durations import show_time
from podsteward.model.errors import ExternalError
from podsteward.model.kinds import PODS
from podsteward.model.operation import Outcome, RemovePods, Result, Target
from podsteward.model.pod import Pod
from podsteward.model.snapshot import group_by
from podsteward.rules.reaper.policy import Policy
from podsteward.rules.reaper.protections import PREFER_NO_EVICTION
from podsteward.runtime import clock
from podsteward.runtime.logging import log
from podsteward.store.notices import NoticeRepository


@dataclass
class NoticeWriter:
    operation: RemovePods
    policy: Policy
    kubernetes: Kubernetes
    recorder: OutcomeRecorder
    announcer: Announcer
    notices: NoticeRepository
    revalidate: Revalidate
    error: str = ""  # why the first notice that failed for good was not written

    def write(self, why_stop: Callable[[], str | None]) -> None:
        """A second delivery takes up the pods that the history lacks. What is left over, a later cycle plans again."""
        done = {outcome.uid for outcome in self.recorder.earlier(self.operation)}
        waiting = [target for target in self.operation.notices if target.uid not in done]
        for start in range(0, len(waiting), BATCH_SIZE):
            if why := why_stop():
                log.info("notices left for later", pods=len(waiting) - start, why=why)
                return
            self._write_batch(waiting[start : start + BATCH_SIZE])

    def _write_batch(self, targets: Sequence[Target]) -> None:
        assert self.policy.guards.notice
        read, read_error = in_parallel(self._read, targets)
        found = [one for one in read if one]
        blocked, now = self.revalidate(found) if found else {}, clock.now()
        end = now + self.policy.guards.notice
        outcomes = [
            Outcome.of(self.operation, target, Result.NOTICE, self._terms(pod, end), now)
            for target, pod in found
            if pod.uid not in blocked
        ]
        attempts, _ = in_parallel(self._write_event, outcomes)
        written = [outcome for outcome in attempts if outcome.result is Result.NOTICE]

        self.announcer.tell_workloads(written, {pod.uid: pod for _, pod in found})
        self.announcer.tell_bus(self.operation, written, {"notBefore": show_time(end)})
        for alike in group_by(written, lambda outcome: outcome.detail).values():
            self.announcer.tell_channels(self.operation, alike, self.policy.notify.channel, part=alike[0].uid)
        # This comes after all the telling. If the function dies before it, the pod is announced again.
        self.notices.add(self.policy, (outcome.uid for outcome in written), clock.now())
        self.recorder.record(self.operation, attempts)
        if read_error:
            raise read_error

    def _read(self, target: Target) -> FreshPod | None:
        try:
            pod = self.kubernetes.get(PODS, target.name, target.namespace)
        except ApiStatusError as error:
            self.error = self.error or str(error)
            return None
        return (target, pod) if pod and pod.uid == target.uid else None

    def _write_event(self, outcome: Outcome) -> Outcome:
        """The Event on the pod is the notice. Without it, the pod's time does not start."""
        try:
            self.recorder.write_event(outcome)
        except NamespaceTerminating:  # it takes no Event, and its owners have asked for all its pods to go
            pass
        except ExternalError as error:  # also one that may pass, since a namespace's webhook can fail for good
            self.error = self.error or str(error)
            target = Target(outcome.namespace, outcome.name, outcome.uid, outcome.reasons, owner=outcome.owner)
            why = f"its notice could not be written: {error}"
            return Outcome.of(self.operation, target, Result.SKIPPED, why, outcome.time)
        return outcome

    def _terms(self, pod: Pod, end: datetime) -> str:
        protections = self.policy.profiles[0].protections
        may_ask = "no-eviction" in protections.enabled and "no-eviction" not in protections.waivers(pod)
        other_way = f"give it the annotation `{PREFER_NO_EVICTION}=true`" if may_ask else "ask whoever owns the policy"
        return (
            f"Removal by this policy can follow from {show_time(end)} on. To keep a pod, end the cause, or {other_way}."
        )
