"""A scheduler's rooms against its desired size: how many are missing, and which are too many."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any

from podsteward.model.operation import MAX_TARGETS, Reason, Target
from podsteward.model.text import count
from podsteward.rules.rooms.autoscaling import RoomUsage, Size, desired_size
from podsteward.rules.rooms.nodes import emptiest_first
from podsteward.rules.rooms.observe import Room
from podsteward.rules.rooms.scheduler import Scheduler
from podsteward.rules.rooms.versions import SchedulerVersion

CHOSEN_AS_DEAD = "dead"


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
    """A canary's rooms come on top of the fleet. Their matches count as demand, so the fleet could take them all."""

    scheduler: Scheduler
    usage: RoomUsage
    size: Size
    live: list[Room]
    dead: list[Room]
    removable: list[Room]  # live, and not waiting for a match to end
    replaceable: list[Room]  # removable and old, or idle on a node that is about to be drained
    draining: int  # outdated rooms that wait for a match to end
    unproven: int  # new rooms that serve, but not yet for long enough to replace an old one
    nodes: Sequence[str] = ()  # with packed placement, the emptiest first
    refused: Sequence[str] = ()  # the UIDs of rooms whose removal was refused

    @classmethod
    def of(
        cls,
        scheduler: Scheduler,
        rooms: Sequence[Room],
        since: datetime | None,
        now: datetime,
        *,
        deleting: bool,
        above_use: int = 0,
    ) -> "Fleet":
        live = [room for room in rooms if room.live]
        usage, nodes = RoomUsage.of(live), emptiest_first(live) if scheduler.packed else ()
        if scheduler.stable_version:
            rooms = [room for room in rooms if not scheduler.is_canary(room.version)]
            live = [room for room in rooms if room.live]
            usage = replace(usage, serving=sum(room.serving for room in live))
        removable, draining = [], 0
        for room in live:
            outdated = deleting or scheduler.is_old(room.version)
            if not room.in_use or may_end_match(scheduler, room, outdated, since, now):
                removable.append(room)
            elif outdated:
                draining += 1
        replaceable = [] if deleting else [room for room in removable if _needs_replacing(scheduler, room)]
        size = Size(0) if deleting else desired_size(scheduler, usage, now, above_use)
        dead = [room for room in rooms if room.death]
        new = [room for room in live if room.serving and not _needs_replacing(scheduler, room)] if replaceable else []
        unproven = sum(not _can_take_over(scheduler, room, now) for room in new)
        return cls(scheduler, usage, size, live, dead, removable, replaceable, draining, unproven, nodes)

    @property
    def desired(self) -> int:
        return self.size.rooms

    @property
    def replacing(self) -> bool:
        return bool(self.replaceable)

    @property
    def rolling(self) -> bool:
        return any(self.scheduler.is_old(room.version) for room in self.replaceable)

    @property
    def surge(self) -> int:
        surge = self.scheduler.max_surge.rooms(self.desired)
        if self.scheduler.after_canary:  # the rooms that take over from a canary's are already there
            current = len(self.live) - len(self.replaceable) - self.draining
            surge = min(surge, len(self.replaceable), max(0, self.desired - current))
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
        ordered = in_removal_order(self.scheduler, self.replaceable, self.refused, self.nodes)
        waiting = [room for room in ordered if not room.serving]
        serving = [room for room in ordered if room.serving][: self.spare]
        return (waiting + serving)[: max(0, len(self.live) - self.desired)]

    def above(self, size: int, *, only_idle: int = 0) -> list[Room]:
        """The last `only_idle` of them stay while they are in use."""
        excess = len(self.live) - size
        rooms = (
            in_removal_order(self.scheduler, self.removable, self.refused, self.nodes)[:excess] if excess > 0 else []
        )
        return [room for position, room in enumerate(rooms) if position < excess - only_idle or not room.in_use]


@dataclass(frozen=True)
class Add:
    amount: int
    reason: str
    version: str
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


def in_removal_order(
    scheduler: Scheduler, rooms: Iterable[Room], refused: Sequence[str] = (), nodes: Sequence[str] = ()
) -> list[Room]:
    """Dead rooms first, then old ones, then current ones. Within a group: pending, ready, in use; by `nodes`; by name.

    Among equals, rooms whose removal was `refused` come last, and take turns.
    """
    turn = {uid: number for number, uid in enumerate(refused, 1)}
    place = {node: number for number, node in enumerate(nodes, 1)}

    def rank(room: Room) -> tuple[bool, bool, bool, bool, int, int, float, str]:
        current = not room.death and not scheduler.is_old(room.version)
        group = not room.death, current, room.serving, room.in_use
        # serviceLevel counts on the rooms that it ordered first, as they are nearly ready.
        age = -room.created_at.timestamp() if scheduler.service_level and not room.serving else 0
        return *group, turn.get(room.uid, 0), place.get(room.node, 0), age, room.name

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
