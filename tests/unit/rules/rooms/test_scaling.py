from datetime import timedelta

import pytest
from msgspec.structs import replace

from podsteward.model.meta import Condition
from podsteward.rules.rooms.observe import Heartbeat
from podsteward.rules.rooms.reconcile import reconcile_offline
from podsteward.rules.rooms.rollout import is_bad_version
from podsteward.rules.rooms.state import Refusals, ScalingState
from tests.support.rooms import (
    NEW,
    NOW,
    OLD,
    ago,
    asked,
    buffer,
    cycle,
    fleet,
    occupancy,
    removed,
    room_pod,
    scheduler,
    trouble,
)

DRAIN = {"occupiedRooms": "drain"}
TIMED = {"occupiedRooms": "drain", "drainTimeout": "10m", "roomsReplicas": 4}
QUOTA = Refusals(NEW, times=2, last_at=ago(19), cause="exceeded quota")

# Settings, rooms, what else the cycle knows; then the operation, the phase, and whether to cycle again soon.
CYCLES = {
    "steady": ({"roomsReplicas": 2}, fleet(new_ready=2), {}, (0, "steady", False)),
    "pending rooms count": ({"roomsReplicas": 2}, fleet(new_pending=2), {}, (0, "scaling", True)),
    "terminating rooms do not": ({"roomsReplicas": 2}, fleet(new_terminating=2), {}, (2, "scaling", True)),
    "an add has a limit": ({"roomsReplicas": 5000}, [], {}, (1000, "scaling", True)),
    "a remove has a limit": ({}, fleet(new_ready=600), {}, (-500, "scaling", True)),
    "min": ({"autoscaling": occupancy(min=7)}, [], {}, (7, "scaling", True)),
    "max": ({"autoscaling": occupancy(max=7)}, fleet(new_occupied=6), {}, (1, "scaling", True)),
    "buffer": ({"autoscaling": buffer(3)}, fleet(new_occupied=2, new_allocated=1), {}, (3, "scaling", True)),
    "autoscaling off": (
        {"autoscaling": buffer(3, enabled=False), "roomsReplicas": 1},
        [],
        {},
        (1, "scaling", True),
    ),
    "cooldown running": (
        {"autoscaling": buffer(1, cooldown=60)},
        fleet(new_ready=3),
        {"state": ScalingState(last_shrunk=ago(59))},
        (0, "steady", False),
    ),
    "cooldown over": (
        {"autoscaling": buffer(1, cooldown=60)},
        fleet(new_ready=3),
        {"state": ScalingState(last_shrunk=ago(60))},
        (-2, "scaling", True),
    ),
    "the dead ignore the cooldown": (
        {"autoscaling": buffer(1, cooldown=60)},
        fleet(new_ready=3, new_error=1),
        {"state": ScalingState(last_shrunk=ago(1))},
        (-1, "scaling", True),
    ),
    "a surge of 0% is one room": ({"roomsReplicas": 9, "maxSurge": "0%"}, fleet(old_ready=9), {}, (1, "rolling", True)),
    "drain waits": ({**DRAIN, "roomsReplicas": 4}, fleet(old_occupied=4), {}, (0, "draining", False)),
    "drain surges only for idle rooms": (
        {**DRAIN, "roomsReplicas": 8, "maxSurge": "5"},
        fleet(old_occupied=6, old_ready=2),
        {},
        (2, "rolling", True),
    ),
    "before drainTimeout": (TIMED, fleet(old_occupied=4), {"since": ago(599)}, (0, "draining", False)),
    "after drainTimeout": (TIMED, fleet(old_occupied=4, new_ready=1), {"since": ago(600)}, (-1, "rolling", True)),
    "drainTimeout spares current rooms": (TIMED, fleet(new_occupied=5), {"since": ago(600)}, (0, "steady", False)),
    "a pause stops removals": ({}, fleet(new_ready=1, new_error=1), {"paused": "paused"}, (0, "paused", False)),
    "a pause does not stop adds": (
        {"roomsReplicas": 1},
        fleet(new_error=1),
        {"paused": "paused", "state": ScalingState(adds_in_a_row=5)},
        (1, "scaling", True),
    ),
    "refused lately": ({"roomsReplicas": 2}, [], {"refusals": QUOTA}, (0, "backing-off", False)),
    "refused a while ago": (
        {"roomsReplicas": 2},
        [],
        {"refusals": replace(QUOTA, last_at=ago(20))},
        (2, "scaling", True),
    ),
    "another version was refused": (
        {"roomsReplicas": 2},
        [],
        {"refusals": replace(QUOTA, subject=OLD)},
        (2, "scaling", True),
    ),
    "a rollout goes on within a quota": (
        {"roomsReplicas": 20},
        fleet(old_ready=20, new_ready=2),
        {"refusals": QUOTA},
        (-2, "backing-off", True),
    ),
    "deleting": (
        {"autoscaling": buffer(9, cooldown=60)},
        fleet(old_occupied=1, new_ready=2),
        {"deleting": True, "state": ScalingState(last_shrunk=NOW)},
        (-3, "deleting", True),
    ),
    "deleting drains": (DRAIN, fleet(new_occupied=1, new_ready=2), {"deleting": True}, (-2, "deleting", True)),
}


@pytest.mark.parametrize(("settings", "pods", "inputs", "expected"), CYCLES.values(), ids=CYCLES)
def test_cycle(settings, pods, inputs, expected):
    plan = cycle(scheduler(**settings), pods, **inputs)

    assert (asked(plan), plan.phase, plan.converging) == expected


def test_removal_order():
    groups = ["new_occupied", "new_ready", "new_pending", "old_occupied", "old_ready", "old_pending", "old_error"]
    plan = cycle(scheduler(), fleet(**dict.fromkeys(groups, 1)), deleting=True)

    assert removed(plan) == [f"{group.replace('_', '-')}-000" for group in reversed(groups)]


def test_only_a_scale_down_starts_the_cooldown():
    subject = scheduler(autoscaling=buffer(1))

    assert cycle(subject, fleet(new_ready=2)).state.last_shrunk == NOW
    assert cycle(subject, fleet(new_ready=1, old_ready=1)).state.last_shrunk is None
    assert cycle(subject, fleet(new_ready=1, new_error=1)).state.last_shrunk is None


def playing(*matches):
    return [
        room_pod(
            f"room-{index}", "occupied" if number else "ready", annotations={"podsteward/running-matches": str(number)}
        )
        for index, number in enumerate(matches)
    ]


@pytest.mark.parametrize(
    ("policy", "pods", "desired"),
    [
        (occupancy(), playing(4, 4, 1), 5),
        (occupancy(), [*playing(4, 4), room_pod(status="allocated")], 5),
        (occupancy(), playing(1, 1, 1, 1), 4),
        (buffer(2), playing(4, 1, 0), 4),
    ],
    ids=["18 slots", "an allocation is a match", "matches cannot be packed", "a half-full room is no buffer"],
)
def test_rooms_of_four_matches(policy, pods, desired):
    assert cycle(scheduler(autoscaling=policy, matchAllocation={"maxMatches": 4}), pods).fleet.desired == desired


@pytest.mark.parametrize(("in_use", "desired"), [(2, 3), (20, 30)])
def test_empty_rooms_are_kept_for_allocation_but_an_offline_plan_has_the_policy_s_size(in_use, desired):
    subject = scheduler(autoscaling=occupancy(min=2), matchAllocation={"maxMatches": 10})
    notes = {"podsteward/running-matches": "1", "podsteward/allocated-at": "2027-01-01T11:00:00Z"}
    pods = [room_pod(f"room-{index}", "active", annotations=notes) for index in range(in_use)]

    assert (cycle(subject, pods).fleet.desired, reconcile_offline(subject, pods, NOW).plan.fleet.desired) == (
        desired,
        in_use,
    )


def test_a_replacement_is_kept_when_its_old_room_is_taken_again():
    subject = scheduler(roomsReplicas=4, **DRAIN)
    freed = cycle(subject, fleet(old_occupied=3, old_ready=1))
    taken = cycle(subject, fleet(old_occupied=4, new_ready=1), state=freed.state)
    freed_again = cycle(subject, fleet(old_occupied=3, old_ready=1, new_ready=1), state=taken.state)

    assert (asked(freed), asked(taken), removed(freed_again)) == (1, 0, ["old-ready-000"])


def test_one_silent_room_among_many_expires():
    pods = [room_pod(name, age=999) for name in "abc"]
    heartbeats = {"a": Heartbeat(ago(300)), "b": Heartbeat(NOW), "c": Heartbeat(NOW)}

    assert removed(cycle(scheduler(roomsReplicas=2), pods, heartbeats=heartbeats)) == ["a"]


def test_a_crash_loop_is_retried_ever_more_slowly_with_its_cause_on_show():
    subject, state, pods, adds = scheduler(roomsReplicas=2), ScalingState(), [], []
    for second in range(0, 1200, 5):
        plan = cycle(subject, pods, now=NOW + timedelta(seconds=second), state=state)
        state, pods = plan.state, [pod for pod in pods if pod.name not in removed(plan)]
        if asked(plan) > 0:
            adds.append(second)
            pods += [room_pod(f"room-{second}-{index}", "error", age=-second) for index in range(asked(plan))]

    assert adds == [0, 10, 25, 50, 95, 180, 345, 650, 955]
    assert "CrashLoopBackOff" in trouble(plan)[0]


def test_a_room_that_stays_up_ends_the_back_off():
    subject = scheduler(roomsReplicas=1)
    failed = cycle(subject, [room_pod("first", "error", age=100)])
    young = cycle(subject, [room_pod("second", age=29)], state=failed.state)
    settled = cycle(subject, [room_pod("second", age=30)], state=failed.state)

    assert (young.state.failures.waves, settled.state.failures.waves) == (1, 0)


def unschedulable(name):
    pod = room_pod(name, "pending", age=200)
    return replace(pod, status=replace(pod.status, conditions=(Condition("PodScheduled", "False", "Unschedulable"),)))


@pytest.mark.parametrize(
    ("pods", "bad"),
    [
        (fleet(old_ready=20, new_error=5), True),
        (fleet(old_ready=20, new_error=2), False),
        (fleet(old_ready=20, new_error=6, new_pending=19), False),
        (fleet(old_error=20, new_ready=1), False),
        ([unschedulable(name) for name in "abcde"], False),
    ],
    ids=["all crash", "too few to tell", "a quarter crash", "old rooms crash", "the cluster is full"],
)
def test_when_a_version_is_bad(pods, bad):
    subject = scheduler(roomsReplicas=20)
    plan = cycle(subject, pods)

    assert is_bad_version(subject, plan.rooms, plan.state.failures) is bad


def test_an_offline_plan_picks_its_own_rooms():
    elsewhere = room_pod("elsewhere")
    pods = [
        room_pod("ours"),
        room_pod("theirs", labels={"podsteward/scheduler": "lobby"}),
        replace(elsewhere, metadata=replace(elsewhere.metadata, namespace="staging")),
    ]

    assert reconcile_offline(scheduler(), pods, NOW).report()["operation"] == {
        "kind": "remove",
        "amount": 1,
        "rooms": ["ours"],
    }
