"""A scheduler's whole cycle, with no cluster and no table."""

from datetime import timedelta

import pytest
from msgspec.structs import replace

from podsteward.documents.scheduler.load import load_scheduler
from podsteward.rules.rooms.reconcile import (
    LeaseStatus,
    ReconcileInput,
    observe_rooms,
    reconcile,
    reconcile_without_rooms,
)
from podsteward.rules.rooms.state import Trouble
from podsteward.rules.rooms.versions import (
    LoadedScheduler,
    LoadedVersion,
    SchedulerRecord,
    SchedulerVersion,
    new_change,
)
from tests.support.rooms import NEW, NOW, OLD, ago, document, fleet, raw, room_pod

VERSIONS = {
    version: LoadedVersion(data := document(version=version, roomsReplicas=4), load_scheduler(raw(data)))
    for version in (OLD, NEW)
}
CANDIDATE = SchedulerVersion(NEW, "second", ago(60))
STEADY = SchedulerRecord.create("arena", SchedulerVersion(OLD, "first", ago(9000)), VERSIONS[OLD].document)
VALIDATING = STEADY.with_new_version(CANDIDATE, VERSIONS[NEW].document)
DELETING = replace(STEADY.with_change(new_change("end", "delete_scheduler", "in_progress", "", NOW)), deletion="end")


def promoted(seconds_ago):
    return VALIDATING.promoted(CANDIDATE, VERSIONS[NEW], ago(seconds_ago))


def validation_room(status):
    return room_pod(
        "trial", status, labels={"podsteward/validation": "true"}, annotations={"podsteward/trial": "second"}
    )


def run(record, pods, **inputs):
    loaded = LoadedScheduler(record, VERSIONS)
    return reconcile(loaded, observe_rooms(loaded, pods, {}, NOW), ReconcileInput(NOW, **inputs))


FOUR_OLD = fleet(old_ready=4)
ALMOST_FAILED = replace(VALIDATING, failed_attempts=("a", "b"))
# record, pods: the active version, the fallback, the fleet's step, the validation's step
CYCLES = {
    "steady": (STEADY, FOUR_OLD, (OLD, "", None, None)),
    "a candidate gets a room": (VALIDATING, FOUR_OLD, (OLD, "", None, "add 1 room")),
    "it waits for that room": (VALIDATING, [*FOUR_OLD, validation_room("pending")], (OLD, "", None, None)),
    "promotion": (VALIDATING, [*FOUR_OLD, validation_room("ready")], (NEW, OLD, "add 1 room", "remove 1 room")),
    "rejection": (ALMOST_FAILED, [*FOUR_OLD, validation_room("error")], (OLD, "", None, "remove 1 room (1 dead)")),
    "rollback": (promoted(60), fleet(old_ready=4, new_error=3), (OLD, "", "remove 3 rooms (3 dead)", None)),
    "two failures are too few": (promoted(60), fleet(old_ready=4, new_error=2), (NEW, OLD, "add 1 room", None)),
    "the fallback is kept at first": (promoted(60), fleet(new_ready=4), (NEW, OLD, None, None)),
    "and then dropped": (promoted(700), fleet(new_ready=4), (NEW, "", None, None)),
}


@pytest.mark.parametrize(("record", "pods", "expected"), CYCLES.values(), ids=CYCLES)
def test_versions_and_operations(record, pods, expected):
    result = run(record, pods)

    steps = [step and str(step) for step in (result.plan.step, result.validation.step)]
    assert (result.record.active, result.record.fallback, *steps) == expected
    assert result.state.status.version == result.record.active
    assert run(record, pods) == result, "the same input gives the same output"


def test_a_rollback_is_trouble_with_a_code():
    status = run(promoted(60), fleet(old_ready=4, new_error=3)).state.status

    assert "v2.0.0 was rolled back" in dict(zip(status.trouble_codes, status.trouble, strict=True))[Trouble.ROLLED_BACK]


@pytest.mark.parametrize(
    ("pods", "inputs", "deleted"),
    [
        pytest.param([], {}, True, id="no rooms"),
        pytest.param([room_pod(deleted=True)], {}, True, id="a room that is being deleted"),
        pytest.param([room_pod()], {}, False, id="a room"),
        pytest.param([], {"fleet": LeaseStatus(busy=True)}, False, id="an unfinished operation"),
        pytest.param([], {"validation": LeaseStatus(busy=True)}, False, id="an unfinished validation"),
    ],
)
def test_a_deletion_ends_when_nothing_is_left(pods, inputs, deleted):
    result = run(DELETING, pods, **inputs)

    assert (result.record.deleted, result.converging) == (deleted, not deleted)


@pytest.mark.parametrize(
    ("minutes", "not_granted", "deleted"), [(11, True, True), (9, True, False), (11, False, False)]
)
def test_a_deletion_gives_up_only_on_a_namespace_that_has_long_lost_its_grant(minutes, not_granted, deleted):
    before = run(STEADY, FOUR_OLD).state

    record, state = reconcile_without_rooms(
        DELETING, before, "403", NOW + timedelta(minutes=minutes), not_granted=not_granted
    )

    assert (record.deleted, state.status.phase, state.status.rooms) == (deleted, "blocked", before.status.rooms)
