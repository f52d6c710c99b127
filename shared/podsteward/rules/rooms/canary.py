"""A canary: a few rooms of a new major version, on top of a fleet that stays on the version before.

The fleet keeps its full size, so nothing is lost with the canary but its own rooms. Its failures are weighed against
the fleet's, for each hour that a room has run, so that what all rooms suffer is not blamed on it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from msgspec.structs import replace

from podsteward.model.durations import show_time
from podsteward.model.operation import MAX_ADDS, Reason
from podsteward.model.text import count
from podsteward.rules.rooms import backoff
from podsteward.rules.rooms.fleet import Add, Step, in_removal_order, removal_of
from podsteward.rules.rooms.observe import UNREADY, UNSCHEDULABLE, Room
from podsteward.rules.rooms.scaling import ScalingInput, ScalingPlan
from podsteward.rules.rooms.scheduler import Canary, Scheduler
from podsteward.rules.rooms.state import CanaryStatus, FleetStatus, Refusals, VersionStats

TOLERATED = 3  # times the fleet's rate of failures


@dataclass(frozen=True)
class CanaryPlan:
    status: CanaryStatus
    step: Step | None
    failure: str  # why it must be rolled back
    is_due: bool  # for its promotion
    converging: bool


def plan_canary(plan: ScalingPlan, last: FleetStatus | None, inputs: ScalingInput) -> CanaryPlan | None:
    """None unless the active version is a canary. `inputs` describes the validation's lease, which it shares."""
    scheduler, now = plan.fleet.scheduler, inputs.now
    if not scheduler.stable_version:
        return None
    rooms = backoff.rooms_of(scheduler.version, plan.rooms)
    status, has_new_failure = _observed(plan, rooms, last, inputs)
    unexplained = _unexplained_failures(status)
    if has_new_failure and unexplained > 0:
        status = replace(status, healthy_since=None)
    elif status.canary.serving and not status.healthy_since:
        status = replace(status, healthy_since=now)

    settings, healthy_since = scheduler.canary, status.healthy_since
    wanted = min(settings.rooms.rooms(plan.fleet.desired), max(1, plan.fleet.desired)) if settings else 0
    promote_at = healthy_since + settings.duration if settings and settings.duration and healthy_since else None
    is_held = inputs.paused or plan.silence.statuses_stale or not any(room.serving and not room.hung for room in rooms)

    refused_until = backoff.retry_after_refusals(inputs.refusals, scheduler.version, now)
    backing_off = bool(refused_until or backoff.retry_after_failures(status.failures, now))
    step = None if inputs.busy or not settings else _step(plan, rooms, wanted, inputs, backing_off=backing_off)
    outlook = _outlook(scheduler, settings, promote_at, is_failing=unexplained > 0)
    failure = f"{status.canary.failed} of its rooms failed, and {status.stable.failed} of the others: {status.cause}"
    return CanaryPlan(
        replace(status, summary=f"{_describe(status, wanted, inputs.refusals)}; {outlook}"),
        step,
        failure=failure if has_new_failure and unexplained >= backoff.FAILED_ROOMS_TO_ROLL_BACK else "",
        is_due=not settings or bool(promote_at and now >= promote_at and not is_held),
        converging=bool(step) or any(room.starting for room in rooms),
    )


def _observed(
    plan: ScalingPlan, rooms: Sequence[Room], last: FleetStatus | None, inputs: ScalingInput
) -> tuple[CanaryStatus, bool]:
    """The last status with this cycle's rooms counted, and whether one of the canary's `rooms` has failed since."""
    scheduler, now = plan.fleet.scheduler, inputs.now
    before, seconds = CanaryStatus(inputs.since or now), 0.0
    if last and last.canary and last.canary.since == before.since:
        before, seconds = last.canary, max(0.0, (now - last.cycle_at).total_seconds())
    others = backoff.rooms_of(scheduler.stable_version, plan.rooms)
    causes = {room.name: cause for room in (*rooms, *others) if (cause := _failure_of(room, now))}
    counted = tuple(causes)[: backoff.MAX_COUNTED]
    fresh = set(counted) - set(before.counted)
    failed, others_failed = ([room for room in side if room.name in fresh] for side in (rooms, others))
    status = replace(
        before,
        canary=_counted(before.canary, scheduler.version, rooms, failed, seconds),
        stable=_counted(before.stable, scheduler.stable_version, others, others_failed, seconds),
        failures=backoff.count_failures(scheduler.version, rooms, before.failures, now),
        counted=counted,
        cause=causes[failed[0].name] if failed else before.cause,
    )
    return status, bool(failed)


def _unexplained_failures(status: CanaryStatus) -> float:
    """Those beyond what the fleet's rate allows. Without a fleet to compare with, every failure is the canary's."""
    canary, stable = status.canary, status.stable
    if not stable.room_seconds:
        return canary.failed
    return canary.failed - TOLERATED * stable.failed * canary.room_seconds / stable.room_seconds


def _describe(status: CanaryStatus, wanted: int, refusals: Refusals) -> str:
    canary, cause = status.canary, status.cause or status.failures.cause
    summary = f"canary {canary.version}: {canary.serving} of {count(wanted, 'room')} serving, {canary.failed} failed"
    if refusals.stand_for(canary.version):
        return f"{summary}; Kubernetes refuses its rooms: {refusals.cause}"
    return f"{summary} ({cause})" if cause else summary


def _failure_of(room: Room, now: datetime) -> str:
    """A room that has hung or stayed unready counts here too. One that found no node is the cluster's fault."""
    if not room.death:
        return "in use, but long not Ready" if room.hung else ""
    counts = room.death.code == UNREADY or (backoff.has_failed(room, now) and room.death.code != UNSCHEDULABLE)
    return backoff.cause_of(room.death) if counts else ""


def _counted(
    before: VersionStats, version: str, rooms: Sequence[Room], failed: Sequence[Room], seconds: float
) -> VersionStats:
    return VersionStats(
        version,
        serving=sum(room.serving for room in rooms),
        in_use=sum(room.in_use for room in rooms),
        failed=before.failed + len(failed),
        failed_in_use=before.failed_in_use + sum(room.was_in_use for room in failed),
        room_seconds=before.room_seconds + seconds * (sum(room.live for room in rooms) + len(failed)),
    )


def _step(
    plan: ScalingPlan, rooms: Sequence[Room], wanted: int, inputs: ScalingInput, *, backing_off: bool
) -> Step | None:
    """No match is ended to make a canary smaller."""
    scheduler = plan.fleet.scheduler
    going = [room for room in rooms if room.death]
    staying = [room for room in rooms if room.live and (room.in_use or not room.displaced)]
    if not plan.silence.statuses_stale:
        ordered = in_removal_order(scheduler, staying, inputs.refusals.removals.pods, plan.fleet.nodes)
        going += [room for room in ordered[: max(0, len(staying) - wanted)] if not room.in_use]
        going += [room for room in rooms if room.live and room.displaced and not room.in_use]
    # Adding comes first, so that a removal that is refused cannot stop the canary. Failures end it soon enough.
    if len(staying) < wanted and not backing_off and len(going) < wanted + backoff.FAILED_ROOMS_TO_ROLL_BACK:
        return Add(min(wanted - len(staying), MAX_ADDS), f"the canary needs {count(wanted, 'room')}", scheduler.version)
    reason = Reason("scale-down", f"the canary needs only {count(wanted, 'room')}")
    return None if inputs.paused else removal_of(scheduler, going, reason)


def _outlook(scheduler: Scheduler, settings: Canary | None, promote_at: datetime | None, *, is_failing: bool) -> str:
    if promote_at:
        return f"it is promoted at {show_time(promote_at)}"
    if settings and settings.duration:
        return "its time starts once it serves without a failure"
    if is_failing:
        return f"`podsteward rollout undo {scheduler.name}` takes it back"
    return f"`podsteward rollout promote {scheduler.name}` rolls it out"
