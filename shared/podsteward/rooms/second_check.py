"""Whether a room that a cycle chose for removal may still go, now that it has been read again."""

from datetime import datetime, timedelta

from podsteward.model import room_labels
from podsteward.model.operation import Target
from podsteward.rooms.fleet import may_end_match
from podsteward.rooms.room import NEVER_PINGED, SILENT, Room
from podsteward.rooms.scheduler import Scheduler
from podsteward.rooms.steps import CHOSEN_AS_DEAD

PLAN_GOOD_FOR = timedelta(minutes=1)  # later, the rooms that were to take over may themselves be gone


def objection(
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
    unheard = room.death is not None and room.death.code in (SILENT, NEVER_PINGED)
    if room.death and (not unheard or room.death.code in (reason.code for reason in target.reasons)):
        return None
    if target.chosen_as == CHOSEN_AS_DEAD:
        return "the room has recovered"
    if planned_under and scheduler.is_old(planned_under) and not deleting:
        return f"{scheduler.version} has become the active version"
    if room.serving and plan_age > PLAN_GOOD_FOR and not deleting:
        return "the plan is over a minute old; the next cycle counts the rooms again"
    if room.status not in room_labels.IN_USE:
        return None
    if target.chosen_as not in room_labels.IN_USE:
        return f"the room was {target.chosen_as}, and is now {room.status}"
    outdated = deleting or scheduler.is_old(room.version)
    return None if may_end_match(scheduler, outdated, since, now) else "the room is in use, and its scheduler drains"
