"""The fleet's next step: add rooms, remove rooms, or wait. It scales the fleet and replaces rooms of old versions."""

import dataclasses
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from msgspec.structs import replace

from podsteward.model.durations import show_duration, show_time
from podsteward.model.operation import MAX_ADDS, MAX_ADDS_FOR_WAITING, Reason
from podsteward.model.text import count
from podsteward.rules.rooms import backoff
from podsteward.rules.rooms.autoscaling import most_rooms, scale_down
from podsteward.rules.rooms.fleet import CHOSEN_AS_DEAD, Add, Fleet, Remove, Step, removal_of
from podsteward.rules.rooms.observe import Room
from podsteward.rules.rooms.scheduler import Scheduler
from podsteward.rules.rooms.service_level import Demand, Estimate, estimate_rooms
from podsteward.rules.rooms.silence import Silence, judge_silence
from podsteward.rules.rooms.state import Phase, Refusals, ScalingState, Trouble

MAX_ADDS_IN_A_ROW = 3
HUNG_ROOMS_NAMED = 3
MASS_SILENCE = "most rooms stopped pinging at once, so none is expired for it; check the rooms API and the network"


@dataclass(frozen=True)
class ScalingInput:
    """Everything besides the rooms that the step depends on."""

    now: datetime
    state: ScalingState = field(default_factory=ScalingState)
    refusals: Refusals = field(default_factory=Refusals)
    since: datetime | None = None  # the switch to this major version, or the start of the deletion
    deleting: bool = False
    paused: str | None = None
    busy: bool = False  # the last operation is unfinished
    offline: bool = False  # a snapshot does not say when a room failed
    waiting: int = 0  # rooms that refused allocations need


@dataclass(frozen=True)
class ScalingPlan:
    fleet: Fleet
    rooms: Sequence[Room]
    step: Step | None
    phase: Phase
    summary: str
    state: ScalingState  # for the next cycle, if the step is taken
    problems: tuple[Reason, ...]
    converging: bool  # another cycle within seconds is likely to find work
    silence: Silence
    estimate: Estimate | None = None  # under serviceLevel

    @property
    def above_use(self) -> int:
        return self.estimate.above_use if self.estimate else 0

    def explain_size(self) -> list[str]:
        """Empty if the desired number is simply that of the document's formula."""
        parts = self.estimate.describe() if self.estimate else []
        return [line for line in (*parts[:1], self.fleet.size.why, *parts[1:]) if line]

    def counts(self) -> dict[str, dict[str, int]]:
        """Rooms by version, then by status."""
        counts: dict[str, dict[str, int]] = {}
        for (version, status), number in sorted(Counter((r.version, r.shown_status) for r in self.rooms).items()):
            counts.setdefault(version, {})[status] = number
        return counts


def plan_scaling(scheduler: Scheduler, rooms: Sequence[Room], inputs: ScalingInput) -> ScalingPlan:
    now = inputs.now
    silence = judge_silence(scheduler, [room for room in rooms if not room.validation], inputs.state, now)
    rooms, state = silence.rooms, silence.state
    estimate = _estimate(scheduler, rooms, inputs)
    failures = backoff.count_failures(scheduler.fleet_version, rooms, state.failures, now)
    state = replace(state, failures=failures, demand=estimate.history if estimate else None)
    above_use = estimate.above_use if estimate else 0
    fleet = Fleet.of(scheduler, rooms, inputs.since, now, deleting=inputs.deleting, above_use=above_use)
    fleet = dataclasses.replace(fleet, refused=inputs.refusals.removals.pods)
    chooser = _StepChooser(fleet, state, inputs, silence)
    step = None if inputs.busy else chooser.step()
    return ScalingPlan(
        fleet=fleet,
        rooms=rooms,
        step=step,
        phase=chooser.phase(step),
        summary=f"{_describe(fleet)}: {step or chooser.why_idle()}",
        state=state if inputs.busy else _next_state(state, fleet, step, now),
        problems=tuple(chooser.problems()),
        converging=inputs.busy or step is not None or chooser.awaits_rooms(),
        silence=silence,
        estimate=estimate,
    )


def _estimate(scheduler: Scheduler, rooms: Sequence[Room], inputs: ScalingInput) -> Estimate | None:
    if not (policy := scheduler.service_level) or inputs.deleting:
        return None
    history, longest = inputs.state.demand, scheduler.timeouts.startup
    serving = [room for room in rooms if room.serving]
    in_use = [room for room in serving if room.in_use]
    counted_until = history.seen_at.replace(microsecond=0) if history else None  # a pod's times are whole seconds
    startups = (
        room.serving_since - room.created_at
        for room in serving
        if room.serving_since and not (counted_until and room.serving_since < counted_until)
    )
    own = sum(not scheduler.is_canary(room.version) for room in serving)
    is_blocked = inputs.state.failures.waves or inputs.refusals.stand_for(scheduler.fleet_version)
    demand = Demand(
        in_use=len(in_use),
        serving=own,
        waiting=inputs.waiting,
        allocating=any(room.allocated for room in in_use),
        startups=[one for one in startups if one <= longest],  # a room that took longer has only become Ready again
        most=own if is_blocked else most_rooms(scheduler, inputs.now),
    )
    return estimate_rooms(policy, history, demand, longest, inputs.now)


def most_adds(scheduler: Scheduler, waiting: int) -> int:
    return MAX_ADDS_FOR_WAITING if waiting and scheduler.service_level else MAX_ADDS


class _StepChooser:
    def __init__(self, fleet: Fleet, state: ScalingState, inputs: ScalingInput, silence: Silence) -> None:
        self._fleet, self._state, self._inputs, self._silence = fleet, state, inputs, silence
        self._failing_until = backoff.retry_after_failures(state.failures, inputs.now)
        self._refused_until = backoff.retry_after_refusals(inputs.refusals, fleet.scheduler.fleet_version, inputs.now)
        self._missing = max(fleet.missing, 0 if inputs.deleting else silence.extra_rooms)
        self._backing_off = bool(self._missing and (self._failing_until or self._refused_until))
        held_until = None if inputs.offline else backoff.hold_on_old_rooms(state.failures, inputs.now)
        self._rollout_held = fleet.rolling and bool(self._failing_until or held_until)
        self._starting = sum(not room.serving for room in fleet.live)
        self._surplus, self._surplus_reason, self._held_back = self._find_surplus()

    def step(self) -> Step | None:
        fleet = self._fleet
        removal = None
        if not self._inputs.paused:
            removal = removal_of(fleet.scheduler, [*fleet.dead, *self._surplus], self._surplus_reason)
        if self._missing and not self._backing_off and not (removal and self._removal_is_overdue()):
            most = most_adds(fleet.scheduler, self._inputs.waiting)
            return Add(min(self._missing, most), _describe(fleet), fleet.scheduler.fleet_version)
        return removal

    def _removal_is_overdue(self) -> bool:
        """Adding comes first, but steady loss or rising demand must not keep dead or old rooms for ever."""
        fleet, adds = self._fleet, self._state.adds_in_a_row
        can_roll_on = fleet.replacing and fleet.spare > 0
        return (adds >= 1 and bool(fleet.dead)) or (adds >= MAX_ADDS_IN_A_ROW and can_roll_on)

    def _find_surplus(self) -> tuple[list[Room], Reason, str | None]:
        """The live rooms that may go, why they go, and why others stay."""
        fleet, scheduler = self._fleet, self._fleet.scheduler
        if self._inputs.deleting:
            return fleet.above(0), Reason("scheduler-deleted", "its scheduler is being deleted"), None
        if fleet.replacing:
            reason = Reason("rollout", f"replaced by a room of {scheduler.fleet_version}")
            return [] if self._rollout_held or self._silence.statuses_stale else fleet.to_replace(), reason, None
        reason = Reason("scale-down", f"{count(len(fleet.live), 'room')} for {fleet.desired} desired")
        if len(fleet.live) <= fleet.desired or self._silence.statuses_stale:
            return [], reason, None
        last_shrunk, now = self._state.last_shrunk, self._inputs.now
        left, held = scale_down(scheduler, fleet.usage, fleet.size, len(fleet.live), last_shrunk, now)
        if not held:
            # An old room may get a match while its replacement starts. Keep that, or it would be added again.
            spare = min(scheduler.max_surge.rooms(fleet.desired), fleet.draining) if self._state.surged else 0
            left = max(left, fleet.desired + (fleet.draining if scheduler.after_canary else spare))
        # A room may get a match while its replacement for a disrupted node starts. No match may end to even that out.
        going = fleet.above(left, only_idle=self._state.added_for_nodes)
        return going, reason, held or (None if fleet.draining else "the other rooms are in use")

    def awaits_rooms(self) -> bool:
        starting = any(room.starting for room in self._fleet.live)
        return starting and not (self._backing_off or self._inputs.paused or self._silence.statuses_stale)

    def phase(self, step: Step | None) -> Phase:
        fleet = self._fleet
        if self._inputs.deleting:
            return "deleting"
        if self._backing_off or self._rollout_held:
            return "backing-off"
        if self._inputs.paused and not step and (fleet.dead or self._surplus):
            return "paused"
        if fleet.rolling or fleet.draining:
            return "rolling" if fleet.rolling else "draining"
        if fleet.scheduler.stable_version:
            return "canary"
        return "scaling" if step or self._inputs.busy or self._starting or fleet.replacing else "steady"

    def why_idle(self) -> str:
        fleet = self._fleet
        if self._inputs.busy:
            return "the last operation is unfinished"
        if self._inputs.paused and (fleet.dead or self._surplus):
            return self._inputs.paused
        if self._backing_off or self._rollout_held:
            return "backing off"
        if self._silence.statuses_stale:
            return "waiting for quiet rooms to ping"
        if self._held_back:
            return f"not shrinking, as {self._held_back}"
        if self._starting:
            return f"waiting for {count(self._starting, 'room')} to be ready"
        if fleet.unproven:
            return f"waiting for {count(fleet.unproven, 'new room')} to stay ready"
        return f"waiting for play to end in {count(fleet.draining, 'room')}" if fleet.draining else "nothing to do"

    def problems(self) -> Iterator[Reason]:
        fleet, failures, refusals = self._fleet, self._state.failures, self._inputs.refusals
        if self._silence.mass:
            yield Reason(Trouble.MASS_SILENCE, MASS_SILENCE)
        some_serve = any(room.serving and not fleet.scheduler.is_old(room.version) for room in fleet.live)
        if self._failing_until or (failures.waves and not some_serve):
            yield Reason(Trouble.FAILING_ROOMS, f"new rooms fail: {failures.cause}{_next_try(self._failing_until)}")
        elif (lost := failures.losses) and (self._rollout_held or lost.rooms >= backoff.FAILED_ROOMS_TO_ROLL_BACK):
            why = f"{count(lost.rooms, 'room')} failed since {show_time(lost.since)}: {lost.cause}"
            yield Reason(Trouble.FAILING_ROOMS, why)
        if refusals.stand_for(fleet.scheduler.fleet_version) and self._missing:
            why = f"Kubernetes refuses new rooms: {refusals.cause}{_next_try(self._refused_until)}"
            yield Reason(Trouble.REFUSED_ROOMS, why)
        if hung := sorted(room.name for room in fleet.live if room.hung):
            yield Reason(Trouble.HUNG_ROOMS, _describe_hung(hung, fleet.scheduler))


def _describe_hung(names: list[str], scheduler: Scheduler) -> str:
    named, more = ", ".join(names[:HUNG_ROOMS_NAMED]), len(names) - HUNG_ROOMS_NAMED
    named += f" and {more} more" if more > 0 else ""
    waited = show_duration(scheduler.timeouts.heartbeat)
    return f"in use, but not Ready for over {waited}: {named}; if a room has hung, delete its pod"


def _next_try(time: datetime | None) -> str:
    return f" (next try at {show_time(time)})" if time else ""


def _describe(fleet: Fleet) -> str:
    own = sum(room.in_use for room in fleet.live)
    beside = f", and {fleet.usage.in_use - own} in the canary" if fleet.usage.in_use > own else ""
    state = f"{count(len(fleet.live), 'room')} ({own} in use{beside}), {fleet.desired} desired"
    if not fleet.rolling:
        return f"{state}, {len(fleet.replaceable)} to move off nodes that will be drained" if fleet.replacing else state
    return f"{state}, {len(fleet.replaceable) + fleet.draining} to replace with {fleet.scheduler.fleet_version}"


def _next_state(state: ScalingState, fleet: Fleet, step: Step | None, now: datetime) -> ScalingState:
    removes_living = isinstance(step, Remove) and any(target.chosen_as != CHOSEN_AS_DEAD for target in step.targets)
    if fleet.rolling:
        surged = isinstance(step, Add) or (state.surged and not removes_living)
    else:
        surged = state.surged and fleet.draining > 0
    moving = sum(not fleet.scheduler.is_old(room.version) for room in fleet.replaceable)
    still_extra = min(state.added_for_nodes, max(0, len(fleet.live) - fleet.desired))
    return replace(
        state,
        added_for_nodes=max(still_extra, min(moving, fleet.surge)),
        adds_in_a_row=state.adds_in_a_row + 1 if isinstance(step, Add) else 0,
        surged=surged,
        last_shrunk=now if removes_living and not fleet.replacing else state.last_shrunk,
    )
