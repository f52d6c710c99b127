"""Stored schedulers: the record of each, and the document of each of its versions."""

from contextlib import suppress
from datetime import datetime, timedelta

import msgspec
from msgspec.structs import replace

from podsteward.clients.aws.dynamodb import Table, UnknownFormat
from podsteward.documents.parsing import RawDocument
from podsteward.documents.scheduler.load import at_version, load_scheduler
from podsteward.model.errors import BadInput, NotFound
from podsteward.model.selectors import MAX_NAME_LENGTH
from podsteward.model.text import quote
from podsteward.rules.rooms.scheduler import Capacity, Scheduler
from podsteward.rules.rooms.versions import (
    LoadedScheduler,
    LoadedVersion,
    SchedulerRecord,
    SchedulerVersion,
    StoredDocument,
)
from podsteward.store import keys
from podsteward.store.records import Records, Stored

DELETED_KEPT_FOR = timedelta(days=1)
CROWDED_RECORD_BYTES = 380 * 1024
MAX_RECORD_BYTES = 400 * 1024 - 200  # DynamoDB's limit, less the item's other attributes


class SchedulerRepository:
    def __init__(self, table: Table) -> None:
        self._table = table
        self._records = Records(table, keys.SCHEDULERS, SchedulerRecord)

    def find(self, name: str) -> Stored[SchedulerRecord] | None:
        """The record, even of a scheduler that has been deleted."""
        return self._records.get(name) if 0 < len(name) <= MAX_NAME_LENGTH else None

    def get(self, name: str, *, even_deleted: bool = False) -> Stored[SchedulerRecord]:
        stored = self.find(name)
        if not stored or (stored.value.deleted and not even_deleted):
            raise NotFound(f"there is no scheduler {quote(name)}; `podsteward get` lists those that are stored")
        return stored

    def each(self, *, even_deleted: bool = False) -> dict[str, Stored[SchedulerRecord] | UnknownFormat]:
        """Every scheduler that is not deleted, by name. An unreadable record is given as its error."""
        found = self._records.each().items()
        return {
            name: one for name, one in found if even_deleted or isinstance(one, UnknownFormat) or not one.value.deleted
        }

    def all(self) -> list[SchedulerRecord]:
        """As `each`, without the unreadable records. The health cycle reports those."""
        return [stored.value for stored in self.each().values() if isinstance(stored, Stored)]

    def document(self, record: SchedulerRecord, version: SchedulerVersion) -> StoredDocument:
        if version.version == record.active:
            return record.document
        if not (stored := self._documents(record.name).get(version.key)):
            raise UnknownFormat(f"the document of {record.name} {version.version} is missing; apply it again")
        return stored.value

    def load_version(self, record: SchedulerRecord, version: SchedulerVersion | None = None) -> LoadedVersion:
        """Without `version`, the active one, which needs no read."""
        return _loaded(record, self.document(record, version) if version else record.document)

    def load_active(self, record: SchedulerRecord) -> Scheduler:
        return LoadedScheduler(record, {record.active: self.load_version(record)}, _kept_capacity(record)).active

    def active(self, name: str) -> Scheduler:
        return self.load_active(self.get(name).value)

    def load(self, record: SchedulerRecord) -> LoadedScheduler:
        """With every version that `reconcile` may make active. Without a readable fallback, there is no rollback."""
        versions = {record.active: self.load_version(record)}
        if record.candidate:
            versions[record.candidate.version] = self.load_version(record, record.candidate)
        if fallback := record.find(record.fallback):
            with suppress(UnknownFormat, BadInput):
                versions[fallback.version] = self.load_version(record, fallback)
        return LoadedScheduler(record, versions, _kept_capacity(record))

    def save(
        self,
        seen: Stored[SchedulerRecord] | None,
        record: SchedulerRecord,
        now: datetime,
        new: tuple[SchedulerVersion, StoredDocument] | None = None,
    ) -> Stored[SchedulerRecord] | None:
        """None if another change was first. A new document is written before the record that points to it."""
        record, documents, known = _fitted(record), self._documents(record.name), _versions(seen)
        if new:
            documents.put(new[0].key, new[1])
            known.add(new[0])
        saved = self._records.swap(record.name, seen, record, now + DELETED_KEPT_FOR if record.deleted else None)
        # A write that seems lost may have landed before a retry failed, so ask the table which versions are in use.
        for version in known - _versions(saved or self._records.get(record.name)):
            documents.expire(version.key, now + DELETED_KEPT_FOR)
        return saved

    def _documents(self, scheduler: str) -> Records[StoredDocument]:
        return Records(self._table, keys.scheduler_versions(scheduler), StoredDocument)


def _loaded(record: SchedulerRecord, document: StoredDocument) -> LoadedVersion:
    return LoadedVersion(document, load_scheduler(RawDocument(f"the stored scheduler {record.name}", document)))


def _kept_capacity(record: SchedulerRecord) -> dict[str, Capacity]:
    """From the record alone, since not every function may read other versions."""
    documents = {one.version: at_version(record.document | one.settings, one.version) for one in record.kept_capacity}
    return {version: _loaded(record, document).scheduler.capacities[0] for version, document in documents.items()}


def _fitted(record: SchedulerRecord) -> SchedulerRecord:
    """A stored document may be far above the size limit. Old changes make way, so that it can still be deleted."""
    if len(msgspec.json.encode(record)) > CROWDED_RECORD_BYTES:
        record = replace(record, changes=record.changes[-1:])
    if len(msgspec.json.encode(record)) > MAX_RECORD_BYTES:
        raise BadInput(f"{record.active} of {record.name} would pass DynamoDB's limit of 400 KB; apply a smaller one")
    return record


def _versions(stored: Stored[SchedulerRecord] | None) -> set[SchedulerVersion]:
    if not stored or (record := stored.value).deleted:
        return set()
    return {*record.versions, *([record.candidate] if record.candidate else [])}
