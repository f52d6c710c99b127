"""A canary beside its fleet, and the capacity that a rollback keeps."""

from collections import Counter
from dataclasses import replace
from random import Random

import pytest

from podsteward.rules.rooms.allocation import ANY_ROOM, RoomRequest
from podsteward.rules.rooms.labels import RoomSelector
from podsteward.rules.rooms.reconcile import ReconcileInput, observe_rooms, reconcile
from podsteward.rules.rooms.versions import SchedulerVersion
from tests.support.rooms import (
    NEW,
    NOW,
    OLD,
    ago,
    asked,
    buffer,
    candidates,
    first_version,
    fleet,
    occupancy,
    removed,
    room_pod,
    service_level,
    version_of,
)

TEN = {"roomsReplicas": 10}


def released(loaded, version=NEW, **settings):
    entry, new = SchedulerVersion(version, version, NOW), version_of(version, **settings)
    record = loaded.record.with_new_version(entry, new.document).promoted(entry, new, NOW)
    return replace(loaded, record=record, versions={**loaded.versions, version: new})


def undone(loaded, version=OLD):
    return replace(loaded, record=loaded.record.switched_to(version, loaded.versions[version].document, NOW))


def canary(**settings):
    return released(first_version(**TEN), **TEN, canary={"rooms": 2} | settings)


def run(loaded, *cycles, **inputs):
    """Each cycle is its time in seconds and its pods. Returns the last one's result."""
    state = None
    for second, pods in cycles:
        now = ago(-second)
        result = reconcile(loaded, observe_rooms(loaded, pods, None, now), ReconcileInput(now, state, **inputs))
        loaded, state = replace(loaded, record=result.record), result.state
    return result


def crashed(version, *names):
    return [room_pod(name, "error", version) for name in names]


@pytest.mark.parametrize(("rooms", "added"), [(2, 2), ("25%", 3), ("1%", 1), (50, 10)])
def test_a_canary_comes_on_top_of_the_fleet(rooms, added):
    result = run(canary(rooms=rooms), (0, fleet(old_ready=10)))

    assert (result.plan.step, result.canary.step.amount, result.canary.step.version) == (None, added, NEW)


def test_the_fleet_grows_on_its_own_version_and_could_take_the_canary_s_matches():
    size = {"autoscaling": buffer(3)}
    loaded = released(first_version(**size), **size, canary={"rooms": 2})
    result = run(loaded, (0, fleet(old_occupied=4, old_ready=1, new_occupied=2)))

    assert (result.plan.step.amount, result.plan.step.version, result.canary.step) == (4, OLD, None)


@pytest.mark.parametrize(
    ("duration", "second", "promoted"), [(None, 10**6, False), ("5m", 359, False), ("5m", 360, True)]
)
def test_its_time_counts_from_when_it_serves(duration, second, promoted):
    starting, serving = fleet(old_ready=10, new_pending=2), fleet(old_ready=10, new_ready=2)
    result = run(canary(duration=duration), (0, starting), (60, serving), (second, serving))

    assert (result.record.stable, result.plan.phase) == (("", "rolling") if promoted else (OLD, "canary"))
    assert result.record.fallback == OLD


def test_a_failure_starts_its_time_again_and_a_pause_holds_it():
    serving = fleet(old_ready=10, new_ready=2)
    failing = (0, serving), (200, [*serving, *crashed(NEW, "a")]), (210, serving)

    assert run(canary(duration="5m"), *failing, (400, serving)).record.stable
    assert not run(canary(duration="5m"), *failing, (510, serving)).record.stable
    assert run(canary(duration="5m"), (0, serving), (400, serving), paused="paused").record.stable


def test_three_failures_roll_it_back_however_far_apart():
    serving = fleet(old_ready=10, new_ready=1)
    cycles = [(3600 * hour, [*serving, *crashed(NEW, f"crash-{hour}")]) for hour in range(3)]

    assert run(canary(), *cycles[:2]).record.active == NEW
    result = run(canary(), *cycles)
    assert result.record.failure.startswith("the canary v2.0.0 was rolled back to v1.0.0, as 3 of its rooms failed")
    assert removed(result.plan) == ["crash-2", "new-ready-000"]


def test_failures_that_the_fleet_has_too_are_not_the_canary_s():
    serving = fleet(old_ready=10, new_ready=2)
    cycles = [
        (3600 * hour, [*serving, *crashed(NEW, f"new-{hour}"), *crashed(OLD, *(f"old-{hour}-{n}" for n in range(4)))])
        for hour in range(6)
    ]
    status = run(canary(), *cycles).state.status.canary

    assert (status.canary.failed, status.stable.failed) == (6, 24)


def test_its_draining_rooms_push_out_none_of_the_fleet_s():
    settings = TEN | {"occupiedRooms": "drain"}
    loaded = undone(released(first_version(**settings), **settings, canary={"rooms": 5}))

    assert run(loaded, (0, fleet(old_ready=10, new_occupied=5))).plan.step is None


def test_a_smaller_canary_ends_no_match():
    assert run(canary(rooms=1), (0, fleet(old_ready=10, new_occupied=2, new_ready=1))).canary.step.report()[
        "rooms"
    ] == ["new-ready-000"]


def test_a_second_canary_falls_back_to_the_fleet_s_version_and_replaces_the_first():
    result = run(released(canary(), "v3.0.0", **TEN, canary={"rooms": 1}), (0, fleet(old_ready=13, new_ready=2)))

    assert (result.record.stable, result.canary.step.version) == (OLD, "v3.0.0")
    assert removed(result.plan) == ["new-ready-000", "new-ready-001"]


def given(loaded, pods, request=ANY_ROOM):
    random = Random(1)
    firsts = (candidates(loaded.active, pods, random, request)[0] for _ in range(400))
    return Counter(pod.labels["podsteward/version"] for pod in firsts)[NEW] / 400


@pytest.mark.parametrize(("rooms", "share"), [("10%", 0.1), (2, 0.4)])
def test_it_gets_its_share_of_the_matches(rooms, share):
    assert given(canary(rooms=rooms), fleet(old_ready=3, new_ready=2)) == pytest.approx(share, abs=0.06)


@pytest.mark.parametrize(("version", "share"), [("v2", 1), ("v1", 0)])
def test_a_matchmaker_picks_or_avoids_it(version, share):
    request = RoomRequest(selectors=[RoomSelector(version=version), RoomSelector()])

    assert given(canary(), fleet(old_ready=3, new_ready=2), request) == share


KEPT = {
    "a raised min": ({"autoscaling": buffer(2, min=4)}, {"autoscaling": buffer(2, min=30)}, 30),
    "a raised max": ({"autoscaling": buffer(2, max=5)}, {"autoscaling": buffer(2, max=50)}, 10),
    "a wider buffer": ({"autoscaling": buffer(2)}, {"autoscaling": occupancy(0.5)}, 16),
    "more replicas": ({"roomsReplicas": 3}, {"roomsReplicas": 12}, 12),
    "replicas in place of autoscaling": ({"autoscaling": buffer(2, max=5, cooldown=999)}, {"roomsReplicas": 12}, 12),
    "serviceLevel": ({"roomsReplicas": 3}, {"autoscaling": service_level()}, 19),
    "a schedule": (TEN, {"autoscaling": buffer(1, schedules=[{"days": "Fri", "min": 40}])}, 40),
    "the older one is larger": ({"autoscaling": buffer(2, min=20)}, {"roomsReplicas": 0}, 20),
}


@pytest.mark.parametrize(("older", "newer", "size"), KEPT.values(), ids=KEPT)
def test_a_rollback_never_lowers_capacity(older, newer, size):
    assert asked(run(undone(released(first_version(**older), **newer)), (0, fleet(old_occupied=8))).plan) == size - 8


def test_an_automatic_rollback_keeps_it_too_and_says_so_until_the_next_version():
    loaded = released(first_version(roomsReplicas=4), roomsReplicas=20)
    result = run(loaded, (0, fleet(old_ready=4, new_error=3)))

    assert (result.record.active, result.plan.fleet.desired) == (OLD, 20)
    assert result.plan.explain_size() == ["20 by the settings of v2.0.0, which a rollback keeps until the next apply"]
    assert (
        run(released(replace(loaded, record=result.record), "v3.0.0", roomsReplicas=5), (0, [])).plan.fleet.desired == 5
    )


@pytest.mark.parametrize("status", ["ready", "occupied"])
def test_rooms_that_stay_unready_count_against_it(status):
    size = TEN | {"readiness": "probe"}
    loaded = released(first_version(**size), **size, canary={"rooms": 3, "duration": "1m"})
    hung = [room_pod(f"hung-{number}", status, ready=False, age=900, ready_changed=600) for number in range(3)]

    assert "3 of its rooms failed" in run(loaded, (0, [*fleet(old_ready=10), *hung])).record.failure


def test_its_settings_neither_shrink_the_fleet_nor_expire_its_rooms_until_it_is_promoted():
    loaded = released(first_version(**TEN), roomsReplicas=4, timeouts={"startup": "10s"}, canary={"rooms": 1})
    pods = fleet(old_occupied=9, old_pending=1)
    promoted = replace(loaded, record=loaded.record.with_canary_promoted("promote", NOW))

    assert run(loaded, (0, pods)).plan.step is None
    assert run(promoted, (0, pods)).plan.fleet.desired == 4


def test_the_version_before_one_that_replaced_a_canary_is_the_fleet_s():
    assert released(canary(), "v3.0.0", **TEN).record.previous == OLD


def test_a_leftover_validation_room_does_not_hold_it_up():
    leftover = room_pod("leftover", labels={"podsteward/validation": "true"})

    assert run(canary(), (0, [*fleet(old_ready=10), leftover])).second_step.report() == {"kind": "add", "amount": 2}


def test_a_switch_between_minor_versions_leaves_what_a_rollback_kept():
    loaded = undone(released(first_version(roomsReplicas=4), roomsReplicas=20))
    loaded = replace(loaded, versions={**loaded.versions, "v1.1.0": version_of("v1.1.0", roomsReplicas=5)})

    assert run(undone(loaded, "v1.1.0"), (0, [])).plan.fleet.desired == 20


def test_a_fleet_that_is_short_when_it_is_taken_back_grows_only_to_its_size():
    assert asked(run(undone(canary()), (0, fleet(old_ready=4, new_ready=1))).plan) == 6
