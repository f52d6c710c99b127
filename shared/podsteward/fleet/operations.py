"""A scheduler's recent operations: the changes to it, and its adds and removes of the last day."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta

from podsteward.fleet.schedulers import SchedulerEditor
from podsteward.model.errors import Conflict, NotFound
from podsteward.model.text import quote
from podsteward.rules.rooms.versions import OperationRecord
from podsteward.runtime import clock
from podsteward.store.leases import Lease, LeaseRepository
from podsteward.store.operations import OperationRepository
from podsteward.store.schedulers import SchedulerRepository

JUST_ENQUEUED = timedelta(seconds=5)


@dataclass(frozen=True)
class SchedulerOperations:
    schedulers: SchedulerRepository
    operations: OperationRepository
    leases: LeaseRepository

    def all(self, name: str) -> list[OperationRecord]:
        """Newest first."""
        scheduler, leases = self.schedulers.get(name, even_deleted=True).value, self.leases.all()
        steps = (_failed_if_lost(operation, leases) for operation in self.operations.all(scheduler, clock.now()))
        return sorted([*scheduler.changes, *steps], key=lambda operation: operation.created_at, reverse=True)

    def get(self, name: str, operation_id: str) -> OperationRecord:
        scheduler = self.schedulers.get(name, even_deleted=True).value
        if change := next((change for change in scheduler.changes if change.id == operation_id), None):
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
