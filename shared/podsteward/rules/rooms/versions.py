"""A scheduler's stored record: its active document, its versions, and the changes made to it.

Every change is a pure function from one record to the next, stored with one conditional write.
"""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from hashlib import sha256
from typing import Any, Literal, NamedTuple, Self

import msgspec
from msgspec.structs import replace

from podsteward.model.durations import parse_duration
from podsteward.model.errors import NotFound
from podsteward.model.meta import Data, Time
from podsteward.model.text import clip, quote, suggest
from podsteward.rules.rooms.scheduler import Capacity, KeptDrain, Scheduler, major, version_numbers

KEPT_VERSIONS = 50
KEPT_CHANGES = 20
KEPT_CAPACITIES = 3
EVENT_BYTES = 600

StoredDocument = dict[str, Any]
OperationStatus = Literal["pending", "in_progress", "finished", "error", "canceled"]

# Maestro's names for the kinds of operation.
CREATE = "create_scheduler"
NEW_VERSION = "create_new_scheduler_version"
SWITCH = "switch_active_version"
DELETE = "delete_scheduler"
ADD_ROOMS = "add_rooms"
REMOVE_ROOMS = "remove_rooms"
PROMOTE = "promote_canary"  # our own


class OperationEvent(Data, frozen=True):
    created_at: Time
    event: str


class OperationRecord(Data, frozen=True):
    id: str
    kind: str
    status: OperationStatus
    created_at: Time
    input: dict[str, Any] = {}
    history: tuple[OperationEvent, ...] = ()

    @property
    def final(self) -> bool:
        return self.status not in ("pending", "in_progress")

    def then(self, status: OperationStatus, event: str, now: datetime) -> "OperationRecord":
        return replace(self, status=status, history=(*self.history, OperationEvent(now, clip(event, EVENT_BYTES))))


class SchedulerVersion(Data, frozen=True):
    version: str
    key: str  # the id of the change that made it, which is also the key of its stored document
    created_at: Time
    applied_by: str = ""
    note: str = ""


class KeptCapacity(Data, frozen=True):
    """A version that was rolled back, or that a canary's fleet runs, with its settings for the fleet's size."""

    version: str
    settings: StoredDocument


class SchedulerRecord(Data, frozen=True, kw_only=True):
    name: str
    uid: str = ""  # differs from that of a deleted scheduler of the same name
    created_at: Time
    document: StoredDocument  # of the active version
    active: str
    versions: tuple[SchedulerVersion, ...]
    since: Time  # the last switch of major version, or the start of the deletion
    changes: tuple[OperationRecord, ...] = ()
    previous: str = ""  # what was active before; `undo` goes there
    fallback: str = ""  # where an automatic rollback goes; empty once the active version has proved itself
    rolled_back: str = ""  # why the active version is the outcome of an automatic rollback
    canary: bool = False  # the active version has only its canary's rooms, and the fleet runs the fallback
    after_canary: bool = False  # the last switch of major version took a canary back
    kept_drain: KeptDrain | None = None
    kept_capacity: tuple[KeptCapacity, ...] = ()
    first_max_matches: int | None = None  # the limit before its first change, for rooms whose pod does not record one
    candidate: SchedulerVersion | None = None  # a major version that waits for its validation room
    failed_attempts: tuple[str, ...] = msgspec.field(default=(), name="failedTrials")  # the candidate's failed rooms
    deletion: str = ""  # the id of the change that deletes the scheduler
    deleted: bool = False  # the record stays for a day, so that the deletion's outcome can be read

    @classmethod
    def create(cls, name: str, entry: SchedulerVersion, document: StoredDocument) -> Self:
        now = entry.created_at
        change = new_change(entry.key, CREATE, "finished", f"{entry.version} is active", now)
        return cls(
            name=name,
            uid=entry.key,
            created_at=now,
            document=document,
            active=entry.version,
            versions=(entry,),
            since=now,
            changes=(change,),
        )

    @property
    def stable(self) -> str:
        """The version that the fleet runs while the active one is a canary. Otherwise empty."""
        return self.fallback if self.canary else ""

    @property
    def state(self) -> str:
        """In Maestro's words."""
        return "terminating" if self.deletion else "creating" if self.candidate else "in-sync"

    @property
    def failure(self) -> str:
        """Why the latest change failed or was rolled back. Empty if it succeeded."""
        last = self.changes[-1] if self.changes else None
        if last and last.status == "error":
            return last.history[-1].event
        return "" if self.candidate or self.deletion else self.rolled_back

    @property
    def implied_switches(self) -> list[OperationRecord]:
        """Maestro activates a new version in a second operation, for which its pipelines wait. We do both in one."""
        switches = []
        for change in self.changes:
            if change.kind == NEW_VERSION and change.status == "finished":
                end, switch_id = change.history[-1], sha256(change.id.encode()).hexdigest()[:32]
                switches.append(OperationRecord(switch_id, SWITCH, "finished", end.created_at, change.input, (end,)))
        return switches

    def find(self, version: str) -> SchedulerVersion | None:
        return next((entry for entry in self.versions if entry.version == version), None)

    def version(self, version: str) -> SchedulerVersion:
        if not (entry := self.find(version)):
            known = (entry.version for entry in self.versions)
            raise NotFound(f"the scheduler {self.name} has no version {quote(version)}; {suggest(version, known)}")
        return entry

    def next_version(self, *, is_major: bool) -> str:
        numbers = [version_numbers(entry.version) for entry in self.versions]
        if is_major:
            return f"v{max(numbers)[0] + 1}.0.0"
        active = major(self.active)
        return f"v{active}.{max(minor for number, minor in numbers if number == active) + 1}.0"

    def with_change(self, change: OperationRecord) -> "SchedulerRecord":
        return replace(self, changes=(*self.changes, change)[-KEPT_CHANGES:])

    def with_progress(self, change_id: str, status: OperationStatus, event: str, now: datetime) -> "SchedulerRecord":
        changes = (change.then(status, event, now) if change.id == change_id else change for change in self.changes)
        return replace(self, changes=tuple(changes))

    def with_new_version(self, entry: SchedulerVersion, document: StoredDocument) -> "SchedulerRecord":
        """A minor version is active at once. A major one becomes the candidate, and waits for its validation."""
        now = entry.created_at
        status: OperationStatus
        if major(entry.version) == major(self.active):
            record, status, event = self.edited_to(entry, document, now), "finished", f"{entry.version} is active"
        else:
            record, status, event = replace(self, candidate=entry), "in_progress", "waiting for a validation room"
        return record.with_change(new_change(entry.key, NEW_VERSION, status, event, now, version=entry.version))

    def with_deletion_finished(self, event: str, now: datetime) -> "SchedulerRecord":
        return replace(self.with_progress(self.deletion, "finished", event, now), deleted=True)

    def with_version(self, entry: SchedulerVersion) -> "SchedulerRecord":
        """Add a version, and drop the oldest, except those that a rollback or the numbering needs."""
        highest = max((known.version for known in self.versions), key=version_numbers)
        needed = (self.active, self.previous, self.fallback, highest)
        dropped = self.versions[: max(0, len(self.versions) + 1 - KEPT_VERSIONS)]
        kept = (known for known in self.versions if known not in dropped or known.version in needed)
        return replace(self, versions=(*kept, entry))

    def switched_to(self, version: str, document: StoredDocument, now: datetime) -> "SchedulerRecord":
        """Activate a stored version. Rooms keep their drain setting and their number, so that no player is hurt."""
        mode, timeout = _drain_of(self.document)
        seconds = int(parse_duration(timeout).total_seconds()) if timeout else None
        kept = KeptDrain(self.active, now, seconds) if mode == "drain" else self.kept_drain
        record = replace(self._activated(version, document, now), kept_drain=kept)
        if major(version) == major(self.active):  # no room is replaced, so the settings are what is being undone
            return record
        after_canary = major(version) == major(self.stable)
        capacity = self._keeping_active_capacity(leaving_out=_capacity_of(document))
        return replace(record, kept_capacity=capacity, after_canary=after_canary)

    def _keeping_active_capacity(self, leaving_out: StoredDocument | None = None) -> tuple[KeptCapacity, ...]:
        present = (*self.kept_capacity, KeptCapacity(self.active, _capacity_of(self.document)))
        return tuple(one for one in present if one.settings != leaving_out)[-KEPT_CAPACITIES:]

    def edited_to(self, entry: SchedulerVersion, document: StoredDocument, now: datetime) -> "SchedulerRecord":
        """Activate a new version. If it changes how rooms drain, that applies to all rooms."""
        kept = self.kept_drain if _drain_of(document) == _drain_of(self.document) else None
        record = self.with_version(entry)._activated(entry.version, document, now)
        return replace(record, kept_drain=kept, kept_capacity=self.kept_capacity if record.stable else ())

    def _activated(self, version: str, document: StoredDocument, now: datetime) -> "SchedulerRecord":
        record = replace(self, active=version, document=document, previous=self.active, rolled_back="")
        if not self.first_max_matches and _max_matches_of(document) != _max_matches_of(self.document):
            record = replace(record, first_max_matches=_max_matches_of(self.document))
        if major(version) == major(self.active):
            return record
        return replace(record, since=now, fallback="", canary=False, after_canary=False)

    def promoted(self, candidate: SchedulerVersion, version: "LoadedVersion", now: datetime) -> "SchedulerRecord":
        """The candidate has passed its validation. If it takes a canary's place, the fallback stays the same."""
        record, canary = self.edited_to(candidate, version.document, now), version.scheduler.canary is not None
        event = f"the validation room is ready; {candidate.version} is active" + (" as a canary" if canary else "")
        record = record.without_candidate("finished", event, now)
        # A canary's settings may raise the fleet's size, but lower it only once it is promoted.
        kept = self.kept_capacity if self.stable else self._keeping_active_capacity()
        fallback = self.stable or self.active
        return replace(
            record, fallback=fallback, previous=fallback, canary=canary, kept_capacity=kept if canary else ()
        )

    def with_canary_promoted(self, change_id: str, now: datetime) -> "SchedulerRecord":
        """The rollout begins now, and so does the time in which it can be rolled back."""
        event = f"the canary is promoted; {self.active} is rolled out to all rooms"
        change = new_change(change_id, PROMOTE, "finished", event, now, version=self.active)
        return replace(self.with_change(change), canary=False, since=now, previous=self.stable, kept_capacity=())

    def without_candidate(self, status: OperationStatus, event: str, now: datetime) -> "SchedulerRecord":
        if not self.candidate:
            return self
        return replace(self.with_progress(self.candidate.key, status, event, now), candidate=None, failed_attempts=())


class LoadedVersion(NamedTuple):
    document: StoredDocument
    scheduler: Scheduler


@dataclass(frozen=True)
class LoadedScheduler:
    """A record with the versions that a cycle may need: the active one, the candidate and the fallback."""

    record: SchedulerRecord
    versions: Mapping[str, LoadedVersion]
    kept: Mapping[str, Capacity] = dataclasses.field(default_factory=dict)  # of the record's `kept_capacity`

    @classmethod
    def unstored(cls, scheduler: Scheduler, now: datetime) -> Self:
        """As though the scheduler had just been created, for `plan` and `simulate`."""
        record = SchedulerRecord.create(scheduler.name, SchedulerVersion(scheduler.version, "", now), {})
        return cls(record, {scheduler.version: LoadedVersion({}, scheduler)})

    @cached_property
    def active(self) -> Scheduler:
        record, scheduler = self.record, self.versions[self.record.active].scheduler
        return dataclasses.replace(
            scheduler,
            kept_drain=record.kept_drain,
            first_max_matches=record.first_max_matches,
            stable_version=record.stable,
            after_canary=record.after_canary,
            kept_capacity=tuple(self._capacity(one.version) for one in record.kept_capacity),
        )

    def _capacity(self, version: str) -> Capacity:
        """A version that this very cycle has left is not yet in `kept`."""
        return self.kept.get(version) or self.versions[version].scheduler.capacities[0]


def _drain_of(document: StoredDocument) -> tuple[str | None, str | None]:
    return document.get("occupiedRooms"), document.get("drainTimeout")


def _capacity_of(document: StoredDocument) -> StoredDocument:
    return {"autoscaling": document.get("autoscaling"), "roomsReplicas": document.get("roomsReplicas", 0)}


def _max_matches_of(document: StoredDocument) -> int:
    return int(document.get("matchAllocation", {}).get("maxMatches", 1))


def new_change(
    change_id: str, kind: str, status: OperationStatus, event: str, now: datetime, **given: Any
) -> OperationRecord:
    return OperationRecord(change_id, kind, status, now, given).then(status, event, now)
