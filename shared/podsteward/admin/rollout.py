"""How far a scheduler's latest change has got, from its record and the last cycle's status."""

from dataclasses import dataclass
from typing import Literal

from podsteward.model.text import count
from podsteward.rules.rooms.observe import SERVING
from podsteward.rules.rooms.scheduler import major
from podsteward.store.fleets import FleetRepository
from podsteward.store.schedulers import SchedulerRepository

RolloutOutcome = Literal["under-way", "complete", "failed"]
_LIVE = SERVING | {"pending", "unready"}


@dataclass(frozen=True)
class Progress:
    outcome: RolloutOutcome
    message: str
    updated: int = 0  # serving rooms of the active major version
    old: int = 0
    desired: int = 0
    trouble: tuple[str, ...] = ()  # what the last cycle saw


def rollout_progress(schedulers: SchedulerRepository, fleets: FleetRepository, name: str) -> Progress:
    stored = schedulers.get(name, even_deleted=True)
    record, status = stored.value, fleets.status(stored.value)
    updated = old = 0
    for version, rooms in status.rooms.items() if status else ():
        if major(version) == major(record.active):
            updated += sum(number for state, number in rooms.items() if state in SERVING)
        else:
            old += sum(number for state, number in rooms.items() if state in _LIVE)

    def progress(outcome: RolloutOutcome, message: str) -> Progress:
        trouble = tuple(line for line in status.trouble if line != message) if status else ()
        return Progress(outcome, message, updated, old, status.desired if status else 0, trouble)

    if record.deleted:
        return Progress("complete", "the scheduler is deleted")
    if record.failure:
        return progress("failed", record.failure)
    # A status from before the record's last change says nothing about that change.
    if not status or (status.revision != stored.stamp and status.phase != "blocked"):
        return progress("under-way", "waiting for the next health cycle")
    if record.candidate and status.phase != "blocked":
        return progress("under-way", status.validation)
    if old or updated < status.desired or status.phase in ("blocked", "deleting"):
        return progress("under-way", status.summary)
    return progress("complete", f"{record.active} is rolled out to {count(updated, 'room')}")
