"""Maestro's gRPC calls, as a real server gets them."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from grpc import StatusCode

from podsteward.sandbox.processes import free_ports
from tests.support.api import ArenaApi
from tests.support.cli import podsteward
from tests.support.forwarders import STATUSES, grpc_listener
from tests.support.rooms import document

JOIN = {"event": "playerJoin", "metadata": {"playerId": "p1"}}


@pytest.fixture
def arena(sandbox, monkeypatch):
    sandbox.configure(Forwarders="true")
    return ArenaApi(sandbox, monkeypatch)


@pytest.fixture
def listener():
    with grpc_listener() as running:
        yield running


def one_room(arena, *forwarders):
    (room,) = arena.start(roomsReplicas=1, forwarders=list(forwarders))
    return room


def statuses(listener):
    return [STATUSES[message.get("statusType", 0)] for method, message in listener.take() if "Event" not in method]


def attention():
    return [
        one["message"] for one in podsteward("status", "-o", "json").json["attention"] if "forwarder" in one["code"]
    ]


def test_each_of_maestro_s_calls_has_its_fields(arena, sandbox, kube, listener):
    room = one_room(arena, listener.forwarder(metadata={"roomType": "ranked", "region": "eu", "tier": 245}))
    address = arena.as_room(room, "GET", "address").json
    sandbox.drain()
    listener.take()

    arena.allocate()
    arena.ping(room, "occupied", metadata={"region": "us", "private": True})
    arena.as_room(room, "PUT", "status", {"status": "terminating"})
    arena.as_room(room, "POST", "roomevent", {"event": "goal", "metadata": {"region": "us", "team": 2}})
    arena.as_room(room, "POST", "playerevent", JOIN | {"event": "playerLeft"})
    arena.as_room(room, "POST", "playerevent", {"event": "waves"})
    kube.delete("Pod", room, "arena", grace=0)
    arena.upkeep()
    sandbox.drain()

    named, port = {"game": "arena", "roomId": room}, address["ports"][0]["port"]
    located = named | {"host": address["host"], "port": port}
    ports = json.dumps([{"name": "play", "port": port, "protocol": "UDP"}], separators=(",", ":"))
    own = {"roomType": "ranked", "region": "eu", "tier": "245", "ports": ports}

    def status(number, **metadata):
        return {"room": located | {"roomType": "ranked", "metadata": own | metadata}, "statusType": number}

    goal = own | {"team": "2", "eventType": "roomEvent", "roomEvent": "goal"}
    left = {"playerId": "p1", "eventType": "playerLeft", "roomType": "ranked"}
    assert listener.take() == [
        ("SendRoomResync", status(1, region="us", private="true", eventType="resync", pingType="occupied")),
        ("SendRoomStatus", status(2, eventType="status", pingType="terminating")),
        ("SendRoomEvent", {"room": located | {"metadata": goal}, "eventType": "goal"}),
        ("SendPlayerEvent", {"playerId": "p1", "room": named, "eventType": 1, "metadata": left}),
        ("SendRoomStatus", status(3, eventType="status", pingType="terminated", roomEvent="terminated")),
    ]


def test_each_tick_resyncs_the_last_ping_unless_the_room_has_said_more_since(arena, sandbox, listener):
    room = one_room(arena, listener.forwarder())
    sandbox.drain()
    listener.take()
    before = len(sandbox.aws.calls)
    assert arena.ping(room, "ready", metadata={"players": 3})
    assert [call.action for call in sandbox.aws.calls[before:]] == ["dynamodb:UpdateItem"]

    arena.cycle()
    ((method, message),) = listener.take()
    assert (method, message["room"]["metadata"]["players"]) == ("SendRoomResync", "3")

    arena.as_room(room, "PUT", "status", {"status": "occupied"})
    arena.cycle()
    assert statuses(listener) == ["occupied"]

    assert arena.ping(room, "ready")
    arena.cycle()
    arena.allocate()
    arena.cycle()
    assert statuses(listener) == ["ready"]


def test_a_dead_forwarder_shows_and_gets_its_calls_when_it_is_back(arena, sandbox, listener):
    (port,) = free_ports(1)
    room = one_room(arena, listener.forwarder("dead") | {"address": f"127.0.0.1:{port}"}, listener.forwarder())
    assert arena.ping(room, "occupied")
    arena.as_room(room, "POST", "playerevent", JOIN)
    sandbox.drain()

    assert len(listener.calls) == 3
    (message,) = attention()
    assert ('"dead"' in message, "3 calls waiting" in message, "UNAVAILABLE" in message) == (True, True, True)
    assert "arena/dead" in podsteward("status").out
    assert [line["FailingForwarders"] for line in sandbox.logs() if "FailingForwarders" in line][-1] == [1]

    with grpc_listener(port) as revived:
        arena.cycle()
    assert revived.calls[:3] == listener.calls[:3]
    assert attention() == []


def test_a_slow_forwarder_holds_up_no_room_and_no_other(arena, sandbox, kube, listener):
    with grpc_listener() as slow, ThreadPoolExecutor() as pool, sandbox.container("forwarder") as stuck:
        slow.awake.clear()
        room = one_room(arena, slow.forwarder("slow"), listener.forwarder())
        first = pool.submit(stuck.invoke, {"scheduler": "arena"})
        kube.wait_until(lambda: listener.rooms and podsteward("status", "-o", "json").json["forwarders"][1]["sentAt"])

        assert arena.ping(room, "occupied")
        sandbox.drain()

        assert (listener.rooms, first.done()) == ({room: "occupied"}, False)
        slow.awake.set()
        first.result()
        assert slow.rooms == {room: "occupied"}


def test_a_refused_call_holds_up_no_other_and_is_not_sent_after_a_later_status(arena, sandbox, listener):
    listener.refuse = lambda method, message: None if message.get("statusType") == 1 else StatusCode.INTERNAL
    room = one_room(arena, listener.forwarder())
    arena.as_room(room, "POST", "playerevent", JOIN)
    assert arena.ping(room, "occupied")
    sandbox.drain()
    assert statuses(listener) == ["occupied"]
    assert "INTERNAL" in attention()[0]

    listener.refuse = lambda method, message: None
    arena.skip(2)
    arena.cycle()

    assert [(method, one.get("statusType")) for method, one in listener.take()] == [
        ("SendPlayerEvent", None),
        ("SendRoomResync", 1),
    ]
    assert attention() == []


def test_the_bus_and_the_forwarders_fail_apart(arena, sandbox, listener):
    room = one_room(arena, listener.forwarder())
    arena.break_aws("events:PutEvents")
    arena.as_room(room, "POST", "playerevent", JOIN)
    arena.cycle()
    arena.break_aws("dynamodb:BatchWriteItem", b"forwarder-outbox")
    arena.as_room(room, "POST", "roomevent", {"event": "goal"})
    assert len(arena.events("Room Event")) == 1

    sandbox.aws.intercept = None
    arena.cycle()

    assert [method for method, _ in listener.calls if "Event" in method] == ["SendPlayerEvent", "SendRoomEvent"]
    assert (len(arena.events("Room Event")), len(arena.events("Player Event"))) == (1, 1)


def test_the_matchmaker_s_ping_for_a_probed_room_is_forwarded(arena, sandbox, listener):
    arena.apply(roomsReplicas=1, forwarders=[listener.forwarder()])
    arena.cycle()
    (room,) = arena.rooms()

    arena.manage("PUT", f"/schedulers/arena/rooms/{room}/ping", {"status": "occupied"})
    sandbox.drain()

    assert statuses(listener) == ["ready", "occupied"]


def test_only_a_stack_without_the_parameter_warns(arena, sandbox, listener, tmp_path):
    def warnings():
        file = tmp_path / "arena.json"
        file.write_text(json.dumps(document(forwarders=[listener.forwarder()])))
        said = podsteward("apply", "-f", file).err, arena.manage("GET", "/schedulers/arena").json, arena.plan()
        return ["Forwarders=true" in " ".join(str(one).split()) for one in said]

    assert warnings() == [False] * 3
    sandbox.configure(Forwarders="false")
    assert warnings() == [True] * 3


def test_the_doctor_connects_to_each_forwarder_and_to_no_host_that_is_not_listed(arena, sandbox, listener):
    addresses = {"up": listener.address, "unlisted": "127.0.0.2:1", "malformed": "no port"}
    arena.apply(forwarders=[listener.forwarder(name) | {"address": address} for name, address in addresses.items()])

    findings = [one for one in sandbox.invoke("forwarder", {"doctor": True})["findings"] if one["hop"] == "forwarders"]

    assert [(one["status"], one["detail"].partition(" of arena")[2]) for one in findings] == [
        ("failed", ": 127.0.0.2 is not one of ForwarderHosts, which has 127.0.0.1"),
        ("failed", ": its address is not HOST:PORT; correct it in the scheduler"),
        ("ok", " can be reached"),
    ]
    assert listener.calls == []


def test_a_probed_room_s_status_notice_is_not_undone_by_a_resync(arena, listener):
    arena.apply(roomsReplicas=1, forwarders=[listener.forwarder()])
    arena.converge()
    (room,) = arena.rooms()

    arena.as_room(room, "PUT", "status", {"status": "occupied"})
    arena.cycle()

    assert listener.rooms == {room: "occupied"}


def test_a_method_that_always_times_out_holds_up_no_other(arena, listener):
    listener.refuse = lambda method, _: StatusCode.DEADLINE_EXCEEDED if method == "SendRoomEvent" else None
    room = one_room(arena, listener.forwarder())
    for name in ("first", "second"):
        arena.as_room(room, "POST", "roomevent", {"event": name})
    assert arena.ping(room, "occupied")
    arena.cycle()
    assert statuses(listener) == ["ready", "occupied", "occupied"]
    assert "2 calls waiting" in attention()[0]

    listener.refuse = lambda method, message: None
    arena.cycle()

    assert [one["eventType"] for method, one in listener.take() if "Event" in method] == ["first", "second"]
