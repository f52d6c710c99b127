"""Changing stored schedulers, and following the operations that result.

The command line, the console and the HTTP API all come through `SchedulerEditor`.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from enum import Enum, StrEnum, auto
from typing import Any
from uuid import uuid4

from msgspec.structs import replace

from podsteward.documents.document import Document
from podsteward.documents.parsing import MAX_DOCUMENT_BYTES, RawDocument
from podsteward.documents.scheduler.load import SCHEDULER, at_version, in_stored_namespace
from podsteward.documents.scheduler.schema import known_keys_only, merged
from podsteward.fleet.rooms import NotGranted, RoomPods
from podsteward.model.authors import UNKNOWN, Author
from podsteward.model.errors import AlreadyExists, BadInput, ChangeUnderWay, Conflict, NotFound
from podsteward.model.text import count, quote
from podsteward.rules.rooms import versions
from podsteward.rules.rooms.scheduler import FIRST_VERSION, Scheduler, major
from podsteward.rules.rooms.versions import OperationRecord, SchedulerRecord, SchedulerVersion, StoredDocument
from podsteward.runtime import clock
from podsteward.store.leases import Lease, LeaseRepository
from podsteward.store.operations import OperationRepository
from podsteward.store.records import Stored
from podsteward.store.schedulers import SchedulerRepository

JUST_ENQUEUED = timedelta(seconds=5)
MAX_SCHEDULERS = 1000  # the health cycle keeps every rollout and failure in one item


class Verb(Enum):
    APPLY = auto()  # create the scheduler, give it a new version, or find it unchanged
    CREATE = auto()
    REPLACE = auto()  # as in Maestro, even an unchanged document makes a minor version


class Action(StrEnum):
    CREATED = "created"
    UPDATED = "updated"
    VALIDATING = "validating"
    UNCHANGED = "unchanged"
    SWITCHED = "switched"
    CANCELED = "canceled"
    PROMOTED = "promoted"
    DELETING = "deleting"


_SUMMARIES = {
    Action.CREATED: "created as {}",
    Action.UPDATED: "updated to {}, a minor version: no room is replaced",
    Action.VALIDATING: "{} is a major version: it becomes active once its validation room is ready",
    Action.UNCHANGED: "unchanged at {}",
    Action.SWITCHED: "switched to {}",
    Action.CANCELED: "the validation of {} is canceled",
    Action.PROMOTED: "the canary {} is promoted, and now replaces all rooms",
    Action.DELETING: "being deleted, with its rooms",
}


@dataclass(frozen=True)
class Change:
    name: str
    action: Action
    version: str
    operation_id: str = ""  # empty when nothing was stored
    settings: Scheduler | None = None  # if a document was sent
    note: str = ""

    def warnings_on(self, forwarding: bool) -> tuple[str, ...]:
        return self.settings.warnings_on(forwarding) if self.settings else ()

    @property
    def summary(self) -> str:
        return f"scheduler {self.name}: {_SUMMARIES[self.action].format(self.version)}" + (
            self.note and f"; {self.note}"
        )


class SchedulerEditor:
    def __init__(
        self, schedulers: SchedulerRepository, rooms: RoomPods | None = None, author: Author = UNKNOWN
    ) -> None:
        """With `rooms`, a document is refused unless its namespace is granted. The command line has no cluster."""
        self._schedulers = schedulers
        self._rooms = rooms
        self._author = author

    def store(self, document: Document[Scheduler], verb: Verb = Verb.APPLY, *, dry_run: bool = False) -> Change:
        """With `dry_run`, it says what it would do, and stores nothing."""
        name = document.settings.name
        seen = self._schedulers.get(name) if verb is Verb.REPLACE else self._schedulers.find(name)
        if seen and not seen.value.deleted:
            document = in_stored_namespace(document, seen.value.document)
        if seen and verb is Verb.REPLACE:
            return self._add_version(seen, document, dry_run)
        self._check_granted(document.settings)
        if not seen or seen.value.deleted:
            return self._create(seen, document, dry_run)
        if verb is Verb.CREATE:
            raise AlreadyExists(f"the scheduler {name} exists; give it a new version, or choose another name")
        record = seen.value
        latest = record.candidate or record.version(record.active)
        # Reading the stored document again fills in the defaults of keys that are newer than it is.
        stored = SCHEDULER.read(RawDocument("the stored scheduler", self._schedulers.document(record, latest))).data
        if record.deletion or stored != at_version(document.data, latest.version):
            return self._add_version(seen, document, dry_run)
        # Applying what already runs, as after a revert in Git, clears a failure and what its rollback has kept.
        kept = () if record.candidate or record.stable else record.kept_capacity
        if (record.failure or kept) and not dry_run:
            self._switch(seen, latest.version)
        note = f"its own size holds again, in place of that of {kept[-1].version}" if kept else ""
        return Change(name, Action.UNCHANGED, latest.version, settings=document.settings, note=note)

    def patch(self, name: str, changes: dict[str, Any]) -> Change:
        """Maestro's PATCH, with unknown keys dropped. One that names nothing to change is a Conflict."""
        seen = self._schedulers.get(name)
        partial = {key: value for key, value in known_keys_only(changes, patch=True).items() if key != "name"}
        if not partial:
            raise Conflict("the patch is empty; name a field to change")
        document = SCHEDULER.read(RawDocument("patch", merged(seen.value.document, partial)))
        return self._add_version(seen, document, dry_run=False)

    def switch(self, name: str, version: str) -> Change:
        """Activate a stored version, without validation."""
        return self._switch(self._schedulers.get(name), version)

    def undo(self, name: str) -> Change:
        """Cancel the version that is being validated, take a canary back, or else go to the version before."""
        seen = self._schedulers.get(name)
        record = seen.value
        if record.candidate:
            self.cancel_validation(seen)
            return Change(name, Action.CANCELED, record.candidate.version, record.candidate.key)
        if record.rolled_back:
            raise Conflict(f"{name}: {record.rolled_back}; to switch anyway, name the version")
        if record.after_canary and major(record.previous) != major(record.active):
            raise Conflict(
                f"{name}: the canary {record.previous} is already taken back; to switch to it, name the version"
            )
        if not record.previous:
            raise NotFound(f"the scheduler {name} has had only {record.active}; there is nothing to go back to")
        return self._switch(seen, record.stable or record.previous)

    def promote(self, name: str) -> Change:
        """Roll a canary out to all rooms."""
        seen = self._schedulers.get(name)
        if not (record := _unless_changing(seen.value)).stable:
            raise Conflict(f"{name} has no canary to promote; {record.rolled_back or f'{record.active} is active'}")
        change_id = uuid4().hex
        self._save(seen, record.with_canary_promoted(change_id, clock.now()))
        return Change(name, Action.PROMOTED, record.active, change_id)

    def cancel_validation(self, seen: Stored[SchedulerRecord]) -> None:
        self._save(seen, seen.value.without_candidate("canceled", "canceled on request", clock.now()))

    def delete(self, name: str) -> Change:
        """Mark the scheduler. The health cycle then removes its rooms, and last its record. The namespace stays."""
        seen, now = self._schedulers.get(name), clock.now()
        record = seen.value
        if not record.deletion:
            change = versions.new_change(uuid4().hex, versions.DELETE, "in_progress", "removing the rooms", now)
            record = record.without_candidate("canceled", "the scheduler is being deleted", now).with_change(change)
            record = replace(record, deletion=change.id, since=now, fallback="")
            self._save(seen, record)
        return Change(name, Action.DELETING, record.active, record.deletion)

    def _check_granted(self, scheduler: Scheduler) -> None:
        try:
            if self._rooms:
                self._rooms.list(scheduler.namespace, [scheduler.name])
        except NotGranted as error:
            raise BadInput(str(error)) from error

    def _create(self, seen: Stored[SchedulerRecord] | None, document: Document[Scheduler], dry_run: bool) -> Change:
        name, entry = document.settings.name, SchedulerVersion(FIRST_VERSION, uuid4().hex, clock.now(), *self._author)
        _check_size(document)
        if len(self._schedulers.each()) >= MAX_SCHEDULERS:
            fix = "delete one, or deploy another stack"
            raise BadInput(document.raw.problem(["name"], f"a stack holds at most {MAX_SCHEDULERS} schedulers; {fix}"))
        data = at_version(document.data, entry.version)
        if not dry_run:
            self._save(seen, SchedulerRecord.create(name, entry, data), (entry, data))
        return Change(name, Action.CREATED, entry.version, "" if dry_run else entry.key, document.settings)

    def _add_version(self, seen: Stored[SchedulerRecord], document: Document[Scheduler], dry_run: bool) -> Change:
        record = _unless_changing(seen.value)
        before, after = self._schedulers.load_active(record), document.settings
        if after.namespace != before.namespace:
            fix = "to move, make a new scheduler"
            raise BadInput(f"namespace: the rooms of {record.name} are in {before.namespace}; {fix}")
        _check_size(document, record.document)
        is_major = after.room_template != before.room_template
        note = "it begins as a canary" if is_major and after.canary else ""
        if is_major and (stable := record.find(record.stable)):
            stable_document, settings = self._schedulers.load_version(record, stable)
            if after.room_template == settings.room_template:  # as after a revert in Git; the fleet's rooms can stay
                is_major, note = False, f"the canary {record.active} is taken back"
                record = record.switched_to(stable.version, stable_document, clock.now())
        entry = SchedulerVersion(record.next_version(is_major=is_major), uuid4().hex, clock.now(), *self._author)
        data = at_version(document.data, entry.version)
        if not dry_run:
            self._save(seen, record.with_new_version(entry, data), (entry, data))
        action = Action.VALIDATING if is_major else Action.UPDATED
        return Change(record.name, action, entry.version, "" if dry_run else entry.key, after, note)

    def _switch(self, seen: Stored[SchedulerRecord], version: str) -> Change:
        record, now = _unless_changing(seen.value), clock.now()
        document = self._schedulers.document(record, record.version(version))
        change = versions.new_change(
            uuid4().hex, versions.SWITCH, "finished", f"{version} is active", now, version=version
        )
        if version != record.active:
            record = record.switched_to(version, document, now)
        elif not record.stable:
            record = replace(record, kept_capacity=())
        self._save(seen, replace(record.with_change(change), rolled_back=""))
        note = ""
        if kept := ", ".join(one.version for one in record.kept_capacity if not record.stable):
            note = f"until the next apply, the fleet is no smaller than under {kept}"
        elif version != seen.value.active and major(version) == major(seen.value.active):
            note = "no room is replaced, and its settings hold again, autoscaling too"
        return Change(record.name, Action.SWITCHED, version, change.id, note=note)

    def _save(
        self,
        seen: Stored[SchedulerRecord] | None,
        record: SchedulerRecord,
        new: tuple[SchedulerVersion, StoredDocument] | None = None,
    ) -> None:
        if not self._schedulers.save(seen, record, clock.now(), new):
            raise Conflict(f"the scheduler {record.name} was changed at the same time; look at it, and try again")


def _check_size(document: Document[Scheduler], active: StoredDocument | None = None) -> None:
    """Defaults and patches make a document larger than what was sent. One that is above the limit may only shrink."""
    size = _size(document.data)
    if size > max(MAX_DOCUMENT_BYTES, _size(active) if active else 0):
        raise BadInput(
            f"{document.raw.source}: the whole scheduler, with its defaults, would be larger than "
            f"{MAX_DOCUMENT_BYTES // 1024} KiB, by {count(size - MAX_DOCUMENT_BYTES, 'byte')}; "
            "shorten it, or move large values to a ConfigMap"
        )


def _size(data: StoredDocument) -> int:
    return len(json.dumps(at_version(data, FIRST_VERSION), separators=(",", ":")))


def _unless_changing(record: SchedulerRecord) -> SchedulerRecord:
    if record.deletion:
        raise ChangeUnderWay(f"the scheduler {record.name} is being deleted; wait until it is gone")
    if record.candidate:
        raise ChangeUnderWay(
            f"{record.candidate.version} of {record.name} is being validated; "
            f"wait, or cancel it with `podsteward rollout undo {record.name}`"
        )
    return record


@dataclass(frozen=True)
class SchedulerOperations:
    schedulers: SchedulerRepository
    operations: OperationRepository
    leases: LeaseRepository

    def all(self, name: str, *, with_switches: bool = False) -> list[OperationRecord]:
        """Newest first. `with_switches` adds the operation in which, in Maestro, each new version ends."""
        scheduler, leases = self.schedulers.get(name, even_deleted=True).value, self.leases.all()
        steps = (_failed_if_lost(operation, leases) for operation in self.operations.all(scheduler, clock.now()))
        switches = scheduler.implied_switches if with_switches else ()
        return sorted([*switches, *scheduler.changes, *steps], key=lambda operation: operation.created_at, reverse=True)

    def get(self, name: str, operation_id: str) -> OperationRecord:
        scheduler = self.schedulers.get(name, even_deleted=True).value
        changes = (*scheduler.changes, *scheduler.implied_switches)
        if change := next((change for change in changes if change.id == operation_id), None):
            return change
        leases = self.leases.all()
        if not (operation := self.operations.get(scheduler, operation_id)):
            raise NotFound(f"the scheduler {name} has no operation {quote(operation_id)}; they are kept for a day")
        return _failed_if_lost(operation, leases)

    def cancel(self, name: str, operation_id: str) -> None:
        """Cancel a validation, or an add or remove that no executor has begun. The next cycle may plan that again."""
        operation, seen = self.get(name, operation_id), self.schedulers.get(name, even_deleted=True)
        if seen.value.candidate and seen.value.candidate.key == operation_id:
            SchedulerEditor(self.schedulers).cancel_validation(seen)
        elif operation.status != "pending" or not self.operations.cancel(name, operation_id, clock.now()):
            state = "over" if operation.final else "under way"
            raise Conflict(f"the operation {operation_id} is {state}: it cannot be canceled")


def _failed_if_lost(operation: OperationRecord, leases: Mapping[str, Lease]) -> OperationRecord:
    """`leases` were read before the operation, so they may not show one that was just enqueued."""
    lease, now = leases.get(operation.input["slot"]), clock.now()
    holds_lease = lease is not None and lease.operation == operation.id and lease.busy(now)
    if operation.final or holds_lease or now - operation.created_at < JUST_ENQUEUED:
        return operation
    return operation.then("error", "its lease ran out before it finished; a later cycle plans the work again", now)
