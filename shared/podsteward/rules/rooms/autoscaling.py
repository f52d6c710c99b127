"""How many rooms a scheduler should have: its policy, its limits and their schedules, and what a rollback has kept."""

import math
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from fractions import Fraction
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

from podsteward.model.durations import show_time
from podsteward.model.text import quote
from podsteward.model.windows import MINUTES_A_DAY
from podsteward.rules.rooms.observe import Room
from podsteward.rules.rooms.scheduler import Autoscaler, BufferPolicy, Capacity, OccupancyPolicy, Policy, Scheduler

TIME_TO_ORDER = timedelta(minutes=2)  # until the next cycle, and for its operation
LONGEST_LEAD = timedelta(hours=1)


@dataclass(frozen=True)
class RoomUsage:
    serving: int
    in_use: int
    matches: int  # a reserved slot counts as a running match
    allocating: bool = False  # some room in use came from allocation
    free_slots: int = 0  # in the rooms that serve
    # Each room's maxMatches. Rooms in use come first, as they stay. Of the others the smallest come first, so that
    # enough slots are left whichever of them go.
    limits: tuple[int, ...] = ()

    @classmethod
    def of(cls, rooms: Sequence[Room]) -> "RoomUsage":
        busy = [room for room in rooms if room.in_use]
        matches = sum(room.taken_slots for room in busy)
        serving = [room.max_matches for room in rooms if room.serving]
        idle = sorted(room.max_matches for room in rooms if not room.in_use)
        limits = (*(room.max_matches for room in busy), *idle)
        allocating = any(room.allocated for room in busy)
        return cls(len(serving), len(busy), matches, allocating, sum(serving) - matches, limits)

    def rooms_for(self, slots: int, max_matches: int) -> int:
        """How many rooms hold this many slots: first those that exist, then new ones with `max_matches` each."""
        totals = list(accumulate(self.limits, initial=0))
        if slots <= totals[-1]:
            return bisect_left(totals, slots)
        return len(self.limits) + math.ceil(Fraction(slots - totals[-1], max_matches))

    def slots_in(self, rooms: int, max_matches: int) -> int:
        return sum(self.limits[:rooms]) + max(0, rooms - len(self.limits)) * max_matches


class Limits(NamedTuple):
    min: int
    max: float  # infinite for no limit
    schedules: tuple[str, ...] = ()  # the names of those that are open, or about to open


class Size(NamedTuple):
    rooms: int
    max: float = math.inf  # above this, rooms go whatever holds a scale-down back
    why: str = ""  # if it is not what the active policy asks for


def desired_size(scheduler: Scheduler, usage: RoomUsage, now: datetime, above_use: int = 0) -> Size:
    """`above_use` is what serviceLevel wants beyond the rooms in use."""
    size = _size_under(scheduler, scheduler.capacities[0], usage, now, above_use)
    for capacity in scheduler.kept_capacity:
        kept = _size_under(scheduler, capacity, usage, now, above_use)
        if kept.rooms > size.rooms:
            until = "hold until the promotion" if scheduler.stable_version else "a rollback keeps until the next apply"
            why = f"{kept.rooms} by the settings of {capacity.version}, which {until}"
            size = Size(kept.rooms, size.max, why)
        size = size._replace(max=max(size.max, kept.max if capacity.autoscaling else kept.rooms))
    return size


def _size_under(scheduler: Scheduler, capacity: Capacity, usage: RoomUsage, now: datetime, above_use: int) -> Size:
    if not (autoscaling := capacity.autoscaling):
        return Size(capacity.rooms_replicas)
    size = _policy_size(policy := autoscaling.policy, usage, scheduler.max_matches, above_use)
    if usage.allocating and max((scheduler.max_matches, *usage.limits)) > 1 and isinstance(policy, OccupancyPolicy):
        # Without backfill, allocation gives out only empty rooms, so free slots in the others are no buffer for it.
        size = max(size, usage.in_use + math.ceil(size * policy.ready_target))
    least, most, schedules = _limits_at(autoscaling, scheduler.timeouts.startup, now)
    if any(one.max is not None for one in autoscaling.schedules):
        most = max(most, usage.in_use)  # no match ends because a window opens or closes
    if least <= size <= most:
        return Size(size, most)
    rooms, why = (least, "raised to the min") if size < least else (int(most), "cut to the max")
    under = f", under the schedule {', '.join(map(quote, schedules))}" if schedules else ""
    return Size(rooms, most, f"{why} of {rooms}{under}")


def most_rooms(scheduler: Scheduler, now: datetime) -> float:
    """The highest max that applies."""
    scaled = (one.autoscaling for one in scheduler.capacities if one.autoscaling)
    return max((_limits_at(one, scheduler.timeouts.startup, now).max for one in scaled), default=math.inf)


@lru_cache(maxsize=64)  # serviceLevel's estimate and the desired size ask for the same
def _limits_at(autoscaling: Autoscaler, startup: timedelta, now: datetime) -> Limits:
    """A limit rises early enough for its rooms to be ready in time, and falls on time."""
    usual = Limits(autoscaling.min, math.inf if autoscaling.max is None else autoscaling.max)
    if not autoscaling.schedules:
        return usual
    minutes = math.ceil(min(startup + TIME_TO_ORDER, LONGEST_LEAD) / timedelta(minutes=1))
    # Limits change only at a window's edge. The last minute is for a change of the clocks in between.
    aheads = {0, minutes}
    for one in autoscaling.schedules:
        local = now.astimezone(one.zone)
        aheads |= {(edge - local.hour * 60 - local.minute) % MINUTES_A_DAY for edge in one.window.hours}
    times = [now + timedelta(minutes=ahead) for ahead in sorted(aheads) if ahead <= minutes]
    coming = list(_scheduled(autoscaling, usual, times))
    least = max(one.min for one in coming)
    names = dict.fromkeys(name for one in coming for name in one.schedules)
    return Limits(least, max(least, *(one.max for one in coming)), tuple(names))


def _scheduled(autoscaling: Autoscaler, usual: Limits, times: Sequence[datetime]) -> Iterator[Limits]:
    """Where windows overlap, the highest limits hold."""
    for time in times:
        opened = [one for one in autoscaling.schedules if one.window.covers(time.astimezone(one.zone))]
        least = max((one.min for one in opened if one.min is not None), default=usual.min)
        most = max((one.max for one in opened if one.max is not None), default=usual.max)
        yield Limits(least, most, tuple(one.name for one in opened))


def _policy_size(policy: Policy, usage: RoomUsage, max_matches: int, above_use: int = 0) -> int:
    if not isinstance(policy, OccupancyPolicy):
        return usage.in_use + (policy.amount if isinstance(policy, BufferPolicy) else above_use)
    slots = math.ceil(usage.matches / (1 - policy.ready_target))
    # Matches cannot move, so half-full rooms are needed even if their matches would fit into fewer.
    return max(usage.rooms_for(slots, max_matches), usage.in_use)


def _why_not_shrink(scheduler: Scheduler, usage: RoomUsage, last_shrunk: datetime | None, now: datetime) -> str | None:
    if not (autoscaling := scheduler.autoscaling):
        return None
    if last_shrunk and now < last_shrunk + autoscaling.cooldown:
        return f"the cooldown runs until {show_time(last_shrunk + autoscaling.cooldown)}"
    if isinstance(policy := autoscaling.policy, OccupancyPolicy):
        slots = usage.slots_in(_policy_size(policy, usage, scheduler.max_matches), scheduler.max_matches)
        wanted, free = math.ceil(slots * policy.ready_target), usage.free_slots
        if wanted > free * policy.down_threshold:
            return f"{free} free for {wanted} wanted is within downThreshold"
    return None


def scale_down(
    scheduler: Scheduler, usage: RoomUsage, size: Size, rooms: int, last_shrunk: datetime | None, now: datetime
) -> tuple[int, str | None]:
    """How many of the `rooms` are left after this cycle's scale-down, and what holds it back."""
    held = _why_not_shrink(scheduler, usage, last_shrunk, now)
    left = int(min(rooms, size.max if held else size.rooms))
    limit = scheduler.autoscaling.max_scale_down if scheduler.autoscaling else None
    return max(left, rooms - limit.rooms(rooms)) if limit else left, held
