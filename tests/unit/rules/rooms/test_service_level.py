"""serviceLevel, on demand that the tests make up."""

import math
from dataclasses import replace
from datetime import timedelta

import msgspec
import pytest

from podsteward.documents.scheduler.scenario import parse_demand
from podsteward.model.durations import parse_duration
from podsteward.rules.rooms.replay import replay
from podsteward.rules.rooms.scheduler import ServiceLevelPolicy
from podsteward.rules.rooms.service_level import Demand, estimate_rooms
from podsteward.rules.rooms.simulation import Scenario, Totals, simulate
from podsteward.rules.rooms.state import DemandHistory, Refusals, ScalingState
from tests.support.rooms import (
    NEW,
    NOW,
    ago,
    asked,
    buffer,
    cycle,
    fleet,
    occupancy,
    removed,
    room_pod,
    scheduler,
    service_level,
)

MINUTE, HOUR, DAY = timedelta(minutes=1), timedelta(hours=1), timedelta(days=1)
POLICY = ServiceLevelPolicy(0.001)


def subject(autoscaling=None, **limits):
    return scheduler(autoscaling=autoscaling or service_level(**{"max": -1} | limits), timeouts={"startup": "10m"})


def curve(text, duration, **options):
    return Scenario(parse_demand(text), parse_duration(duration), **options)


def days(mean, number, **options):
    """Evenings have four times the players of mornings."""
    points = [(hour * HOUR, mean * (1 + 0.6 * math.sin(hour / 24 * math.tau))) for hour in range(24 * number + 1)]
    return Scenario(points, number * DAY, 5 * MINUTE, 20 * MINUTE, 5 * MINUTE, random_arrivals=True, **options)


def totals(one, scenario):
    return Totals.of(replay(one, scenario), one, scenario)


def observe(demands, every=MINUTE, history=None):
    for step, seen in enumerate(demands):
        estimate = estimate_rooms(POLICY, history, seen, 2 * MINUTE, NOW + step * every)
        history = estimate.history
    return estimate


@pytest.mark.parametrize(("mean", "share"), [(20, 0.001), (300, 0.001), (300, 0.01), (4000, 0.001)])
def test_it_gives_about_the_service_that_was_asked_for(mean, share):
    reached = totals(subject(service_level(share, max=-1)), days(mean, 12, warm_up=3 * DAY, seed=mean)).unmet_share

    assert share / 2 < reached < share * 1.5


def test_a_percentage_that_costs_as_much_serves_worse():
    scenario = days(100, 12, warm_up=3 * DAY)
    learned = totals(subject(), scenario)
    guessed = totals(subject(occupancy(round(learned.idle_share, 3), max=-1)), scenario)

    assert guessed.idle_room_hours >= learned.idle_room_hours
    assert guessed.unmet_share > learned.unmet_share


@pytest.mark.parametrize("calm_for", ["1m", "5h"])
@pytest.mark.parametrize(("low", "high"), [(0, 8), (2, 20), (10, 24), (2, 60), (2, 300), (100, 190), (50, 8000)])
def test_a_spike_is_met_within_two_startups_without_overshooting_by_half(low, high, calm_for):
    scenario = curve(f"0={low},{calm_for}={low},{calm_for}1s={high}", f"{calm_for}30m", startup=timedelta(seconds=30))
    frames = [one for one in replay(subject(min=0), scenario) if one.demand == high]

    assert not any(one.waiting for one in frames if one.elapsed - frames[0].elapsed >= 2 * scenario.startup)
    assert max(one.count() for one in frames) <= 1.5 * high


def test_the_whole_cycle_meets_a_spike_in_one_operation_as_the_replay_does():
    scenario = curve("0=2,1m=2,1m1s=300", "3m")
    whole, counted = list(simulate(subject(), scenario)), list(replay(subject(), scenario))

    assert [(one.waiting, one.desired, one.action) for one in whole] == [
        (one.waiting, one.desired, one.action) for one in counted
    ]
    assert next(one for one in whole if one.action).desired >= 300
    assert sum(one.waiting > 0 for one in whole) == 3


@pytest.mark.parametrize("autoscaling", [occupancy(0.3, cooldown=60), buffer(4, min=12, maxScaleDown=2, cooldown=30)])
def test_the_replay_agrees_with_whole_cycles_under_the_other_policies(autoscaling):
    # Matches end at once, so that both see the same demand.
    scenario = curve("0=5,3m=40,6m=40,9m=3", "15m", match=timedelta(seconds=5))
    whole, counted = (list(run(subject(autoscaling), scenario)) for run in (simulate, replay))

    assert [(one.waiting, one.count()) for one in whole] == [(one.waiting, one.count()) for one in counted]


def test_a_spike_does_not_raise_the_buffer_of_the_next_days():
    frames = list(replay(subject(), curve("0=50,5h=50,5h1s=900,6h=900,6h1s=50", "12h", every=MINUTE)))

    assert frames[-1].desired <= 55


@pytest.mark.parametrize("falls_for", ["1s", "5m", "20m"])
@pytest.mark.parametrize("size", [30, 2000])
def test_the_fleet_keeps_its_size_through_an_outage(size, falls_for):
    outage = curve(f"0={size},4h={size},4h{falls_for}=1,4h50m=1,4h50m1s={size}", "5h", every=MINUTE)
    frames = list(replay(subject(), outage))

    assert not any(one.waiting for one in frames)
    assert min(one.count() for one in frames[265:]) >= size
    assert size < 100 or min(one.count() for one in frames) >= size  # in a small fleet, the start looks like chance


def test_players_who_stay_away_are_not_waited_for_beyond_an_hour_or_so():
    frames = list(replay(subject(), curve("0=500,4h=500,4h1s=20", "5h10m", every=MINUTE)))

    assert frames[-1].count() < 30


def test_an_evening_s_decline_is_followed():
    frames = list(replay(subject(), curve("0=1000,4h=1000,8h=300", "8h", every=MINUTE)))

    assert max(one.count() - one.demand for one in frames[270:]) < 20


@pytest.mark.parametrize(("least", "left"), [(0, 0), (3, 3)])
def test_an_unused_fleet_goes_to_its_min_after_an_hour_and_a_refusal_wakes_it(least, left):
    frames = list(replay(subject(min=least), curve("0=40,10m=40,11m=0,3h=0,3h1s=4", "3h5m", every=MINUTE)))

    assert frames[60].count() > left
    assert {one.count() for one in frames[75:181]} == {left}
    assert [one.waiting for one in frames[181:183]] == [4 - left, 0]


def test_it_starts_with_a_wide_buffer_and_narrows_it():
    assert observe([Demand(400, 500)]).buffer == 100
    assert observe([Demand(400, 500)] * 200).buffer == 1


def test_rooms_that_end_after_one_match_raise_the_buffer():
    """A tenth of the rooms are always starting, in place of those that have just ended."""
    history, size = None, 500
    for minute in range(600):
        serving = size - 40
        seen = Demand(min(400, serving), serving, max(0, 400 - serving))
        estimate = estimate_rooms(POLICY, history, seen, MINUTE, NOW + minute * MINUTE)
        history, size = estimate.history, estimate.in_use + estimate.above_use

    assert 438 <= size <= 450


def test_a_full_fleet_grows_although_its_matchmaker_is_never_refused():
    calm = observe([Demand(100, 101)] * 300).history
    allocating, picking = (
        estimate_rooms(POLICY, calm, Demand(101, 101, allocating=flag), MINUTE, calm.seen_at + MINUTE)
        for flag in (True, False)
    )

    assert picking.above_use >= allocating.above_use + 5
    assert picking.waiting == 0


def test_the_startup_time_is_learned_from_rooms_that_have_just_become_ready():
    ready = [room_pod(f"room-{age}", age=age, ready_changed=5) for age in (40, 45, 50)]
    ready_again = room_pod("flapping", age=800, ready_changed=5)
    first = cycle(subject(), [*ready, ready_again])
    later = cycle(subject(), [room_pod("slow", age=85, ready_changed=-35), *ready], now=ago(-60), state=first.state)

    assert first.estimate.report()["startupSeconds"] == 40
    assert later.estimate.report()["startupSeconds"] == 60


def test_rooms_that_were_ordered_for_refusals_stay_until_those_can_retry():
    first = cycle(subject(), fleet(new_occupied=2), waiting=58)
    ordered = [*fleet(new_occupied=2), *fleet(new_ready=asked(first))]

    assert 58 <= asked(first) <= 88
    assert asked(second := cycle(subject(), ordered, now=ago(-50), state=first.state)) == 0
    assert asked(cycle(subject(), ordered, now=ago(-70), state=second.state)) < -50


def test_the_rooms_that_were_ordered_last_go_first():
    pods = [room_pod("a", "pending", age=50), room_pod("b", "pending", age=5), room_pod("c")]

    assert removed(cycle(subject(min=2), pods)) == ["b"]


@pytest.mark.parametrize("autoscaling", [occupancy(), buffer(2)])
def test_other_policies_take_no_notice_of_refusals(autoscaling):
    plan = cycle(subject(autoscaling), fleet(new_occupied=2), waiting=58)

    assert (asked(plan), plan.state) == (2, ScalingState(adds_in_a_row=1, failures=plan.state.failures))


def test_the_explanation_adds_up():
    plan = cycle(subject(max=70), fleet(new_occupied=40), waiting=24)

    assert plan.explain_size() == [
        "serviceLevel wants 88: 40 in use + 24 waiting + 0 trend + 24 buffer",
        "cut to the max of 70",
        "still learning, so the buffer is larger; 0.1% unmet is asked; rooms start in 0s",
    ]


def test_the_record_stays_small_and_reads_back():
    wild = (Demand(100 + step * 7919 % 97, 150, step % 5, startups=[5 * MINUTE]) for step in range(5000))
    history = observe(wild, every=timedelta(seconds=3)).history
    stored = msgspec.json.encode(history)

    assert len(stored) < 2000
    assert msgspec.json.decode(stored, type=DemandHistory) == history


def test_a_clock_that_goes_back_changes_nothing():
    history = observe([Demand(50, 60)] * 10).history

    assert estimate_rooms(POLICY, history, Demand(50, 60), 2 * MINUTE, NOW - DAY).history.wanted == history.wanted


def test_the_same_seed_gives_the_same_demand_with_the_curve_s_mean():
    scenario = days(200, 2)
    first, again, other = (
        [one.demand for one in replay(subject(), replace(scenario, seed=seed))] for seed in (1, 1, 2)
    )

    assert first == again != other
    assert sum(first) / len(first) == pytest.approx(200, rel=0.02)


def test_a_peak_that_the_max_cuts_off_does_not_raise_the_buffer():
    def idle_after(peak):
        points = [(0 * HOUR, 500), (DAY, 500), (DAY + 2 * HOUR, peak), (DAY + 4 * HOUR, peak), (DAY + 6 * HOUR, 500)]
        scenario = replace(days(1, 4, warm_up=2 * DAY), demand=points)
        return totals(subject(max=600), scenario).idle_room_hours

    assert idle_after(700) < 1.3 * idle_after(500)


def test_rooms_that_the_cluster_refuses_do_not_raise_the_buffer():
    def errors(refusals):
        state = ScalingState()
        for minute in range(3):
            state = cycle(
                subject(), fleet(new_occupied=40, new_ready=2), now=ago(-60 * minute), state=state, refusals=refusals
            ).state
        return sum(state.demand.errors)

    assert errors(Refusals(NEW, times=3, last_at=NOW)) == 0 < errors(Refusals())


def test_a_spike_s_wait_for_nodes_does_not_raise_the_buffer():
    calm, waiting = [Demand(20, 24, startups=[MINUTE])] * 300, [Demand(24, 24, 276)] * 4

    assert sum(observe([*calm, *waiting]).history.errors) <= sum(observe(calm).history.errors)


def test_a_large_fleet_notices_an_outage_among_long_matches():
    outage = curve("0=4900,10m=5000,4h=5000,4h20m=2500,4h20m1s=5000", "4h30m", startup=timedelta(seconds=30))

    assert max(one.waiting for one in list(replay(subject(), outage))[1000:]) < 50


def test_rooms_for_refusals_are_kept_for_the_startup_time_that_is_then_measured():
    started = Demand(2, 90, startups=[timedelta(seconds=15)])
    first = estimate_rooms(POLICY, None, Demand(2, 2, 58), DAY, NOW)
    second = estimate_rooms(POLICY, first.history, started, DAY, NOW + MINUTE)

    assert second.history.hold.until == NOW + MINUTE + timedelta(seconds=75)


def test_the_service_reached_is_the_waiting_over_all_demand():
    estimate = observe([Demand(100, 120)] * 10 + [Demand(100, 100, 25)])

    assert "0.1% unmet is asked, and 2.44% was reached in 10m of use" in estimate.describe()[1]
