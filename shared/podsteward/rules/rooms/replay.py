"""Weeks of demand against the controller's own autoscaling. Rooms are only counted, so a large fleet is no slower."""

import math
from collections import deque
from collections.abc import Iterator
from datetime import datetime, timedelta
from random import Random

from podsteward.model.operation import MAX_TARGETS
from podsteward.model.text import count
from podsteward.rules.rooms.autoscaling import RoomUsage, Size, desired_size, most_rooms, scale_down
from podsteward.rules.rooms.scaling import most_adds
from podsteward.rules.rooms.scheduler import Scheduler
from podsteward.rules.rooms.service_level import Demand, estimate_rooms
from podsteward.rules.rooms.simulation import Frame, Scenario, settled_size
from podsteward.rules.rooms.state import DemandHistory

CYCLE_WHILE_CONVERGING = timedelta(seconds=3)


def replay(scheduler: Scheduler, scenario: Scenario) -> Iterator[Frame]:
    """Every policy gets the same demand from the same scenario."""
    fleet = None
    for cycle, demand in enumerate(demand_of(scenario)):
        fleet = fleet or _CountedFleet(scheduler, scenario, demand)
        yield fleet.advance(cycle * scenario.every, demand)


def demand_of(scenario: Scenario) -> Iterator[int]:
    """The matches that are wanted in each cycle: the curve itself, or matches that begin at random to follow it."""
    times = (cycle * scenario.every for cycle in range(scenario.cycles))
    if not scenario.random_arrivals:
        yield from map(scenario.demand_at, times)
        return
    random, length = Random(scenario.seed), max(1, round(scenario.match / scenario.every))
    begun = deque(_poisson(random, scenario.curve_at(timedelta()) / length) for _ in range(length))
    playing = sum(begun)
    for elapsed in times:
        begun.append(_poisson(random, scenario.curve_at(elapsed + scenario.match / 2) / length))
        playing += begun[-1] - begun.popleft()
        yield playing


def _poisson(random: Random, mean: float) -> int:
    if mean > 30:  # the normal distribution is then as good, and much quicker
        return max(0, round(random.gauss(mean, math.sqrt(mean))))
    arrivals, time = 0, random.expovariate(1)
    while time < mean:
        arrivals, time = arrivals + 1, time + random.expovariate(1)
    return arrivals


class _CountedFleet:
    def __init__(self, scheduler: Scheduler, scenario: Scenario, demand: int) -> None:
        self._scheduler, self._scenario = scheduler, scenario
        self._serving = settled_size(scheduler, demand, scenario.start)
        self._starting: deque[tuple[datetime, int]] = deque()  # when they are ready, and how many
        self._history: DemandHistory | None = None
        self._last_shrunk: datetime | None = None
        # After an operation the controller cycles again within seconds, so it may do several before the next frame.
        self._operations = max(1, scenario.every // CYCLE_WHILE_CONVERGING)

    def advance(self, elapsed: timedelta, demand: int) -> Frame:
        scheduler, now, startups = self._scheduler, self._scenario.start + elapsed, []
        while self._starting and self._starting[0][0] <= now:
            self._serving += self._starting.popleft()[1]
            startups = [self._scenario.startup]
        serving, starting, slots = self._serving, sum(rooms for _, rooms in self._starting), scheduler.max_matches
        matches = min(demand, serving * slots)
        in_use, refused = math.ceil(matches / slots), math.ceil((demand - matches) / slots)
        above_use = 0
        if policy := scheduler.service_level:
            seen = Demand(in_use, serving, refused, startups=startups, most=most_rooms(scheduler, now))
            estimate = estimate_rooms(policy, self._history, seen, scheduler.timeouts.startup, now)
            self._history, above_use = estimate.history, estimate.above_use
        usage = RoomUsage(serving, in_use, matches, free_slots=serving * slots - matches)
        size = desired_size(scheduler, usage, now, above_use)
        action = self._scale(usage, size, serving + starting, refused, now)
        rooms = {scheduler.version: {"occupied": in_use, "ready": serving - in_use, "pending": starting}}
        return Frame(elapsed, scheduler.version, demand, demand - matches, size.rooms, rooms, action)

    def _scale(self, usage: RoomUsage, size: Size, rooms: int, refused: int, now: datetime) -> str:
        scheduler = self._scheduler
        if rooms < size.rooms:
            added = min(size.rooms - rooms, most_adds(scheduler, refused) * self._operations)
            self._starting.append((now + self._scenario.startup, added))
            return f"add {count(added, 'room')}"
        left = rooms
        for _ in range(self._operations):
            after = max(left - MAX_TARGETS, scale_down(scheduler, usage, size, left, self._last_shrunk, now)[0])
            if after == left:
                break
            left, self._last_shrunk = after, now
        self._remove(rooms - left)
        return f"remove {count(rooms - left, 'room')}" if left < rooms else ""

    def _remove(self, rooms: int) -> None:
        """Those that were ordered last go first."""
        while rooms and self._starting:
            ready_at, ordered = self._starting.pop()
            if ordered > rooms:
                self._starting.append((ready_at, ordered - rooms))
            rooms = max(0, rooms - ordered)
        self._serving -= rooms
