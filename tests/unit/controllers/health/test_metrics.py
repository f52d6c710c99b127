"""When a rollout counts as stuck, and how rooms are grouped."""

from datetime import UTC, datetime, timedelta

import pytest

from podsteward.controllers.health.metrics import by_group, follow_rollout, is_stuck
from podsteward.rules.rooms.observe import SHOWN_STATUSES
from podsteward.rules.rooms.state import FleetStatus

START = datetime(2027, 1, 1, tzinfo=UTC)


def cycle(old, phase="rolling", version="v2.0.0"):
    counts = {"v1.3.0": {"ready": old, "terminating": 1}, version: {"pending": 2}}
    return FleetStatus(cycle_at=START, version=version, phase=phase, summary="", rooms=counts)


@pytest.mark.parametrize(
    ("reports", "stuck"),
    [
        pytest.param([cycle(5), cycle(5)], False, id="ten minutes is too soon"),
        pytest.param([cycle(5), cycle(5), cycle(5)], True, id="no old room goes"),
        pytest.param([cycle(5), cycle(5), cycle(5, "backing-off")], True, id="backing off"),
        pytest.param([cycle(5), cycle(4), cycle(4)], False, id="slow but moving"),
        pytest.param([cycle(5), cycle(6), cycle(5)], True, id="a room that comes and goes is no progress"),
        pytest.param([cycle(5), None, cycle(5)], True, id="a failed cycle forgets nothing"),
        pytest.param([cycle(5), cycle(5, "draining"), cycle(5)], False, id="matches may take long"),
        pytest.param([cycle(5), cycle(5, "paused"), cycle(5)], False, id="a pause"),
        pytest.param([cycle(5), cycle(5), cycle(5, version="v3.0.0")], False, id="another version starts afresh"),
        pytest.param([cycle(0, "backing-off")] * 3, False, id="no old rooms"),
        pytest.param([cycle(5, "backing-off", "v1.4.0")] * 3, False, id="a minor version replaces nothing"),
    ],
)
def test_cycles_ten_minutes_apart(reports, stuck):
    rollout = None
    for number, report in enumerate(reports):
        rollout = follow_rollout(rollout, report, now := START + timedelta(minutes=10 * number))
    assert bool(rollout and is_stuck(rollout, now)) is stuck


def test_every_status_is_in_one_group():
    assert all(sum(by_group([{status: 1}]).values()) == 1 for status in SHOWN_STATUSES)
