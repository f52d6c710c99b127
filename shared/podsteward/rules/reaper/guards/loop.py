"""The loop guard: when each replacement is flagged again, back off, and after a few rounds stop."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from msgspec.structs import replace

from podsteward.model.durations import LONGEST, show_time
from podsteward.model.pod import Pod
from podsteward.model.text import count
from podsteward.rules.reaper.conditions.registry import CHAOS
from podsteward.rules.reaper.conditions.results import RuleResults
from podsteward.rules.reaper.guards.workload import workload_of
from podsteward.rules.reaper.state import OwnerState

STOP_LAPSES = timedelta(days=1)  # after the workload's pods were last flagged
TEMPLATES_KEPT = 10


def can_loop(pod: Pod, results: RuleResults) -> bool:
    """Chaos evictions and finished pods do not count towards loop detection."""
    return pod.controller is not None and not (CHAOS.flagged_in(results) or pod.finished or pod.terminating)


def _template(pod: Pod) -> str:
    return pod.labels.get("pod-template-hash") or pod.labels.get("controller-revision-hash", "")


@dataclass(frozen=True)
class LoopGuard:
    """A round removes pods that were there when it began. Their replacements make the next round."""

    rounds: int = 3
    backoff: timedelta = timedelta(minutes=5)  # doubles with each round
    within: timedelta = timedelta(hours=6)  # a replacement that has lasted this long starts the count afresh

    def is_stopped(self, pod: Pod, state: OwnerState, now: datetime) -> bool:
        if state.stopped_at and now - state.stopped_at < STOP_LAPSES and _template(pod) in state.templates:
            return True
        return state.rounds >= self.rounds and self._is_repeat(pod, state, now)

    def block_reason(self, pod: Pod, state: OwnerState, now: datetime) -> str | None:
        workload = workload_of(pod)
        explanation = (
            f"the replacements of {workload} are flagged again after {count(state.rounds, 'round')} of removal"
        )
        if self.is_stopped(pod, state, now):
            return f"{explanation}, so it is left alone; fix it, or run `podsteward resume --owner {workload}`"
        if state.round_active_at and self._is_repeat(pod, state, now):
            wait = min(self.backoff.total_seconds() * 2 ** (state.rounds - 1), LONGEST.total_seconds())
            if now < (until := state.round_active_at + timedelta(seconds=wait)):
                return f"{explanation}; backing off until {show_time(until)} (guards.loop)"
        return None

    def after_removal(self, pod: Pod, state: OwnerState, now: datetime) -> OwnerState:
        if self._is_repeat(pod, state, now):
            return replace(state, rounds=state.rounds + 1, round_started_at=now, round_active_at=now)
        if self._continues(pod, state, now) and not _is_replacement(pod, state, now):
            return replace(state, round_active_at=now)
        # Keep earlier templates too. Otherwise the two templates of a stuck rollout would keep resetting the count.
        templates = tuple(dict.fromkeys((*state.templates, _template(pod))))[-TEMPLATES_KEPT:]
        return replace(state, templates=templates, rounds=1, round_started_at=now, round_active_at=now, stopped_at=None)

    def _continues(self, pod: Pod, state: OwnerState, now: datetime) -> bool:
        last = state.round_active_at
        return last is not None and now - last < self.within and _template(pod) in state.templates

    def _is_repeat(self, pod: Pod, state: OwnerState, now: datetime) -> bool:
        created = pod.metadata.creation_timestamp
        young = created is not None and now - created < self.within
        return young and self._continues(pod, state, now) and _is_replacement(pod, state, now)


def _is_replacement(pod: Pod, state: OwnerState, now: datetime) -> bool:
    created, began = pod.metadata.creation_timestamp, state.round_started_at
    if created is None or began is None or began == now:
        return False
    return created >= began.replace(microsecond=0)  # Kubernetes keeps whole seconds


def reset_loop(state: OwnerState) -> OwnerState:
    return replace(state, rounds=0, round_started_at=None, round_active_at=None, stopped_at=None)
