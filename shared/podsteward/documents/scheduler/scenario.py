"""The options of a simulation."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from fractions import Fraction
from itertools import pairwise

from podsteward.documents.files import read_text, source_name
from podsteward.documents.parsing import document_from
from podsteward.documents.scheduler.load import SCHEDULER, amount_of
from podsteward.documents.scheduler.schema import check_share, check_surge
from podsteward.documents.scheduler.trace import read_trace
from podsteward.documents.variables import Variables
from podsteward.model.durations import parse_duration, parse_time
from podsteward.model.errors import BadInput
from podsteward.model.text import quote
from podsteward.rules.rooms.scheduler import OccupancyPolicy, Scheduler
from podsteward.rules.rooms.simulation import Scenario, settled_size
from podsteward.rules.rooms.versions import LoadedVersion

MAX_MATCHES = 100_000
MAX_CYCLES = 20_000
MAX_ROOM_CYCLES = 20_000_000
MAX_REPLAYED_CYCLES = 1_000_000
MAX_REPLAYED_MATCHES = 10**9
SETTLING_TIME = timedelta(minutes=10)  # simulated after the last thing that happens
USUAL_DEMAND = "0=10,5m=40,10m=40,15m=10"
_OF_A_ROLLOUT = ("--rollout-to", "--crash-after", "--promote-at")
_OF_A_CURVE = ("--demand", "--rollout-at", "--failure-rate", "--max-surge", *_OF_A_ROLLOUT)
_OF_A_TRACE = ("--players-per-match", "--random-arrivals")


def read_scheduler(path: str) -> LoadedVersion:
    document = SCHEDULER.read(document_from(read_text(path), source_name(path)))
    return LoadedVersion(document.data, document.settings)


def load_scenario(
    schedulers: Sequence[Scheduler], options: Mapping[str, str], seed: int
) -> tuple[list[Scheduler], Scenario]:
    """`options` are by flag, such as --startup. Returns the schedulers with the settings that they override."""
    given = Variables(options)
    is_trace = "--trace" in given.values
    scenario = _replayed(given) if is_trace else _simulated(given)
    scenario = replace(
        scenario,
        duration=given.read("--duration", _positive, scenario.duration),
        startup=given.read("--startup", parse_duration, scenario.startup),
        match=given.read("--match", _positive, scenario.match),
        every=given.read("--every", _positive, scenario.every),
        start=given.read("--start", parse_time, scenario.start),
        warm_up=given.read("--warm-up", parse_duration, scenario.warm_up),
        seed=seed,
    )
    for option, time in {"--rollout-at": scenario.rollout_at, "--warm-up": scenario.warm_up}.items():
        if time and time > scenario.duration:
            given.refuse(option, "is after the end; lower it, or raise --duration")
    if len(schedulers) > 1 and not is_trace:
        given.refuse("--filename", "several schedulers are compared only over a trace; add --trace, or give one")
    overridden = _overridden(schedulers, given)
    given.finish()
    if is_trace and (scenario.cycles > MAX_REPLAYED_CYCLES or scenario.match / scenario.every > MAX_REPLAYED_CYCLES):
        raise BadInput(
            f"{scenario.cycles} cycles are too much to replay; raise --every, or lower --duration or --match"
        )
    for scheduler in () if is_trace else (*overridden, *(one.scheduler for one in [scenario.rollout_to] if one)):
        _check_size(scheduler, scenario)
    return overridden, scenario


def _simulated(given: Variables) -> Scenario:
    _refuse(given, _OF_A_TRACE, "needs --trace; add that, or remove this")
    demand = given.read("--demand", parse_demand, parse_demand(USUAL_DEMAND))
    rollout_at, promote_at = (given.read(name, parse_duration, None) for name in ("--rollout-at", "--promote-at"))
    crash_after = given.read("--crash-after", _positive, None)
    if "--rollout-at" not in given.values:
        _refuse(given, _OF_A_ROLLOUT, "needs --rollout-at; add that, or remove this")
    rolled_out = (rollout_at or timedelta()) + (crash_after or timedelta())
    return Scenario(
        demand=demand,
        duration=max(demand[-1][0], rolled_out, promote_at or timedelta()) + SETTLING_TIME,
        rollout_at=rollout_at,
        failure_rate=given.read("--failure-rate", _chance, 0.0),
        rollout_to=given.read("--rollout-to", read_scheduler, None),
        crash_after=crash_after,
        promote_at=promote_at,
    )


def _replayed(given: Variables) -> Scenario:
    _refuse(given, _OF_A_CURVE, "does not go with --trace, which replays only autoscaling; remove one of them")
    trace, players = read_trace(given.values["--trace"]), given.read("--players-per-match", _above_zero, 1.0)
    demand = [(elapsed, value / players) for elapsed, value in trace.points]
    if (peak := max(matches for _, matches in demand)) > MAX_REPLAYED_MATCHES:
        given.refuse("--trace", f"has up to {peak:g} matches at once; check its values, or give --players-per-match")
    at_random = "--random-arrivals" in given.values
    return Scenario(demand, demand[-1][0], every=timedelta(minutes=1), start=trace.start, random_arrivals=at_random)


def _refuse(given: Variables, options: Collection[str], why: str) -> None:
    for option in options:
        if option in given.values:
            given.refuse(option, why)


def _overridden(schedulers: Sequence[Scheduler], given: Variables) -> list[Scheduler]:
    surge = given.read("--max-surge", lambda text: amount_of(check_surge(text)), None)
    target = given.read("--ready-target", lambda text: Fraction(str(check_share(_chance(text)))), None)
    overridden, has_target = [], False
    for scheduler in schedulers:
        if target and (autoscaling := scheduler.autoscaling) and isinstance(autoscaling.policy, OccupancyPolicy):
            autoscaling, has_target = (
                replace(autoscaling, policy=replace(autoscaling.policy, ready_target=target)),
                True,
            )
        else:
            autoscaling = scheduler.autoscaling
        overridden.append(replace(scheduler, autoscaling=autoscaling, max_surge=surge or scheduler.max_surge))
    if target and not has_target:
        given.refuse("--ready-target", f"{schedulers[0].name} has no enabled roomOccupancy policy; remove the option")
    return overridden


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


def _above_zero(text: str) -> float:
    if not re.fullmatch(r"[0-9]{0,9}\.?[0-9]{1,9}", text) or not float(text):
        raise ValueError(f"{quote(text)} is not a number above 0; write it like 10 or 7.5")
    return float(text)


def _check_size(scheduler: Scheduler, scenario: Scenario) -> None:
    peak, cycles = round(max(matches for _, matches in scenario.demand)), scenario.cycles
    schedules = scheduler.autoscaling.schedules if scheduler.autoscaling else ()
    rooms = max([settled_size(scheduler, peak, scenario.start), *(one.min or 0 for one in schedules)])
    if cycles > MAX_CYCLES or rooms > 5 * MAX_MATCHES or rooms * cycles > MAX_ROOM_CYCLES:
        raise BadInput(f"{cycles} cycles of {rooms} rooms are too much to simulate; raise --every, or lower --duration")
