"""A scheduler's adds and removes of the last day. Changes to the scheduler itself are in its record."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime, timedelta

from podsteward.clients.aws.dynamodb import Table
from podsteward.model.errors import ExternalError
from podsteward.model.operation import AddRooms, Outcome, RemoveRooms, Result
from podsteward.rules.rooms.versions import ADD_ROOMS, REMOVE_ROOMS, OperationRecord, SchedulerRecord
from podsteward.store import keys
from podsteward.store.records import Records

KEPT_FOR = timedelta(days=1)
ROOMS_SHOWN = 20
MAX_ID_LENGTH = 64

RoomOperation = AddRooms | RemoveRooms


class OperationRepository:
    def __init__(self, table: Table) -> None:
        self._table = table

    def all(self, scheduler: SchedulerRecord, now: datetime) -> list[OperationRecord]:
        """Operations older than the scheduler belong to a deleted one of its name. `get` leaves them out too."""
        since = max(scheduler.created_at, now - KEPT_FOR)
        return [one.value for one in self._records(scheduler.name).all().values() if one.value.created_at >= since]

    def get(self, scheduler: SchedulerRecord, operation_id: str) -> OperationRecord | None:
        stored = self._records(scheduler.name).get(operation_id) if 0 < len(operation_id) <= MAX_ID_LENGTH else None
        return stored.value if stored and stored.value.created_at >= scheduler.created_at else None

    def add(self, operation: RoomOperation) -> None:
        """Record an operation that was enqueued. It never fails, and never overwrites what an executor has written."""
        with suppress(ExternalError):
            expires = operation.created_at + KEPT_FOR
            self._records(operation.source).swap(operation.id, None, _pending(operation), expires)

    def cancel(self, scheduler: str, operation_id: str, now: datetime) -> bool:
        """False if an executor has begun it."""
        records = self._records(scheduler)
        stored = records.get(operation_id)
        if not stored or stored.value.status != "pending":
            return False
        canceled = stored.value.then("canceled", "canceled on request", now)
        return records.swap(operation_id, stored, canceled, now + KEPT_FOR) is not None

    def start(self, operation: RoomOperation, now: datetime) -> bool:
        """False if it was canceled."""

        def started(record: OperationRecord) -> OperationRecord:
            return record.then("in_progress", "an executor began", now) if record.status == "pending" else record

        return self._change(operation, started).status != "canceled"

    def finish(self, operation: RoomOperation, outcomes: Sequence[Outcome], now: datetime, note: str = "") -> None:
        refusal = next((outcome.detail for outcome in outcomes if outcome.result is Result.REFUSED), "")
        totals = ", ".join(f"{number} {result}" for result, number in Counter(one.result for one in outcomes).items())
        event = "; ".join(filter(None, [totals, refusal, note]))
        self._change(
            operation, lambda one: one if one.final else one.then("error" if refusal else "finished", event, now)
        )

    def _change(self, operation: RoomOperation, edit: Callable[[OperationRecord], OperationRecord]) -> OperationRecord:
        records, expires = self._records(operation.source), operation.created_at + KEPT_FOR
        return records.change(operation.id, lambda record: edit(record or _pending(operation)), expires)

    def _records(self, scheduler: str) -> Records[OperationRecord]:
        return Records(self._table, keys.operations(scheduler), OperationRecord)


def _pending(operation: RoomOperation) -> OperationRecord:
    if isinstance(operation, AddRooms):
        kind, given = ADD_ROOMS, {"amount": operation.amount, "version": operation.version}
    else:
        rooms = [target.name for target in operation.targets]
        kind, given = REMOVE_ROOMS, {"amount": len(rooms), "roomsIds": rooms[:ROOMS_SHOWN]}
    return OperationRecord(operation.id, kind, "pending", operation.created_at, given | {"slot": operation.lease})
