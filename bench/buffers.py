"""serviceLevel against the best percentage buffer, on traces of real demand. docs/performance.md has the method."""

import math
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from datetime import timedelta
from itertools import pairwise, product
from pathlib import Path
from statistics import fmean, median
from typing import NamedTuple

from podsteward.documents.scheduler.trace import read_trace
from podsteward.rules.rooms.replay import demand_of, replay
from podsteward.rules.rooms.scheduler import Autoscaler, RoomTimeouts, Scheduler, ServiceLevelPolicy
from podsteward.rules.rooms.simulation import Scenario, Totals

MEANS = (50, 500, 5000)
ASKED, MOST_UNMET = 0.001, 0.0015
STEP, MATCH, WARM_UP = timedelta(minutes=5), timedelta(minutes=20), timedelta(days=14)
SCHEDULER = Scheduler(
    "bench", "bench", "bench", autoscaling=Autoscaler(ServiceLevelPolicy(ASKED)), timeouts=RoomTimeouts(2 * STEP)
)


class Result(NamedTuple):
    unmet: float
    best_buffer: float
    idle_ratio: float


def main(folder: Path, seed: int) -> None:
    if not (files := sorted(folder.glob("*.csv"))):
        raise SystemExit(f"{folder} holds no CSV file; give --traces a folder of time,value traces")
    cases = list(product(files, MEANS, [seed]))
    with ProcessPoolExecutor() as pool:
        results = dict(zip(cases, pool.map(measure, *zip(*cases, strict=True)), strict=True))
    print(f"Unmet share, and idle room-hours against the best percentage buffer at that share, for {ASKED:.1%} asked\n")
    _print_row("Trace", [f"{mean:,} rooms" for mean in MEANS])
    print("|---" * (len(MEANS) + 1) + "|")
    for file in files:
        row = [results[file, mean, seed] for mean in MEANS]
        _print_row(file.stem, [f"{one.unmet:.3%}, {one.idle_ratio:.2f}" for one in row])
    columns = [[results[file, mean, seed] for file in files] for mean in MEANS]
    worst = [max(one.unmet for one in column) for column in columns]
    ratios = [median(one.idle_ratio for one in column) for column in columns]
    _print_row("The best buffer, median", [f"{median(one.best_buffer for one in column):.1%}" for column in columns])
    _print_row(f"Most unmet; target {MOST_UNMET:.2%}", [f"{one:.3%}: {_verdict(one <= MOST_UNMET)}" for one in worst])
    _print_row("Idle hours, median; target below 1", [f"{one:.2f}: {_verdict(one < 1)}" for one in ratios])


def measure(file: Path, mean: int, seed: int) -> Result:
    points = read_trace(str(file)).points
    scenario = Scenario(points, points[-1][0], STEP, MATCH, STEP, seed=seed, warm_up=WARM_UP, random_arrivals=True)
    scale = mean / fmean(scenario.curve_at(step * STEP) for step in range(scenario.cycles))
    scenario = replace(scenario, demand=[(elapsed, value * scale) for elapsed, value in points])
    totals = Totals.of(replay(SCHEDULER, scenario), SCHEDULER, scenario)
    scored = list(demand_of(scenario))[WARM_UP // STEP - 1 :]
    low, high = 0.0, 8.0
    while high - low > 1e-5:
        middle = (low + high) / 2
        low, high = (low, middle) if _percentage_buffer(scored, middle)[0] <= totals.unmet_share else (middle, high)
    return Result(totals.unmet_share, high, totals.idle_room_hours / _percentage_buffer(scored, high)[1])


def _percentage_buffer(demand: Sequence[int], buffer: float) -> tuple[float, float]:
    """Its unmet share and idle room-hours. It too sees the matches that wait, which roomOccupancy does not."""
    spare = [math.ceil(before * (1 + buffer)) - now for before, now in pairwise(demand)]
    unmet, idle = -sum(rooms for rooms in spare if rooms < 0), sum(rooms for rooms in spare if rooms > 0)
    return unmet / sum(demand[1:]), idle * (STEP / timedelta(hours=1))


def _verdict(is_met: bool) -> str:
    return "met" if is_met else "**missed**"


def _print_row(name: str, cells: Sequence[str]) -> None:
    print(f"| {' | '.join([name, *cells])} |")
