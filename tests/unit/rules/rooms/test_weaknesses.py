"""Ways in which Maestro is known to go wrong, numbered W1 to W16. Each test shows that it does not happen here.

Those that need the executors are in tests/e2e/test_rooms.py.
"""

import math
from datetime import timedelta
from fractions import Fraction

import pytest

from podsteward.documents.scheduler.load import load_scheduler
from podsteward.rules.rooms.autoscaling import RoomUsage, desired_size
from podsteward.rules.rooms.manifests import room_manifest
from podsteward.rules.rooms.observe import Heartbeat
from podsteward.rules.rooms.simulation import Scenario, Totals, simulate
from podsteward.rules.rooms.state import ScalingState
from tests.support.rooms import (
    NOW,
    OLD,
    ago,
    asked,
    buffer,
    cycle,
    document,
    fleet,
    occupancy,
    raw,
    removed,
    room_pod,
    scheduler,
    stored_form,
    trouble,
)


def roll(subject, matches, minutes=30, **options):
    scenario = Scenario([(timedelta(), matches)], timedelta(minutes=minutes), rollout_at=timedelta(), **options)
    frames = list(simulate(subject, scenario))
    return frames, Totals.of(frames, subject, scenario)


@pytest.mark.parametrize(
    "size", [{"roomsReplicas": 20}, {"autoscaling": buffer(20)}, {"autoscaling": occupancy(min=20)}], ids=str
)
def test_w1_ready_rooms_stay_while_their_replacements_do_not_start(size):
    frames, _ = roll(scheduler(**size), matches=0, failure_rate=0.95, seed=2)  # with this seed the validation passes

    assert min(frame.count("ready") for frame in frames) == 20
    assert max(frame.count("pending") for frame in frames) >= 5


def test_w1_one_new_ready_room_releases_one_old_room():
    pods = fleet(old_ready=50, old_occupied=50, new_ready=1, new_pending=24)

    assert removed(cycle(scheduler(autoscaling=occupancy()), pods)) == ["old-ready-000"]


def test_w2_a_draining_rollout_ends_no_match():
    long = {"matches": 50, "minutes": 40, "match": timedelta(minutes=20)}
    _, drained = roll(scheduler(autoscaling=occupancy(), occupiedRooms="drain"), **long)
    _, replaced = roll(scheduler(autoscaling=occupancy()), **long)

    assert (drained.matches_ended, drained.most_waiting) == (0, 0)
    assert drained.rollout_took is not None
    assert replaced.matches_ended > 0


def test_w2_a_draining_scale_down_ends_no_match():
    pods = fleet(new_ready=1, new_occupied=2, new_allocated=2)

    assert removed(cycle(scheduler(roomsReplicas=1, occupiedRooms="drain"), pods)) == ["new-ready-000"]


@pytest.mark.parametrize("limit", [100, -1])
def test_w3_a_fleet_at_its_max_or_without_one_rolls(limit):
    plan = cycle(scheduler(autoscaling=occupancy(max=limit)), fleet(old_ready=50, old_occupied=50))

    assert asked(plan) == 25


def test_w4_threshold_and_cooldown_do_not_stall_a_rollout():
    subject = scheduler(autoscaling=occupancy(threshold=0.3, cooldown=600))
    pods = fleet(old_ready=50, old_occupied=50, new_ready=25)

    assert asked(cycle(subject, pods, state=ScalingState(last_shrunk=ago(1)))) == -25


def test_w4_the_threshold_does_not_keep_a_fleet_above_a_lowered_max():
    assert asked(cycle(scheduler(autoscaling=occupancy(max=80)), fleet(new_ready=50, new_occupied=50))) == -20


def test_w5_a_pending_pod_expires_with_its_own_reason():
    waiting = {"waiting": {"reason": "CreateContainerConfigError", "message": 'secret "keys" not found'}}
    plan = cycle(scheduler(roomsReplicas=1), [room_pod("stuck", "pending", age=121, states=[waiting]), room_pod()])

    assert removed(plan) == ["stuck"]
    assert 'secret "keys" not found' in plan.step.targets[0].reasons[0].message


@pytest.mark.parametrize("tenths", range(1, 10))
def test_w6_sizes_are_exact(tenths):
    subject = scheduler(autoscaling=occupancy(tenths / 10, max=-1))

    for occupied in range(1, 1001):
        exact = math.ceil(Fraction(occupied * 10, 10 - tenths))
        assert desired_size(subject, RoomUsage(occupied, occupied, occupied), NOW).rooms == exact


def test_w6_a_surge_of_7_percent_of_100_is_7():
    assert asked(cycle(scheduler(roomsReplicas=100, maxSurge="7%"), fleet(old_ready=100))) == 7


def test_w7_adding_and_clearing_the_dead_take_turns():
    subject, pods = scheduler(roomsReplicas=5), fleet(new_ready=2, new_error=1)
    state, turns = ScalingState(), []
    for _ in range(4):
        plan = cycle(subject, pods, state=state)
        state, turns = plan.state, [*turns, asked(plan)]

    assert turns == [3, -1, 3, -1]


def test_w8_nothing_is_planned_while_an_operation_is_unfinished():
    assert asked(cycle(scheduler(roomsReplicas=5), [], busy=True)) == 0


def test_w9_dead_rooms_go_on_top_of_the_amount():
    plan = cycle(scheduler(roomsReplicas=2), fleet(new_ready=3, new_error=2))

    assert removed(plan) == ["new-error-000", "new-error-001", "new-ready-000"]


def test_w9_every_old_room_that_is_counted_can_be_chosen():
    pods = [
        room_pod("a-active", "active", OLD),
        room_pod("b-allocated", "allocated", OLD),
        room_pod("c-unready", "ready", OLD, ready=False),
        *fleet(new_ready=3),
    ]

    assert removed(cycle(scheduler(roomsReplicas=3), pods)) == ["c-unready", "a-active", "b-allocated"]


def test_w10_old_means_another_major_and_nothing_else():
    minors = [room_pod("a", "occupied", "v2.3.0"), room_pod("b", "ready", "v2.0.0")]

    assert asked(cycle(scheduler(roomsReplicas=2), minors)) == 0
    assert removed(cycle(scheduler(roomsReplicas=1), minors)) == ["b"]
    assert removed(cycle(scheduler(roomsReplicas=2), [*minors, room_pod("c", "ready", "v3.0.0")])) == ["c"]


def test_w11_steady_loss_does_not_starve_a_rollout():
    subject, always_one_short = scheduler(roomsReplicas=20), fleet(old_ready=20, new_ready=4)
    state, turns = ScalingState(), []
    for _ in range(4):
        plan = cycle(subject, always_one_short, state=state)
        state, turns = plan.state, [*turns, asked(plan)]

    assert turns == [1, 1, 1, -4]


def test_w11_a_thousand_rooms_roll_in_four_rounds():
    frames, totals = roll(scheduler(roomsReplicas=1000), matches=0, minutes=5)

    assert [frame.action for frame in frames if frame.action] == ["add 250 rooms", "remove 250 rooms"] * 4
    assert totals.rollout_took < timedelta(minutes=3) + Scenario.startup  # the validation room starts first


def test_w12_a_pod_that_no_record_knows_is_a_room_like_any_other():
    stray = room_pod("stray", "unlabelled", age=500)

    assert removed(cycle(scheduler(roomsReplicas=0), [stray], heartbeats={})) == ["stray"]


@pytest.mark.parametrize("status", ["terminated", "error"])
def test_w13_terminated_and_broken_rooms_go_at_once(status):
    assert removed(cycle(scheduler(roomsReplicas=1), [room_pod("over", status), room_pod()])) == ["over"]


def test_w13_an_outage_of_the_rooms_api_expires_no_room():
    subject = scheduler(roomsReplicas=10)
    pods = [room_pod(f"room-{index}", age=1000) for index in range(10)]
    # Each room pinged last in the half minute before the outage, so only the first has reached the timeout.
    heartbeats = {pod.name: Heartbeat(ago(241 - 3 * index)) for index, pod in enumerate(pods)}

    during = cycle(subject, pods, heartbeats=heartbeats)
    assert asked(during) == 0
    assert "check the rooms API" in trouble(during)[0]

    def after(seconds):
        now = NOW + timedelta(seconds=seconds)
        back = heartbeats | {pod.name: Heartbeat(now) for pod in pods[1:]}
        return cycle(subject, pods, now=now, heartbeats=back, state=during.state)

    assert after(5).fleet.dead == []
    assert [room.name for room in after(241).fleet.dead] == ["room-0"]


def test_w14_a_validation_room_is_outside_all_counts():
    tried = room_pod("tried", "occupied", "v3.0.0", labels={"podsteward/validation": "true"})
    plan = cycle(scheduler(autoscaling=buffer(2)), [tried])

    assert (asked(plan), plan.counts()) == (2, {})


def test_w15_the_restart_policy_is_kept_and_compares_as_unchanged():
    written = document()
    written["spec"]["restartPolicy"] = "OnFailure"
    stored = load_scheduler(raw(stored_form(written, OLD)))

    assert room_manifest(stored, "room", "stack", {})["spec"]["restartPolicy"] == "OnFailure"
    assert stored.room_template == load_scheduler(raw(written)).room_template


def test_w15_host_port_ranges_load_beside_an_invented_port_range():
    written = document(portRange={"start": 0, "end": 0})
    written["spec"]["containers"][0]["ports"][0]["hostPortRange"] = {"start": 5000, "end": 5001}
    pod = room_manifest(load_scheduler(raw(written)), "room", "stack", {})

    assert pod["spec"]["containers"][0]["ports"][0]["hostPort"] in (5000, 5001)


def test_w16_allocated_rooms_are_not_free_in_the_shrink_test():
    subject = scheduler(autoscaling=occupancy(threshold=0.8))

    assert asked(cycle(subject, fleet(new_ready=11, new_allocated=10))) == 0
    assert asked(cycle(subject, fleet(new_ready=13, new_allocated=10))) == -3
