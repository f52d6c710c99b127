"""The two things that a cycle can ask for, and the order in which rooms are removed."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from podsteward.model.operation import MAX_TARGETS, Reason, Target
from podsteward.model.text import count
from podsteward.rooms.room import Room
from podsteward.rooms.scheduler import Scheduler

CHOSEN_AS_DEAD = "dead"


@dataclass(frozen=True)
class Add:
    amount: int
    reason: str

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


def in_removal_order(scheduler: Scheduler, rooms: Iterable[Room]) -> list[Room]:
    """Dead; then old before current; within each pending, ready, in use; then by name."""

    def rank(room: Room) -> tuple[bool, bool, int, str]:
        if room.death:
            return False, False, 0, room.name
        return True, not scheduler.is_old(room.version), room.serving + room.in_use, room.name

    return sorted(rooms, key=rank)


def removal_of(scheduler: Scheduler, rooms: Iterable[Room], reason: Reason) -> Remove | None:
    """`reason` is for the living; a dead room has its own."""
    targets = tuple(
        Target(
            scheduler.namespace,
            room.name,
            room.uid,
            (room.death or reason,),
            CHOSEN_AS_DEAD if room.death else room.status,
        )
        for room in in_removal_order(scheduler, rooms)[:MAX_TARGETS]
    )
    return Remove(targets) if targets else None
