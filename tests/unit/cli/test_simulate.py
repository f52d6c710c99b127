import json
from datetime import timedelta
from itertools import groupby
from pathlib import Path
from xml.etree import ElementTree

import pytest

from podsteward.cli.main import main
from podsteward.documents.scheduler.scenario import parse_demand
from podsteward.rules.rooms.simulation import Scenario

ARENA = str(Path(__file__).parents[3] / "examples/schedulers/arena.yaml")


@pytest.fixture
def simulate(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(*options):
        with pytest.raises(SystemExit) as stop:
            main(["simulate", "-f", ARENA, *options])
        return stop.value.code, "".join(capsys.readouterr())

    return run


def test_demand_follows_straight_lines_and_stays_level_beyond_them():
    scenario = Scenario(parse_demand("1m=10, 3m=30"), timedelta())

    assert [scenario.demand_at(timedelta(minutes=minute)) for minute in range(5)] == [10, 10, 20, 30, 30]


def test_a_lower_ready_target_costs_less_and_makes_players_wait(simulate):
    lean, ample = (
        json.loads(simulate("--demand", "0=20,3m=60", "--ready-target", target, "-o", "json")[1])["totals"]
        for target in ("0.05", "0.5")
    )

    assert lean["roomHours"] < ample["roomHours"]
    assert lean["mostWaiting"] > ample["mostWaiting"] == 0


def test_a_rollout_is_printed_and_drawn(simulate):
    status, printed = simulate("--demand", "0", "--rollout-at", "1m", "--max-surge", "2", "--duration", "5m")

    assert status == 0
    assert [line.split("  ")[-1].strip() for line in printed.splitlines()[1:32] if "room" in line] == [
        "waiting for a validation room",
        "the validation room is ready; v2.0.0 is active; add 2 rooms",
        "remove 2 rooms",
        "add 2 rooms",
        "remove 2 rooms",
    ]
    assert "took 3m50s" in printed  # the validation, and two rounds, each with the example's minReadySeconds
    labels = {element.text for element in ElementTree.parse("arena-simulation.svg").iter()}
    assert {"ready, v1.0.0", "pending, v2.0.0", "desired"} <= labels


@pytest.mark.parametrize(
    ("rate", "versions", "failure"),
    [
        ("1", ["v1.0.0"], "v2.0.0 failed its validation, and v1.0.0 stays active"),
        ("0.95", ["v1.0.0", "v2.0.0", "v1.0.0"], "v2.0.0 was rolled back to v1.0.0"),
    ],
)
def test_a_bad_version_is_rejected_or_rolled_back(simulate, rate, versions, failure):
    options = ("--demand", "0", "--rollout-at", "1m", "--failure-rate", rate, "--seed", "2", "--duration", "30m")
    report = json.loads(simulate(*options, "-o", "json")[1])

    assert [version for version, _ in groupby(cycle["version"] for cycle in report["cycles"])] == versions
    assert report["totals"]["rolloutFailure"].startswith(failure)
    assert report["totals"]["rolloutSeconds"] is None
    assert failure in simulate(*options)[1].partition("\nRollout")[2]


@pytest.mark.parametrize(
    ("option", "value", "fix"),
    [
        ("--demand", "5m=3,1m=4", "later than the one before"),
        ("--demand", "lots", "write it like 0=20,10m=80"),
        ("--every", "0", "use at least 1s"),
        ("--ready-target", "1", "between 0 and 1"),
        ("--duration", "300d", "too much to simulate"),
        ("--chart", "missing/chart.svg", "choose another path"),
    ],
)
def test_a_bad_option_is_named_with_its_fix(simulate, option, value, fix):
    status, printed = simulate(option, value)

    assert status == 2
    assert option in printed
    assert fix in printed
