"""The routes that rooms call, against a real API server."""

import json

import pytest

from podsteward.clients.kube.client import Kubernetes
from podsteward.clients.kube.transport import Transport
from podsteward.model.errors import TransientError
from podsteward.model.room_reports import Report
from podsteward.runtime import clock
from podsteward.sandbox.kube import KubeError
from podsteward.store.heartbeats import HeartbeatRepository
from tests.support.api import ArenaApi, http_event, reply_of
from tests.support.rooms import buffer, occupancy


@pytest.fixture
def arena(sandbox, monkeypatch):
    return ArenaApi(sandbox, monkeypatch)


def no_answer(*_, **__):
    raise TransientError("no answer from Kubernetes")


def evict(kube, room):
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": room, "namespace": "arena"}}
    kube.request("POST", kube.path("Pod", room, "arena", "eviction"), eviction)


def test_a_token_opens_its_own_room_alone_and_reaches_no_log(arena, sandbox):
    sandbox.configure(LogLevel="Trace")
    mine, other = arena.start()
    given = arena.variables(mine)
    token, prefix = given["PODSTEWARD_ROOM_TOKEN"], given["PODSTEWARD_ROOM_URL"].removeprefix(sandbox.api.url)

    def put(path):
        return reply_of(sandbox.invoke("rooms_api", http_event("PUT", path, {"status": "occupied"}))).status

    assert given["PODSTEWARD_API_URL"] == sandbox.stack.outputs["ApiUrl"]
    assert put(f"/scheduler/arena/rooms/{mine}/ping") == 401
    assert put(f"{prefix}/scheduler/arena/rooms/{other}/ping") == 403
    assert put(f"{prefix}/scheduler/duels/rooms/{mine}/ping") == 403
    assert put(f"{prefix}/scheduler/arena/rooms/{mine}/nothing") == 404
    assert arena.as_room(other, "GET", "address", token=token).status == 403
    assert (arena.status(mine), arena.status(other)) == ("ready", "ready")
    assert put(f"{prefix}/scheduler/arena/rooms/{mine}/ping") == 200
    assert arena.status(mine) == "occupied"

    arena.break_aws("dynamodb:UpdateItem")
    failed = arena.as_room(mine, "PUT", "ping", {"status": "ready"})
    assert put(f"{prefix}/scheduler/arena/rooms/{mine}/ping") == failed.status == 500
    assert "the-table-name" not in failed.json["message"]
    logged = json.dumps(sandbox.logs())
    assert "request failed" in logged
    assert token not in logged + str([call.body for call in sandbox.aws.calls])


def test_a_ping_that_changes_nothing_costs_one_write_and_no_kubernetes_call(arena, sandbox, monkeypatch):
    room, _ = arena.start()
    asked, before = [], len(sandbox.aws.calls)
    monkeypatch.setattr(Transport, "call", lambda _, *request, **__: asked.append(request))
    arena.skip(100)

    assert arena.ping(room, "ready")

    assert [call.action for call in sandbox.aws.calls[before:]] == ["dynamodb:UpdateItem"]
    assert asked == []
    assert (clock.now() - HeartbeatRepository(arena.table).of_room("arena", room).seen_at).total_seconds() < 50


def test_a_change_whose_patch_fails_is_honoured_at_once_and_applied_later(arena, monkeypatch):
    by_ping, by_upkeep = arena.start()
    with monkeypatch.context() as broken:
        broken.setattr(Kubernetes, "patch", no_answer)
        assert not arena.ping(by_ping, "occupied")
        assert not arena.ping(by_upkeep, "occupied")

    assert arena.status(by_ping) == "ready"
    assert arena.allocate().status == 429
    assert arena.ping(by_ping, "occupied")
    arena.skip(30)
    arena.cycle()
    assert (arena.status(by_ping), arena.status(by_upkeep)) == ("occupied", "occupied")


def test_a_slow_ping_does_not_undo_the_one_that_overtook_it(arena, monkeypatch):
    room, _ = arena.start()
    assert arena.ping(room, "occupied")
    patch = Kubernetes.patch

    def overtaken(*arguments):
        monkeypatch.setattr(Kubernetes, "patch", patch)
        with arena.sandbox.container("rooms_api") as other:
            headers = {"authorization": f"Bearer {arena.token(room)}"}
            other.invoke(http_event("PUT", f"/scheduler/arena/rooms/{room}/ping", {"status": "occupied"}, headers))
        return patch(*arguments)

    monkeypatch.setattr(Kubernetes, "patch", overtaken)
    arena.ping(room, "ready")

    assert arena.status(room) == "occupied"


def test_w13_a_room_may_end_from_any_status_and_no_late_ping_brings_it_back(arena, kube):
    ended, ending, gone = arena.start(roomsReplicas=3)
    token = arena.token(gone)
    kube.delete("Pod", gone, "arena", grace=0)

    assert arena.ping(ended, "terminated")
    assert arena.ping(ending, "terminating")
    for room in (ended, ending):
        assert not arena.ping(room, "ready")
        assert not arena.ping(room, "occupied")
    assert not arena.ping(ended, "terminating")
    assert not arena.ping(gone, "occupied", token)
    assert arena.upkeep()["heartbeatsForgotten"] == 1
    assert not arena.ping(gone, "ready", token)

    assert {room: arena.status(room) for room in arena.rooms()} == {ended: "terminated", ending: "terminating"}
    assert arena.allocate().status == 429


def test_w13_an_outage_of_the_api_expires_no_room(arena):
    rooms = arena.start(roomsReplicas=3)
    arena.skip(400)

    assert arena.cycle()["operation"] is None
    assert {room["status"] for room in arena.manage("GET", "/schedulers/arena/rooms").json["rooms"]} == {"ready"}
    assert arena.allocate().status == 429  # no room has pinged lately, so none is given
    assert arena.ping(rooms[0], "ready")
    assert arena.allocate().json["roomId"] == rooms[0]


@pytest.mark.parametrize(
    ("autoscaling", "desired"), [(occupancy(0.25, min=3), 4), (buffer(3), 6)], ids=["roomOccupancy", "fixedBuffer"]
)
def test_rooms_with_several_matches_count_rightly(arena, autoscaling, desired):
    half, full, reserved = arena.start(autoscaling=autoscaling, matchAllocation={"maxMatches": 4})

    assert arena.ping(half, "ready", running_matches="5")
    assert arena.ping(half, "ready", running_matches="3")
    assert arena.ping(full, "occupied", runningMatches=4)
    assert arena.allocate().json["roomId"] == reserved
    assert [arena.status(room) for room in (half, full, reserved)] == ["active", "occupied", "allocated"]
    assert arena.ping(reserved, "occupied", runningMatches=3)
    assert arena.plan()["desired"] == desired  # 10 matches need 14 slots; 3 rooms in use need 3 beside them


def test_events_and_changes_reach_the_bus_whose_failure_fails_no_ping(arena, kube):
    room, _ = arena.start()
    port = kube.get("Pod", room, "arena")["spec"]["containers"][0]["ports"][0]["hostPort"]
    join = {"event": "playerJoin", "timestamp": "1700000000", "metadata": {"playerId": "p1"}}

    address = arena.as_room(room, "GET", "address").json
    assert arena.as_room(room, "POST", "playerevent", join).json["success"]
    assert arena.as_room(room, "POST", "roomevent", {"event": "goal"}).json["success"]
    assert arena.as_room(room, "PUT", "status", {"status": "occupied"}).json["success"]
    assert arena.status(room) == "ready"
    assert arena.ping(room, "occupied", metadata={"map": "dunes"})

    assert address["host"].startswith("203.0.113.")
    assert address["ports"] == [{"name": "play", "protocol": "UDP", "port": port}]
    about = {"formatVersion": 1, "game": "arena", "scheduler": "arena", "version": "v1.0.0", "roomId": room}
    about |= {"host": address["host"], "ports": address["ports"]}
    assert arena.events("Player Event") == [about | join | {"sequence": 2}]
    assert [one["event"] for one in arena.events("Room Event")] == ["goal"]
    assert [one["status"] for one in arena.events("Room Status Notice")] == ["occupied"]
    added = {"sequence": 5, "reservedSlots": 0, "labels": {}, "deleted": False, "reason": ""}
    change = {"status": "occupied", "previousStatus": "ready", "runningMatches": 1, "metadata": {"map": "dunes"}}
    assert arena.events("Room Status Changed")[-1] == about | change | added

    arena.break_aws("events:PutEvents")
    assert arena.ping(room, "ready")
    assert arena.status(room) == "ready"
    arena.break_aws("dynamodb:UpdateItem")
    lost = arena.as_room(room, "POST", "playerevent", join)
    assert (lost.status, lost.json["success"]) == (200, False)


def test_w16_a_drain_may_evict_an_idle_room_but_none_in_use(arena, sandbox, kube):
    playing, unready, finished, *others = arena.start(roomsReplicas=5)
    for room in (playing, unready, finished):
        assert arena.ping(room, "occupied")
    allocated = arena.allocate().json["roomId"]
    (idle,) = set(others) - {allocated}
    assert arena.ping(finished, "ready")
    sandbox.kubelet.become(unready, "arena", "unready")
    sandbox.settle("arena")

    for room in (playing, unready, allocated):
        assert kube.get("Pod", room, "arena")["metadata"]["annotations"]["karpenter.sh/do-not-disrupt"] == "true"
        with pytest.raises(KubeError, match="disruption budget") as blocked:
            evict(kube, room)
        assert blocked.value.status == 429
    evict(kube, idle)
    evict(kube, finished)
    assert arena.rooms() == sorted([playing, unready, allocated])


def test_upkeep_repairs_the_budget_and_removes_it_with_its_scheduler(arena, kube):
    def budget():
        return kube.get("PodDisruptionBudget", "arena.podsteward", "arena")

    arena.start()
    arena.sandbox.settle("arena")
    made = budget()
    arena.upkeep()
    arena.upkeep(deleted=True)  # a late event about an earlier scheduler of that name
    assert budget()["metadata"]["uid"] == made["metadata"]["uid"]

    kube.patch("PodDisruptionBudget", "arena.podsteward", "arena", {"spec": {"minAvailable": 0}})
    arena.sandbox.settle("arena")
    arena.upkeep()
    assert budget()["spec"] == made["spec"]

    arena.manage("DELETE", "/schedulers/arena")
    arena.sandbox.aws.queued_invocations.clear()
    arena.converge()
    assert kube.names("PodDisruptionBudget", "arena") == arena.rooms() == []
    assert kube.names("Namespace").count("arena") == 1


def test_a_dry_run_skips_upkeep_but_still_answers_its_rooms(arena, sandbox):
    rooms = arena.start(autoscaling=buffer(2))
    sandbox.configure(DryRun="true")

    allocated = arena.allocate().json["roomId"]
    (other,) = set(rooms) - {allocated}
    assert arena.ping(other, "occupied")
    HeartbeatRepository(arena.table).begin_change("arena", other, Report("ready"), clock.now())
    arena.skip(400)
    arena.upkeep()

    assert (arena.status(allocated), arena.status(other)) == ("allocated", "occupied")
    assert "dry run" in arena.manage("PATCH", "/schedulers/arena", {"maxSurge": "3"}).json["warnings"][0]
    assert sandbox.aws.queued_invocations == []
