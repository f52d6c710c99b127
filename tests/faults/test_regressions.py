"""Races and faults that podsteward once got wrong, each in its smallest form."""

from datetime import UTC, datetime, timedelta
from uuid import uuid4

import pytest

from podsteward.model.operation import AddRooms
from podsteward.store.leases import QUEUED_DURATION, Lease, LeaseRepository
from tests.faults.cases import STORIES
from tests.faults.plans import Scripted
from tests.faults.post import GARBLINGS

NOW = datetime(2027, 1, 1, tzinfo=UTC)
SECOND = timedelta(seconds=1)


def operation(lease):
    return AddRooms(id=uuid4().hex, cycle="c", lease=lease, source="arena", created_at=NOW, version="v1.0.0", amount=1)


def play(rig, story, script):
    run = rig.play(STORIES[story], Scripted(script), 0)
    assert run.plan.injected.total() == len(script), "the script no longer fits the story"
    assert run.oracle.violations == []
    return run


def times_of(run, words):
    return [float(line.split()[0]) for line in run.timeline.trace if words in line]


def test_a_start_that_lands_after_a_cycle_saw_the_lease_run_out_voids_its_plan(rig):
    leases, slow = LeaseRepository(rig.table), operation("late-start")
    leases.acquire(Lease(slow.lease), slow, NOW)
    seen, expiry = leases.all()[slow.lease], NOW + QUEUED_DURATION
    assert not seen.busy(expiry + SECOND)

    assert leases.renew(slow, expiry - SECOND, expiry + QUEUED_DURATION)
    leases.release(slow)

    assert not leases.acquire(seen, operation(slow.lease), expiry + 5 * SECOND)


def test_of_two_deliveries_at_once_only_one_works(rig):
    """Both used to run: the second then recorded `skipped` over the first one's `removed`."""
    run = play(rig, "matches", {("remove_executor message", 1): ("repeat", 0.1)})
    first_minute = [line.split()[1] for line in run.timeline.trace if " get pods" in line and float(line[:8]) < 60]
    assert len({invocation for invocation in first_minute if invocation.startswith("remove_executor")}) == 1


@pytest.mark.parametrize(
    ("story", "call"), [("shrink", "remove_executor delete pods"), ("grow", "add_executor create pods")]
)
def test_nothing_is_retried_while_an_unanswered_write_can_still_land(rig, story, call):
    executor = call.split()[0]
    run = play(rig, story, {(f"{executor} message", 1): ("repeat", 40), (call, 1): ("lands-late", 59)})
    (landed,) = times_of(run, "(late)")
    _, retried, *_ = times_of(run, "Query history")
    assert retried > landed


def test_a_slow_cycle_does_not_make_a_later_tick_due_again(rig):
    slow_first_cycle = ("reaper list pods", 1)
    run = play(rig, "litter", {slow_first_cycle: ("stall-before", 70), ("reaper tick", 2): ("twice", 30)})
    assert not [time for time in times_of(run, "list pods") if 90 <= time < 120]


@pytest.mark.parametrize("garbling", GARBLINGS)
def test_each_malformed_message_is_a_dead_letter_within_a_minute(rig, garbling):
    run = play(rig, "grow", {("add_executor message", 1): ("garble", garbling)})
    assert len([time for time in times_of(run, "message for add_executor") if time < 60]) == 1 + 5


def test_a_room_that_an_earlier_delivery_made_is_not_recorded_as_refused(rig):
    create, look = "add_executor create pods", "add_executor get pods"
    play(rig, "grow", {(create, 1): ("reply-lost", False), (look, 1): "403"} | {(create, 2): "403"})


@pytest.mark.parametrize(("slow_call", "seconds_lost"), [("list pods", 0), ("PutItem fleet", 45)])
def test_only_a_delay_after_the_plan_uses_up_the_cooldown_of_a_scale_down(rig, slow_call, seconds_lost):
    run = play(rig, "autoscale", {(f"health_controller {slow_call}", 2): ("stall-before", 45)})
    first, second, *_ = times_of(run, " delete pods")
    assert first > 100, "the stall no longer meets the cycle that scales down"
    assert second > 160
    assert second - first >= STORIES["autoscale"].cooldown - seconds_lost


def test_a_conflict_that_left_no_event_starts_no_notice(rig):
    """A quota's conflict is a 409 too, and was taken for the Event of an earlier delivery."""
    play(rig, "notice", {("remove_executor create events", 1): "409"})
