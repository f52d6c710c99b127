"""Every change of a room reaches the bus, with a number that grows."""

import pytest

from podsteward.fleet.events import RoomEvents
from podsteward.store.announced import AnnouncedRepository
from tests.support.api import ArenaApi, believed

CHANGED = "Room Status Changed"


@pytest.fixture
def arena(sandbox, monkeypatch):
    return ArenaApi(sandbox, monkeypatch)


def story_of(arena, room):
    events = {one["sequence"]: one for one in arena.events(CHANGED) if one["roomId"] == room}
    return ["deleted" if events[number]["deleted"] else events[number]["status"] for number in sorted(events)]


def test_changes_that_no_request_causes_are_announced(arena, sandbox, kube):
    arena.apply(roomsReplicas=4, timeouts={"allocation": "60s", "startup": "1h"})
    arena.converge()
    allocated = arena.allocate().json["roomId"]
    crashed, deleted, unready = sorted(set(arena.rooms()) - {allocated})

    sandbox.kubelet.become(crashed, "arena", "failed")
    sandbox.kubelet.become(unready, "arena", "unready")
    kube.delete("Pod", deleted, "arena", grace=0)
    arena.skip(70)
    arena.converge()

    assert story_of(arena, allocated) == ["ready", "allocated", "ready"]
    assert story_of(arena, crashed) == ["ready", "error", "deleted"]
    assert story_of(arena, deleted) == ["ready", "deleted"]
    assert story_of(arena, unready) == ["ready", "pending"]  # the stand-in starts its container anew
    gone = next(one for one in arena.events(CHANGED) if one["roomId"] == deleted and one["deleted"])
    assert (gone["status"], gone["previousStatus"], bool(gone["host"] and gone["ports"])) == (
        "terminated",
        "ready",
        True,
    )
    assert believed(arena.events(CHANGED)) == {name: room["status"] for name, room in arena.listed().items()}

    before = len(sandbox.aws.calls)
    arena.cycle()
    assert "lambda:InvokeFunction" not in {call.action for call in sandbox.aws.calls[before:]}

    arena.skip(700)
    arena.cycle()
    assert sorted(dict(AnnouncedRepository(arena.table).each("arena"))) == arena.rooms()


def test_a_silent_room_expires_and_is_removed(arena):
    silent, *others = arena.start(roomsReplicas=3)
    arena.skip(250)
    assert all(arena.ping(room, "ready") for room in others)

    arena.converge()

    assert story_of(arena, silent) == ["ready", "expired", "deleted"]
    assert "no ping" in next(one["reason"] for one in arena.events(CHANGED) if one["status"] == "expired")


def test_events_that_the_bus_refused_all_come_later(arena, sandbox):
    (room,) = arena.start(roomsReplicas=1)
    arena.break_aws("events:PutEvents")
    assert arena.allocate().status == 200
    assert arena.ping(room, "occupied", metadata={"map": "dunes"})
    for number in range(6):  # together they are more than one request may hold
        event = {"event": f"goal {number}", "metadata": {"replay": "x" * 60_000}}
        assert arena.as_room(room, "POST", "roomevent", event).json["success"]
    assert arena.ping(room, "ready")
    arena.cycle()
    assert story_of(arena, room) == ["ready"]
    assert [line["DelayedEvents"] for line in sandbox.logs() if "DelayedEvents" in line][-1] == [1]

    sandbox.aws.intercept, before = None, len(sandbox.aws.calls)
    arena.cycle()
    arena.cycle()

    assert [one["status"] for one in arena.events(CHANGED)] == ["ready", "allocated", "occupied", "ready"]
    assert arena.events(CHANGED)[2]["metadata"] == {"map": "dunes"}
    assert [one["sequence"] for one in arena.events("Room Event")] == [4, 5, 6, 7, 8, 9]
    assert max(len(call.body) for call in sandbox.aws.calls[before:] if call.action == "events:PutEvents") < 256_000


def test_a_change_whose_function_died_after_the_patch_is_announced(arena, monkeypatch):
    arena.start()
    with monkeypatch.context() as broken:
        broken.setattr(RoomEvents, "publish_change", lambda *_: None)
        overtaken, left = (arena.allocate().json["roomId"] for _ in range(2))

    assert arena.ping(overtaken, "occupied")
    arena.cycle()

    assert story_of(arena, overtaken) == ["ready", "allocated", "occupied"]
    assert story_of(arena, left) == ["ready", "allocated"]


def test_a_slow_function_does_not_announce_an_old_state_under_a_new_number(arena, monkeypatch):
    (room,), late, publish = arena.start(roomsReplicas=1), [], RoomEvents.publish_change
    with monkeypatch.context() as slow:
        slow.setattr(RoomEvents, "publish_change", lambda *arguments: late.append(arguments))
        arena.allocate()
    assert arena.ping(room, "occupied")

    publish(*late[0])

    assert story_of(arena, room) == ["ready", "allocated", "occupied"]


def test_a_listener_that_starts_from_the_list_hears_of_a_state_that_no_cycle_saw(arena, sandbox, kube):
    arena.apply()
    arena.cycle()
    blinks, vanishes = arena.rooms()
    sandbox.kubelet.become(blinks, "arena", "unready")
    listed = arena.listed()
    sandbox.aws.calls.clear()

    sandbox.kubelet.become(blinks, "arena", "ready")
    kube.delete("Pod", vanishes, "arena", grace=0)
    arena.converge()

    assert listed[vanishes]["host"].startswith("203.0.113.")
    assert believed([*listed.values(), *arena.events(CHANGED)]) == dict.fromkeys(arena.rooms(), "ready")


def test_a_deleted_scheduler_s_rooms_are_announced_even_if_the_bus_was_down(arena, sandbox):
    rooms = arena.start()
    arena.editor.delete("arena")
    arena.break_aws("events:PutEvents")
    arena.converge()
    assert sorted(believed(arena.events(CHANGED))) == rooms

    sandbox.aws.intercept = None
    sandbox.invoke("health_controller", {})
    sandbox.drain()

    assert believed(arena.events(CHANGED)) == {}
    assert {one["reason"] for one in arena.events(CHANGED) if one["deleted"]} == {"its scheduler is deleted"}
    sandbox.invoke("health_controller", {})
    assert sandbox.aws.queued_invocations == []


def test_upkeep_announces_while_a_version_is_validated_and_leaves_its_room_out(arena, kube):
    arena.apply(roomsReplicas=1)
    arena.cycle()
    arena.apply("game:2", roomsReplicas=1)
    arena.cycle()

    arena.upkeep()

    assert kube.names("Pod", "arena", labels="podsteward/validation")
    assert list(believed(arena.events(CHANGED))) == arena.rooms("v1.0.0")


def test_the_list_gives_no_number_to_a_state_that_could_not_be_announced(arena, sandbox):
    arena.apply()
    arena.converge()
    blinks, steady = arena.rooms()
    sandbox.kubelet.become(blinks, "arena", "unready")
    arena.break_aws("dynamodb:UpdateItem", b"announced/")

    assert {name: room["sequence"] for name, room in arena.listed().items()} == {blinks: 0, steady: 1}


def test_a_ping_does_not_announce_the_death_of_a_room_that_outlives_its_sidecar(arena, kube):
    (room,) = arena.start(roomsReplicas=1, matchAllocation={"maxMatches": 3})
    assert arena.ping(room, "occupied", runningMatches=2)
    sidecar = {"name": "sidecar", "ready": False, "state": {"waiting": {"reason": "CrashLoopBackOff"}}}
    containers = [*kube.get("Pod", room, "arena")["status"]["containerStatuses"], sidecar]
    kube.set_status(
        "Pod", room, "arena", {"containerStatuses": containers, "conditions": [{"type": "Ready", "status": "False"}]}
    )
    arena.skip(400)

    assert arena.ping(room, "occupied", runningMatches=1)
    arena.cycle()

    assert story_of(arena, room) == ["ready", "active", "active"]
