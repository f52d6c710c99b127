from msgspec.structs import replace

from podsteward.rules.rooms.fleet import Add
from podsteward.rules.rooms.observe import read_room
from podsteward.rules.rooms.rollout import plan_validation
from podsteward.rules.rooms.scaling import ScalingInput
from podsteward.rules.rooms.versions import KEPT_VERSIONS, LoadedVersion, SchedulerRecord, SchedulerVersion
from tests.support.rooms import NEW, NOW, OLD, ago, room_pod, scheduler

FIRST = SchedulerRecord(
    name="arena",
    created_at=ago(99),
    document={},
    active=OLD,
    versions=(SchedulerVersion(OLD, "first", NOW),),
    since=ago(99),
)
CANDIDATE = SchedulerVersion(NEW, "second", NOW)


def with_minor(record):
    version = record.next_version(is_major=False)
    return record.with_version(SchedulerVersion(version, version, NOW)).switched_to(version, {}, NOW)


def validate(*pods, record=None, **inputs):
    rooms = [read_room(scheduler(), pod, NOW) for pod in pods]
    return plan_validation(
        scheduler(), record or replace(FIRST, candidate=CANDIDATE), rooms, ScalingInput(NOW, **inputs)
    )


def validation_room(status, of=CANDIDATE.key):
    return room_pod(status=status, labels={"podsteward/validation": "true"}, annotations={"podsteward/trial": of})


def test_a_minor_version_keeps_the_fallback_and_does_not_restart_the_drain_timeout():
    record = with_minor(FIRST.promoted(CANDIDATE, LoadedVersion({}, scheduler()), ago(50)))

    assert (record.active, record.since, record.fallback) == ("v2.1.0", ago(50), OLD)


def test_history_is_bounded_but_keeps_what_rollback_and_numbering_need():
    rolling = FIRST.promoted(CANDIDATE, LoadedVersion({}, scheduler()), NOW)
    switched_back = rolling.switched_to(OLD, {}, NOW)
    for _ in range(2 * KEPT_VERSIONS):
        rolling, switched_back = with_minor(rolling), with_minor(switched_back)

    assert len(rolling.versions) == len(switched_back.versions) == KEPT_VERSIONS + 1
    assert rolling.find(OLD)
    assert switched_back.next_version(is_major=True) == "v3.0.0"


def test_the_room_of_an_earlier_validation_proves_nothing_and_goes():
    outcome = validate(validation_room("ready", of="canceled"))

    assert not outcome.passed
    assert outcome.step.report()["kind"] == "remove"


def test_a_failed_room_counts_once_and_a_pause_does_not_stop_the_next_attempt():
    first = validate(validation_room("error"), paused="paused")
    again = validate(validation_room("error"), record=first.record, paused="paused")

    assert again.record.failed_attempts == ("room",)
    assert isinstance(again.step, Add)
