"""The serviceLevel policy: the smallest buffer that would have given the service that was asked for.

Each cycle forecasts the demand one start-up time ahead, which is when the rooms that it orders will serve. When that
time has come, the forecast's error joins a histogram that fades over a week. The buffer is the smallest under which
those errors would have left no more than `unmetShare` of the demand without a room.

Errors are measured in square roots of the demand, since that is how far a count of independent matches swings. So what
is learned at night also holds at the evening's peak.
"""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from statistics import median
from typing import Any, NamedTuple

from msgspec.structs import replace

from podsteward.model.durations import show_duration, show_time
from podsteward.rules.rooms.scheduler import ServiceLevelPolicy
from podsteward.rules.rooms.state import DemandHistory, Forecast, Hold

RECENT = timedelta(minutes=20)  # the trend is the demand's distance from its average over this time
USUAL = timedelta(hours=2)
REMEMBERED = timedelta(weeks=1)
CAUTIOUS_FOR = timedelta(hours=3)  # of use
UNUSED_AFTER = timedelta(hours=1)
KEPT_AFTER_FALL = timedelta(hours=1)
KEPT_WHILE_FALLING = timedelta(minutes=10)
KEPT_FOR_RETRIES = timedelta(minutes=1)  # after the rooms that were ordered for refused allocations have started
PEAK_PERIOD = timedelta(minutes=15)
LONGEST_STEP = timedelta(minutes=5)  # a cycle after a gap says no more about the gap than this
FORECASTS_KEPT = 6
FALL_SHARE, FALL_ROOTS = 0.25, 1.75  # a sudden fall passes both; the second is 3.5 standard deviations
FALLING_SHARE, FALLING_BUFFERS = 0.02, 3  # demand is falling when it is below its forecast by both
FALLING_WITHIN = timedelta(minutes=4)  # for a shorter forecast, the share is less in proportion
ERROR_EDGES = (0.0, *(0.1 * 1.16**index for index in range(36)))  # the histogram's bins, up to 18 square roots
_WHY_KEPT = {"refusals": "for refused allocations", "falling": "while demand falls", "fall": "after a sudden fall"}


class Demand(NamedTuple):
    """What one cycle sees, in rooms."""

    in_use: int
    serving: int
    waiting: int = 0
    allocating: bool = True  # otherwise the matchmaker picks rooms by itself, and no refusal is seen
    startups: Sequence[timedelta] = ()  # of the rooms that have begun to serve since the last cycle
    most: float = math.inf  # rooms that can be had, if a max or the cluster refuses more


@dataclass(frozen=True)
class Estimate:
    """The policy's number of rooms, in its parts."""

    policy: ServiceLevelPolicy
    history: DemandHistory
    in_use: int
    waiting: int
    trend: int
    buffer: int

    @property
    def kept(self) -> int:
        hold = self.history.hold
        return max(0, hold.rooms - self.in_use - self.waiting - self.trend - self.buffer) if hold else 0

    @property
    def above_use(self) -> int:
        return self.waiting + self.trend + self.buffer + self.kept

    @property
    def unmet_share(self) -> float:
        return self.history.unmet / self.history.wanted if self.history.wanted else 0.0

    @property
    def learning(self) -> bool:
        return self.history.used_seconds < CAUTIOUS_FOR.total_seconds()

    def report(self) -> dict[str, Any]:
        startup = self.history.startup_seconds
        return {
            "inUse": self.in_use,
            "waiting": self.waiting,
            "trend": self.trend,
            "buffer": self.buffer,
            "kept": self.kept,
            "unmetShare": round(self.unmet_share, 6),
            "startupSeconds": None if startup is None else round(startup),
            "learning": self.learning,
        }

    def describe(self) -> list[str]:
        history, sign = self.history, "-" if self.trend < 0 else "+"
        parts = f"{self.in_use} in use + {self.waiting} waiting {sign} {abs(self.trend)} trend + {self.buffer} buffer"
        if self.kept and (hold := history.hold):
            parts += f" + {self.kept} kept {_WHY_KEPT[hold.cause]}, until {show_time(hold.until)}"
        used = show_duration(timedelta(seconds=round(history.used_seconds)))
        span = "lately" if history.used_seconds > REMEMBERED.total_seconds() else f"in {used} of use"
        service = f"{self.policy.unmet_share * 100:g}% unmet is asked"
        if history.used_seconds:
            service += f", and {self.unmet_share * 100:.3g}% was reached {span}"
        if history.startup_seconds is not None:
            service += f"; rooms start in {show_duration(timedelta(seconds=round(history.startup_seconds)))}"
        caution = "still learning, so the buffer is larger; " if self.learning and self.trend + self.buffer else ""
        return [f"serviceLevel wants {self.in_use + self.above_use}: {parts}", caution + service]


def estimate_rooms(
    policy: ServiceLevelPolicy, before: DemandHistory | None, seen: Demand, longest_startup: timedelta, now: datetime
) -> Estimate:
    """`longest_startup` is assumed until a room has been seen to start."""
    history = before or DemandHistory(now, used_at=now, peak_since=now, recent=seen.in_use, usual=seen.in_use)
    now = max(now, history.seen_at)  # two functions' clocks may differ
    demand = seen.in_use + seen.waiting
    if not seen.allocating and not seen.waiting and 0 < seen.serving <= seen.in_use:
        demand += math.ceil(math.sqrt(demand) / 2)  # no room is free, so some matches probably wait unseen
    history = _with_startups(history, seen.startups)
    startup = longest_startup if history.startup_seconds is None else timedelta(seconds=history.startup_seconds)
    history, due = _take_due_forecast(history, startup, now)
    earlier, history = history, _with_use(history, seen, demand, now)
    if not demand and now - history.used_at >= UNUSED_AFTER:
        return Estimate(policy, replace(history, hold=None, forecasts=(), recent=0, usual=0), 0, 0, 0, 0)

    rise = demand - history.recent
    trend = round(_trend_factor(history, startup) * rise)
    allowed = policy.unmet_share * history.wanted
    allowed = max(allowed / 2, min(allowed, 3 * allowed - 2 * history.unmet))  # to make up for a week that went badly
    buffer = _smallest_buffer(history.errors, allowed) * _root(demand)
    extra = _extra_rooms(history, demand, trend, buffer)
    forecast = Forecast(now, demand, round(rise, 1), trend, demand + extra)
    hold = _hold(history, seen, forecast, startup) or (
        _hold_if_falling(due, forecast, buffer, history.hold) if due else None
    )
    if due and not (hold and hold.cause == "fall"):
        history = _with_error(history, due, forecast, seen, _weight(earlier, now))
    if not history.forecasts or now - history.forecasts[-1].at >= startup / FORECASTS_KEPT:
        history = replace(history, forecasts=(*history.forecasts[-FORECASTS_KEPT - 1 :], forecast))
    history = replace(history, hold=hold, peak=max(history.peak, seen.in_use + extra))
    trend = min(trend, extra)
    return Estimate(
        policy, history, seen.in_use, seen.waiting, trend, forecast.rooms - seen.in_use - seen.waiting - trend
    )


def _root(demand: float) -> float:
    return math.sqrt(max(1, demand))


def _weight(history: DemandHistory, now: datetime) -> float:
    return min(now - history.seen_at, LONGEST_STEP).total_seconds()


def _with_startups(history: DemandHistory, startups: Sequence[timedelta]) -> DemandHistory:
    if not startups:
        return history
    seconds, known = median(one.total_seconds() for one in startups), history.startup_seconds
    return replace(history, startup_seconds=seconds if known is None else known + (seconds - known) / 4)


def _take_due_forecast(
    history: DemandHistory, startup: timedelta, now: datetime
) -> tuple[DemandHistory, Forecast | None]:
    """The latest forecast whose rooms should serve by now. Earlier ones are dropped."""
    due = sum(now - one.at >= startup and one.at < now for one in history.forecasts)
    return (
        (replace(history, forecasts=history.forecasts[due - 1 :]), history.forecasts[due - 1])
        if due
        else (history, None)
    )


def _with_use(history: DemandHistory, seen: Demand, demand: int, now: datetime) -> DemandHistory:
    """Move the averages on to now, and let what was learned fade. It does not fade while nobody plays."""
    elapsed, weight = now - history.seen_at, _weight(history, now) if demand else 0
    left = math.exp(-weight / REMEMBERED.total_seconds())
    if now - history.peak_since >= PEAK_PERIOD:
        history = replace(history, peak_since=now, peak=0, earlier_peak=history.peak)
    return replace(
        history,
        seen_at=now,
        used_at=now if demand else history.used_at,
        used_seconds=history.used_seconds + weight,
        recent=seen.in_use + (history.recent - seen.in_use) * math.exp(-elapsed / RECENT),
        usual=seen.in_use + (history.usual - seen.in_use) * math.exp(-elapsed / USUAL),
        wanted=history.wanted * left + demand * weight,
        unmet=history.unmet * left + max(0, demand - seen.serving) * weight,
        errors=tuple([one * left for one in history.errors]),
        rise_squares=history.rise_squares * left,
        rise_products=history.rise_products * left,
    )


def _trend_factor(history: DemandHistory, startup: timedelta) -> float:
    """How much of a rise goes on for another start-up time, by least squares.

    In a large fleet a rise is a trend, and goes on. In a small one it is mostly chance, and is undone. Until that is
    known, it is taken for a straight line.
    """
    assumed = CAUTIOUS_FOR.total_seconds()
    factor = (history.rise_products + assumed * (startup / RECENT)) / (history.rise_squares + assumed)
    return min(1.0, max(-0.5, factor))


def _extra_rooms(history: DemandHistory, demand: int, trend: int, buffer: float) -> int:
    """Trend and buffer together: at least one room, and at most half of the demand, unless the fleet is small."""
    unknown = max(0.0, 1 - history.used_seconds / CAUTIOUS_FOR.total_seconds())
    cautious = max(0, trend) + unknown * max(3 * _root(demand), demand / 4) if unknown else 0
    is_spike = demand > 1.5 * history.usual + 4
    most = max(demand // 2, 0 if is_spike else int(4 * math.sqrt(history.usual)))
    return max(1, min(round(max(trend + buffer, cautious)), most))


def _smallest_buffer(errors: Sequence[float], allowed: float) -> float:
    """In square roots. It is lowered from the top until the errors above it add up to the `allowed` shortage."""
    above = 0.0
    for index in range(len(errors) - 1, 0, -1):
        width = ERROR_EDGES[index] - ERROR_EDGES[index - 1]
        shortage = (above + errors[index] / 2) * width
        if shortage > allowed:
            return ERROR_EDGES[index] - width * allowed / shortage
        above, allowed = above + errors[index], allowed - shortage
    return 0.0


def _with_error(history: DemandHistory, then: Forecast, now: Forecast, seen: Demand, weight: float) -> DemandHistory:
    # No buffer covers a spike, or the wait for its nodes, so neither may raise the buffer for a week.
    if now.demand > 1.5 * then.rooms + 3 or abs(then.rise) > max(4, then.demand / 2):
        return history
    # Rooms that were ordered and do not serve cost as much as demand that was not foreseen. That is how slow nodes,
    # and rooms that end after one match, raise the buffer.
    absent, root = max(0, min(then.rooms, now.rooms, seen.most) - seen.serving), _root(then.demand)
    errors = list(history.errors)
    if (error := (now.demand - then.demand - then.trend + absent) / root) > 0:
        index = min(bisect_left(ERROR_EDGES, error), len(ERROR_EDGES) - 1)
        errors += [0.0] * (index + 1 - len(errors))
        errors[index] += root * weight
    return replace(
        history,
        errors=tuple(errors),
        rise_squares=history.rise_squares + weight * (then.rise / root) ** 2,
        rise_products=history.rise_products + weight * then.rise * (now.demand - then.demand) / root**2,
    )


def _hold(history: DemandHistory, seen: Demand, now: Forecast, startup: timedelta) -> Hold | None:
    """The size below which the fleet does not go for a while."""
    hold = history.hold if history.hold and now.at < history.hold.until else None
    retries_over = now.at + startup + KEPT_FOR_RETRIES
    if hold and hold.cause == "refusals":  # the start-up time may have proved shorter than was assumed
        hold = replace(hold, until=min(hold.until, retries_over))
    peak = max(history.peak, history.earlier_peak)
    was = min(history.recent, peak)
    has_fallen = now.demand < was * (1 - FALL_SHARE) and math.sqrt(was) - math.sqrt(now.demand) > FALL_ROOTS
    if has_fallen and not (hold and hold.cause == "fall" and hold.rooms >= peak):
        return Hold(peak, now.at + KEPT_AFTER_FALL, "fall")
    if seen.waiting and now.rooms >= (hold.rooms if hold else 0):
        return Hold(now.rooms, retries_over, "refusals")
    return hold


def _hold_if_falling(then: Forecast, now: Forecast, buffer: float, ended: Hold | None) -> Hold | None:
    """In an outage, matches end one by one. The fleet must not follow them down until the fall is plain to see."""
    below = then.demand + min(0, then.trend) - now.demand
    share = FALLING_SHARE * min(1, (now.at - then.at) / FALLING_WITHIN)
    if below <= max(share * then.demand, FALLING_BUFFERS * buffer, 2):
        return None
    rooms = max(then.rooms, ended.rooms if ended and ended.cause == "falling" else 0)
    return Hold(rooms, now.at + KEPT_WHILE_FALLING, "falling")
