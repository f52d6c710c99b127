import json
from datetime import datetime, timedelta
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


LAUNCH = ARENA.replace("arena.yaml", "launch.yaml")


def trace(*values, start="2027-01-04"):
    rows = (
        f"{datetime.fromisoformat(start) + timedelta(hours=hour):%Y-%m-%d %H:%M},{value}"
        for hour, value in enumerate(values)
    )
    Path("trace.csv").write_text("\n".join(["time,value", *rows]))
    return "--trace", "trace.csv"


def test_a_trace_compares_policies_side_by_side(simulate):
    options = ("-f", LAUNCH, *trace(*[200] * 11), "--players-per-match", "10", "--warm-up", "4h")
    report = json.loads(simulate(*options, "-o", "json")[1])
    half_free, learned = (one["totals"] for one in report["policies"])

    assert report["totals"] == half_free
    assert (half_free["unmetShare"], half_free["idleRoomHours"]) == (0, pytest.approx(20 * 6, abs=0.5))
    assert (learned["unmetShare"], learned["idleRoomHours"]) == (0, pytest.approx(1 * 6, abs=0.1))
    assert [line.split()[1:5] for line in simulate(*options)[1].splitlines()[1:3]] == [
        ["roomOccupancy", "0.5", "0.000%", "120.3"],
        ["serviceLevel", "0.001", "0.000%", "6.0"],
    ]


def test_demand_above_the_max_is_unmet(simulate):
    assert json.loads(simulate(*trace(400, 400), "-o", "json")[1])["totals"]["unmetShare"] == 0.5


def test_a_trace_s_own_times_open_the_schedules(simulate, capsys):
    saturday = trace(10, 10, 10, start="2027-01-02 16:00")
    with pytest.raises(SystemExit):
        main(["simulate", "-f", LAUNCH, *saturday, "-o", "json"])
    ready = [cycle["rooms"]["v1.0.0"]["ready"] for cycle in json.loads(capsys.readouterr().out)["cycles"]]

    assert ready[50] < 20
    assert ready[60] == 190


def test_a_canary_that_crashes_is_rolled_back_and_the_raised_min_stays(simulate):
    Path("next.yaml").write_text(Path(LAUNCH).read_text().replace("min: 0", "min: 80"))
    options = ("--demand", "20", "--rollout-at", "1m", "--rollout-to", "next.yaml", "--crash-after", "3m")
    report = json.loads(simulate(*options, "-o", "json")[1])
    rooms = [{version: sum(by.values()) for version, by in cycle["rooms"].items()} for cycle in report["cycles"]]

    assert report["totals"]["rolloutFailure"].startswith("the canary v2.0.0 was rolled back")
    assert 0 < report["totals"]["matchesCutShort"] <= 8
    assert max(one.get("v2.0.0", 0) for one in rooms) == 8
    assert rooms[-1] == {"v1.0.0": 80}
    assert "80 by the settings of v2.0.0" in simulate(*options)[1]


@pytest.mark.parametrize(("options", "minute"), [(("--promote-at", "5m"), 5), ((), 32)])
def test_a_good_canary_is_promoted_by_hand_or_in_time(simulate, options, minute):
    options += ("--demand", "20", "--rollout-at", "1m", "--rollout-to", LAUNCH, "--duration", "50m")
    report = json.loads(simulate(*options, "-o", "json")[1])

    assert [cycle["seconds"] // 60 for cycle in report["cycles"] if "promoted" in (cycle["event"] or "")] == [minute]
    assert list(report["cycles"][-1]["rooms"]) == ["v2.0.0"]


@pytest.mark.parametrize(
    ("options", "fix"),
    [
        (("--trace", "trace.csv", "--rollout-at", "1m"), "--rollout-at: does not go with --trace"),
        (("--trace", "trace.csv", "--players-per-match", "0"), "is not a number above 0"),
        (("--trace", "trace.csv", "--warm-up", "2h"), "--warm-up: is after the end"),
        (("--trace", "trace.csv", "--duration", "900d"), "too much to replay"),
        (("--trace", "absent.csv"), "absent.csv: cannot be read"),
        (("--random-arrivals",), "needs --trace"),
        (("--crash-after", "1m"), "needs --rollout-at"),
        (("-f", LAUNCH), "compared only over a trace"),
    ],
)
def test_options_that_do_not_fit_are_named(simulate, options, fix):
    trace(1, 2)
    status, printed = simulate(*options)

    assert (status, fix in printed) == (2, True)
