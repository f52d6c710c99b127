"""Every cycle of four rollouts. The figures are those of topfreegames/maestro's rolling-update tests (fa972c6c)."""

import json
from pathlib import Path

import pytest

from podsteward.rules.rooms.reconcile import reconcile_offline
from tests.support.rooms import NOW, asked, fleet, occupancy, scheduler

ROWS = json.loads(Path(__file__).with_name("maestro_rollouts.json").read_text())


@pytest.mark.parametrize("row", ROWS, ids=[row["name"] for row in ROWS])
def test_each_cycle_asks_for_what_maestro_does(row):
    settings = dict(row["scheduler"])
    if flat := dict(settings.get("autoscaling", {})):
        settings["autoscaling"] = occupancy(flat.pop("readyTarget"), flat.pop("downThreshold"), **flat)

    plan = reconcile_offline(scheduler(**settings), fleet(**row["rooms"]), NOW).plan

    assert asked(plan) == row["add"] - row["remove"]
