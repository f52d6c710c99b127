"""The table of guards, and the limiter that applies it to one policy's candidates.

A guard is a function with one entry in `GUARDS`. The plan, `explain` and the executor all read that table.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property, lru_cache

from podsteward.model.durations import show_duration, show_time
from podsteward.model.kinds import BUDGETS, Node
from podsteward.model.operation import MAX_TARGETS, Reason
from podsteward.model.pod import Pod
from podsteward.model.snapshot import NOT_READ, Lookup, Needs, ObjectRef, Reach, Snapshot
from podsteward.model.text import count
from podsteward.model.windows import Windows
from podsteward.rules.reaper.conditions.results import VALUE_ERRORS, RuleResults, cannot_judge
from podsteward.rules.reaper.guards.loop import LoopGuard, can_loop
from podsteward.rules.reaper.guards.mass_match import MassMatchGuard
from podsteward.rules.reaper.guards.notice import NOTICE, notice_block_reason
from podsteward.rules.reaper.guards.pdb import budgets_over, charged_for, pdb_block_reason
from podsteward.rules.reaper.guards.workload import Health, WorkloadGuard, health_of, is_serving, workload_of
from podsteward.rules.reaper.schedule import Schedule
from podsteward.rules.reaper.state import Notice, OwnerState, PlanInput, UnreadState

_CAP_GROUPS: dict[str, Callable[[Pod], str]] = {
    "cycle": lambda pod: "this cycle",
    "namespace": lambda pod: f"the namespace {pod.namespace}",
    "node": lambda pod: pod.spec.node_name and f"the node {pod.spec.node_name}",
    "owner": workload_of,
}


@dataclass(frozen=True)
class Cap:
    per: str  # cycle, namespace, node or owner
    limit: int
    setting: str  # what the message tells the user to raise
    counts_finished: bool = True

    def group(self, pod: Pod) -> str:
        """What this pod would count against; empty if the cap does not apply to it."""
        return _CAP_GROUPS[self.per](pod) if self.counts_finished or not pod.finished else ""


OPERATION_SIZE = Cap("cycle", MAX_TARGETS, "the size limit of an operation; the rest waits for the next cycle")


@dataclass(frozen=True)
class Guards:
    """One policy's settings for the guards."""

    pdb: bool  # PDBs bind a policy that evicts, and not one that deletes
    caps: tuple[Cap, ...] = ()
    workload: WorkloadGuard | None = None
    loop: LoopGuard | None = None
    mass_match: MassMatchGuard | None = None
    windows: Windows | None = None
    run_duration: timedelta | None = None
    notice: timedelta | None = None
    revalidating: bool = False  # leave out the guards that the executor does not repeat

    @cached_property
    def active(self) -> list["Guard"]:
        return [guard for guard in GUARDS if guard.enabled(self) and (guard.revalidated or not self.revalidating)]

    def keep_state_of(self, pod: Pod) -> bool:
        """Whether a guard reads the state of this pod's workload."""
        return pod.controller is not None and any(guard.remember and guard.applies_to(pod) for guard in self.active)


@dataclass(frozen=True)
class PolicyHolds:
    """What the guards know about the whole policy before a pass. The executor has none of it."""

    first_seen: datetime | None = None  # the first cycle with the present settings
    refused: Mapping[str, datetime] = field(default_factory=dict)  # by the pod's UID
    mass_match: str | None = None


@dataclass
class CycleUsage:
    """What all policies together have chosen in this cycle."""

    victims: list[Pod] = field(default_factory=list)  # in order
    chosen_by: dict[str, str] = field(default_factory=dict)  # each pod's key, and its policy
    budgets_spent: Counter[str] = field(default_factory=Counter)
    ready_chosen: Counter[str] = field(default_factory=Counter)  # by workload
    destinations: dict[str, Node] = field(default_factory=dict)  # by the key of a pod that a strategy moves

    def copy(self) -> "CycleUsage":
        return CycleUsage(**{name: value.copy() for name, value in vars(self).items()})


@dataclass
class Candidate:
    pod: Pod
    results: RuleResults
    holds: list[Reason] = field(default_factory=list)  # from the guards that have run so far


@dataclass
class DisruptionLimiter:
    """Applies one policy's guards, and counts the pods that the policy chooses."""

    policy: str
    guards: Guards
    schedule: Schedule
    inputs: PlanInput
    usage: CycleUsage
    held: PolicyHolds

    def __post_init__(self) -> None:
        self.caps_used: Counter[tuple[Cap, str]] = Counter()
        self.stopped: dict[str, str] = {}  # the workloads that the loop guard has given up on, and its message
        self.alerts: list[Reason] = []
        self.unread: dict[ObjectRef, None] = {}  # an ordered set of what the guards need, and the snapshot lacks
        self.unread_state = UnreadState()
        self.notices: Mapping[str, Notice] = self.inputs.state.notices.get(self.policy, {})  # by the pod's UID
        self._health: dict[tuple[str, bool], Health] = {}
        self._shared = lru_cache(256)(Reason)  # thousands of pods may be held for one reason

    def holds(self, candidate: Candidate) -> Sequence[Reason]:
        """Everything that keeps this pod for a later cycle."""
        if other := self.usage.chosen_by.get(candidate.pod.key):
            return [Reason("other-policy", f"the policy {other} removes it in this cycle")]
        for guard in self.guards.active:
            try:
                found = guard.check(candidate, self) if guard.applies_to(candidate.pod) else None
            except VALUE_ERRORS as error:
                found = cannot_judge(error).why()
            if found:
                pairs = [(guard.code, found)] if isinstance(found, str) else found
                candidate.holds += [self._shared(code, message) for code, message in pairs]
        return tuple(candidate.holds)

    def admit(self, pod: Pod) -> None:
        """Count a pod that goes. Protected and held pods use no cap and no budget."""
        self.usage.victims.append(pod)
        self.caps_used.update((cap, cap.group(pod)) for cap in (*self.guards.caps, OPERATION_SIZE))
        self.usage.chosen_by[pod.key] = self.policy
        # No PDB refuses a delete, but a delete still leaves less budget for another policy's evictions.
        self.usage.budgets_spent.update(budget.key for budget in charged_for(pod, self.inputs.snapshot))
        if is_serving(pod):
            self.usage.ready_chosen[workload_of(pod)] += 1

    def look_up(self, ref: ObjectRef) -> Lookup:
        """Find an object in the snapshot. If that gives an error, the guard must hold the pod."""
        lookup = self.inputs.snapshot.look_up(ref)
        if lookup is NOT_READ:
            self.unread[ref] = None
        elif lookup.error and all(alert.code != "unreadable" for alert in self.alerts):
            self.alerts.append(Reason("unreadable", f"some pods are held, because a read failed: {lookup.error}"))
        return lookup

    def health(self, workload: str, *, ask_controllers: bool = True) -> Health:
        if (key := (workload, ask_controllers)) not in self._health:
            self._health[key] = health_of(workload, self.inputs, self.look_up if ask_controllers else None)
        return self._health[key]

    @cached_property
    def closed_window(self) -> str | None:
        why = self.guards.windows.block_reason(self.inputs.now) if self.guards.windows else None
        return f"{why}, and the schedule {self.schedule.text} must fall in one" if why and self.schedule.cron else why


def _run_duration(candidate: Candidate, limiter: DisruptionLimiter) -> str | None:
    start, duration = limiter.held.first_seen, limiter.guards.run_duration
    if not (start and duration) or limiter.inputs.now <= start + duration:
        return None
    span = f"{show_duration(duration)} ended at {show_time(start + duration)}"
    return f"RUN_DURATION of {span}; a change to any reaper setting starts it again"


def _finalizer(candidate: Candidate, limiter: DisruptionLimiter) -> str | None:
    if candidate.pod.terminating and (names := candidate.pod.metadata.finalizers):
        return f"the finalizer {', '.join(names)} holds it, so deleting has no effect; its controller must remove it"
    return None


def _refused(candidate: Candidate, limiter: DisruptionLimiter) -> str | None:
    time = limiter.held.refused.get(candidate.pod.uid)
    return f"Kubernetes refused its removal at {show_time(time)}, so other pods go first" if time else None


def _notice(candidate: Candidate, limiter: DisruptionLimiter) -> str | None:
    assert limiter.guards.notice
    return notice_block_reason(limiter.guards.notice, limiter.notices.get(candidate.pod.uid), limiter.inputs.now)


def _pdb(candidate: Candidate, limiter: DisruptionLimiter) -> str | None:
    return pdb_block_reason(candidate.pod, limiter.inputs.snapshot, limiter.usage.budgets_spent)


def _pdb_note(pod: Pod, guards: Guards, snapshot: Snapshot) -> str:
    allowed = [f"{budget.key} allows {budget.status.disruptions_allowed}" for budget in budgets_over(pod, snapshot)]
    return (", ".join(allowed) or "no PDB selects the pod") if guards.pdb else "the policy deletes"


def _loop(candidate: Candidate, limiter: DisruptionLimiter) -> str | None:
    pod, guard, now = candidate.pod, limiter.guards.loop, limiter.inputs.now
    state = limiter.inputs.state.owners.get(workload_of(pod))
    if not (guard and state and can_loop(pod, candidate.results)):
        return None
    message = guard.block_reason(pod, state, now)
    if message and guard.is_stopped(pod, state, now):
        limiter.stopped[workload_of(pod)] = message
    return message


def _remember_round(candidate: Candidate, limiter: DisruptionLimiter, state: OwnerState) -> OwnerState:
    if (guard := limiter.guards.loop) and can_loop(candidate.pod, candidate.results):
        return guard.after_removal(candidate.pod, state, limiter.inputs.now)
    return state


def _caps(candidate: Candidate, limiter: DisruptionLimiter) -> list[tuple[str, str]]:
    return [
        (f"cap-{cap.per}", f"{group} has reached its cap of {count(cap.limit, 'pod')} ({cap.setting})")
        for cap in (*limiter.guards.caps, OPERATION_SIZE)
        if (group := cap.group(candidate.pod)) and limiter.caps_used[cap, group] >= cap.limit
    ]


def _cap_codes(guards: Guards) -> dict[str, bool]:
    return {f"cap-{per}": any(cap.per == per for cap in guards.caps) for per in _CAP_GROUPS}


def _workload(candidate: Candidate, limiter: DisruptionLimiter) -> str | None:
    assert limiter.guards.workload
    workload = workload_of(candidate.pod)
    health = limiter.health(workload, ask_controllers=not candidate.holds)
    return limiter.guards.workload.block_reason(candidate.pod, health, limiter.usage.ready_chosen[workload])


def _unread_state(candidate: Candidate, limiter: DisruptionLimiter) -> str | None:
    state = limiter.inputs.state
    if not state.live or (workload := workload_of(candidate.pod)) in state.owners:
        return None
    if not limiter.guards.keep_state_of(candidate.pod):
        return None
    limiter.unread_state.workloads.add(workload)
    return "the state of its workload has not been read yet"


def _remember_replicas(candidate: Candidate, limiter: DisruptionLimiter, state: OwnerState) -> OwnerState:
    return limiter.health(workload_of(candidate.pod)).after_removal(candidate.pod, state, limiter.inputs.now)


@dataclass(frozen=True)
class Guard:
    code: str
    # Why the pod must wait, if it must. A guard that has several codes gives pairs of a code and a message.
    check: Callable[[Candidate, DisruptionLimiter], str | list[tuple[str, str]] | None]
    enabled: Callable[[Guards], object] = lambda guards: True
    needs: Needs = field(default_factory=Needs)
    live_only: bool = False  # it ignores finished pods
    serving_only: bool = False  # it ignores all but a workload's Ready pods
    revalidated: bool = True  # the executor checks it again
    # What the executor stores about the pod's workload before it removes the pod.
    remember: Callable[[Candidate, DisruptionLimiter, OwnerState], OwnerState] | None = None
    # For `explain`, when the guard does not hold the pod: the codes to list, if not `code`, and a note beside them.
    listed: Callable[[Guards], dict[str, bool]] | None = None
    note: Callable[[Pod, Guards, Snapshot], str] = lambda pod, guards, snapshot: ""

    def applies_to(self, pod: Pod) -> bool:
        return is_serving(pod) if self.serving_only else not (self.live_only and pod.finished)


# Reasons come in this order. The workload guard is late, so that only pods that no other guard holds cost a read.
GUARDS = [
    Guard("paused", lambda candidate, limiter: limiter.inputs.state.why_paused(limiter.policy), revalidated=False),
    Guard("time-window", lambda candidate, limiter: limiter.closed_window, lambda guards: guards.windows),
    Guard("run-duration", _run_duration, lambda guards: guards.run_duration, revalidated=False, listed=lambda _: {}),
    Guard(
        "mass-match",
        lambda candidate, limiter: limiter.held.mass_match,
        lambda guards: guards.mass_match,
        Needs(reach=Reach.SCOPE),
        live_only=True,
        revalidated=False,
    ),
    Guard("finalizer", _finalizer, listed=lambda _: {}),
    Guard("refused", _refused, revalidated=False, listed=lambda _: {}),
    Guard(NOTICE, _notice, lambda guards: guards.notice, listed=lambda guards: {NOTICE: True} if guards.notice else {}),
    Guard("pdb", _pdb, lambda guards: guards.pdb, Needs((BUDGETS,)), live_only=True, revalidated=False, note=_pdb_note),
    Guard("loop", _loop, lambda guards: guards.loop, live_only=True, remember=_remember_round),
    Guard("cap", _caps, revalidated=False, listed=_cap_codes),
    Guard(
        "workload",
        _workload,
        lambda guards: guards.workload,
        Needs(reach=Reach.NAMESPACE),
        live_only=True,
        serving_only=True,
        remember=_remember_replicas,
    ),
    # After the workload guard, so that one round reads both a workload's controllers and its state.
    Guard("unread", _unread_state, lambda guards: guards.loop or guards.workload, listed=lambda _: {}),
]
