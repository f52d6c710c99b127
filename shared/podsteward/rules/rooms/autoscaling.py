"""How many rooms a scheduler should have, and whether it may shrink to that now."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from fractions import Fraction

from podsteward.model.durations import show_time
from podsteward.rules.rooms.observe import Room
from podsteward.rules.rooms.scheduler import BufferPolicy, OccupancyPolicy, Scheduler


@dataclass(frozen=True)
class RoomUsage:
    serving: int
    in_use: int
    matches: int  # an allocated room counts as one running match
    allocating: bool = False  # some room in use came from allocation

    @classmethod
    def of(cls, rooms: Sequence[Room], max_matches: int) -> "RoomUsage":
        busy = [min(max(1, room.matches), max_matches) for room in rooms if room.in_use]
        allocating = any(room.in_use and room.allocated for room in rooms)
        return cls(sum(room.serving for room in rooms), len(busy), sum(busy), allocating)


def desired_rooms(scheduler: Scheduler, usage: RoomUsage) -> int:
    if not (autoscaling := scheduler.autoscaling):
        return scheduler.rooms_replicas
    size = _policy_size(policy := autoscaling.policy, usage, scheduler.max_matches)
    if usage.allocating and scheduler.max_matches > 1 and isinstance(policy, OccupancyPolicy):
        # Allocation gives out only empty rooms, so free slots in the others are no buffer for it.
        size = max(size, usage.in_use + math.ceil(size * policy.ready_target))
    size = max(autoscaling.min, size)
    return size if autoscaling.max is None else min(size, autoscaling.max)


def why_not_shrink(scheduler: Scheduler, usage: RoomUsage, last_shrunk: datetime | None, now: datetime) -> str | None:
    if not (autoscaling := scheduler.autoscaling):
        return None
    if last_shrunk and now < last_shrunk + autoscaling.cooldown:
        return f"the cooldown runs until {show_time(last_shrunk + autoscaling.cooldown)}"
    if isinstance(policy := autoscaling.policy, OccupancyPolicy):
        slots = _policy_size(policy, usage, scheduler.max_matches) * scheduler.max_matches
        wanted, free = math.ceil(slots * policy.ready_target), usage.serving * scheduler.max_matches - usage.matches
        if wanted > free * policy.down_threshold:
            return f"{free} free for {wanted} wanted is within downThreshold"
    return None


def _policy_size(policy: OccupancyPolicy | BufferPolicy, usage: RoomUsage, max_matches: int) -> int:
    if isinstance(policy, BufferPolicy):
        return usage.in_use + policy.amount
    slots = math.ceil(usage.matches / (1 - policy.ready_target))
    # Matches cannot move, so half-full rooms are needed even if their matches would fit into fewer.
    return max(math.ceil(Fraction(slots, max_matches)), usage.in_use)
