from datetime import timedelta

import pytest

from podsteward.model.durations import parse_time, show_time
from podsteward.rules.reaper.schedule import parse_schedule
from tests.support.pods import MINUTE, NOW, env_policy

OFFICE = "Mon-Fri 09:00-17:00; not 2026-12-24..2026-12-28; TZ=Europe/Berlin"
SMALL_HOURS = "02:15-02:45 TZ=Europe/Berlin"


@pytest.mark.parametrize(
    ("windows", "time", "is_open"),
    [
        (OFFICE, "2026-03-27T07:59:00Z", False),
        (OFFICE, "2026-03-27T08:00:00Z", True),
        (OFFICE, "2026-03-27T16:00:00Z", False),
        (OFFICE, "2026-03-28T10:00:00Z", False),
        (OFFICE, "2026-03-30T07:00:00Z", True),  # summer time has begun
        (OFFICE, "2026-03-30T15:00:00Z", False),
        (OFFICE, "2026-12-28T10:00:00Z", False),
        ("Fri 22:00-06:00", "2026-03-28T05:00:00Z", True),
        ("Fri 22:00-06:00", "2026-03-27T05:00:00Z", False),
        ("Sat, Sun 00:00-24:00", "2026-03-29T23:59:00Z", True),
        ("Fri-Mon", "2026-03-31T12:00:00Z", False),
        (SMALL_HOURS, "2026-10-25T00:30:00Z", True),  # that night has 02:30 twice
        (SMALL_HOURS, "2026-10-25T01:30:00Z", True),
    ],
)
def test_windows(windows, time, is_open):
    assert env_policy(TIME_WINDOWS=windows).guards.windows.is_open(parse_time(time)) is is_open


@pytest.mark.parametrize(
    ("windows", "time", "opening"),
    [
        (OFFICE, "2026-03-27T16:00:00Z", "2026-03-30T07:00:00Z"),
        (OFFICE, "2026-12-23T18:00:00Z", "2026-12-29T08:00:00Z"),
        (SMALL_HOURS, "2026-03-28T12:00:00Z", "2026-03-30T00:15:00Z"),  # that night has no 02:15
        ("02:30-04:00 TZ=Europe/Berlin", "2026-03-28T12:00:00Z", "2026-03-29T01:00:00Z"),
        (SMALL_HOURS, "2026-10-25T00:50:00Z", "2026-10-25T01:15:00Z"),
    ],
)
def test_the_next_opening(windows, time, opening):
    assert show_time(env_policy(TIME_WINDOWS=windows).guards.windows.next_opening(parse_time(time))) == opening


def minutes_run(schedule, ticks):
    last_run, runs = None, []
    for tick in (NOW + minute * MINUTE for minute in ticks):
        if parse_schedule(schedule).is_due(tick, last_run, NOW):
            last_run = tick
            runs.append(round((tick - NOW) / MINUTE))
    return runs


@pytest.mark.parametrize(
    ("schedule", "ticks", "runs"),
    [
        ("@every 10s", [0, 1, 1, 2], [0, 1, 2]),
        ("@every 5m", [0, 1, 4.9, 6, 10.1], [0, 5, 10]),
        ("*/15 * * * *", range(40), [0, 15, 30]),
        ("30 5 * * * ?", range(70), [6, 66]),
        ("@hourly", range(1, 130), [1, 60, 120]),
        ("CRON_TZ=Asia/Kolkata 0 18 * * wed", range(100), [30]),
        ("10 12 * * *", [0, 20, 40], [20]),
        ("10 12 * * *", [0, 300], []),
    ],
)
def test_schedules(schedule, ticks, runs):
    assert minutes_run(schedule, ticks) == runs


def test_a_daily_time_runs_once_on_the_night_that_has_it_twice():
    schedule, start = parse_schedule("TZ=Europe/Berlin 30 2 * * *"), parse_time("2026-10-24T23:00:00Z")
    first = schedule.next_after(start)
    assert schedule.next_after(first) - first == timedelta(hours=25)
    assert not any(schedule.is_due(first + minute * MINUTE, first, start) for minute in range(1, 180))
