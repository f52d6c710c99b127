"""Rooms on nodes that are about to be drained."""

import msgspec
import pytest
from msgspec.structs import replace

from podsteward.model.kinds import Node
from podsteward.model.pod import Toleration
from podsteward.model.room_labels import VERSION
from podsteward.rules.rooms.nodes import disrupted_nodes
from podsteward.rules.rooms.reconcile import reconcile_offline
from tests.support.rooms import NOW, asked, cycle, fleet, occupancy, removed, room_pod, scheduler


def nodes(**spec):
    return disrupted_nodes([msgspec.convert({"metadata": {"name": "leaving"}, "spec": spec}, Node)])


def there(name, status="ready", tolerations=()):
    pod = room_pod(name, status)
    return replace(pod, spec=replace(pod.spec, node_name="leaving", tolerations=tolerations))


def plan(pods, replicas):
    return reconcile_offline(scheduler(roomsReplicas=replicas, maxSurge="5"), pods, NOW, nodes(unschedulable=True)).plan


TAINTS = {
    "karpenter.sh/disrupted": True,
    "ToBeDeletedByClusterAutoscaler": True,
    "aws-node-termination-handler/spot-itn": True,
    "DeletionCandidateOfClusterAutoscaler": False,
    "dedicated": False,
    "node.kubernetes.io/memory-pressure": False,
}


@pytest.mark.parametrize(("key", "disrupted"), TAINTS.items())
def test_which_taints_mean_a_drain(key, disrupted):
    assert bool(nodes(taints=[{"key": key, "effect": "NoSchedule"}])) is disrupted


STEPS = {
    "a replacement comes first": ([there("idle"), there("busy", "occupied")], 2, 1, []),
    "the room stays while that starts": ([there("idle"), *fleet(new_pending=1)], 1, 0, []),
    "and then goes": ([there("idle"), there("busy", "occupied"), *fleet(new_ready=1)], 2, -1, ["idle"]),
    "a scale-down takes it first": ([there("z"), *fleet(new_ready=2)], 2, -1, ["z"]),
    "no match is ended for it": ([there("busy", "occupied"), there("reserved", "allocated")], 2, 0, []),
    "no more than the surge": ([there(f"idle-{n}") for n in range(9)], 9, 5, []),
    "a pod that tolerates the taint stays": ([there("idle", tolerations=(Toleration(operator="Exists"),))], 1, 0, []),
}


@pytest.mark.parametrize(("pods", "replicas", "amount", "going"), STEPS.values(), ids=STEPS)
def test_idle_rooms_are_replaced(pods, replicas, amount, going):
    result = plan(pods, replicas)

    assert (asked(result), removed(result)) == (amount, going)
    assert result.phase != "rolling"
    assert [target.reasons[0].code for target in getattr(result.step, "targets", ())] == ["node-disrupted"] * len(going)


@pytest.mark.parametrize("size", [{"roomsReplicas": 2}, {"autoscaling": occupancy(min=2, max=2)}], ids=["fixed", "max"])
def test_no_match_ends_because_a_replacement_was_added(size):
    subject, busy = scheduler(**size), [room_pod(name, "occupied") for name in "abc"]
    adding = reconcile_offline(subject, [busy[0], there("b")], NOW, nodes(unschedulable=True)).plan
    assert asked(adding) == 1

    state = adding.state
    for _ in range(3):
        full = cycle(subject, busy, state=state)
        assert full.step is None
        state = full.state

    assert len(removed(cycle(scheduler(roomsReplicas=1), busy, state=state))) == 1  # a scale-down is as ever
    assert removed(cycle(subject, [*busy[:2], room_pod("c")], state=state)) == ["c"]
    assert cycle(subject, busy[:2], state=state).state.added_for_nodes == 0


def test_rooms_that_are_bound_to_their_node_stay():
    template = {"spec": {"nodeName": "leaving", "containers": [{"name": "game", "image": "game:1"}]}}
    subject = scheduler(roomsReplicas=1, spec={"template": template, "version": there("idle").labels[VERSION]})

    assert reconcile_offline(subject, [there("idle")], NOW, nodes(unschedulable=True)).plan.step is None
