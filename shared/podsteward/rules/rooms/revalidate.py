"""Whether a room that a cycle chose for removal may still go, now that it has been read again."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from podsteward.model import room_labels
from podsteward.model.operation import Target
from podsteward.rules.rooms.fleet import CHOSEN_AS_DEAD, Fleet, may_end_match
from podsteward.rules.rooms.observe import SERVING, Room
from podsteward.rules.rooms.scheduler import Scheduler
from podsteward.rules.rooms.silence import is_silent, most_are_quiet

PLAN_GOOD_FOR = timedelta(minutes=1)  # later, the rooms that were to take over may themselves be gone


def block_reason(
    scheduler: Scheduler,
    target: Target,
    room: Room,
    *,
    planned_under: str,
    plan_age: timedelta = timedelta(),
    deleting: bool,
    since: datetime | None,
    now: datetime,
) -> str | None:
    if room.validation:
        return None
    # Only the cycle sees whether all rooms are silent, so silence counts here only if the cycle counted it.
    if room.death and (not is_silent(room) or room.death.code in (reason.code for reason in target.reasons)):
        return None
    if target.chosen_as == CHOSEN_AS_DEAD:
        return "the room has recovered"
    if planned_under and scheduler.is_old(planned_under) and not deleting:
        return f"{scheduler.version} has become the active version"
    if room.status in SERVING and plan_age > PLAN_GOOD_FOR and not deleting:
        return "the plan is over a minute old; the next cycle counts the rooms again"
    if room.status not in room_labels.IN_USE:
        return None
    if target.chosen_as not in room_labels.IN_USE:
        return f"the room was {target.chosen_as}, and is now {room.status}"
    outdated = deleting or scheduler.is_old(room.version)
    may_end = may_end_match(scheduler, room, outdated, since, now)
    return None if may_end else "the room is in use, and its scheduler drains"


def needs_recount(target: Target, room: Room) -> bool:
    """Whether the room may be removed only because other rooms serve in its place."""
    return room.status in SERVING and target.chosen_as != CHOSEN_AS_DEAD and not room.validation


def recount(
    scheduler: Scheduler,
    going: Sequence[Room],
    rooms: Sequence[Room],
    since: datetime | None,
    now: datetime,
    above_use: int = 0,
) -> dict[str, str]:
    """If too few of the fleet's `rooms` would be left, keep the last of `going`. Gives the reason for each UID."""
    rooms = [room for room in rooms if not room.validation]
    if most_are_quiet(rooms):
        return {room.uid: "most rooms have stopped pinging, so it may be in a match" for room in going}
    fleet = Fleet.of(scheduler, rooms, since, now, deleting=False, above_use=above_use)
    going = [room for room in going if not scheduler.is_canary(room.version)]  # the fleet does not count on those
    why = f"the fleet has changed since the plan, and needs it to keep {fleet.desired} serving"
    return {room.uid: why for room in going[fleet.spare :]}
