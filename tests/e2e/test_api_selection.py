"""Asking for a room: selectors, metadata, backfill, and nodes that are about to be drained."""

import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from podsteward.fleet import free_rooms
from podsteward.model.errors import TransientError
from podsteward.stack import rbac
from podsteward.store.fleets import FleetRepository
from tests.support.api import ALLOCATE, ArenaApi, over_http
from tests.support.reaping import outcomes
from tests.support.rooms import buffer


@pytest.fixture
def arena(sandbox, monkeypatch):
    return ArenaApi(sandbox, monkeypatch)


def given(arena, **body):
    return arena.allocate(**body).json.get("roomId")


def handed_over(arena, room, status="ready", **fields):
    reply = arena.as_room(room, "PUT", "ping", {"status": status, **fields}).json
    assert reply.get("allocation") == (reply["allocations"][-1] if "allocations" in reply else None)
    return [one["metadata"] for one in reply.get("allocations", ())]


def test_selectors_are_tried_in_order_over_both_kinds_of_label_and_the_version(arena, sandbox, kube):
    dunes, harbor, plain = arena.start(roomsReplicas=3, labels={"mode": "ranked"})
    labels = kube.get("Pod", dunes, "arena")["metadata"]["labels"]
    assert arena.ping(dunes, "ready", labels={"map": "dunes", "app": "web"})
    assert arena.ping(harbor, "ready", labels={"map": "harbor", "players": 4})
    before = len(sandbox.aws.calls)
    assert arena.ping(harbor, "ready", labels={"players": "4", "map": "harbor"})
    assert arena.ping(dunes, "ready")
    assert [call.action for call in sandbox.aws.calls[before:]] == ["dynamodb:UpdateItem"] * 2

    ranked_dunes = {"matchLabels": {"map": "dunes", "mode": "ranked"}, "version": "v1"}
    mapped = {"matchExpressions": [{"key": "map", "operator": "Exists"}], "version": "v1.0.0"}
    assert given(arena, selectors=[{"version": "v2"}]) is None
    assert [given(arena, selectors=[ranked_dunes, mapped]) for _ in range(3)] == [dunes, harbor, None]
    assert given(arena, selectors=[ranked_dunes, {}]) == plain
    assert kube.get("Pod", dunes, "arena")["metadata"]["labels"] == labels | {"podsteward/status": "allocated"}
    assert arena.listed()[harbor]["labels"] == {"map": "harbor", "players": "4"}

    assert arena.ping(harbor, "ready", labels={})
    assert arena.events("Room Status Changed")[-1]["labels"] == {}


def test_metadata_reaches_the_room_in_the_reply_to_an_unchanged_ping(arena, sandbox):
    (room,) = arena.start(roomsReplicas=1)
    match = {"match": "m-1", "players": ["é", 2], "rules": {"friendlyFire": None}}
    assert handed_over(arena, room) == []

    arena.allocate(metadata=match)
    before = len(sandbox.aws.calls)
    assert handed_over(arena, room) == [match]
    assert [call.action for call in sandbox.aws.calls[before:]] == ["dynamodb:UpdateItem"]
    assert [handed_over(arena, room, "occupied") for _ in range(2)] == [[match]] * 2
    assert [handed_over(arena, room) for _ in range(2)] == [[], []]

    arena.allocate(metadata={"match": "nobody came"})
    arena.skip(301)
    assert handed_over(arena, room) == []


def test_a_repeat_hands_over_what_the_first_request_could_not(arena, sandbox):
    (room,) = arena.start(roomsReplicas=1)
    arena.break_aws("dynamodb:UpdateItem", b"heartbeat/")
    assert arena.allocate(idempotencyKey="m", metadata={"match": "m"}).status == 500
    sandbox.aws.intercept = None

    assert given(arena, idempotencyKey="m", metadata={"match": "m"}) == room
    assert handed_over(arena, room) == [{"match": "m"}]


def test_a_probed_room_finds_its_metadata_on_its_pod_or_in_its_first_ping(arena, kube):
    arena.apply(roomsReplicas=1)
    arena.cycle()

    room = given(arena, metadata={"match": "m"})

    (allocation,) = json.loads(kube.get("Pod", room, "arena")["metadata"]["annotations"]["podsteward/allocations"])
    assert [allocation["metadata"]] == handed_over(arena, room, "occupied") == [{"match": "m"}]


def test_backfill_takes_the_fullest_room_first_and_a_key_holds_one_slot(arena):
    empty, one, two = arena.start(roomsReplicas=3, matchAllocation={"maxMatches": 3})
    assert arena.ping(one, "occupied", runningMatches=1)
    assert arena.ping(two, "ready", runningMatches=2)

    replies = [arena.allocate(backfill=True, idempotencyKey=key, metadata={"match": key}).json for key in "aabcbdefg"]

    assert [reply.get("roomId") for reply in replies] == [two, two, one, one, one, empty, empty, empty, None]
    assert len({reply["allocationId"] for reply in replies[:-1]}) == 6
    assert handed_over(arena, one, "occupied", runningMatches=1) == [{"match": "b"}, {"match": "c"}]
    assert arena.ping(one, "occupied", runningMatches=2)
    assert [given(arena, backfill=True, idempotencyKey=key) for key in "bcz"] == [one, one, None]
    assert {name: room["reservedSlots"] for name, room in arena.listed().items()} == {empty: 3, one: 1, two: 1}


def test_a_reserved_slot_keeps_its_room_and_expires_as_an_allocation_does(arena):
    settings = {"matchAllocation": {"maxMatches": 2}, "occupiedRooms": "drain", "readiness": "ping"}
    ends, plays = arena.start(**settings)
    for room in (ends, plays):
        assert arena.ping(room, "occupied")
    assert {given(arena, backfill=True) for _ in range(2)} == {ends, plays}

    assert arena.ping(ends, "ready")
    arena.apply(roomsReplicas=0, **settings)
    arena.skip(301)
    arena.upkeep()
    arena.cycle()
    assert {name: room["reservedSlots"] for name, room in arena.listed().items()} == {ends: 1, plays: 1}  # both silent

    assert arena.ping(ends, "ready")
    assert arena.ping(plays, "occupied")
    arena.skip(20)
    arena.cycle()
    arena.converge()
    assert arena.rooms() == [plays]
    assert [given(arena, backfill=True) for _ in range(2)] == [plays, None]


DISRUPTIONS = {
    "cordon": {"unschedulable": True},
    "karpenter": {"taints": [{"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}]},
}


@pytest.mark.parametrize("spec", DISRUPTIONS.values(), ids=DISRUPTIONS)
def test_a_node_that_will_be_drained_gets_matches_last_and_loses_its_idle_rooms(arena, sandbox, kube, spec):
    def on(node):
        pods = kube.list("Pod", "arena")
        return [pod["metadata"]["name"] for pod in pods if pod["spec"]["nodeName"] == node]

    arena.apply(roomsReplicas=6)
    arena.converge()  # the warm functions now know every node's address
    node = max(("node-a", "node-b", "node-c"), key=lambda name: len(on(name)))
    there = on(node)
    kube.patch("Node", node, "", {"spec": spec})

    first = [given(arena) for _ in range(6 - len(there))]
    playing = given(arena)
    assert (set(first) & set(there), playing in there) == (set(), True)

    operations = [report["operation"]["kind"] for report in arena.converge()[:-1]]
    assert (operations, on(node), len(arena.rooms())) == (["add", "remove"], [playing], 6)
    assert {outcomes(sandbox)[room] for room in there if room != playing} == {"removed"}


def test_under_an_earlier_grant_rooms_are_still_scaled(arena, sandbox, kube):
    arena.apply()
    arena.cycle()
    (binding,) = (
        one for one in rbac.manifests(rooms=["arena"]) if one.get("roleRef", {}).get("name", "").endswith("nodes")
    )
    kube.delete("ClusterRoleBinding", binding["metadata"]["name"])
    arena.apply(roomsReplicas=3)

    kube.wait_until(lambda: arena.cycle() and "nodes not listed" in {line["message"] for line in sandbox.logs()})

    assert len(arena.rooms()) == 3


def test_200_concurrent_backfills_over_http_during_a_scale_down(arena, sandbox):
    """Ten rooms have one match each. The other 30 are chosen for removal, which begins after 40 replies."""
    settings = {"matchAllocation": {"maxMatches": 4}, "occupiedRooms": "drain"}
    arena.apply(roomsReplicas=40, **settings)
    arena.cycle()
    playing = arena.rooms()[:10]
    for room in playing:
        arena.mark(room, "active")
    arena.apply(roomsReplicas=10, **settings)
    assert arena.plan()["operation"]["amount"] == 30
    queue, executor, replies = sandbox.queue("remove_executor"), sandbox.container("remove_executor"), []
    executor.invoke({"doctor": True})  # it is warm, so that it starts while the requests still come

    def ask(number):
        key = f"match-{number}" if number % 2 else ""
        replies.append(over_http(sandbox, "POST", ALLOCATE, {"backfill": True, "idempotencyKey": key}))

    with ThreadPoolExecutor(200) as pool:
        asked = pool.map(ask, range(200))
        sandbox.kube.wait_until(lambda: len(replies) >= 40)
        assert not queue.deliver(queue.receive(), executor.invoke).failed
        assert len(replies) < 200
        list(asked)

    slots = Counter(reply.json["roomId"] for reply in replies if reply.status == 200)
    print(f"{slots.total()} slots given in {len(slots)} rooms; {40 - len(arena.rooms())} rooms removed")
    assert {reply.status for reply in replies} <= {200, 429}
    assert len(playing) < len(slots) < 40
    # Every room that is left is exactly full: none was given twice, none removed in use, and no free slot refused.
    assert slots == {room: 3 if room in playing else 4 for room in arena.rooms()}


def test_a_fleet_of_many_pages_keeps_the_order_the_trigger_and_the_last_room(arena, sandbox, kube, monkeypatch):
    monkeypatch.setattr(free_rooms, "FIRST_PAGE_SIZE", 2)
    monkeypatch.setattr(free_rooms, "FEWEST_CHOICES", 1)
    arena.apply(autoscaling=buffer(8))
    arena.converge()
    *plain, zoned, dunes = arena.rooms()
    kube.patch("Pod", zoned, "arena", {"metadata": {"labels": {"topology.kubernetes.io/zone": "b"}}})
    assert arena.ping(dunes, "ready", labels={"map": "dunes"})
    wanted = [{"version": "v2"}, {"matchLabels": {"map": "dunes"}}, "topology.kubernetes.io/zone in (b,c)"]

    def cycles_started():
        return sum(function == "health_controller" for function, _ in sandbox.aws.queued_invocations)

    assert given(arena) in plain[:2]
    assert ([given(arena, selectors=wanted) for _ in range(2)], cycles_started()) == ([dunes, zoned], 0)
    assert given(arena, selectors=wanted) is None
    assert all(given(arena, backfill=bool(number % 2)) for number in range(5))
    assert (given(arena), cycles_started()) == (None, 1)


def test_a_fleet_of_many_pages_gives_a_room_though_its_state_cannot_be_read(arena, monkeypatch):
    def throttled(*_):
        raise TransientError("throttled")

    monkeypatch.setattr(free_rooms, "FIRST_PAGE_SIZE", 1)
    arena.apply(roomsReplicas=3)
    arena.converge()
    monkeypatch.setattr(FleetRepository, "state", throttled)

    assert given(arena) in arena.rooms()
