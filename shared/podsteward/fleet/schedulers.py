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
from podsteward.rules.rooms.versions import CREATE, DELETE, NEW_VERSION, SWITCH, Document, Ledger, Version, new_change
from podsteward.runtime import clock
from podsteward.runtime.bootstrap import Stack
from podsteward.store.records import Stored
from podsteward.store.schedulers import SchedulerStore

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

    ledger: Ledger
    document: Document

    @cached_property
    def scheduler(self) -> Scheduler:
        return load_stored(self.ledger.name, self.document)


def load_stored(name: str, document: Document) -> Scheduler:
    return load_scheduler(RawDocument(f"the stored scheduler {name}", document))


def load_active(ledger: Ledger) -> Scheduler:
    """For whoever decides on removals."""
    return with_fields(load_stored(ledger.name, ledger.document), kept_drain=ledger.kept_drain)


def get(stack: Stack, name: str, version: str | None = None) -> StoredScheduler:
    ledger = read_ledger(stack, name).value
    if not version or version == ledger.active:
        return StoredScheduler(ledger, ledger.document)
    return StoredScheduler(ledger, SchedulerStore(stack.table).document(name, _version(ledger, version)))


def list_schedulers(stack: Stack) -> list[StoredScheduler]:
    """By name. One whose record is unreadable is left out; each cycle reports it."""
    found = SchedulerStore(stack.table).ledgers.each().values()
    ledgers = (stored.value for stored in found if isinstance(stored, Stored))
    return [StoredScheduler(ledger, ledger.document) for ledger in ledgers if not ledger.deleted]


def versions(stack: Stack, name: str) -> list[tuple[Version, bool]]:
    """Newest first, each with whether it is active."""
    ledger = read_ledger(stack, name).value
    return [(entry, entry.version == ledger.active) for entry in reversed(ledger.versions)]


def statuses(stack: Stack) -> dict[str, FleetStatus]:
    """What the last live cycle saw of each scheduler. It may hold deleted ones, and lacks those not yet seen."""
    states = SchedulerStore(stack.table).states.each()
    return {name: stored.value.status for name, stored in states.items() if isinstance(stored, Stored)}


def status(stack: Stack, name: str) -> FleetStatus | None:
    stored = SchedulerStore(stack.table).states.get(name)
    return stored.value.status if stored else None


def create(stack: Stack, document: RawDocument, *, lenient: bool = False) -> Change:
    checked = read_document(document, lenient=lenient)
    seen = SchedulerStore(stack.table).ledgers.get(checked.name)
    if seen and not seen.value.deleted:
        raise AlreadyExists(f"the scheduler {checked.name} exists; give it a new version, or choose another name")
    return _create(stack, seen, checked)


def new_version(stack: Stack, document: RawDocument, *, lenient: bool = False) -> Change:
    """As in Maestro, even an unchanged document makes a minor version."""
    checked = read_document(document, lenient=lenient)
    return _new_version(stack, read_ledger(stack, checked.name), checked)


def apply(stack: Stack, document: RawDocument, *, dry_run: bool = False) -> Change:
    """Create it, give it a new version, or find it unchanged. `dry_run` says which, and stores nothing."""
    checked, store = read_document(document), SchedulerStore(stack.table)
    seen = store.ledgers.get(checked.name)
    if not seen or seen.value.deleted:
        return _create(stack, seen, checked, dry_run=dry_run)
    ledger, candidate = seen.value, seen.value.candidate
    wanted = store.document(ledger.name, candidate) if candidate else ledger.document
    version = candidate.version if candidate else ledger.active
    if not ledger.deletion and stored_form(checked, version) == _respelt(wanted, version):
        if ledger.failure and not dry_run:  # asking for what runs settles a failed change, as after a revert in git
            _switch(stack, seen, version)
        return Change(ledger.name, "unchanged", version, warnings=scheduler_of(checked).warnings)
    return _new_version(stack, seen, checked, dry_run=dry_run)


def patch(stack: Stack, name: str, changes: Mapping[str, Any]) -> Change:
    """Maestro's PATCH, unknown keys dropped. One that names nothing to change is a Conflict."""
    seen = read_ledger(stack, name)
    partial = {key: value for key, value in known_keys_only(dict(changes), patch=True).items() if key != "name"}
    if not partial:
        raise Conflict("the patch is empty; name a field to change")
    return _new_version(stack, seen, read_document(RawDocument("patch", merged(seen.value.document, partial))))


def switch(stack: Stack, name: str, version: str) -> Change:
    """To a stored version, without validation. Its autoscaling and replicas come back with it."""
    return _switch(stack, read_ledger(stack, name), version)


def undo(stack: Stack, name: str) -> Change:
    """Cancel the version that is being validated, or else go back to the one that was active before."""
    seen = read_ledger(stack, name)
    ledger = seen.value
    if ledger.candidate:
        save(stack, seen, ledger.without_candidate("canceled", "canceled on request", clock.now()))
        return Change(name, "canceled", ledger.candidate.version, ledger.candidate.key)
    if ledger.rolled_back:
        raise Conflict(f"{name}: {ledger.rolled_back}; to switch all the same, name the version")
    if not ledger.previous:
        raise NotFound(f"the scheduler {name} has had only {ledger.active}; there is nothing to go back to")
    return _switch(stack, seen, ledger.previous)


def delete(stack: Stack, name: str) -> Change:
    """The health cycle removes the rooms, and then the record. The namespace stays."""
    seen, now = read_ledger(stack, name), clock.now()
    ledger = seen.value
    if not ledger.deletion:
        change = new_change(uuid4().hex, DELETE, "in_progress", "removing the rooms", now)
        ledger = ledger.without_candidate("canceled", "the scheduler is being deleted", now).with_change(change)
        ledger = replace(ledger, deletion=change.id, since=now, fallback="")
        save(stack, seen, ledger)
    return Change(name, "deleting", ledger.active, ledger.deletion)


def read_ledger(stack: Stack, name: str, *, even_deleted: bool = False) -> Stored[Ledger]:
    seen = SchedulerStore(stack.table).ledgers.get(name) if 0 < len(name) <= MAX_NAME_LENGTH else None
    if not seen or (seen.value.deleted and not even_deleted):
        raise NotFound(f"there is no scheduler {quote(name)}; `podsteward get` lists those that are stored")
    return seen


def save(
    stack: Stack, seen: Stored[Ledger] | None, ledger: Ledger, new: tuple[Version, Document] | None = None
) -> None:
    if not SchedulerStore(stack.table).save(seen, ledger, clock.now(), new):
        raise Conflict(f"the scheduler {ledger.name} was changed at the same time; look at it, and try again")


def _create(stack: Stack, seen: Stored[Ledger] | None, checked: SchedulerDocument, *, dry_run: bool = False) -> Change:
    now, warnings = clock.now(), scheduler_of(checked).warnings
    if dry_run:
        return Change(checked.name, "created", FIRST_VERSION, warnings=warnings)
    entry, document = Version(FIRST_VERSION, uuid4().hex, now), stored_form(checked, FIRST_VERSION)
    ledger = Ledger(
        name=checked.name,
        uid=entry.key,
        created_at=now,
        document=document,
        active=FIRST_VERSION,
        versions=(entry,),
        since=now,
        changes=(new_change(entry.key, CREATE, "finished", f"{FIRST_VERSION} is active", now),),
    )
    save(stack, seen, ledger, (entry, document))
    return Change(checked.name, "created", FIRST_VERSION, entry.key, warnings)


def _new_version(stack: Stack, seen: Stored[Ledger], checked: SchedulerDocument, *, dry_run: bool = False) -> Change:
    ledger, now = _unless_changing(seen.value), clock.now()
    before, after = load_stored(ledger.name, ledger.document), scheduler_of(checked)
    if after.namespace != before.namespace:
        raise BadInput(
            f"namespace: the rooms of {ledger.name} are in {before.namespace}; to move, make a new scheduler"
        )
    is_major = after.blueprint != before.blueprint
    entry = Version(ledger.next_version(is_major=is_major), uuid4().hex, now)
    document = stored_form(checked, entry.version)
    if is_major:
        change = new_change(entry.key, NEW_VERSION, "in_progress", "waiting for a validation room", now)
        ledger = replace(ledger, candidate=entry)
    else:
        change = new_change(entry.key, NEW_VERSION, "finished", f"{entry.version} is active", now)
        ledger = ledger.edited_to(entry, document, now)
    if not dry_run:
        save(stack, seen, ledger.with_change(replace(change, input={"version": entry.version})), (entry, document))
    action: Action = "validating" if is_major else "updated"
    return Change(ledger.name, action, entry.version, "" if dry_run else entry.key, after.warnings)


def _switch(stack: Stack, seen: Stored[Ledger], version: str) -> Change:
    ledger, now = _unless_changing(seen.value), clock.now()
    entry = _version(ledger, version)
    change = new_change(uuid4().hex, SWITCH, "finished", f"{version} is active", now, version=version)
    if version != ledger.active:
        ledger = ledger.switched_to(version, SchedulerStore(stack.table).document(ledger.name, entry), now)
    save(stack, seen, replace(ledger.with_change(change), rolled_back=""))
    return Change(ledger.name, "switched", version, change.id)


def _respelt(stored: Document, version: str) -> Document:
    """With the defaults of keys that did not exist when it was stored."""
    return stored_form(read_document(RawDocument("the stored scheduler", stored)), version)


def _unless_changing(ledger: Ledger) -> Ledger:
    if ledger.deletion:
        raise ChangeUnderWay(f"the scheduler {ledger.name} is being deleted; wait until it is gone")
    if ledger.candidate:
        raise ChangeUnderWay(
            f"{ledger.candidate.version} of {ledger.name} is being validated; "
            f"wait, or cancel it with `podsteward rollout undo {ledger.name}`"
        )
    return ledger


def _version(ledger: Ledger, version: str) -> Version:
    if not (entry := ledger.find(version)):
        known = (entry.version for entry in ledger.versions)
        raise NotFound(f"the scheduler {ledger.name} has no version {quote(version)}; {suggest(version, known)}")
    return entry
