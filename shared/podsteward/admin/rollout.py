"""How far a scheduler's latest change has got, from its record and the last cycle's status."""

from dataclasses import dataclass
from typing import Literal

from podsteward.model.text import count
from podsteward.rules.rooms.observe import SERVING
from podsteward.rules.rooms.scheduler import major
from podsteward.rules.rooms.state import FleetStatus
from podsteward.rules.rooms.versions import SchedulerRecord
from podsteward.store.fleets import FleetRepository
from podsteward.store.schedulers import SchedulerRepository

_LIVE = SERVING | {"pending", "unready"}


@dataclass(frozen=True)
class Progress:
    outcome: Literal["under-way", "complete", "failed"]
    message: str
    updated: int = 0  # serving rooms of the active major version
    old: int = 0
    desired: int = 0


def progress_of(record: SchedulerRecord, status: FleetStatus | None, revision: str) -> Progress:
    """`revision` is the ledger's: a status from before its last change cannot call that change complete."""
    updated = old = 0
    for version, rooms in status.rooms.items() if status else ():
        if major(version) == major(record.active):
            updated += sum(number for state, number in rooms.items() if state in SERVING)
        else:
            old += sum(number for state, number in rooms.items() if state in _LIVE)
    numbers = (updated, old, status.desired if status else 0)
    if record.deleted:
        return Progress("complete", "the scheduler is deleted")
    if record.failure:
        return Progress("failed", record.failure, *numbers)
    if not status or (status.revision != revision and status.phase != "blocked"):
        return Progress("under-way", "waiting for the next health cycle", *numbers)
    if record.candidate and status.phase != "blocked":
        return Progress("under-way", status.validation, *numbers)
    if old or updated < status.desired or status.phase in ("blocked", "deleting"):
        return Progress("under-way", status.summary, *numbers)
    return Progress("complete", f"{record.active} is rolled out to {count(updated, 'room')}", *numbers)


def rollout_progress(
    schedulers: SchedulerRepository, fleets: FleetRepository, name: str
) -> tuple[Progress, tuple[str, ...]]:
    """With the trouble that the last cycle saw."""
    stored = schedulers.get(name, even_deleted=True)
    status = fleets.status(stored.value)
    progress = progress_of(stored.value, status, stored.stamp)
    return progress, tuple(line for line in (status.trouble if status else ()) if line != progress.message)
