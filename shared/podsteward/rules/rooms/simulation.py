"""`reconcile`, run against simulated players and pods."""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from random import Random

from podsteward.model.operation import Reason
from podsteward.rules.rooms.allocation import goes_to_canary
from podsteward.rules.rooms.autoscaling import RoomUsage, desired_size
from podsteward.rules.rooms.fleet import Add, Step
from podsteward.rules.rooms.observe import CRASHED, NEVER_STARTED, Room, reported_status
from podsteward.rules.rooms.reconcile import ReconcileInput, reconcile
from podsteward.rules.rooms.scheduler import Scheduler
from podsteward.rules.rooms.service_level import Demand, estimate_rooms
from podsteward.rules.rooms.state import FleetState
from podsteward.rules.rooms.versions import LoadedScheduler, LoadedVersion, SchedulerVersion

START = datetime(2000, 1, 1, tzinfo=UTC)
MATCH_SPREAD = (0.75, 1.25)  # a match's length, as a share of the usual one
GROUPS = ("occupied", "ready", "pending")


@dataclass(frozen=True)
class Scenario:
    demand: Sequence[tuple[timedelta, float]]  # matches that players want at once; straight lines join the points
    duration: timedelta
    startup: timedelta = timedelta(seconds=30)
    match: timedelta = timedelta(minutes=5)
    every: timedelta = timedelta(seconds=10)
    rollout_at: timedelta | None = None
    failure_rate: float = 0
    seed: int = 0
    start: datetime = START
    rollout_to: LoadedVersion | None = None  # by default, the new version has the same settings
    crash_after: timedelta | None = None  # for which a room of the new version serves
    promote_at: timedelta | None = None
    warm_up: timedelta = timedelta()  # left out of the totals
    random_arrivals: bool = False

    @property
    def cycles(self) -> int:
        return self.duration // self.every + 1

    def curve_at(self, elapsed: timedelta) -> float:
        index = bisect_right(self.demand, elapsed, key=lambda point: point[0])
        if not 0 < index < len(self.demand):
            return self.demand[-1 if index else 0][1]
        (start, first), (end, last) = self.demand[index - 1], self.demand[index]
        return first + (last - first) * ((elapsed - start) / (end - start))

    def demand_at(self, elapsed: timedelta) -> int:
        return round(self.curve_at(elapsed))


def settled_size(scheduler: Scheduler, matches: int, now: datetime) -> int:
    """The size of a fleet that has had time to grow to this demand."""
    in_use, policy = math.ceil(matches / scheduler.max_matches), scheduler.service_level
    estimate = policy and estimate_rooms(policy, None, Demand(in_use, in_use), scheduler.timeouts.startup, now)
    return desired_size(scheduler, RoomUsage(in_use, in_use, matches), now, estimate.above_use if estimate else 0).rooms


@dataclass(frozen=True)
class Frame:
    """One cycle: what it saw, and what it did."""

    elapsed: timedelta
    version: str  # the active one
    demand: int
    waiting: int  # matches that found no room
    desired: int
    rooms: dict[str, dict[str, int]]  # version, then one of GROUPS
    action: str
    event: str = ""  # what happened to the scheduler's versions in this cycle
    failure: str = ""  # why the rollout has failed, once it has
    matches_ended: int = 0  # by a crash, or by this cycle's removal
    kept: str = ""  # why a rollback keeps the fleet at this size

    def count(self, *groups: str) -> int:
        return sum(by_group[group] for by_group in self.rooms.values() for group in groups or GROUPS)


@dataclass
class _Server:
    room: Room
    ready_at: datetime | None  # None: it never starts
    match_ends: list[datetime] = field(default_factory=list)


def simulate(scheduler: Scheduler, scenario: Scenario) -> Iterator[Frame]:
    """It starts from a fleet that is settled at the first demand."""
    world = _World(scheduler, scenario)
    for cycle in range(scenario.cycles):
        yield world.advance(cycle * scenario.every)


class _World:
    def __init__(self, scheduler: Scheduler, scenario: Scenario) -> None:
        self._loaded, self._scenario = LoadedScheduler.unstored(scheduler, START), scenario
        self._random = Random(scenario.seed)
        self._servers: dict[str, _Server] = {}
        self._state: FleetState | None = None
        self._new_version = ""
        self._made = 0
        matches, start = scenario.demand_at(timedelta()), scenario.start
        for _ in range(settled_size(scheduler, matches, start)):
            self._add(scheduler.version, start - scenario.match, start).serving_since = None
        self._play(start, matches, spread=(0, 1))  # these matches are already under way

    def advance(self, elapsed: timedelta) -> Frame:
        scenario, before = self._scenario, self._loaded.record
        now = scenario.start + elapsed
        if scenario.rollout_at is not None and elapsed >= scenario.rollout_at and not self._new_version:
            self._apply_major_version(now)
        if scenario.promote_at is not None and elapsed >= scenario.promote_at and before.stable:
            self._loaded = replace(self._loaded, record=before.with_canary_promoted("promote", now))
        demand, ended = scenario.demand_at(elapsed), self._fail_rooms(now)
        waiting = self._play(now, demand, MATCH_SPREAD)

        rooms = [server.room for server in self._servers.values()]
        refused = math.ceil(waiting / self._loaded.active.max_matches)
        result = reconcile(self._loaded, rooms, ReconcileInput(now, self._state, waiting=refused))
        record, plan = result.record, result.plan
        self._loaded, self._state, counts = replace(self._loaded, record=record), result.state, self._counts()
        ended += self._carry_out(plan.step, now) + self._carry_out(result.second_step, now)
        actions = [str(plan.step or ("backing off" if plan.phase == "backing-off" else ""))]
        actions += [f"canary: {result.canary.step}"] if result.canary and result.canary.step else []
        return Frame(
            elapsed=elapsed,
            version=record.active,
            demand=demand,
            waiting=waiting,
            desired=plan.fleet.desired,
            rooms=counts,
            action="; ".join(filter(None, actions)),
            event="; ".join(change.history[-1].event for change in record.changes if change not in before.changes),
            failure=record.failure,
            matches_ended=ended,
            kept=plan.fleet.size.why if record.kept_capacity and not record.stable else "",
        )

    def _apply_major_version(self, now: datetime) -> None:
        record = self._loaded.record
        entry = SchedulerVersion(record.next_version(is_major=True), "rollout", now)
        document, settings = self._scenario.rollout_to or LoadedVersion({}, self._loaded.active)
        versions = {
            **self._loaded.versions,
            entry.version: LoadedVersion(document, replace(settings, version=entry.version)),
        }
        self._loaded, self._new_version = (
            LoadedScheduler(record.with_new_version(entry, document), versions),
            entry.version,
        )

    def _fail_rooms(self, now: datetime) -> int:
        """Returns how many matches ended in a crash."""
        crash_after, ended = self._scenario.crash_after, 0
        for server in self._servers.values():
            room, ready_at = server.room, server.ready_at
            if not ready_at or now < ready_at:
                if now - room.created_at > self._loaded.versions[room.version].scheduler.timeouts.startup:
                    room.death = Reason(NEVER_STARTED, "it did not start in time")
            elif crash_after and room.version == self._new_version and now - ready_at >= crash_after and room.live:
                room.death, room.was_in_use = Reason(CRASHED, "it crashed"), room.in_use
                ended, server.match_ends = ended + sum(end > now for end in server.match_ends), []
        return ended

    def _play(self, now: datetime, demand: int, spread: tuple[float, float]) -> int:
        """End the matches that are over and start new ones. Returns how many found no room."""
        scheduler, servers = self._loaded.active, self._servers.values()
        for server in servers:
            server.match_ends = [end for end in server.match_ends if end > now]
        wanted = max(0, demand - sum(len(server.match_ends) for server in servers))
        up = [server for server in servers if server.ready_at and server.ready_at <= now and not server.room.death]

        def place(matches: int, offered: Iterable[_Server]) -> int:
            for server in offered:
                taken = 0 if server.room.validation else min(matches, server.room.max_matches - len(server.match_ends))
                server.match_ends += [now + self._scenario.match * self._random.uniform(*spread) for _ in range(taken)]
                matches -= taken
            return matches

        def rank(server: _Server) -> tuple[bool, bool, int]:
            version = server.room.version
            return scheduler.is_old(version), scheduler.is_canary(version), -len(server.match_ends)

        # As a matchmaker should: a canary gets its share, then the fleet's version comes first, and the fullest room.
        free = [server.room.version for server in up if len(server.match_ends) < server.room.max_matches]
        share = sum(goes_to_canary(scheduler, free, self._random) for _ in range(wanted if free else 0))
        unplaced = place(share, (one for one in sorted(up, key=rank) if scheduler.is_canary(one.room.version)))
        waiting = place(wanted - share + unplaced, sorted(up, key=rank))
        for server in up:
            room, playing = server.room, len(server.match_ends)
            room.status, room.matches = reported_status("occupied" if playing else "ready", playing, room.max_matches)
            room.allocated = bool(playing and scheduler.service_level)  # that policy is told of each refusal
        return waiting

    def _counts(self) -> dict[str, dict[str, int]]:
        counts: dict[str, dict[str, int]] = {}
        for room in (server.room for server in self._servers.values() if not server.room.validation):
            group = "occupied" if room.in_use else "ready" if room.serving else "pending"
            counts.setdefault(room.version, dict.fromkeys(GROUPS, 0))[group] += 1
        return counts

    def _carry_out(self, step: Step | None, now: datetime) -> int:
        if isinstance(step, Add):
            for _ in range(step.amount):
                fails = self._random.random() < self._scenario.failure_rate
                room = self._add(step.version, now, None if fails else now + self._scenario.startup)
                room.validation, room.validates = bool(step.validates), step.validates.key if step.validates else ""
            return 0
        return sum(len(self._servers.pop(target.name).match_ends) for target in step.targets) if step else 0

    def _add(self, version: str, now: datetime, ready_at: datetime | None) -> Room:
        self._made += 1
        name, max_matches = f"room-{self._made:06}", self._loaded.versions[version].scheduler.max_matches
        room = Room(name, name, version, now, max_matches=max_matches, serving_since=ready_at)
        self._servers[name] = _Server(room, ready_at)
        return room


@dataclass(frozen=True)
class Totals:
    peak_rooms: int
    room_hours: float
    idle_share: float
    most_waiting: int
    short_for: timedelta  # during which some match found no room
    matches_ended: int
    rollout_took: timedelta | None  # None if there was no rollout, or it did not succeed
    rollout_failure: str
    unmet_share: float  # of the time that matches were wanted
    idle_room_hours: float

    @classmethod
    def of(cls, frames: Iterable[Frame], scheduler: Scheduler, scenario: Scenario) -> "Totals":
        sums, peak, most_waiting, began = Counter[str](), 0, 0, scenario.rollout_at
        took, failure = None, ""
        for frame in frames:
            failure = frame.failure
            if took is None and began is not None and scheduler.version not in (frame.version, *frame.rooms):
                took = frame.elapsed - began
            if frame.elapsed >= scenario.warm_up:
                rooms = frame.count()
                peak, most_waiting = max(peak, rooms), max(most_waiting, frame.waiting)
                sums.update(rooms=rooms, idle=rooms - frame.count("occupied"), ended=frame.matches_ended)
                sums.update(wanted=frame.demand, unmet=frame.waiting, short=frame.waiting > 0)
        hours = scenario.every / timedelta(hours=1)
        return cls(
            peak_rooms=peak,
            room_hours=sums["rooms"] * hours,
            idle_share=sums["idle"] / max(1, sums["rooms"]),
            most_waiting=most_waiting,
            short_for=sums["short"] * scenario.every,
            matches_ended=sums["ended"],
            rollout_took=None if failure else took,
            rollout_failure=failure,
            unmet_share=sums["unmet"] / max(1, sums["wanted"]),
            idle_room_hours=sums["idle"] * hours,
        )
