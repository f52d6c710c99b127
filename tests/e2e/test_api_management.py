"""The management routes, with Maestro's paths, fields and statuses."""

import json

import pytest

from podsteward.stack import files
from tests.support.api import ArenaApi, over_http
from tests.support.rooms import buffer, document

ARENA = "/schedulers/arena"


@pytest.fixture
def arena(sandbox, monkeypatch):
    return ArenaApi(sandbox, monkeypatch)


def probed(image="game:1", **settings):
    return document(image, **{"readiness": "probe", "roomsReplicas": 2} | settings)


def cycle(arena):
    """Run one cycle, and drop the cycles that edits have triggered, which would take seconds."""
    arena.sandbox.aws.queued_invocations.clear()
    return arena.cycle()


def test_a_scheduler_is_created_listed_and_read(arena, sandbox):
    forwarders = [{"name": "matchmaker", "enable": True}]
    given = probed(
        forwarders=forwarders, autoscaling=buffer(2), occupiedRoom="drain", match_allocation={"max_matches": "2"}
    )

    created = arena.manage("POST", "/schedulers", given).json

    assert sandbox.aws.queued_invocations == [("health_controller", {"scheduler": "arena", "converge": True})]
    assert (created["scheduler"]["state"], created["scheduler"]["spec"]["version"]) == ("in-sync", "v1.0.0")
    assert "EventBridge" in created["warnings"][0]
    assert "did you mean occupiedRooms?" in created["warnings"][1]
    assert arena.manage("POST", "/schedulers", given).status == 409
    assert arena.manage("GET", ARENA).json["scheduler"] == created["scheduler"]
    (listed,) = arena.manage("GET", "/schedulers?name=arena&game=arena&version=v1.0.0").json["schedulers"]
    assert listed == {
        "name": "arena",
        "game": "arena",
        "state": "in-sync",
        "version": "v1.0.0",
        "portRange": {"start": 40000, "end": 60000},
        "createdAt": created["scheduler"]["createdAt"],
        "maxSurge": "25%",
        "roomsReplicas": 2,
        "matchAllocation": {"maxMatches": 2},
    }
    for query in ("?name=duels", "?game=duels", "?version=v2.0.0", "/info?game=duels"):
        assert arena.manage("GET", "/schedulers" + query).json == {"schedulers": []}

    cycle(arena)
    room = arena.allocate().json["roomId"]
    cycle(arena)
    (info,) = arena.manage("GET", "/schedulers/info").json["schedulers"]
    assert (info["roomsReady"], info["roomsOccupied"], info["roomsPending"]) == (1, 1, 0)
    assert info["autoscaling"] == {"enabled": True, "min": 1, "max": 1000, "cooldown": 0}
    assert [one["roomId"] for one in arena.manage("GET", ARENA + "/rooms?status=allocated").json["rooms"]] == [room]
    page = arena.manage("GET", ARENA + "/rooms?perPage=2&page=2").json
    assert (page["total"], [one["roomId"] for one in page["rooms"]]) == (3, arena.rooms()[2:])
    first, second, third = arena.rooms()
    arena.kube.delete("Pod", first, "arena", grace=0)
    assert [one["roomId"] for one in arena.manage("GET", f"{ARENA}/rooms?after={second}").json["rooms"]] == [third]


def test_a_rejected_document_is_not_stored(arena):
    ungranted = arena.manage("POST", "/schedulers", probed(namespace="default"))
    invalid = arena.manage("POST", "/schedulers", probed(maxSurge="lots"))

    assert (ungranted.status, invalid.status) == (400, 400)
    assert "podsteward rbac --stack podsteward --rooms default | kubectl apply -f -" in ungranted.json["message"]
    assert "maxSurge" in invalid.json["message"]
    assert arena.manage("GET", "/schedulers").json == {"schedulers": []}
    assert [arena.manage(method, ARENA, {"version": "v1"}).status for method in ("GET", "PATCH", "PUT", "DELETE")] == [
        404
    ] * 4


def test_versions_operations_and_cancel(arena):
    def operations(query):
        return arena.manage("GET", f"{ARENA}/operations?{query}").json

    arena.manage("POST", "/schedulers", probed())
    assert arena.manage("POST", ARENA, probed(name="duels")).status == 400
    assert arena.manage("PATCH", ARENA, {}).status == 409
    assert arena.manage("PATCH", ARENA, {"rooms_replicas": "3"}).json["version"] == "v1.1.0"
    assert arena.manage("GET", ARENA + "?version=v1.0.0").json["scheduler"]["roomsReplicas"] == 2
    major = arena.manage("PATCH", ARENA, {"spec": {"containers": [{"image": "game:2"}]}}).json["operationId"]

    assert arena.manage("PUT", ARENA, {"version": "v1.0.0"}).json["code"] == 9
    assert [one["id"] for one in operations("stage=active")["operations"]] == [major]
    assert arena.manage("POST", f"{ARENA}/operations/{major}/cancel").json == {}
    assert arena.manage("POST", f"{ARENA}/operations/{major}/cancel").status == 409
    canceled = arena.manage("GET", f"{ARENA}/operations/{major}").json["operation"]
    assert (canceled["status"], canceled["definitionName"]) == ("canceled", "create_new_scheduler_version")
    assert canceled["executionHistory"][-1]["event"] == "canceled on request"

    assert arena.manage("PUT", ARENA, {"version": "v1.0.0"}).status == 200
    versions = arena.manage("GET", ARENA + "/versions").json["versions"]
    assert [(one["version"], one["isActive"]) for one in versions] == [("v1.1.0", False), ("v1.0.0", True)]
    page = operations("stage=final&orderBy=createdAt asc&perPage=3&page=2")
    assert (page["total"], [one["definitionName"] for one in page["operations"]]) == (4, ["switch_active_version"])
    assert "stage: is required" in operations("")["message"]

    arena.sandbox.aws.queued_invocations.clear()
    arena.plan()
    (add,) = operations("stage=pending")["operations"]
    assert arena.manage("POST", f"{ARENA}/operations/{add['id']}/cancel").status == 200
    arena.execute()
    assert arena.rooms() == []

    assert arena.manage("DELETE", ARENA).json["operationId"]
    assert arena.allocate().status == 409


def test_w15_a_reply_sent_back_is_a_minor_version_and_keeps_its_restart_policy_and_port_ranges(arena, kube):
    given = probed(portRange=None)
    given["spec"]["restartPolicy"] = "OnFailure"
    given["spec"]["containers"][0]["ports"][0]["hostPortRange"] = {"start": 41000, "end": 41100}
    arena.manage("POST", "/schedulers", given)

    assert arena.manage("POST", ARENA, arena.manage("GET", ARENA).json).json["version"] == "v1.1.0"
    assert arena.manage("POST", ARENA, given | {"portRange": {"start": 0, "end": 0}}).json["version"] == "v1.2.0"
    cycle(arena)
    spec = kube.get("Pod", arena.rooms()[0], "arena")["spec"]
    assert spec["restartPolicy"] == "OnFailure"
    assert 41000 <= spec["containers"][0]["ports"][0]["hostPort"] <= 41100


def test_management_and_allocation_need_a_signature_and_reject_a_room_s_token(arena, sandbox):
    room, _ = arena.start()
    bearer = {"Authorization": f"Bearer {arena.token(room)}"}

    for method, path in (("GET", "/schedulers"), ("DELETE", ARENA), ("POST", "/scheduler/arena/rooms/allocate")):
        assert over_http(sandbox, method, path, None, bearer, signed=False).status == 403
        assert over_http(sandbox, method, f"/token/{arena.token(room)}{path}", signed=False).status == 404
    assert over_http(sandbox, "GET", ARENA + "/operations?stage=final&orderBy=createdAt%20asc").json["total"] == 2


def test_each_sample_event_runs(arena, sandbox):
    arena.start()

    def run(name):
        return sandbox.invoke(name.partition("/")[0], json.loads((files.EVENTS / f"{name}.json").read_text()))

    assert run("management_api/list-schedulers")["statusCode"] == run("management_api/allocate")["statusCode"] == 200
    assert run("rooms_api/ping")["statusCode"] == 403  # until ROOM and TOKEN are filled in
    assert run("upkeep/upkeep") == {"summary": "The upkeep of arena is done."}
