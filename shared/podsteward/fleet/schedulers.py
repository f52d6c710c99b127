"""Managing schedulers, for the command line, the console and the HTTP API alike. None of it needs Kubernetes."""

from collections.abc import Mapping
from dataclasses import dataclass
from dataclasses import replace as with_fields
from functools import cached_property
from typing import Any, Literal
from uuid import uuid4

from msgspec.structs import replace

from podsteward.documents.parsing import RawDocument
from podsteward.documents.scheduler.load import (
    SchedulerDocument,
    load_scheduler,
    read_document,
    scheduler_of,
    stored_form,
)
from podsteward.documents.scheduler.schema import known_keys_only, merged
from podsteward.model.errors import AlreadyExists, BadInput, ChangeUnderWay, Conflict, NotFound
from podsteward.model.text import quote, suggest
from podsteward.rules.rooms.scheduler import FIRST_VERSION, Scheduler
from podsteward.rules.rooms.state import FleetStatus
from podsteward.rules.rooms.versions import (
    CREATE,
    DELETE,
    NEW_VERSION,
    SWITCH,
    SchedulerRecord,
    SchedulerVersion,
    StoredDocument,
    new_change,
)
from podsteward.runtime import clock
from podsteward.runtime.bootstrap import Stack
from podsteward.store.records import Stored
from podsteward.store.schedulers import SchedulerRepository

MAX_NAME_LENGTH = 63
Action = Literal["created", "updated", "validating", "unchanged", "switched", "canceled", "deleting"]
_SUMMARIES: dict[Action, str] = {
    "created": "created as {}",
    "updated": "updated to {}, a minor version: no room is replaced",
    "validating": "{} is a major version: it becomes active once its validation room is ready",
    "unchanged": "unchanged at {}",
    "switched": "switched to {}",
    "canceled": "the validation of {} is canceled",
    "deleting": "being deleted, with its rooms",
}


@dataclass(frozen=True)
class Change:
    name: str
    action: Action
    version: str
    operation_id: str = ""  # empty when nothing was stored
    warnings: tuple[str, ...] = ()

    @property
    def summary(self) -> str:
        return f"scheduler {self.name}: {_SUMMARIES[self.action].format(self.version)}"


@dataclass(frozen=True)
class StoredScheduler:
    """One version of a scheduler. The ledger has its `state`, `created_at`, `versions` and `active` version."""

    record: SchedulerRecord
    document: StoredDocument

    @cached_property
    def scheduler(self) -> Scheduler:
        return load_stored(self.record.name, self.document)


def load_stored(name: str, document: StoredDocument) -> Scheduler:
    return load_scheduler(RawDocument(f"the stored scheduler {name}", document))


def load_active(record: SchedulerRecord) -> Scheduler:
    """For whoever decides on removals."""
    return with_fields(load_stored(record.name, record.document), kept_drain=record.kept_drain)


def get(stack: Stack, name: str, version: str | None = None) -> StoredScheduler:
    record = read_record(stack, name).value
    if not version or version == record.active:
        return StoredScheduler(record, record.document)
    return StoredScheduler(record, SchedulerRepository(stack.table).document(name, _version(record, version)))


def list_schedulers(stack: Stack) -> list[StoredScheduler]:
    """By name. One whose record is unreadable is left out; each cycle reports it."""
    found = SchedulerRepository(stack.table).records.each().values()
    records = (stored.value for stored in found if isinstance(stored, Stored))
    return [StoredScheduler(record, record.document) for record in records if not record.deleted]


def versions(stack: Stack, name: str) -> list[tuple[SchedulerVersion, bool]]:
    """Newest first, each with whether it is active."""
    record = read_record(stack, name).value
    return [(entry, entry.version == record.active) for entry in reversed(record.versions)]


def statuses(stack: Stack) -> dict[str, FleetStatus]:
    """What the last live cycle saw of each scheduler. It may hold deleted ones, and lacks those not yet seen."""
    states = SchedulerRepository(stack.table).states.each()
    return {name: stored.value.status for name, stored in states.items() if isinstance(stored, Stored)}


def status(stack: Stack, name: str) -> FleetStatus | None:
    stored = SchedulerRepository(stack.table).states.get(name)
    return stored.value.status if stored else None


def create(stack: Stack, document: RawDocument, *, lenient: bool = False) -> Change:
    checked = read_document(document, lenient=lenient)
    seen = SchedulerRepository(stack.table).records.get(checked.name)
    if seen and not seen.value.deleted:
        raise AlreadyExists(f"the scheduler {checked.name} exists; give it a new version, or choose another name")
    return _create(stack, seen, checked)


def new_version(stack: Stack, document: RawDocument, *, lenient: bool = False) -> Change:
    """As in Maestro, even an unchanged document makes a minor version."""
    checked = read_document(document, lenient=lenient)
    return _new_version(stack, read_record(stack, checked.name), checked)


def apply(stack: Stack, document: RawDocument, *, dry_run: bool = False) -> Change:
    """Create it, give it a new version, or find it unchanged. `dry_run` says which, and stores nothing."""
    checked, store = read_document(document), SchedulerRepository(stack.table)
    seen = store.records.get(checked.name)
    if not seen or seen.value.deleted:
        return _create(stack, seen, checked, dry_run=dry_run)
    record, candidate = seen.value, seen.value.candidate
    wanted = store.document(record.name, candidate) if candidate else record.document
    version = candidate.version if candidate else record.active
    if not record.deletion and stored_form(checked, version) == _respelt(wanted, version):
        if record.failure and not dry_run:  # asking for what runs settles a failed change, as after a revert in git
            _switch(stack, seen, version)
        return Change(record.name, "unchanged", version, warnings=scheduler_of(checked).warnings)
    return _new_version(stack, seen, checked, dry_run=dry_run)


def patch(stack: Stack, name: str, changes: Mapping[str, Any]) -> Change:
    """Maestro's PATCH, unknown keys dropped. One that names nothing to change is a Conflict."""
    seen = read_record(stack, name)
    partial = {key: value for key, value in known_keys_only(dict(changes), patch=True).items() if key != "name"}
    if not partial:
        raise Conflict("the patch is empty; name a field to change")
    return _new_version(stack, seen, read_document(RawDocument("patch", merged(seen.value.document, partial))))


def switch(stack: Stack, name: str, version: str) -> Change:
    """To a stored version, without validation. Its autoscaling and replicas come back with it."""
    return _switch(stack, read_record(stack, name), version)


def undo(stack: Stack, name: str) -> Change:
    """Cancel the version that is being validated, or else go back to the one that was active before."""
    seen = read_record(stack, name)
    record = seen.value
    if record.candidate:
        save(stack, seen, record.without_candidate("canceled", "canceled on request", clock.now()))
        return Change(name, "canceled", record.candidate.version, record.candidate.key)
    if record.rolled_back:
        raise Conflict(f"{name}: {record.rolled_back}; to switch all the same, name the version")
    if not record.previous:
        raise NotFound(f"the scheduler {name} has had only {record.active}; there is nothing to go back to")
    return _switch(stack, seen, record.previous)


def delete(stack: Stack, name: str) -> Change:
    """The health cycle removes the rooms, and then the record. The namespace stays."""
    seen, now = read_record(stack, name), clock.now()
    record = seen.value
    if not record.deletion:
        change = new_change(uuid4().hex, DELETE, "in_progress", "removing the rooms", now)
        record = record.without_candidate("canceled", "the scheduler is being deleted", now).with_change(change)
        record = replace(record, deletion=change.id, since=now, fallback="")
        save(stack, seen, record)
    return Change(name, "deleting", record.active, record.deletion)


def read_record(stack: Stack, name: str, *, even_deleted: bool = False) -> Stored[SchedulerRecord]:
    seen = SchedulerRepository(stack.table).records.get(name) if 0 < len(name) <= MAX_NAME_LENGTH else None
    if not seen or (seen.value.deleted and not even_deleted):
        raise NotFound(f"there is no scheduler {quote(name)}; `podsteward get` lists those that are stored")
    return seen


def save(
    stack: Stack,
    seen: Stored[SchedulerRecord] | None,
    record: SchedulerRecord,
    new: tuple[SchedulerVersion, StoredDocument] | None = None,
) -> None:
    if not SchedulerRepository(stack.table).save(seen, record, clock.now(), new):
        raise Conflict(f"the scheduler {record.name} was changed at the same time; look at it, and try again")


def _create(
    stack: Stack, seen: Stored[SchedulerRecord] | None, checked: SchedulerDocument, *, dry_run: bool = False
) -> Change:
    now, warnings = clock.now(), scheduler_of(checked).warnings
    if dry_run:
        return Change(checked.name, "created", FIRST_VERSION, warnings=warnings)
    entry, document = SchedulerVersion(FIRST_VERSION, uuid4().hex, now), stored_form(checked, FIRST_VERSION)
    record = SchedulerRecord(
        name=checked.name,
        uid=entry.key,
        created_at=now,
        document=document,
        active=FIRST_VERSION,
        versions=(entry,),
        since=now,
        changes=(new_change(entry.key, CREATE, "finished", f"{FIRST_VERSION} is active", now),),
    )
    save(stack, seen, record, (entry, document))
    return Change(checked.name, "created", FIRST_VERSION, entry.key, warnings)


def _new_version(
    stack: Stack, seen: Stored[SchedulerRecord], checked: SchedulerDocument, *, dry_run: bool = False
) -> Change:
    record, now = _unless_changing(seen.value), clock.now()
    before, after = load_stored(record.name, record.document), scheduler_of(checked)
    if after.namespace != before.namespace:
        raise BadInput(
            f"namespace: the rooms of {record.name} are in {before.namespace}; to move, make a new scheduler"
        )
    is_major = after.room_template != before.room_template
    entry = SchedulerVersion(record.next_version(is_major=is_major), uuid4().hex, now)
    document = stored_form(checked, entry.version)
    if is_major:
        change = new_change(entry.key, NEW_VERSION, "in_progress", "waiting for a validation room", now)
        record = replace(record, candidate=entry)
    else:
        change = new_change(entry.key, NEW_VERSION, "finished", f"{entry.version} is active", now)
        record = record.edited_to(entry, document, now)
    if not dry_run:
        save(stack, seen, record.with_change(replace(change, input={"version": entry.version})), (entry, document))
    action: Action = "validating" if is_major else "updated"
    return Change(record.name, action, entry.version, "" if dry_run else entry.key, after.warnings)


def _switch(stack: Stack, seen: Stored[SchedulerRecord], version: str) -> Change:
    record, now = _unless_changing(seen.value), clock.now()
    entry = _version(record, version)
    change = new_change(uuid4().hex, SWITCH, "finished", f"{version} is active", now, version=version)
    if version != record.active:
        record = record.switched_to(version, SchedulerRepository(stack.table).document(record.name, entry), now)
    save(stack, seen, replace(record.with_change(change), rolled_back=""))
    return Change(record.name, "switched", version, change.id)


def _respelt(stored: StoredDocument, version: str) -> StoredDocument:
    """With the defaults of keys that did not exist when it was stored."""
    return stored_form(read_document(RawDocument("the stored scheduler", stored)), version)


def _unless_changing(record: SchedulerRecord) -> SchedulerRecord:
    if record.deletion:
        raise ChangeUnderWay(f"the scheduler {record.name} is being deleted; wait until it is gone")
    if record.candidate:
        raise ChangeUnderWay(
            f"{record.candidate.version} of {record.name} is being validated; "
            f"wait, or cancel it with `podsteward rollout undo {record.name}`"
        )
    return record


def _version(record: SchedulerRecord, version: str) -> SchedulerVersion:
    if not (entry := record.find(version)):
        known = (entry.version for entry in record.versions)
        raise NotFound(f"the scheduler {record.name} has no version {quote(version)}; {suggest(version, known)}")
    return entry
