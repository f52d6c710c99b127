"""One scheduler's turn in a health cycle: plan, settle its versions, remember, and enqueue."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any
from uuid import uuid4

from msgspec import structs

from podsteward.clients.aws.eventbridge import invoke_later
from podsteward.controllers.dispatch import dispatch, header
from podsteward.fleet.operations import fleet_lease, note_enqueued, validation_lease
from podsteward.fleet.schedulers import load_active, load_stored
from podsteward.model.errors import ExternalError
from podsteward.model.operation import AddRooms, RemoveRooms
from podsteward.model.pod import Pod
from podsteward.model.room_labels import VALIDATION
from podsteward.rules.rooms.failures import is_bad_version
from podsteward.rules.rooms.fleet import Add, Step
from podsteward.rules.rooms.observe import Heartbeats, Room, read_room
from podsteward.rules.rooms.scaling import ScalingInput, ScalingPlan, plan_scaling
from podsteward.rules.rooms.scheduler import Scheduler
from podsteward.rules.rooms.silence import spare_the_unheard
from podsteward.rules.rooms.state import FleetState, FleetStatus, Refusals, ScalingState
from podsteward.rules.rooms.validation import Validation, plan_validation
from podsteward.rules.rooms.versions import PROBATION, SWITCH, SchedulerRecord, new_change
from podsteward.runtime.bootstrap import Invocation
from podsteward.runtime.logging import log
from podsteward.store.leases import Lease
from podsteward.store.records import Stored
from podsteward.store.schedulers import STATE_KEPT_FOR, SchedulerRepository

STATUS_FRESH_FOR = timedelta(seconds=30)  # an unchanged status is not written more often
UPKEEP_WHEN_NEEDED = timedelta(seconds=15)
UPKEEP_ANYWAY = timedelta(minutes=10)  # the cycle cannot read the PDB, so it has it checked now and then
GIVE_UP_DELETING_AFTER = timedelta(minutes=10)


@dataclass(frozen=True)
class Cycle:
    """What all schedulers of one cycle share. It was read before the pods were."""

    invocation: Invocation
    id: str
    dry_run: bool
    leases: Mapping[str, Lease]
    refusals: Mapping[str, Refusals]
    paused: str | None


@dataclass(frozen=True)
class SchedulerResult:
    report: dict[str, Any]
    converging: bool = False
    rooms: Sequence[Room] = ()


class SchedulerCycle:
    def __init__(self, cycle: Cycle, stored: Stored[SchedulerRecord], state: Stored[FleetState] | None) -> None:
        self._cycle = cycle
        self._stack = cycle.invocation.stack
        self._store = SchedulerRepository(self._stack.table)
        self._stored = stored
        self._state = state
        # What a deleted namesake left behind is not this scheduler's memory.
        self._before = state.value if state and state.value.scheduler_uid == stored.value.uid else None
        self.name = stored.value.name
        self.scheduler: Scheduler = load_active(stored.value)

    @property
    def _record(self) -> SchedulerRecord:
        return self._stored.value

    def run(self, pods: Sequence[Pod], heartbeats: Heartbeats, now: datetime) -> SchedulerResult:
        rooms = self._read(pods, heartbeats, now)
        plan = self._plan(rooms, now)
        validating = [room for room in rooms if room.validation]
        tried = [*plan.rooms, *(spare_the_unheard(validating) if plan.mass_silence else validating)]
        trial = plan_validation(self.scheduler, self._record, tried, self._situation(validation_lease(self.name), now))
        if self._cycle.dry_run:
            return SchedulerResult(self._report(plan, trial), rooms=tried)
        active = self._record.active
        if not self._settle_versions(plan, trial, now):
            return self._overtaken(plan, trial)
        if self._record.active != active:
            plan = self._plan(rooms, now)
        if self._record.deletion and not self._has_work_left(rooms, now):
            self._finish_deletion("its rooms are gone", now)
            return SchedulerResult(self._report(plan, trial) | {"summary": "deleted"})
        upkeep_due = self._is_upkeep_due(rooms, now)
        if not self._remember(plan, trial, upkeep_due, now):
            return self._overtaken(plan, trial)
        enqueued = self._enqueue(fleet_lease(self.name), plan.step)
        self._enqueue(validation_lease(self.name), trial.step)
        if upkeep_due:
            self._ask_for_upkeep()
        self._log(plan)
        trying = trial.step is not None or any(room.validation and room.live for room in rooms)
        waits = self._lease(validation_lease(self.name)).busy(now) or (trying and self._record.candidate is not None)
        return SchedulerResult(self._report(plan, trial) | {"enqueued": enqueued}, plan.converging or waits, tried)

    def blocked(self, why: str, now: datetime, *, not_granted: bool) -> None:
        """The rooms could not be read. Put that on show, and keep all that is remembered."""
        if self._cycle.dry_run:
            return
        before = self._before
        # A namespace that was deleted takes its grant with it, and must not keep its scheduler for ever.
        long_unread = not before or not before.listed_at or now - before.listed_at > GIVE_UP_DELETING_AFTER
        if self._record.deletion and not_granted and long_unread:
            self._finish_deletion("its namespace is not granted, so any rooms there were left", now)
            return
        known = before.status if before else FleetStatus(cycle_at=now, version="", phase="blocked", summary="")
        status = structs.replace(
            known, cycle_at=now, version=self._record.active, phase="blocked", summary=why, trouble=(why,)
        )
        state = structs.replace(before, status=status) if before else FleetState(status, scheduler_uid=self._record.uid)
        self._store.states.swap(self.name, self._state, state, now + STATE_KEPT_FOR)

    def _read(self, pods: Sequence[Pod], heartbeats: Heartbeats, now: datetime) -> list[Room]:
        """A validation room gets the timeouts of the version that it tries, which may start more slowly."""
        candidate = self._record.candidate
        tried = load_stored(self.name, self._store.document(self.name, candidate)) if candidate else self.scheduler
        return [read_room(tried if VALIDATION in pod.labels else self.scheduler, pod, now, heartbeats) for pod in pods]

    def _lease(self, name: str) -> Lease:
        return self._cycle.leases.get(name) or Lease(name)

    def _situation(self, lease: str, now: datetime) -> ScalingInput:
        return ScalingInput(
            now,
            memory=self._before.memory if self._before else ScalingState(),
            refusals=self._cycle.refusals.get(lease, Refusals()),
            since=self._record.since,
            deleting=bool(self._record.deletion),
            paused=self._cycle.paused,
            busy=self._lease(lease).busy(now),
        )

    def _plan(self, rooms: Sequence[Room], now: datetime) -> ScalingPlan:
        plan = plan_scaling(self.scheduler, rooms, self._situation(fleet_lease(self.name), now))
        return replace(plan, trouble=(*plan.trouble, self._record.rolled_back)) if self._record.rolled_back else plan

    def _settle_versions(self, plan: ScalingPlan, trial: Validation, now: datetime) -> bool:
        """Promote, reject, roll back, or end a probation. False if someone changed the scheduler meanwhile."""
        record, failures = trial.record, plan.memory.failures
        fallback = record.find(record.fallback)
        if fallback and is_bad_version(self.scheduler, plan.rooms, failures):
            why = f"{record.active} was rolled back to {fallback.version}, as its rooms fail: {failures.cause}"
            record = record.switched_to(fallback.version, self._store.document(self.name, fallback), now)
            change = new_change(uuid4().hex, SWITCH, "finished", why, now, version=fallback.version)
            record = structs.replace(record.with_change(change), rolled_back=why)
        elif (
            fallback and not (plan.fleet.rolling or failures.waves or plan.in_doubt) and now - record.since > PROBATION
        ):
            record = structs.replace(record, fallback="")
        if trial.passed and record.candidate:
            record = record.promoted(record.candidate, self._store.document(self.name, record.candidate), now)
        return record == self._record or self._save(record, now)

    def _save(self, record: SchedulerRecord, now: datetime) -> bool:
        before = self._record
        if not (saved := self._store.save(self._stored, record, now)):
            return False
        self._stored, self.scheduler = saved, load_active(record)
        for change in record.changes:
            if change not in before.changes:
                tell = log.error if change.status == "error" or change.kind == SWITCH else log.info
                tell("scheduler changed", scheduler=self.name, kind=change.kind, detail=change.history[-1].event)
        return True

    def _has_work_left(self, rooms: Sequence[Room], now: datetime) -> bool:
        busy = any(self._lease(name(self.name)).busy(now) for name in (fleet_lease, validation_lease))
        return busy or any(not room.leaving for room in rooms)

    def _finish_deletion(self, event: str, now: datetime) -> None:
        request_upkeep(self._cycle.invocation, self.scheduler, deleted=True)
        record = self._record.with_progress(self._record.deletion, "finished", event, now)
        self._save(structs.replace(record, deleted=True), now)

    def _is_upkeep_due(self, rooms: Sequence[Room], now: datetime) -> bool:
        last = self._before.upkeep_at if self._before else None
        every = UPKEEP_WHEN_NEEDED if any(room.needs_upkeep for room in rooms) else UPKEEP_ANYWAY
        return last is None or now - last >= every

    def _ask_for_upkeep(self) -> None:
        try:
            request_upkeep(self._cycle.invocation, self.scheduler)
        except ExternalError as fault:
            log.warning("upkeep not requested", scheduler=self.name, error=str(fault))

    def _remember(self, plan: ScalingPlan, trial: Validation, upkeep_due: bool, now: datetime) -> bool:
        """Before enqueuing, so that a crash can start a cooldown too early but never lose one."""
        status = FleetStatus(
            cycle_at=now,
            version=self._record.active,
            revision=self._stored.stamp,
            phase=plan.phase,
            summary=plan.summary,
            desired=plan.fleet.desired,
            rooms=plan.counts(),
            trouble=plan.trouble,
            validation=trial.summary,
        )
        before = self._before
        if before and not upkeep_due and before.memory == plan.memory:
            fresh = now - before.status.cycle_at < STATUS_FRESH_FOR
            if fresh and structs.replace(before.status, cycle_at=now) == status:
                return True
        upkeep_at = now if upkeep_due or not before else before.upkeep_at
        state = FleetState(status, plan.memory, now, upkeep_at, self._record.uid)
        return self._store.states.swap(self.name, self._state, state, now + STATE_KEPT_FOR) is not None

    def _enqueue(self, lease_name: str, step: Step | None) -> bool:
        if step is None:
            return False
        lease, version = self._lease(lease_name), self._record.active
        common = header(self._cycle.id, lease, self.name)
        operation: AddRooms | RemoveRooms
        if not isinstance(step, Add):
            operation = RemoveRooms(**common, targets=step.targets, version=version)
        elif lease_name == validation_lease(self.name) and (tried := self._record.candidate):
            operation = AddRooms(
                **common, version=tried.version, amount=1, validation=True, trial=tried.key, reason=step.reason
            )
        else:
            operation = AddRooms(**common, version=version, amount=step.amount, reason=step.reason)
        if sent := dispatch(self._stack, lease, operation):
            note_enqueued(self._stack, operation)
        return sent

    def _overtaken(self, plan: ScalingPlan, trial: Validation) -> SchedulerResult:
        log.info("plan dropped: another cycle or an edit was first", scheduler=self.name)
        dropped = {"operation": None, "summary": "another cycle or an edit was first; the next cycle plans again"}
        return SchedulerResult(self._report(plan, trial) | dropped)

    def _report(self, plan: ScalingPlan, trial: Validation) -> dict[str, Any]:
        validation = {"summary": trial.summary, "operation": trial.step.report() if trial.step else None}
        return plan.report() | {"enqueued": False} | ({"validation": validation} if trial.summary or trial.step else {})

    def _log(self, plan: ScalingPlan) -> None:
        (log.info if plan.step else log.debug)("scheduler planned", scheduler=self.name, summary=plan.summary)
        if plan.mass_silence:
            log.error("heartbeats stopped", scheduler=self.name)
        if plan.phase == "backing-off":
            log.warning("scheduler backing off", scheduler=self.name, trouble=plan.trouble)


def request_upkeep(invocation: Invocation, scheduler: Scheduler, *, deleted: bool = False) -> None:
    """Asked for expired allocations, for unapplied reports, and now and then for the PDB; `deleted` drops the PDB."""
    stack = invocation.stack
    if function := stack.settings.upkeep_function:
        event = {"scheduler": scheduler.name, "namespace": scheduler.namespace, "deleted": deleted}
        invoke_later(stack.aws, function, event)
