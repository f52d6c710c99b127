"""Limits for given times, and the limit on one scale-down."""

import pytest

from podsteward.model.durations import parse_time
from podsteward.model.errors import BadInput
from tests.support.rooms import asked, buffer, cycle, document, fleet, occupancy, scheduler, service_level, stored_form

TOURNAMENT = {"name": "cup", "timeZone": "Europe/Berlin", "days": "Sat", "hours": "18:00-23:00", "min": 50, "max": 500}
LAUNCH = {"dates": ["2027-01-02..2027-01-03"], "min": 30}
NIGHT = {"hours": "02:00-06:00", "min": 2}
SIZES = {
    "well before": ([TOURNAMENT], "2027-01-02T16:55:00Z", 10),
    "in time for rooms to start": ([TOURNAMENT], "2027-01-02T16:56:00Z", 50),
    "in the last minute": ([TOURNAMENT], "2027-01-02T21:59:59Z", 50),
    "after it": ([TOURNAMENT], "2027-01-02T22:00:00Z", 10),
    "in summer time": ([TOURNAMENT], "2027-07-03T15:56:00Z", 50),
    "on another day": ([TOURNAMENT], "2027-01-03T18:00:00Z", 10),
    "just before a date": ([LAUNCH], "2027-01-01T23:57:00Z", 30),
    "after the dates": ([LAUNCH], "2027-01-04T00:00:00Z", 10),
    "where two overlap": ([LAUNCH, TOURNAMENT, NIGHT], "2027-01-02T18:00:00Z", 50),
    "a lower min, not early": ([NIGHT], "2027-01-02T01:59:00Z", 10),
    "a lower min": ([NIGHT], "2027-01-02T02:00:00Z", 2),
    "the usual min, back in time": ([NIGHT], "2027-01-02T05:56:00Z", 10),
    "a window shorter than a start": ([{"hours": "12:02-12:03", "min": 20}], "2027-01-02T12:00:00Z", 20),
    "one's min above another's max": ([LAUNCH, NIGHT | {"max": 5}], "2027-01-02T03:00:00Z", 30),
}


@pytest.mark.parametrize(("schedules", "time", "size"), SIZES.values(), ids=SIZES)
def test_the_size_at_a_time(schedules, time, size):
    subject = scheduler(autoscaling=buffer(1, min=10, max=40, schedules=schedules))

    assert asked(cycle(subject, [], now=parse_time(time))) == size


def test_the_schedule_is_named():
    plan = cycle(scheduler(autoscaling=buffer(1, schedules=[TOURNAMENT])), [], now=parse_time("2027-01-02T18:00:00Z"))

    assert plan.explain_size() == ['raised to the min of 50, under the schedule "cup"']


def test_no_match_ends_when_a_window_closes():
    subject = scheduler(autoscaling=buffer(5, max=10, schedules=[TOURNAMENT]))

    assert asked(cycle(subject, fleet(new_occupied=30, new_ready=5))) == -5


@pytest.mark.parametrize(("limit", "going"), [(None, 38), (5, 5), ("10%", 4), (100, 38)])
def test_one_scale_down_is_limited(limit, going):
    assert asked(cycle(scheduler(autoscaling=buffer(2, maxScaleDown=limit)), fleet(new_ready=40))) == -going


@pytest.mark.parametrize("rooms", [{"new_ready": 2, "new_error": 9}, {"new_ready": 11, "old_ready": 9}])
def test_the_limit_holds_back_neither_dead_rooms_nor_a_rollout(rooms):
    assert asked(cycle(scheduler(autoscaling=buffer(2, maxScaleDown=1)), fleet(**rooms))) == -9


BAD = {
    "no window": (buffer(1, schedules=[{"min": 3}]), "schedules[0]: has no window"),
    "no limit": (buffer(1, schedules=[{"days": "Sat"}]), "schedules[0]: has no limit"),
    "a zone": (buffer(1, schedules=[LAUNCH | {"timeZone": "Berlin"}]), 'timeZone: "Berlin" is not a time zone'),
    "hours": (buffer(1, schedules=[LAUNCH | {"hours": "18"}]), 'hours: "18" is not a span of hours'),
    "a min above the usual max": (buffer(1, max=20, schedules=[LAUNCH]), "max (20) is below min (30)"),
    "a max below the usual min": (buffer(1, min=9, schedules=[{"days": "Sat", "max": 5}]), "can give both"),
    "zero in a schedule": (occupancy(schedules=[NIGHT | {"min": 0}]), "only serviceLevel allows 0"),
    "zero": (occupancy(min=0), "only serviceLevel allows 0"),
    "no max": (service_level(min=0, max=0), "no room could start"),
    "a share as a percentage": (service_level(1), "such as 0.001"),
    "no unmet share": (service_level(0), "must be from 0.000001"),
    "no scale-down": (buffer(1, maxScaleDown=0), 'maxScaleDown: "0" is not an amount'),
}


@pytest.mark.parametrize(("autoscaling", "message"), BAD.values(), ids=BAD)
def test_bad_settings_are_named(autoscaling, message):
    with pytest.raises(BadInput) as error:
        scheduler(autoscaling=autoscaling)

    assert message in str(error.value)


def test_a_document_that_uses_no_later_key_is_stored_without_them():
    stored = stored_form(document(autoscaling=buffer(1)), "v1.0.0")

    assert not stored.keys() & {"canary", "placement"}
    assert stored["autoscaling"].keys() == {"enabled", "min", "max", "cooldown", "policy"}
    assert stored["autoscaling"]["policy"]["parameters"].keys() == {"roomOccupancy", "fixedBuffer"}
