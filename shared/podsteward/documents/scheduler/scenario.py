"""The options of a simulation."""

import re
from collections.abc import Mapping
from dataclasses import replace
from datetime import timedelta
from fractions import Fraction
from itertools import pairwise

from podsteward.documents.scheduler.load import surge_of
from podsteward.documents.scheduler.schema import check_share, check_surge
from podsteward.documents.variables import Variables
from podsteward.model.durations import parse_duration
from podsteward.model.errors import BadInput
from podsteward.model.text import quote
from podsteward.rules.rooms.fleet import RoomUsage, desired_rooms
from podsteward.rules.rooms.scheduler import OccupancyPolicy, Scheduler
from podsteward.rules.rooms.simulation import Scenario

MAX_MATCHES = 100_000
MAX_CYCLES = 20_000
MAX_ROOM_CYCLES = 20_000_000
SETTLING_TIME = timedelta(minutes=10)  # simulated after the last thing that happens


def load_scenario(scheduler: Scheduler, options: Mapping[str, str], seed: int) -> tuple[Scheduler, Scenario]:
    """`options` are by flag, such as --startup. Returns the scheduler with the settings that they override."""
    given, usual = Variables(options), Scenario((), timedelta())
    demand = given.read("--demand", parse_demand, [(timedelta(), 0)])
    rollout_at = given.read("--rollout-at", parse_duration, None)
    scenario = Scenario(
        demand=demand,
        duration=given.read("--duration", _positive, max(demand[-1][0], rollout_at or timedelta()) + SETTLING_TIME),
        startup=given.read("--startup", parse_duration, usual.startup),
        match=given.read("--match", _positive, usual.match),
        every=given.read("--every", _positive, usual.every),
        rollout_at=rollout_at,
        failure_rate=given.read("--failure-rate", _chance, 0.0),
        seed=seed,
    )
    surge = given.read("--max-surge", lambda text: surge_of(check_surge(text)), scheduler.max_surge)
    scheduler = replace(scheduler, max_surge=surge)
    if target := given.read("--ready-target", lambda text: Fraction(str(check_share(_chance(text)))), None):
        if (autoscaling := scheduler.autoscaling) and isinstance(autoscaling.policy, OccupancyPolicy):
            policy = replace(autoscaling.policy, ready_target=target)
            scheduler = replace(scheduler, autoscaling=replace(autoscaling, policy=policy))
        else:
            given.refuse("--ready-target", f"{scheduler.name} has no enabled roomOccupancy policy; remove the option")
    if rollout_at and rollout_at > scenario.duration:
        given.refuse("--rollout-at", "is after the end; raise --duration")
    given.finish()
    _check_size(scheduler, scenario)
    return scheduler, scenario


def parse_demand(text: str) -> list[tuple[timedelta, int]]:
    """`40`, or points such as `0=20,10m=80`."""
    points = []
    for point in re.split(r"\s*[,;\n]\s*", text.strip(",; \n")):
        parts = re.fullmatch(r"(?:([^=:]+)[=:])?\s*([0-9]{1,9})", point)
        if not parts or int(parts[2]) > MAX_MATCHES:
            raise ValueError(f"{quote(point)} is not a time and up to {MAX_MATCHES} matches; write it like 0=20,10m=80")
        points.append((parse_duration(parts[1] or "0"), int(parts[2])))
    if any(first[0] >= second[0] for first, second in pairwise(points)):
        raise ValueError("each time must be later than the one before; write it like 0=20,10m=80")
    return points


def _positive(text: str) -> timedelta:
    if (duration := parse_duration(text)) < timedelta(seconds=1):
        raise ValueError(f"{quote(text)} is too short; use at least 1s")
    return duration


def _chance(text: str) -> float:
    if not re.fullmatch(r"0?\.[0-9]+|0|1(\.0+)?", text):
        raise ValueError(f"{quote(text)} is not a number from 0 to 1; write it like 0.25")
    return float(text)


def _check_size(scheduler: Scheduler, scenario: Scenario) -> None:
    peak = max(matches for _, matches in scenario.demand)
    rooms, cycles = desired_rooms(scheduler, RoomUsage(peak, peak, peak)), scenario.duration // scenario.every + 1
    if cycles > MAX_CYCLES or rooms > 5 * MAX_MATCHES or rooms * cycles > MAX_ROOM_CYCLES:
        raise BadInput(f"{cycles} cycles of {rooms} rooms are too much to simulate; raise --every, or lower --duration")
