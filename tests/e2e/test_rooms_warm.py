"""A warm health controller against a cold one, on the real API server."""

import pytest

from podsteward.clients.kube import client, pod_cache
from podsteward.controllers.health import listing
from podsteward.runtime import bootstrap
from tests.e2e.test_warm import other_pods_changing
from tests.support.arena import Arena

ROLE = "podsteward:rooms:health-controller"
EVERYTHING = {"dryRun": True, "listRooms": True}


@pytest.fixture
def arena(sandbox, monkeypatch):
    """Three rooms in each of two namespaces, and so two pages in each."""
    arena = Arena(sandbox, monkeypatch)
    arena.apply(roomsReplicas=3)
    arena.apply(name="duels", namespace=sandbox.grant_rooms("duels"), roomsReplicas=3)
    sandbox.invoke("health_controller")
    arena.execute()
    sandbox.settle()
    sandbox.invoke("health_controller")  # the cache goes by the last cycle's count of rooms
    monkeypatch.setattr(listing, "MIN_ROOMS", 1)
    monkeypatch.setattr(client, "PAGE_SIZE", 2)
    monkeypatch.setattr(pod_cache, "MIN_PODS", 1)
    monkeypatch.setattr(pod_cache, "MIN_HEAD_START_SECONDS", 60)
    yield arena
    bootstrap._warm_state.cache_clear()


def cycle(sandbox, **event):
    """The reply, and what it logged."""
    sandbox.logs()
    reply = sandbox.invoke("health_controller", EVERYTHING | event)
    return reply, [record["message"] for record in sandbox.logs() if "message" in record]


def cold_cycle(sandbox):
    bootstrap._warm_state.cache_clear()
    return cycle(sandbox)[0]


def operations(reply):
    return {one["name"]: one["operation"] and one["operation"]["kind"] for one in reply["schedulers"]}


def test_a_warm_cycle_decides_as_a_cold_one(arena, sandbox, kube):
    assert operations(cold_cycle(sandbox)) == {"arena": None, "duels": None}
    playing, crashed, _ = arena.rooms()
    arena.mark(playing, "occupied")
    sandbox.kubelet.become(crashed, "arena", "crash-loop")
    kube.delete("Pod", kube.names("Pod", "duels")[0], "duels", grace=0)
    cycle(sandbox, scheduler="arena")  # it must not take the place of the kept lists

    with other_pods_changing(kube):
        warm, told = cycle(sandbox)

    assert told.count("pods caught up by watch") == 2
    assert sorted(room["status"] for room in warm["rooms"]) == ["error", "occupied", "ready", "ready", "ready"]
    assert warm == cold_cycle(sandbox)


def test_under_a_grant_without_watch_it_lists_and_the_doctor_warns(arena, sandbox, kube):
    for namespace in ("arena", "duels"):
        kube.patch("Role", ROLE, namespace, {"rules": [{"apiGroups": [""], "resources": ["pods"], "verbs": ["list"]}]})
    kube.wait_until(lambda: not kube.allows("podsteward:health-controller", "watch", "pods", "duels"))
    cold_cycle(sandbox)
    kube.delete("Pod", arena.rooms()[0], "arena", grace=0)

    assert operations(cycle(sandbox)[0]) == {"arena": "add", "duels": None}
    findings = sandbox.invoke("health_controller", {"doctor": True})["findings"]
    assert {one["status"] for one in findings if one["hop"] == "permissions"} == {"warning"}
