"""Where schedulers are kept: their ledgers, each version's document, the fleets' state, and recent operations."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import TypeVar

from podsteward.clients.aws.dynamodb import Table, UnknownFormat, epoch
from podsteward.rules.rooms.state import FleetState, Refusals
from podsteward.rules.rooms.versions import OperationRecord, SchedulerRecord, SchedulerVersion, StoredDocument
from podsteward.store.records import Records, Stored

KEPT_FOR = timedelta(days=1)  # operations, and what a deleted scheduler leaves
STATE_KEPT_FOR = timedelta(days=7)  # after its last write
T = TypeVar("T")


class SeparateRecords(Records[T]):
    def each(self) -> dict[str, Stored[T] | UnknownFormat]:
        """As `all`, but one unreadable record does not hide the others."""
        found: dict[str, Stored[T] | UnknownFormat] = {}
        for item in self._table.query(self._partition):
            try:
                found[item["sk"]] = self._open(item)
            except UnknownFormat as error:
                found[item["sk"]] = error
        return found


class SchedulerRepository:
    def __init__(self, table: Table) -> None:
        self._table = table
        self.records = SeparateRecords(table, "scheduler", SchedulerRecord)
        self.states = SeparateRecords(table, "fleet", FleetState)
        self.refusals = SeparateRecords(table, "refusals", Refusals)  # by slot

    def operations(self, scheduler: str) -> Records[OperationRecord]:
        """Its adds and removes. Changes to the scheduler itself are in its ledger."""
        return Records(self._table, f"operation/{scheduler}", OperationRecord)

    def document(self, scheduler: str, version: SchedulerVersion) -> StoredDocument:
        if not (stored := self._documents(scheduler).get(version.key)):
            raise UnknownFormat(f"the document of {scheduler} {version.version} is missing; apply it again")
        return stored.value

    def save(
        self,
        seen: Stored[SchedulerRecord] | None,
        record: SchedulerRecord,
        now: datetime,
        new: tuple[SchedulerVersion, StoredDocument] | None = None,
    ) -> Stored[SchedulerRecord] | None:
        """None if another change was first. A new document is written before the ledger that points to it."""
        added = [new[0]] if new else []
        if new:
            self._documents(record.name).put(new[0].key, new[1])
        saved = self.records.swap(record.name, seen, record, now + KEPT_FOR if record.deleted else None)
        # A write that seems lost may have landed before a retry failed, so ask the table what is in use.
        current = saved or self.records.get(record.name)
        known = _versions(seen) | set(added)
        self._let_expire(record.name, known - _versions(current), now)
        return saved

    def _documents(self, scheduler: str) -> Records[StoredDocument]:
        return Records(self._table, f"version/{scheduler}", StoredDocument)

    def _let_expire(self, scheduler: str, versions: Iterable[SchedulerVersion], now: datetime) -> None:
        for version in versions:
            expiry = {":at": epoch(now + KEPT_FOR)}
            self._table.update(
                f"version/{scheduler}", version.key, "SET expiresAt = :at", "attribute_exists(pk)", expiry
            )


def _versions(stored: Stored[SchedulerRecord] | None) -> set[SchedulerVersion]:
    if not stored or (record := stored.value).deleted:
        return set()
    return {*record.versions, *([record.candidate] if record.candidate else [])}
