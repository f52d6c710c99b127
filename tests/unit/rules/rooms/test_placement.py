"""Packed placement, and the choice of host ports."""

from collections import Counter
from random import Random

import msgspec
import pytest

from podsteward.model.pod import Pod
from podsteward.rules.rooms.allocation import LOSSES_TO_ANY_ROOM_IN_USE
from podsteward.rules.rooms.host_ports import choose_host_ports
from podsteward.rules.rooms.manifests import room_manifest
from podsteward.rules.rooms.scheduler import HostPort, RoomTemplate
from tests.support.rooms import candidates, cycle, removed, room_pod, scheduler


def on(node, name, status="ready"):
    pod = room_pod(name, status)
    return msgspec.structs.replace(pod, spec=msgspec.structs.replace(pod.spec, node_name=node))


PODS = [
    *(on("busy", "a"), on("busy", "b", "occupied"), on("busy", "c", "occupied")),
    *(on("quiet", "d"), on("quiet", "e", "occupied")),
    *(on("idle", "f"), on("idle", "g"), on("nearly-empty", "h")),
]


@pytest.mark.parametrize(("placement", "going"), [("packed", ["f", "g", "h"]), ("spread", ["a", "d", "f"])])
def test_a_packed_scale_down_empties_nodes(placement, going):
    assert removed(cycle(scheduler(placement=placement, roomsReplicas=5), PODS)) == going


def test_allocation_fills_the_busiest_node_until_it_keeps_losing_races():
    subject = scheduler(placement="packed", roomsReplicas=8)
    nodes = cycle(subject, PODS).fleet.nodes

    def order(seed, losses):
        return [
            pod.spec.node_name for pod in candidates(subject, PODS, Random(seed), losses=losses, emptiest_nodes=nodes)
        ]

    assert order(0, 0) == ["busy", "quiet", "idle", "idle", "nearly-empty"]
    assert len({order(seed, LOSSES_TO_ANY_ROOM_IN_USE)[0] for seed in range(30)}) == 4


def test_a_packed_pod_seeks_other_rooms_and_keeps_its_node_affinity():
    spread = scheduler()
    data = {
        "terminationGracePeriod": "1s",
        "affinity": "games",
        "template": {"spec": {"containers": [{"name": "a", "image": "b"}]}},
    }
    packed = room_manifest(scheduler(placement="packed", spec=data), "room", "stack", {})["spec"]

    assert packed["affinity"].keys() == {"podAffinity", "nodeAffinity"}
    assert "topologySpreadConstraints" not in packed
    assert spread.room_template != scheduler(placement="packed").room_template


def template(*ranges, fixed=None):
    ports = [{} for _ in ranges] + [{"hostPort": fixed}]
    wanted = tuple(HostPort(0, index, *span) for index, span in enumerate(ranges))
    return RoomTemplate({"containers": [{"ports": ports}]}, host_ports=wanted)


def holding(port, phase="Running"):
    spec = {"containers": [{"name": "game", "ports": [{"hostPort": port}]}]}
    return msgspec.convert({"metadata": {"name": "room"}, "spec": spec, "status": {"phase": phase}}, Pod)


def test_the_least_used_ports_are_chosen_and_a_finished_pod_holds_none():
    pods = [holding(1), holding(1), holding(2), holding(3), holding(4, "Failed"), holding(4, "Succeeded")]
    chosen = choose_host_ports(template((1, 4)), pods, 4, Random(0))

    assert (chosen[0], sorted(chosen[1:])) == ((4,), [(2,), (3,), (4,)])


@pytest.mark.parametrize("seed", range(30))
def test_a_room_s_ports_differ_and_all_are_used_evenly(seed):
    random = Random(seed)
    ports, width = random.randint(1, 4), random.randint(5, 40)
    chosen = choose_host_ports(template(*[(1, width)] * ports, fixed=1), (), random.randint(1, 200), random)
    used = Counter(port for room in chosen for port in room)
    counts = [used[port] for port in range(2, width + 1)]

    assert all(len({1, *room}) == ports + 1 for room in chosen)
    assert max(counts) - min(counts) <= 1


def test_the_narrowest_range_chooses_first():
    assert set(choose_host_ports(template((1, 2), (1, 1)), (), 5, Random(0))) == {(2, 1)}
