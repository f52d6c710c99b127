"""How a major version becomes active, and how it is taken back.

Validation. A new major version first gets one room beside the fleet, which is never allocated. The version is promoted
once that room serves, and rejected after three such rooms have failed. So no player gets a version that cannot start.

Canary. With `canary`, the promoted version gets only a few rooms until it is promoted again; see `canary`.

Rollback. At the promotion, the version before becomes the fallback. It stays so until the rollout has ended and ten
minutes have passed, and the scheduler switches back to it if `is_bad_version` holds in that time. A rollback leaves no
fallback, so the scheduler cannot alternate between two bad versions. Rooms that were unschedulable, or silent in an
outage of the rooms API, are not counted against the version.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from hashlib import sha256

from msgspec.structs import replace

from podsteward.model.operation import Reason
from podsteward.rules.rooms.backoff import FAILED_ROOMS_TO_ROLL_BACK, retry_after_refusals
from podsteward.rules.rooms.canary import CanaryPlan
from podsteward.rules.rooms.fleet import Add, Step, removal_of
from podsteward.rules.rooms.observe import Room
from podsteward.rules.rooms.scaling import ScalingInput, ScalingPlan
from podsteward.rules.rooms.scheduler import Scheduler
from podsteward.rules.rooms.state import Failures
from podsteward.rules.rooms.versions import SWITCH, LoadedScheduler, SchedulerRecord, SchedulerVersion, new_change

VALIDATION_ATTEMPTS = 3
FALLBACK_KEPT_FOR = timedelta(minutes=10)

_OVER = Reason("validation-over", "the validation is over")


@dataclass(frozen=True)
class Validation:
    record: SchedulerRecord  # with any failed attempt recorded
    step: Step | None = None
    passed: bool = False
    summary: str = ""


def plan_validation(
    scheduler: Scheduler, record: SchedulerRecord, rooms: Sequence[Room], inputs: ScalingInput
) -> Validation:
    """Judge the candidate's validation room, and add or remove one. `inputs` describes the validation's lease."""
    rooms = [room for room in rooms if room.validation and (room.live or room.death)]
    candidate = record.candidate
    own = [room for room in rooms if candidate and room.validates == candidate.key]
    passed = any(room.serving for room in own)
    summary = f"{candidate.version} passed its validation" if candidate and passed else ""
    if candidate and not passed:
        record, summary = _record_failures(record, candidate, own, inputs)
    undecided = record.candidate is not None and not passed
    spent = [room for room in rooms if not (undecided and room in own and room.live)]
    if inputs.busy:
        return Validation(record, None, passed, summary)
    step: Step | None = None if inputs.paused else removal_of(scheduler, spent, _OVER)
    if candidate and undecided and not step and not any(room.live for room in own):
        waits = retry_after_refusals(inputs.refusals, candidate.key, inputs.now)
        step = None if waits else Add(1, f"validates {candidate.version}", candidate.version, candidate)
    return Validation(record, step, passed, summary)


def _record_failures(
    record: SchedulerRecord, candidate: SchedulerVersion, own: Sequence[Room], inputs: ScalingInput
) -> tuple[SchedulerRecord, str]:
    refusals, now = inputs.refusals, inputs.now
    failures = {room.name: room.death.message for room in own if room.death}
    if refusals.stand_for(candidate.key):
        failures[refusals.operation] = f"Kubernetes refused the pod: {refusals.cause}"
    for attempt, cause in failures.items():
        if attempt in record.failed_attempts:
            continue
        record = replace(record, failed_attempts=(*record.failed_attempts, attempt))
        if len(record.failed_attempts) >= VALIDATION_ATTEMPTS:
            verdict = f"{candidate.version} failed its validation, and {record.active} stays active: {cause}"
            return record.without_candidate("error", verdict, now), verdict
        record = record.with_progress(candidate.key, "in_progress", f"a validation room failed: {cause}", now)
    last = next((change.history[-1].event for change in record.changes if change.id == candidate.key), "")
    summary = f"validating {candidate.version}, attempt {len(record.failed_attempts) + 1} of {VALIDATION_ATTEMPTS}"
    return record, f"{summary}; {last}" if record.failed_attempts and last else summary


def advance_versions(
    loaded: LoadedScheduler, plan: ScalingPlan, validation: Validation, canary: CanaryPlan | None, now: datetime
) -> SchedulerRecord:
    """Roll back a bad version, promote its canary or drop its fallback, and then activate a validated candidate."""
    record, failures = validation.record, plan.state.failures
    unsettled = canary or plan.fleet.rolling or failures.waves or plan.silence.statuses_stale
    fallback, why = record.fallback, ""
    if canary and canary.failure:
        why = f"the canary {record.active} was rolled back to {fallback}, as {canary.failure}"
    elif fallback and not canary and is_bad_version(loaded.active, plan.rooms, failures):
        why = f"{record.active} was rolled back to {fallback}, as its rooms fail: {failures.cause}"
    if why and fallback in loaded.versions:
        change = new_change(_change_id(record, now), SWITCH, "finished", why, now, version=fallback)
        record = record.switched_to(fallback, loaded.versions[fallback].document, now)
        record = replace(record.with_change(change), rolled_back=why)
    elif canary and canary.is_due and not record.candidate:
        record = record.with_canary_promoted(_change_id(record, now), now)
    elif fallback and not unsettled and now - record.since > FALLBACK_KEPT_FOR:
        record = replace(record, fallback="")
    if validation.passed and (candidate := record.candidate):
        record = record.promoted(candidate, loaded.versions[candidate.version], now)
    return record


def _change_id(record: SchedulerRecord, now: datetime) -> str:
    """Not random, so that deciding stays pure."""
    return sha256(f"{record.uid}/{record.active}/{now}".encode()).hexdigest()[:32]


def is_bad_version(scheduler: Scheduler, rooms: Sequence[Room], failures: Failures) -> bool:
    """Whether at least three rooms of the active version have failed, and they are too many by one of three measures.

    1. New rooms keep failing, and more have failed than are alive.
    2. More failed in the last quarter of an hour than half of those that are alive.
    3. More failed in use in that time than are in use now.

    With 10 rooms alive and 4 of them in use, 6 recent failures are too many, and so are 5 that each ended a match.
    """
    alive = [room for room in rooms if room.live and not scheduler.is_old(room.version)]
    measures = [(failures.rooms if failures.waves else 0, len(alive))]
    if losses := failures.losses:
        measures += [(losses.rooms, len(alive) // 2), (losses.in_use, sum(room.in_use for room in alive))]
    return any(failed >= FAILED_ROOMS_TO_ROLL_BACK and failed > limit for failed, limit in measures)
