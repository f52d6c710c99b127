"""Trying a major version in a room of its own, beside the fleet, before any player meets it."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from podsteward.model.operation import Reason
from podsteward.rules.rooms.failures import retry_after_refusals
from podsteward.rules.rooms.fleet import Add, Step, removal_of
from podsteward.rules.rooms.observe import Room
from podsteward.rules.rooms.scaling import ScalingInput
from podsteward.rules.rooms.scheduler import Scheduler
from podsteward.rules.rooms.versions import SchedulerRecord, SchedulerVersion

ATTEMPTS = 3
_OVER = Reason("validation-over", "the validation is over")


@dataclass(frozen=True)
class Validation:
    record: SchedulerRecord  # with any failure noted
    step: Step | None = None
    passed: bool = False
    summary: str = ""


def plan_validation(
    scheduler: Scheduler, record: SchedulerRecord, rooms: Sequence[Room], situation: ScalingInput
) -> Validation:
    """`situation` has the refusals and the state of the validation slot."""
    rooms = [room for room in rooms if room.validation and (room.live or room.death)]
    candidate = record.candidate
    own = [room for room in rooms if candidate and room.trial == candidate.key]
    passed = any(room.serving for room in own)
    summary = f"{candidate.version} passed its validation" if candidate and passed else ""
    if candidate and not passed:
        record, summary = _note_failures(record, candidate, own, situation)
    undecided = record.candidate is not None and not passed
    spent = [room for room in rooms if not (undecided and room in own and room.live)]
    if situation.busy:
        return Validation(record, None, passed, summary)
    step: Step | None = None if situation.paused else removal_of(scheduler, spent, _OVER)
    if candidate and undecided and not step and not any(room.live for room in own):
        waits = retry_after_refusals(situation.refusals, candidate.key, situation.now)
        step = None if waits else Add(1, f"validates {candidate.version}")
    return Validation(record, step, passed, summary)


def _note_failures(
    record: SchedulerRecord, candidate: SchedulerVersion, own: Sequence[Room], situation: ScalingInput
) -> tuple[SchedulerRecord, str]:
    refusals, now = situation.refusals, situation.now
    failures = {room.name: room.death.message for room in own if room.death}
    if refusals.subject == candidate.key and refusals.times:
        failures[refusals.operation] = f"Kubernetes refused the pod: {refusals.cause}"
    for attempt, cause in failures.items():
        if attempt in record.failed_trials:
            continue
        record = replace(record, failed_trials=(*record.failed_trials, attempt))
        if len(record.failed_trials) >= ATTEMPTS:
            verdict = f"{candidate.version} failed its validation, and {record.active} stays active: {cause}"
            return record.without_candidate("error", verdict, now), verdict
        record = record.with_progress(candidate.key, "in_progress", f"a validation room failed: {cause}", now)
    last = next((change.history[-1].event for change in record.changes if change.id == candidate.key), "")
    summary = f"validating {candidate.version}, attempt {len(record.failed_trials) + 1} of {ATTEMPTS}"
    return record, f"{summary}; {last}" if record.failed_trials and last else summary
