"""A scheduler's rooms beside what it should have: how many are missing, and which are too many."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from podsteward.rooms.autoscaling import Load, desired_rooms
from podsteward.rooms.room import Room
from podsteward.rooms.scheduler import Scheduler
from podsteward.rooms.steps import in_removal_order


def may_end_match(scheduler: Scheduler, outdated: bool, since: datetime | None, now: datetime) -> bool:
    """An outdated room is an old one, or any room of a scheduler that is being deleted; it has been so `since`."""
    if not scheduler.drains:
        return True
    timeout = scheduler.drain_timeout
    return outdated and timeout is not None and since is not None and now - since >= timeout


@dataclass(frozen=True)
class Fleet:
    scheduler: Scheduler
    load: Load
    desired: int
    live: list[Room]
    dead: list[Room]
    removable: list[Room]  # live, and not waiting for a match to end
    replaceable: list[Room]  # removable and old
    draining: int  # outdated rooms that wait for a match to end

    @classmethod
    def of(
        cls, scheduler: Scheduler, rooms: Sequence[Room], since: datetime | None, now: datetime, *, deleting: bool
    ) -> "Fleet":
        live = [room for room in rooms if room.live]
        load = Load.of(live, scheduler.max_matches)
        removable, draining = [], 0
        for room in live:
            outdated = deleting or scheduler.is_old(room.version)
            if not room.in_use or may_end_match(scheduler, outdated, since, now):
                removable.append(room)
            elif outdated:
                draining += 1
        replaceable = [] if deleting else [room for room in removable if scheduler.is_old(room.version)]
        desired = 0 if deleting else desired_rooms(scheduler, load)
        dead = [room for room in rooms if room.death]
        return cls(scheduler, load, desired, live, dead, removable, replaceable, draining)

    @property
    def rolling(self) -> bool:
        return bool(self.replaceable)

    @property
    def surge(self) -> int:
        if not self.rolling:
            return 0
        surge = self.scheduler.max_surge.rooms(self.desired)
        return min(surge, len(self.replaceable)) if self.scheduler.drains else surge

    @property
    def missing(self) -> int:
        return max(0, self.desired + self.surge - len(self.live))

    def to_replace(self) -> list[Room]:
        """Old rooms above the desired number. One that serves goes only while more than that number serve.

        With 100 desired, 100 old rooms and 25 new ones of which 10 are ready, 10 old rooms go.
        """
        ordered = in_removal_order(self.scheduler, self.replaceable)
        waiting = [room for room in ordered if not room.serving]
        serving = [room for room in ordered if room.serving][: max(0, self.load.serving - self.desired)]
        return (waiting + serving)[: max(0, len(self.live) - self.desired)]

    def above(self, size: int) -> list[Room]:
        excess = len(self.live) - size
        return in_removal_order(self.scheduler, self.removable)[:excess] if excess > 0 else []
