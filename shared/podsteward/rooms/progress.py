"""How far a scheduler's latest change has got, from its ledger and the last cycle's status."""

from dataclasses import dataclass
from typing import Literal

from podsteward.model.text import count
from podsteward.rooms.ledger import Ledger
from podsteward.rooms.memory import FleetStatus
from podsteward.rooms.room import SERVING
from podsteward.rooms.scheduler import major

_LIVE = SERVING | {"pending", "unready"}


@dataclass(frozen=True)
class Progress:
    outcome: Literal["under-way", "complete", "failed"]
    message: str
    updated: int = 0  # serving rooms of the active major version
    old: int = 0
    desired: int = 0


def progress_of(ledger: Ledger, status: FleetStatus | None, revision: str) -> Progress:
    """`revision` is the ledger's: a status from before its last change cannot call that change complete."""
    updated = old = 0
    for version, rooms in status.rooms.items() if status else ():
        if major(version) == major(ledger.active):
            updated += sum(number for state, number in rooms.items() if state in SERVING)
        else:
            old += sum(number for state, number in rooms.items() if state in _LIVE)
    numbers = (updated, old, status.desired if status else 0)
    if ledger.deleted:
        return Progress("complete", "the scheduler is deleted")
    if ledger.failure:
        return Progress("failed", ledger.failure, *numbers)
    if not status or (status.revision != revision and status.phase != "blocked"):
        return Progress("under-way", "waiting for the next health cycle", *numbers)
    if ledger.candidate and status.phase != "blocked":
        return Progress("under-way", status.validation, *numbers)
    if old or updated < status.desired or status.phase in ("blocked", "deleting"):
        return Progress("under-way", status.summary, *numbers)
    return Progress("complete", f"{ledger.active} is rolled out to {count(updated, 'room')}", *numbers)
