"""Where the real kube-scheduler puts rooms: packed or spread, and in a narrow range of host ports."""

from collections import Counter

import pytest

from tests.support.api import SteppedArena
from tests.support.rooms import buffer, document


@pytest.fixture
def arena(sandbox, monkeypatch):
    return SteppedArena(sandbox, monkeypatch)


def rooms_by_node(kube):
    pods = [pod for pod in kube.list("Pod", "arena") if "deletionTimestamp" not in pod["metadata"]]
    return Counter(pod["spec"].get("nodeName") for pod in pods)


@pytest.mark.parametrize(("placement", "nodes"), [("packed", {1}), ("spread", {2, 3})], ids=["packed", "spread"])
def test_after_a_peak_a_packed_fleet_is_left_on_fewer_nodes(arena, kube, placement, nodes):
    def play(matches):
        rooms = [arena.allocate().json["roomId"] for _ in range(matches)]
        arena.converge()
        return rooms

    spec = document()["spec"]
    spec["containers"][0] |= {size: {"cpu": "12", "memory": "48Gi"} for size in ("requests", "limits")}  # five a node
    arena.apply(placement=placement, autoscaling=buffer(3), spec=spec)
    arena.cycle()
    peak = [room for _ in range(3) for room in play(3)]
    assert len(rooms_by_node(kube)) == 3

    for room in peak[1:]:
        arena.report(room, "occupied")
        arena.report(room, "ready")
    arena.converge()
    play(1)

    left = rooms_by_node(kube)
    assert left.total() == 5
    assert len(left) in nodes


def test_every_room_of_a_narrow_port_range_finds_a_node(arena, sandbox, kube):
    for rooms in (1, 3, 6, 7, 10, 12):
        arena.apply(roomsReplicas=rooms, portRange={"start": 40000, "end": 40003})
        arena.plan()
        sandbox.drain()
    sandbox.settle()

    assert rooms_by_node(kube) == {"node-a": 4, "node-b": 4, "node-c": 4}
