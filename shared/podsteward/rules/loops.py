"""The loop guard: when each replacement is flagged again, back off, and after a few rounds stop."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from msgspec.structs import replace

from podsteward.model.durations import LONGEST, show_time
from podsteward.model.pod import Pod
from podsteward.model.text import count
from podsteward.rules.memory import OwnerMemory
from podsteward.rules.workloads import workload_of

STOP_LAPSES = timedelta(days=1)  # after the workload's pods were last flagged


def _template(pod: Pod) -> str:
    return pod.labels.get("pod-template-hash") or pod.labels.get("controller-revision-hash", "")


@dataclass(frozen=True)
class LoopGuard:
    """A round removes pods that were there when it began. Their replacements make the next round."""

    rounds: int = 3
    backoff: timedelta = timedelta(minutes=5)  # doubles with each round
    within: timedelta = timedelta(hours=6)  # a replacement that is flagged later than this starts afresh

    def is_stopped(self, pod: Pod, memory: OwnerMemory, now: datetime) -> bool:
        if memory.stopped_at and now - memory.stopped_at < STOP_LAPSES and memory.template == _template(pod):
            return True
        return memory.rounds >= self.rounds and self._is_repeat(pod, memory, now)

    def objection(self, pod: Pod, memory: OwnerMemory, now: datetime) -> str | None:
        workload = workload_of(pod)
        story = f"the replacements of {workload} are flagged again after {count(memory.rounds, 'round')} of removal"
        if self.is_stopped(pod, memory, now):
            return f"{story}, so it is left alone; fix it, or go on with `podsteward resume --owner {workload}`"
        if memory.round_active_at and self._is_repeat(pod, memory, now):
            wait = min(self.backoff.total_seconds() * 2 ** (memory.rounds - 1), LONGEST.total_seconds())
            if now < (until := memory.round_active_at + timedelta(seconds=wait)):
                return f"{story}; backing off until {show_time(until)} (guards.loop)"
        return None

    def after_removing(self, pod: Pod, memory: OwnerMemory, now: datetime) -> OwnerMemory:
        if not self._is_running(pod, memory, now):
            return replace(
                memory, template=_template(pod), rounds=1, round_started_at=now, round_active_at=now, stopped_at=None
            )
        if self._is_repeat(pod, memory, now):
            return replace(memory, rounds=memory.rounds + 1, round_started_at=now, round_active_at=now)
        return replace(memory, round_active_at=now)

    def _is_running(self, pod: Pod, memory: OwnerMemory, now: datetime) -> bool:
        last = memory.round_active_at
        return last is not None and now - last < self.within and memory.template == _template(pod)

    def _is_repeat(self, pod: Pod, memory: OwnerMemory, now: datetime) -> bool:
        created, began = pod.metadata.creation_timestamp, memory.round_started_at
        if not (created and began and self._is_running(pod, memory, now)) or began == now:
            return False
        return created >= began.replace(microsecond=0)  # Kubernetes keeps whole seconds


def forgiven(memory: OwnerMemory) -> OwnerMemory:
    return replace(memory, rounds=0, round_started_at=None, round_active_at=None, stopped_at=None)
