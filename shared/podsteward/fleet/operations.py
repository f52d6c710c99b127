"""A scheduler's recent operations: the changes to it, and its adds and removes of the last day."""

from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import timedelta

from podsteward.fleet.schedulers import read_record, save
from podsteward.model.errors import Conflict, ExternalError, NotFound
from podsteward.model.operation import AddRooms, Outcome, RemoveRooms, Result
from podsteward.model.text import quote
from podsteward.rules.rooms.versions import ADD_ROOMS, REMOVE_ROOMS, OperationRecord
from podsteward.runtime import clock
from podsteward.runtime.bootstrap import Stack
from podsteward.store.leases import Lease
from podsteward.store.schedulers import KEPT_FOR, SchedulerRepository

ROOMS_SHOWN = 20
JUST_ENQUEUED = timedelta(seconds=5)
MAX_ID_LENGTH = 64


def fleet_lease(scheduler: str) -> str:
    return f"scheduler/{scheduler}"


def validation_lease(scheduler: str) -> str:
    return f"validation/{scheduler}"


def list_operations(stack: Stack, name: str) -> list[OperationRecord]:
    """Newest first."""
    record = read_record(stack, name, even_deleted=True).value
    leases, since = stack.leases.all(), max(record.created_at, clock.now() - KEPT_FOR)
    stored = (one.value for one in SchedulerRepository(stack.table).operations(name).all().values())
    steps = (_unless_lost(record, leases) for record in stored if record.created_at >= since)
    return sorted([*record.changes, *steps], key=lambda record: record.created_at, reverse=True)


def get_operation(stack: Stack, name: str, operation_id: str) -> OperationRecord:
    record = read_record(stack, name, even_deleted=True).value
    if change := next((change for change in record.changes if change.id == operation_id), None):
        return change
    leases, records = stack.leases.all(), SchedulerRepository(stack.table).operations(name)
    if not (stored := records.get(operation_id) if 0 < len(operation_id) <= MAX_ID_LENGTH else None):
        raise NotFound(f"the scheduler {name} has no operation {quote(operation_id)}; they are kept for a day")
    return _unless_lost(stored.value, leases)


def cancel_operation(stack: Stack, name: str, operation_id: str) -> None:
    """A validation, or an add or remove that no executor has begun. The next cycle may well plan that again."""
    record, now = get_operation(stack, name, operation_id), clock.now()
    seen = read_record(stack, name, even_deleted=True)
    if seen.value.candidate and seen.value.candidate.key == operation_id:
        save(stack, seen, seen.value.without_candidate("canceled", "canceled on request", now))
        return
    records = SchedulerRepository(stack.table).operations(name)
    stored = records.get(operation_id) if record.status == "pending" else None
    canceled = record.then("canceled", "canceled on request", now)
    if not (
        stored and stored.value.status == "pending" and records.swap(operation_id, stored, canceled, now + KEPT_FOR)
    ):
        raise Conflict(
            f"the operation {operation_id} is {'over' if record.final else 'under way'}: it cannot be canceled"
        )


def note_enqueued(stack: Stack, operation: AddRooms | RemoveRooms) -> None:
    """Never fails, and never overwrites what a quick executor has written."""
    with suppress(ExternalError):
        records = SchedulerRepository(stack.table).operations(operation.source)
        records.swap(operation.id, None, _pending(operation), operation.created_at + KEPT_FOR)


def note_started(stack: Stack, operation: AddRooms | RemoveRooms) -> bool:
    """False if it was canceled."""

    def start(record: OperationRecord | None) -> OperationRecord:
        record = record or _pending(operation)
        return record.then("in_progress", "an executor began", clock.now()) if record.status == "pending" else record

    records = SchedulerRepository(stack.table).operations(operation.source)
    return records.change(operation.id, start, operation.created_at + KEPT_FOR).status != "canceled"


def note_finished(stack: Stack, operation: AddRooms | RemoveRooms, outcomes: Iterable[Outcome], note: str = "") -> None:
    outcomes = list(outcomes)
    refusal = next((outcome.detail for outcome in outcomes if outcome.result is Result.REFUSED), "")
    tally = ", ".join(f"{number} {result}" for result, number in Counter(one.result for one in outcomes).items())
    event = "; ".join(filter(None, [tally, refusal, note]))

    def finish(record: OperationRecord | None) -> OperationRecord:
        record = record or _pending(operation)
        return record if record.final else record.then("error" if refusal else "finished", event, clock.now())

    SchedulerRepository(stack.table).operations(operation.source).change(
        operation.id, finish, operation.created_at + KEPT_FOR
    )


def _pending(operation: AddRooms | RemoveRooms) -> OperationRecord:
    if isinstance(operation, AddRooms):
        kind, given = ADD_ROOMS, {"amount": operation.amount, "version": operation.version}
    else:
        rooms = [target.name for target in operation.targets]
        kind, given = REMOVE_ROOMS, {"amount": len(rooms), "roomsIds": rooms[:ROOMS_SHOWN]}
    return OperationRecord(operation.id, kind, "pending", operation.created_at, given | {"slot": operation.lease})


def _unless_lost(record: OperationRecord, leases: Mapping[str, Lease]) -> OperationRecord:
    """`leases` were read before the record, so they may not know of one that was just enqueued."""
    lease, now = leases.get(record.input["slot"]), clock.now()
    holds_lease = lease is not None and lease.operation == record.id and lease.busy(now)
    if record.final or holds_lease or now - record.created_at < JUST_ENQUEUED:
        return record
    return record.then("error", "it lost its slot unfinished; a later cycle plans the work again", now)
