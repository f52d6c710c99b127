"""Carrying out a reconciliation: store the record, then the state, and only then enqueue.

Both writes are conditional on what the cycle read. If an edit or another cycle got in between, nothing is enqueued.
"""

from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import Enum, auto
from typing import NamedTuple

from msgspec.structs import replace

from podsteward.clients.aws.functions import AsyncFunction
from podsteward.controllers.dispatch import Dispatcher, header
from podsteward.model.errors import ExternalError
from podsteward.model.operation import AddRooms, RemoveRooms
from podsteward.rules.rooms.fleet import Add, Step
from podsteward.rules.rooms.reconcile import Reconciliation
from podsteward.rules.rooms.state import FleetState
from podsteward.rules.rooms.versions import SWITCH, LoadedScheduler, SchedulerRecord
from podsteward.runtime.logging import log
from podsteward.store.fleets import FleetRepository, state_of
from podsteward.store.leases import Lease
from podsteward.store.operations import OperationRepository, RoomOperation
from podsteward.store.records import Stored
from podsteward.store.schedulers import SchedulerRepository

STATUS_FRESH_FOR = timedelta(seconds=30)  # an unchanged status is not written more often


class WriteResult(Enum):
    NOTHING_ENQUEUED = auto()
    ENQUEUED = auto()
    CONFLICT = auto()  # an edit or another cycle was first


class StoredScheduler(NamedTuple):
    """One scheduler as the cycle read it, before it listed any pod."""

    name: str
    record: Stored[SchedulerRecord]
    loaded: LoadedScheduler
    stored_state: Stored[FleetState] | None
    fleet_lease: Lease
    validation_lease: Lease

    @property
    def state(self) -> FleetState | None:
        return state_of(self.record.value, self.stored_state)


@dataclass(frozen=True)
class ReconciliationWriter:
    schedulers: SchedulerRepository
    fleets: FleetRepository
    operations: OperationRepository
    dispatcher: Dispatcher
    upkeep: AsyncFunction  # the cycle has no right to patch a pod or write a PDB, so it asks this function

    def write(self, seen: StoredScheduler, result: Reconciliation, cycle: str, now: datetime) -> WriteResult:
        if not (saved := self._save_record(seen, result.record, now)):
            return WriteResult.CONFLICT
        if result.record.deleted:
            return WriteResult.NOTHING_ENQUEUED

        # The state goes first, so that a crash can start a cooldown too early but can never lose one.
        state = replace(result.state, status=replace(result.state.status, revision=saved.stamp))
        if not _is_unchanged(seen.state, state) and not self.fleets.save(seen.name, seen.stored_state, state, now):
            return WriteResult.CONFLICT

        enqueued = self._enqueue(seen.fleet_lease, result.plan.step, result.record, cycle)
        self._enqueue(seen.validation_lease, result.validation.step, result.record, cycle)
        if result.upkeep_due:
            try:
                self._request_upkeep(seen, deleted=False)
            except ExternalError as error:
                log.warning("upkeep not requested", scheduler=seen.name, error=str(error))
        return WriteResult.ENQUEUED if enqueued else WriteResult.NOTHING_ENQUEUED

    def write_unlisted(self, seen: StoredScheduler, record: SchedulerRecord, state: FleetState, now: datetime) -> None:
        if record.deleted:
            self._save_record(seen, record, now)
        else:
            self.fleets.save(seen.name, seen.stored_state, state, now)

    def _save_record(
        self, seen: StoredScheduler, record: SchedulerRecord, now: datetime
    ) -> Stored[SchedulerRecord] | None:
        if record == seen.record.value:
            return seen.record
        if record.deleted:  # asked first, since no later cycle looks at a deleted scheduler
            self._request_upkeep(seen, deleted=True)
        saved = self.schedulers.save(seen.record, record, now)
        for change in record.changes if saved else ():
            if change not in seen.record.value.changes:
                write = log.error if change.status == "error" or change.kind == SWITCH else log.info
                write("scheduler changed", scheduler=seen.name, kind=change.kind, detail=change.history[-1].event)
        return saved

    def _enqueue(self, lease: Lease, step: Step | None, record: SchedulerRecord, cycle: str) -> bool:
        if step is None:
            return False
        common = header(cycle, lease, record.name)
        operation: RoomOperation
        if not isinstance(step, Add):
            operation = RemoveRooms(**common, targets=step.targets, version=record.active)
        elif candidate := step.validates:
            operation = AddRooms(
                **common,
                version=candidate.version,
                amount=1,
                validation=True,
                validates=candidate.key,
                reason=step.reason,
            )
        else:
            operation = AddRooms(**common, version=record.active, amount=step.amount, reason=step.reason)
        if sent := self.dispatcher.dispatch(lease, operation):
            self.operations.add(operation)
        return sent

    def _request_upkeep(self, seen: StoredScheduler, *, deleted: bool) -> None:
        self.upkeep.invoke({"scheduler": seen.name, "namespace": seen.loaded.active.namespace, "deleted": deleted})


def _is_unchanged(before: FleetState | None, after: FleetState) -> bool:
    """Whether only the cycle's time differs, and by little."""
    if not before or after.status.cycle_at - before.status.cycle_at >= STATUS_FRESH_FOR:
        return False
    status = replace(before.status, cycle_at=after.status.cycle_at)
    return replace(before, status=status, listed_at=after.listed_at) == after
