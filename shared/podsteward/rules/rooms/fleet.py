"""How many rooms a scheduler should have, how many of them are missing, and which are too many."""

import math
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from fractions import Fraction
from itertools import accumulate
from typing import Any

from podsteward.model.durations import show_time
from podsteward.model.operation import MAX_TARGETS, Reason, Target
from podsteward.model.text import count
from podsteward.rules.rooms.observe import Room
from podsteward.rules.rooms.scheduler import BufferPolicy, OccupancyPolicy, Scheduler
from podsteward.rules.rooms.versions import SchedulerVersion

CHOSEN_AS_DEAD = "dead"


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


def desired_rooms(scheduler: Scheduler, usage: RoomUsage) -> int:
    if not (autoscaling := scheduler.autoscaling):
        return scheduler.rooms_replicas
    size = _policy_size(policy := autoscaling.policy, usage, scheduler.max_matches)
    if usage.allocating and max((scheduler.max_matches, *usage.limits)) > 1 and isinstance(policy, OccupancyPolicy):
        # Without backfill, allocation gives out only empty rooms, so free slots in the others are no buffer for it.
        size = max(size, usage.in_use + math.ceil(size * policy.ready_target))
    size = max(autoscaling.min, size)
    return size if autoscaling.max is None else min(size, autoscaling.max)


def why_not_shrink(scheduler: Scheduler, usage: RoomUsage, last_shrunk: datetime | None, now: datetime) -> str | None:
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


def _policy_size(policy: OccupancyPolicy | BufferPolicy, usage: RoomUsage, max_matches: int) -> int:
    if isinstance(policy, BufferPolicy):
        return usage.in_use + policy.amount
    slots = math.ceil(usage.matches / (1 - policy.ready_target))
    # Matches cannot move, so half-full rooms are needed even if their matches would fit into fewer.
    return max(usage.rooms_for(slots, max_matches), usage.in_use)


def may_end_match(scheduler: Scheduler, room: Room, outdated: bool, since: datetime | None, now: datetime) -> bool:
    """Whether a room in use may be removed. `outdated` means of an old version, or being deleted, since `since`."""
    timeouts = [scheduler.drain_timeout] if scheduler.drains else []
    if (kept := scheduler.kept_drain) and (room.version == kept.version or room.created_at <= kept.left_at):
        timeouts.append(timedelta(seconds=kept.timeout_seconds) if kept.timeout_seconds else None)
    return all(outdated and timeout and since and now - since >= timeout for timeout in timeouts)


def _needs_replacing(scheduler: Scheduler, room: Room) -> bool:
    return scheduler.is_old(room.version) or (room.displaced and not room.in_use)


def _can_take_over(scheduler: Scheduler, room: Room, now: datetime) -> bool:
    return not room.quiet and (room.serving_since is None or now - room.serving_since >= scheduler.min_ready)


@dataclass(frozen=True)
class Fleet:
    scheduler: Scheduler
    usage: RoomUsage
    desired: int
    live: list[Room]
    dead: list[Room]
    removable: list[Room]  # live, and not waiting for a match to end
    replaceable: list[Room]  # removable and old, or idle on a node that is about to be drained
    draining: int  # outdated rooms that wait for a match to end
    unproven: int  # new rooms that serve, but not yet for long enough to replace an old one
    refused: Sequence[str] = ()  # the UIDs of rooms whose removal was refused

    @classmethod
    def of(
        cls, scheduler: Scheduler, rooms: Sequence[Room], since: datetime | None, now: datetime, *, deleting: bool
    ) -> "Fleet":
        live = [room for room in rooms if room.live]
        usage = RoomUsage.of(live)
        removable, draining = [], 0
        for room in live:
            outdated = deleting or scheduler.is_old(room.version)
            if not room.in_use or may_end_match(scheduler, room, outdated, since, now):
                removable.append(room)
            elif outdated:
                draining += 1
        replaceable = [] if deleting else [room for room in removable if _needs_replacing(scheduler, room)]
        desired = 0 if deleting else desired_rooms(scheduler, usage)
        dead = [room for room in rooms if room.death]
        new = [room for room in live if room.serving and not _needs_replacing(scheduler, room)] if replaceable else []
        unproven = sum(not _can_take_over(scheduler, room, now) for room in new)
        return cls(scheduler, usage, desired, live, dead, removable, replaceable, draining, unproven)

    @property
    def replacing(self) -> bool:
        return bool(self.replaceable)

    @property
    def rolling(self) -> bool:
        return any(self.scheduler.is_old(room.version) for room in self.replaceable)

    @property
    def surge(self) -> int:
        surge = self.scheduler.max_surge.rooms(self.desired)
        in_full = self.rolling and not (self.scheduler.drains or self.draining)
        return surge if in_full else min(surge, len(self.replaceable))

    @property
    def missing(self) -> int:
        return max(0, self.desired + self.surge - len(self.live))

    @property
    def spare(self) -> int:
        """How many rooms that serve may go."""
        return max(0, self.usage.serving - self.unproven - self.desired)

    def to_replace(self) -> list[Room]:
        """Replaceable rooms above the desired number. One that serves goes only while more than that number serve.

        With 100 desired, 100 old rooms and 25 new ones of which 10 are ready, 10 old rooms go.
        """
        ordered = in_removal_order(self.scheduler, self.replaceable, self.refused)
        waiting = [room for room in ordered if not room.serving]
        serving = [room for room in ordered if room.serving][: self.spare]
        return (waiting + serving)[: max(0, len(self.live) - self.desired)]

    def above(self, size: int, *, only_idle: int = 0) -> list[Room]:
        """The last `only_idle` of them stay while they are in use."""
        excess = len(self.live) - size
        rooms = in_removal_order(self.scheduler, self.removable, self.refused)[:excess] if excess > 0 else []
        return [room for position, room in enumerate(rooms) if position < excess - only_idle or not room.in_use]


@dataclass(frozen=True)
class Add:
    amount: int
    reason: str
    validates: SchedulerVersion | None = None  # set for a validation room

    def report(self) -> dict[str, Any]:
        return {"kind": "add", "amount": self.amount}

    def __str__(self) -> str:
        return f"add {count(self.amount, 'room')}"


@dataclass(frozen=True)
class Remove:
    targets: tuple[Target, ...]

    def report(self) -> dict[str, Any]:
        return {"kind": "remove", "amount": len(self.targets), "rooms": [target.name for target in self.targets]}

    def __str__(self) -> str:
        dead = sum(target.chosen_as == CHOSEN_AS_DEAD for target in self.targets)
        return f"remove {count(len(self.targets), 'room')}" + (f" ({dead} dead)" if dead else "")


Step = Add | Remove


def in_removal_order(scheduler: Scheduler, rooms: Iterable[Room], refused: Sequence[str] = ()) -> list[Room]:
    """Dead rooms first, then old ones, then current ones. Within a group: pending, ready, in use, and by name.

    Among equals, rooms whose removal was `refused` come last, and take turns.
    """
    turn = {uid: number for number, uid in enumerate(refused, 1)}

    def rank(room: Room) -> tuple[bool, bool, bool, bool, int, str]:
        current = not room.death and not scheduler.is_old(room.version)
        return not room.death, current, room.serving, room.in_use, turn.get(room.uid, 0), room.name

    return sorted(rooms, key=rank)


def removal_of(scheduler: Scheduler, rooms: Iterable[Room], reason: Reason) -> Remove | None:
    """`reason` is given for the rooms that have none of their own, as a dead one has its cause of death."""
    targets = []
    for room in in_removal_order(scheduler, rooms)[:MAX_TARGETS]:
        chosen_as = CHOSEN_AS_DEAD if room.death else room.status
        why = room.death or reason
        if not room.death and room.displaced and not room.in_use and not scheduler.is_old(room.version):
            why = Reason("node-disrupted", f"it is idle, and its node {room.node} is about to be drained")
        targets.append(Target(scheduler.namespace, room.name, room.uid, (why,), chosen_as))
    return Remove(tuple(targets)) if targets else None
