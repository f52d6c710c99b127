"""Canaries, and the capacity that a rollback keeps, through the handlers and the command line."""

import os
import signal
import sys

import pytest

from podsteward.sandbox.game_servers import GameServers
from tests.support.api import SteppedArena
from tests.support.arena import only_the_validation_room_works
from tests.support.cli import podsteward
from tests.support.game import EXAMPLE, joined, win
from tests.support.rooms import buffer, service_level

V1, V2 = "v1.0.0", "v2.0.0"


@pytest.fixture
def arena(sandbox, monkeypatch):
    return SteppedArena(sandbox, monkeypatch)


def pods(arena, version):
    found = arena.kube.list("Pod", "arena", labels=f"podsteward/version={version}")
    return [pod for pod in found if "deletionTimestamp" not in pod["metadata"]]


def uids(arena, version):
    return {pod["metadata"]["uid"] for pod in pods(arena, version)}


def images(arena, version):
    return [pod["spec"]["containers"][0]["image"] for pod in pods(arena, version)]


def settle(arena):
    """A canary's operations are not the fleet's, so `converge` does not wait for them."""
    for _ in range(10):
        report = arena.converge()[-1]
        if not report.get("canary", {}).get("operation"):
            return report
    pytest.fail(f"the canary does not settle: {report}")


def start_canary(arena, **settings):
    arena.apply(**settings)
    arena.cycle()
    arena.apply("game:2", **settings)
    assert settle(arena)["phase"] == "canary"


def test_a_canary_whose_servers_crash_is_rolled_back_and_costs_the_fleet_nothing(arena, sandbox, kube):
    def step():
        report = arena.cycle()
        assert uids(arena, V1) == fleet
        return report

    def crash(room):
        os.kill(servers.pid(room), signal.SIGKILL)
        kube.wait_until(lambda: kube.get("Pod", room, "arena")["status"]["phase"] == "Failed")

    settings = {"readiness": "ping", "roomsReplicas": 4, "canary": {"rooms": 2}}
    arena.apply(**settings)
    with GameServers(sandbox, [sys.executable, EXAMPLE / "server.py"]) as servers:
        arena.cycle()
        arena.await_pings(4)
        fleet, playing = uids(arena, V1), arena.allocate().json["roomId"]
        with joined(servers, playing) as match:
            arena.apply("game:2", **settings)
            step()
            arena.await_pings(3 + 1)  # the validation room
            step()
            step()
            kube.wait_until(lambda: not kube.list("Pod", "arena", labels="podsteward/validation"))
            arena.await_pings(3 + 2)

            for room in arena.rooms(V2):
                crash(room)
            assert step()["version"] == V2, "two failures are not enough"
            arena.await_pings(3 + 2)
            crash(next(pod["metadata"]["name"] for pod in pods(arena, V2) if pod["status"]["phase"] == "Running"))

            assert [step()["version"] for _ in range(3)] == [V1] * 3
            assert arena.rooms() == arena.rooms(V1)
            assert win(match)
    assert "during a match" not in servers.log(playing).read_text()
    status = podsteward("rollout", "status", "arena")
    assert status.status == 1
    assert "the canary v2.0.0 was rolled back to v1.0.0, as 3 of its rooms failed, and 0 of the others" in status.out


def test_a_canary_waits_beside_a_growing_fleet_until_it_is_promoted(arena):
    def allocate(version):
        return arena.allocate(selectors=[{"version": version}])

    start_canary(arena, autoscaling=buffer(3), canary={"rooms": 1}, occupiedRooms="drain")
    assert (images(arena, V1), images(arena, V2)) == (["game:1"] * 3, ["game:2"])

    on_v1 = [allocate("v1") for _ in range(4)]
    assert [reply.json.get("version") for reply in on_v1] == [V1, V1, V1, None]
    arena.report(on_v1[0].json["roomId"], "occupied")
    arena.cycle()
    on_canary = allocate("v2").json
    assert [on_canary["roomId"]] == arena.rooms(V2)
    assert allocate("v2").status == 429
    arena.report(on_canary["roomId"], "occupied")
    settle(arena)
    assert (images(arena, V1), images(arena, V2)) == (["game:1"] * 7, ["game:2"])

    arena.skip(2 * 3600)  # the allocations that no room has confirmed expire
    arena.cycle()  # and upkeep releases their rooms
    assert settle(arena)["phase"] == "canary"
    status = podsteward("rollout", "status", "arena")
    summary, _, *sides = status.out.splitlines()
    assert status.status == 0
    assert summary == "canary v2.0.0: 1 of 1 room serving, 0 failed; `podsteward rollout promote arena` rolls it out"
    assert sides[0].split() == [V2, "1", "1", "2.0", "0", "0"]
    assert sides[1].split()[:3] == [V1, "5", "1"]

    assert "the canary v2.0.0 is promoted" in podsteward("rollout", "promote", "arena").out
    assert arena.converge()[-1]["phase"] == "draining"
    arena.report(on_v1[0].json["roomId"], "ready")
    arena.converge()
    assert on_canary["roomId"] in arena.rooms()
    assert arena.rooms() == arena.rooms(V2)
    assert "v2.0.0 is rolled out to 4 rooms" in podsteward("rollout", "status", "arena").out

    again = podsteward("rollout", "promote", "arena")
    assert again.status == 2
    assert "arena has no canary to promote; v2.0.0 is active" in again.err


def test_undo_takes_a_canary_back_and_the_next_one_is_promoted_after_its_duration(arena):
    settings = {"canary": {"rooms": "50%", "duration": "30m"}}
    start_canary(arena, **settings)
    fleet = uids(arena, V1)

    assert podsteward("rollout", "undo", "arena").out == "scheduler arena: switched to v1.0.0\n"
    assert "the canary v2.0.0 is already taken back" in podsteward("rollout", "undo", "arena").err
    assert [(report["operation"] or {}).get("kind") for report in arena.converge()] == ["remove", None]
    assert (uids(arena, V1), arena.rooms(V2)) == (fleet, [])

    arena.apply("game:3", **settings)
    settle(arena)
    assert "it is promoted at " in podsteward("rollout", "status", "arena").out
    arena.skip(25 * 60)
    assert settle(arena)["phase"] == "canary"
    assert uids(arena, V1) == fleet

    arena.skip(5 * 60)
    arena.converge()
    assert (images(arena, "v3.0.0"), arena.rooms(V1)) == (["game:3"] * 2, [])


def test_applying_the_fleet_s_own_pod_takes_a_canary_back_and_replaces_no_room(arena):
    start_canary(arena, canary={"rooms": 1})
    fleet = uids(arena, V1)
    assert [line.split()[::2] for line in podsteward("rollout", "history", "arena").out.splitlines()[1:]] == [
        [V2, "canary"],
        [V1, "fleet"],
    ]

    arena.apply(canary={"rooms": 1})

    assert arena.converge()[-1]["version"] == "v1.1.0"
    assert (uids(arena, V1), arena.rooms(V2)) == (fleet, [])


def test_a_matchmaker_that_avoids_the_canary_wakes_a_fleet_at_zero(arena):
    start_canary(arena, autoscaling=service_level(min=0), canary={"rooms": 1})
    arena.skip(3600)
    settle(arena)
    assert (len(arena.rooms(V1)), len(arena.rooms(V2))) == (0, 1)

    assert arena.allocate(idempotencyKey="final", selectors=[{"version": "v1"}]).status == 429
    settle(arena)

    assert arena.allocate(idempotencyKey="final", selectors=[{"version": "v1"}]).status == 200


@pytest.mark.parametrize("by_hand", [False, True], ids=["automatic", "undo"])
def test_a_rollback_keeps_a_raised_min_until_the_old_document_is_applied_again(arena, sandbox, by_hand):
    if not by_hand:
        sandbox.kubelet.choose = only_the_validation_room_works
    arena.apply(autoscaling=buffer(1, min=2))
    arena.cycle()
    arena.apply("game:2", autoscaling=buffer(1, min=5))
    arena.converge()
    if by_hand:
        assert podsteward("rollout", "undo", "arena").status == 0
        arena.converge()

    assert len(arena.rooms()) == len(arena.rooms(V1)) == 5
    assert "5 by the settings of v2.0.0, which a rollback keeps until the next apply" in podsteward("rooms").out

    applied = arena.apply(autoscaling=buffer(1, min=2))
    assert "unchanged at v1.0.0; its own size holds again" in applied["summary"]
    arena.converge()
    assert len(arena.rooms()) == 2
    assert podsteward("rollout", "status", "arena").status == 0
