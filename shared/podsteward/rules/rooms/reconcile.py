"""One health cycle for one scheduler, as a pure function.

Rooms and stored state go in; the new state and the operations come out. The live cycle stores and enqueues the result.
A dry run, the API's list of rooms, `plan` and `simulate` call the same function, so they cannot disagree with it.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import Any

from msgspec import structs

from podsteward.model import room_labels
from podsteward.model.operation import Reason
from podsteward.model.pod import Pod
from podsteward.rules.rooms.allocation import low_water_mark
from podsteward.rules.rooms.canary import CanaryPlan, plan_canary
from podsteward.rules.rooms.fleet import Add, Remove, Step
from podsteward.rules.rooms.nodes import DisruptedNodes, should_move
from podsteward.rules.rooms.observe import Heartbeats, Room, belongs_to, read_room
from podsteward.rules.rooms.rollout import Validation, advance_versions, plan_validation
from podsteward.rules.rooms.scaling import ScalingInput, ScalingPlan, plan_scaling
from podsteward.rules.rooms.scheduler import Scheduler
from podsteward.rules.rooms.silence import spare_silent_rooms
from podsteward.rules.rooms.state import FleetState, FleetStatus, Refusals, ScalingState, Trouble
from podsteward.rules.rooms.versions import LoadedScheduler, SchedulerRecord

UPKEEP_WHEN_NEEDED = timedelta(seconds=15)
UPKEEP_ANYWAY = timedelta(minutes=10)  # the cycle cannot read the PDB, so it has upkeep check it now and then
GIVE_UP_DELETING_AFTER = timedelta(minutes=10)
NODES_REMEMBERED = 50


@dataclass(frozen=True)
class LeaseStatus:
    busy: bool = False  # its last operation is unfinished
    refusals: Refusals = field(default_factory=Refusals)


@dataclass(frozen=True)
class ReconcileInput:
    now: datetime
    state: FleetState | None = None  # what the last cycle stored
    fleet: LeaseStatus = LeaseStatus()
    validation: LeaseStatus = LeaseStatus()
    paused: str | None = None
    offline: bool = False  # the rooms come from a snapshot, which does not say when one failed
    waiting: int = 0  # rooms that refused allocations need


@dataclass(frozen=True)
class Reconciliation:
    record: SchedulerRecord  # after any promotion, rejection, rollback or deletion
    state: FleetState
    plan: ScalingPlan  # its `step` is the fleet's operation
    validation: Validation  # its `step` is the validation room's operation
    rooms: Sequence[Room]  # each with its final status
    upkeep_due: bool
    converging: bool  # another cycle within seconds is likely to find work
    canary: CanaryPlan | None = None

    @property
    def second_step(self) -> Step | None:
        """The operation under the validation's lease, which a canary uses while no validation needs it."""
        return self.validation.step or (self.canary.step if self.canary else None)

    @property
    def scheduler(self) -> Scheduler:
        return self.plan.fleet.scheduler

    def report(self, *, forwarding: bool = False) -> dict[str, Any]:
        """The public form, in `plan` and in the controller's reply."""
        status, validation = self.state.status, self.validation
        report = {
            "name": self.scheduler.name,
            "namespace": self.scheduler.namespace,
            "version": status.version,
            "phase": status.phase,
            "desired": status.desired,
            "counts": status.rooms,
            "operation": self.plan.step.report() if self.plan.step else None,
            "summary": status.summary,
            "trouble": list(status.trouble),
            "warnings": list(self.scheduler.warnings_on(forwarding)),
            "sizing": self.plan.explain_size(),
        }
        if self.plan.estimate:
            report["serviceLevel"] = self.plan.estimate.report()
        if canary := self.canary:
            report["canary"] = {"summary": canary.status.summary, "operation": canary.step and canary.step.report()}
        if validation.summary or validation.step:
            operation = validation.step.report() if validation.step else None
            return report | {"validation": {"summary": validation.summary, "operation": operation}}
        return report


def observe_rooms(
    loaded: LoadedScheduler,
    pods: Iterable[Pod],
    heartbeats: Heartbeats | None,
    now: datetime,
    nodes: DisruptedNodes | None = None,
) -> list[Room]:
    """A validation room gets the timeouts of the version that it validates, which may start more slowly.

    Likewise a canary's fleet keeps the timeouts of its own version.
    """
    active, candidate = loaded.active, loaded.record.candidate
    validated = loaded.versions[candidate.version].scheduler if candidate else active
    if active.room_template.pod_spec.get("nodeName"):  # a replacement would land on the same node
        nodes = None
    stable = loaded.versions.get(active.stable_version)
    rooms, of_fleet = [], replace(active, timeouts=stable.scheduler.timeouts) if stable else active
    for pod in pods:
        own = active if active.is_canary(pod.labels.get(room_labels.VERSION, "")) else of_fleet
        rooms.append(read_room(validated if room_labels.VALIDATION in pod.labels else own, pod, now, heartbeats))
        rooms[-1].displaced = should_move(pod, nodes) if nodes else False
    return rooms


def reconcile(loaded: LoadedScheduler, rooms: Sequence[Room], inputs: ReconcileInput) -> Reconciliation:
    now, record = inputs.now, loaded.record
    plan, canary = _plan(loaded, rooms, inputs)

    validating = [room for room in rooms if room.validation]
    validating = spare_silent_rooms(validating) if plan.silence.mass else validating
    validation = plan_validation(loaded.active, record, validating, _scaling_input(record, inputs, inputs.validation))

    record = advance_versions(loaded, plan, validation, canary, now)
    if (record.active, record.stable) != (loaded.record.active, loaded.record.stable):
        plan, canary = _plan(replace(loaded, record=record), rooms, inputs)

    if canary and isinstance(canary.step, Add) and isinstance(validation.step, Remove):
        validation = replace(validation, step=None)  # a validation room that cannot be removed must not stop a canary
    elif canary and validation.step:
        canary = replace(canary, step=None)

    busy = inputs.fleet.busy or inputs.validation.busy
    if record.deletion and not busy and all(room.leaving for room in rooms):
        record = record.with_deletion_finished("its rooms are gone", now)

    last_upkeep = inputs.state.upkeep_at if inputs.state else None
    every = UPKEEP_WHEN_NEEDED if any(room.needs_upkeep for room in rooms) else UPKEEP_ANYWAY
    upkeep_due = last_upkeep is None or now - last_upkeep >= every

    awaits_validation = record.candidate and (validation.step or any(room.live for room in validating))
    awaits_rooms = bool(awaits_validation or (canary and canary.converging))
    status = _status(record, plan, validation, canary, now)
    return Reconciliation(
        record=record,
        state=FleetState(status, plan.state, now, now if upkeep_due else last_upkeep, record.uid),
        plan=plan,
        validation=validation,
        rooms=[*plan.rooms, *validating],
        upkeep_due=upkeep_due,
        converging=not record.deleted and (plan.converging or busy or awaits_rooms),
        canary=canary,
    )


def _plan(
    loaded: LoadedScheduler, rooms: Sequence[Room], inputs: ReconcileInput
) -> tuple[ScalingPlan, CanaryPlan | None]:
    plan = plan_scaling(loaded.active, rooms, _scaling_input(loaded.record, inputs, inputs.fleet))
    last = inputs.state.status if inputs.state else None
    return plan, plan_canary(plan, last, _scaling_input(loaded.record, inputs, inputs.validation))


def reconcile_offline(
    scheduler: Scheduler, pods: Iterable[Pod], now: datetime, nodes: DisruptedNodes | None = None
) -> Reconciliation:
    """For `plan`, which has a document and pods, but no stored state, heartbeat or candidate version."""
    loaded = LoadedScheduler.unstored(scheduler, now)
    rooms = observe_rooms(loaded, (pod for pod in pods if belongs_to(scheduler, pod)), None, now, nodes)
    # Allocations are left out, so that the desired size is the autoscaling policy's alone.
    fleet = [structs.replace(room, allocated=False) for room in rooms if not room.validation]
    return reconcile(loaded, fleet, ReconcileInput(now, offline=True))


def reconcile_without_rooms(
    record: SchedulerRecord, state: FleetState | None, why: str, now: datetime, *, not_granted: bool
) -> tuple[SchedulerRecord, FleetState]:
    """When the rooms cannot be listed: keep all that is remembered, and show the scheduler as blocked."""
    # Deleting a namespace deletes its RoleBinding. The 403 that follows must not block a deletion for ever.
    long_unlisted = not state or not state.listed_at or now - state.listed_at > GIVE_UP_DELETING_AFTER
    if record.deletion and not_granted and long_unlisted:
        record = record.with_deletion_finished("its namespace is not granted, so any rooms there were left", now)
    known = state or FleetState(
        FleetStatus(cycle_at=now, version="", phase="blocked", summary=""), scheduler_uid=record.uid
    )
    status = structs.replace(known.status, cycle_at=now, version=record.active, phase="blocked", summary=why)
    return record, structs.replace(known, status=status.with_trouble([Reason(Trouble.UNLISTED, why)]))


def _scaling_input(record: SchedulerRecord, inputs: ReconcileInput, lease: LeaseStatus) -> ScalingInput:
    return ScalingInput(
        inputs.now,
        state=inputs.state.scaling if inputs.state else ScalingState(),
        refusals=lease.refusals,
        since=record.since,
        deleting=bool(record.deletion),
        paused=inputs.paused,
        busy=lease.busy,
        offline=inputs.offline,
        waiting=inputs.waiting,
    )


def _status(
    record: SchedulerRecord, plan: ScalingPlan, validation: Validation, canary: CanaryPlan | None, now: datetime
) -> FleetStatus:
    rolled_back = [Reason(Trouble.ROLLED_BACK, record.rolled_back)] if record.rolled_back else []
    status = FleetStatus(
        cycle_at=now,
        version=record.active,
        phase=plan.phase,
        summary=plan.summary,
        desired=plan.fleet.desired,
        rooms=plan.counts(),
        validation=validation.summary,
        canary=canary.status if canary else None,
        buffer=plan.above_use,
        emptiest_nodes=tuple(plan.fleet.nodes[:NODES_REMEMBERED]),
    ).with_trouble([*plan.problems, *rolled_back])
    return structs.replace(status, low_water_mark=low_water_mark(plan.fleet.scheduler, status, plan.fleet.live))
