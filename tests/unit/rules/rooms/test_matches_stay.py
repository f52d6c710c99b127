"""A match outlives a switch of version, an outage, and a plan that has gone out of date."""

from datetime import timedelta

import pytest

from podsteward.documents.scheduler.load import load_scheduler
from podsteward.model.durations import show_time
from podsteward.model.operation import Reason, Target
from podsteward.rules.rooms.observe import Heartbeat, may_release, read_room
from podsteward.rules.rooms.revalidate import block_reason, recount
from podsteward.rules.rooms.versions import LoadedScheduler, LoadedVersion, SchedulerRecord, SchedulerVersion
from tests.support.rooms import (
    NEW,
    NOW,
    OLD,
    ago,
    cycle,
    document,
    fleet,
    raw,
    removed,
    room_pod,
    scheduler,
    stored_form,
)

DRAIN = {"occupiedRooms": "drain"}
TIMED = DRAIN | {"drainTimeout": "1h"}


def stored(version, settings):
    return stored_form(document(roomsReplicas=1, **settings), version)


def switched(left, back_to, version=OLD):
    versions = (SchedulerVersion(version, "a", NOW), SchedulerVersion(NEW, "b", NOW))
    record = SchedulerRecord(
        name="arena", created_at=NOW, document=stored(NEW, left), active=NEW, versions=versions, since=NOW
    )
    return record.switched_to(version, stored(version, back_to), NOW)


def ends_the_match(record, minutes=0):
    pods = [room_pod("a-match", "occupied"), room_pod("other", "occupied", record.active, age=-1)]
    now = NOW + timedelta(minutes=minutes)
    active = LoadedVersion(record.document, load_scheduler(raw(record.document)))
    subject = LoadedScheduler(record, {record.active: active}).active
    return "a-match" in removed(cycle(subject, pods, now=now, since=record.since))


SWITCHES = {
    "neither drains": ({}, {}, 0, True),
    "the version that is left drains": (DRAIN, {}, 999, False),
    "the other one drains": ({}, DRAIN, 999, False),
    "before its timeout": (TIMED, {}, 59, False),
    "after its timeout": (TIMED, {}, 60, True),
    "the longer timeout holds": (TIMED, DRAIN | {"drainTimeout": "1m"}, 59, False),
}


@pytest.mark.parametrize(("left", "back_to", "minutes", "ended"), SWITCHES.values(), ids=SWITCHES)
def test_a_switch_keeps_the_drain(left, back_to, minutes, ended):
    assert ends_the_match(switched(left, back_to), minutes) is ended


def test_the_drain_is_kept_until_an_edit_changes_it():
    record, edit = switched(DRAIN, {}), SchedulerVersion("v1.1.0", "c", NOW)

    assert not ends_the_match(switched(DRAIN, {}, "v2.1.0"))
    assert not ends_the_match(record.switched_to("v3.0.0", stored("v3.0.0", {}), NOW))
    assert not ends_the_match(record.edited_to(edit, stored(edit.version, {"maxSurge": "1"}), NOW))
    assert ends_the_match(record.edited_to(edit, stored(edit.version, DRAIN | {"drainTimeout": "1s"}), NOW), 1)


RELEASES = {
    "still pinging": ("ping", Heartbeat(ago(5)), True),
    "not heard since": ("ping", Heartbeat(ago(320)), False),
    "heard just after it, and then no more": ("ping", Heartbeat(ago(305)), False),
    "never heard": ("ping", None, False),
    "no ping is expected": ("probe", None, True),
}


@pytest.mark.parametrize(("readiness", "heartbeat", "released"), RELEASES.values(), ids=RELEASES)
def test_an_expired_allocation_is_released_only_if_the_room_could_have_confirmed_it(readiness, heartbeat, released):
    pod = room_pod(status="allocated", age=999, annotations={"podsteward/allocated-at": show_time(ago(310))})

    assert may_release(scheduler(readiness=readiness), pod, heartbeat, NOW) is released


def test_a_stale_plan_removes_no_room_that_has_fallen_silent():
    room = read_room(scheduler(), room_pod(age=999), NOW, {})
    target = Target("arena", room.name, room.uid, (Reason("scale-down", ""),), "ready")
    known = {"planned_under": NEW, "deleting": False, "since": None, "now": NOW}

    assert "over a minute old" in block_reason(scheduler(), target, room, plan_age=timedelta(minutes=5), **known)


RECOUNTS = {
    "as planned": (fleet(new_ready=2), {}, []),
    "one replacement crashed": (fleet(new_ready=1, new_error=1), {}, [1]),
    "both did": (fleet(new_error=2), {}, [0, 1]),
    "they are too young": (fleet(new_ready=2), {"minReadySeconds": 60}, [0, 1]),
    "most rooms are quiet": ([room_pod(name, age=130) for name in "abcde"], {}, [0, 1]),
}


@pytest.mark.parametrize(("new", "settings", "staying"), RECOUNTS.values(), ids=RECOUNTS)
def test_no_more_rooms_go_than_the_fleet_can_spare_now(new, settings, staying):
    subject = scheduler(roomsReplicas=4, **settings)
    rooms = [read_room(subject, pod, NOW, {}) for pod in [*fleet(old_ready=4), *new]]

    assert list(recount(subject, rooms[:2], rooms, None, NOW)) == [rooms[index].uid for index in staying]
