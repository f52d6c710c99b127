"""One health cycle: read what is stored, list the rooms, reconcile each scheduler, and write the result."""

import dataclasses
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from enum import Enum, auto
from random import Random
from threading import Lock
from typing import NamedTuple
from uuid import uuid4

from msgspec.structs import replace

from podsteward.clients.aws.functions import LambdaFunction
from podsteward.clients.kube.connection import CONCURRENCY
from podsteward.controllers.dispatch import Dispatcher, Header, header
from podsteward.controllers.health.listing import RoomList, list_rooms, worth_caching
from podsteward.fleet.forwarders import Forwarders
from podsteward.fleet.rooms import NotGranted, RoomPods
from podsteward.model.errors import BadInput, ExternalError
from podsteward.model.operation import AddRooms, RemoveRooms
from podsteward.model.pod import Pod
from podsteward.model.snapshot import group_by
from podsteward.model.text import clip, printable
from podsteward.rules.rooms.announcements import is_behind
from podsteward.rules.rooms.fleet import Add, Step
from podsteward.rules.rooms.host_ports import choose_host_ports
from podsteward.rules.rooms.nodes import DisruptedNodes
from podsteward.rules.rooms.observe import Room
from podsteward.rules.rooms.reconcile import (
    LeaseStatus,
    ReconcileInput,
    Reconciliation,
    observe_rooms,
    reconcile,
    reconcile_without_rooms,
)
from podsteward.rules.rooms.scheduler import Scheduler
from podsteward.rules.rooms.slots import allocations_of
from podsteward.rules.rooms.state import FleetState, Trouble
from podsteward.rules.rooms.versions import SWITCH, LoadedScheduler, SchedulerRecord
from podsteward.rules.rooms.waiting import LONGEST_WAIT, rooms_awaited
from podsteward.runtime import clock
from podsteward.runtime.logging import log
from podsteward.store import keys
from podsteward.store.allocations import RefusedAllocationRepository
from podsteward.store.announced import AnnouncedRepository
from podsteward.store.control import PauseRepository
from podsteward.store.fleets import FleetRepository, refusals_of, state_of
from podsteward.store.heartbeats import HeartbeatRepository
from podsteward.store.leases import Lease, LeaseRepository
from podsteward.store.operations import OperationRepository, RoomOperation
from podsteward.store.records import Stored
from podsteward.store.schedulers import SchedulerRepository

STATUS_FRESH_FOR = timedelta(seconds=30)  # an unchanged status is not written more often
ERROR_BYTES = 600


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
    inputs: ReconcileInput


@dataclass(frozen=True)
class ReconciliationWriter:
    """Stores the record, then the state, and only then enqueues.

    Both writes are conditional on what the cycle read. If an edit or another cycle got in between, nothing is enqueued.
    """

    schedulers: SchedulerRepository
    fleets: FleetRepository
    operations: OperationRepository
    dispatcher: Dispatcher
    upkeep: LambdaFunction  # the cycle has no right to patch a pod or write a PDB, so it asks this function

    def write(self, seen: StoredScheduler, result: Reconciliation, pods: Sequence[Pod], cycle: str) -> WriteResult:
        if not (saved := self._save_record(seen, result.record)):
            return WriteResult.CONFLICT
        if result.record.deleted:
            return WriteResult.NOTHING_ENQUEUED

        now = clock.now()
        state = replace(result.state, status=replace(result.state.status, revision=saved.stamp))
        if state.scaling.last_shrunk == seen.inputs.now:  # a slow list must not use up the cooldown
            state = replace(state, scaling=replace(state.scaling, last_shrunk=now))
        if (canary := state.status.canary) and canary.healthy_since == seen.inputs.now:  # nor a canary's time
            state = replace(state, status=replace(state.status, canary=replace(canary, healthy_since=now)))
        # The state goes first, so that a crash can start a cooldown too early but can never lose one.
        if not _is_unchanged(seen.inputs.state, state) and not self.fleets.save(seen.name, seen.stored_state, state):
            return WriteResult.CONFLICT

        def enqueue(lease: Lease, step: Step | None) -> bool:
            operation = _operation(header(cycle, lease, seen.name, now), step, seen, result, pods) if step else None
            if not operation or not self.dispatcher.dispatch(lease, operation):
                return False
            self.operations.add(operation)
            return True

        enqueued = enqueue(seen.fleet_lease, result.plan.step)
        enqueue(seen.validation_lease, result.second_step)
        return WriteResult.ENQUEUED if enqueued else WriteResult.NOTHING_ENQUEUED

    def write_without_rooms(self, seen: StoredScheduler, record: SchedulerRecord, state: FleetState) -> None:
        if record.deleted:
            self._save_record(seen, record)
        else:
            self.fleets.save(seen.name, seen.stored_state, state)

    def _save_record(self, seen: StoredScheduler, record: SchedulerRecord) -> Stored[SchedulerRecord] | None:
        if record == seen.record.value:
            return seen.record
        if record.deleted:  # asked first, since no later cycle looks at a deleted scheduler
            self.request_upkeep(seen.loaded.active, deleted=True)
        saved = self.schedulers.save(seen.record, record, seen.inputs.now)
        for change in record.changes if saved else ():
            if change not in seen.record.value.changes:
                write = log.error if change.status == "error" or change.kind == SWITCH else log.info
                write("scheduler changed", scheduler=seen.name, kind=change.kind, detail=change.history[-1].event)
        return saved

    def request_upkeep(self, scheduler: Scheduler, *, deleted: bool) -> None:
        self.upkeep.invoke_async({"scheduler": scheduler.name, "namespace": scheduler.namespace, "deleted": deleted})


def _rooms_last_listed(schedulers: Sequence[StoredScheduler]) -> int:
    """None count if the last cycle failed to list them, so that the namespace holds up no other."""
    statuses = [seen.inputs.state.status for seen in schedulers if seen.inputs.state]
    if any(Trouble.UNLISTED in status.trouble_codes for status in statuses):
        return 0
    return sum(sum(by_status.values()) for status in statuses for by_status in status.rooms.values())


def _operation(
    common: Header, step: Step, seen: StoredScheduler, result: Reconciliation, pods: Sequence[Pod]
) -> RoomOperation:
    if not isinstance(step, Add):
        return RemoveRooms(
            **common, targets=step.targets, version=result.record.active, above_use=result.plan.above_use
        )
    # A canary's fleet has no template here if its document is lost. The executor then says so.
    version = seen.loaded.versions.get(step.version)
    return AddRooms(
        **common,
        version=step.version,
        amount=step.amount,
        validation=bool(step.validates),
        validates=step.validates.key if step.validates else "",
        reason=step.reason,
        host_ports=choose_host_ports(version.scheduler.room_template, pods, step.amount, Random()) if version else (),
    )


def _is_unchanged(before: FleetState | None, after: FleetState) -> bool:
    """Whether only the cycle's time differs, and by little."""
    if not before or after.status.cycle_at - before.status.cycle_at >= STATUS_FRESH_FOR:
        return False
    status = replace(before.status, cycle_at=after.status.cycle_at)
    return replace(before, status=status, listed_at=after.listed_at) == after


@dataclass(frozen=True)
class SchedulerResult:
    name: str
    reconciliation: Reconciliation | None = None  # None if the scheduler failed
    error: str = ""
    written: WriteResult | None = None  # None in a dry run

    @property
    def converging(self) -> bool:
        stored = self.written not in (None, WriteResult.CONFLICT)
        return stored and self.reconciliation is not None and self.reconciliation.converging


class NodeCache:
    """The nodes that are about to be drained. A large cluster's list is slow, so an invocation reads it once."""

    def __init__(self, rooms: RoomPods) -> None:
        self._rooms, self._lock = rooms, Lock()
        self._disrupted: DisruptedNodes | None = None

    def disrupted(self) -> DisruptedNodes:
        with self._lock:
            if self._disrupted is None:
                try:
                    self._disrupted = self._rooms.disrupted_nodes()
                except ExternalError as error:  # then no room is replaced for its node, and the rest goes on
                    log.warning("nodes not listed", error=str(error))
                    self._disrupted = {}
            return self._disrupted


@dataclass(frozen=True)
class HealthCycle:
    schedulers: SchedulerRepository
    fleets: FleetRepository
    heartbeats: HeartbeatRepository
    refused: RefusedAllocationRepository
    leases: LeaseRepository
    pause: PauseRepository
    rooms: RoomPods
    nodes: NodeCache
    announced: AnnouncedRepository
    forwarders: Forwarders
    writer: ReconciliationWriter

    def run(self, only: Collection[str] | None, *, dry_run: bool, resync: bool = False) -> dict[str, SchedulerResult]:
        """Each scheduler's result, by name. One that fails does not stop the others."""
        cycle_id = uuid4().hex[:12]
        log.append_keys(cycle=cycle_id)
        log.debug("cycle started", dry_run=dry_run)
        # The time and the leases are read before the pods, so a lease that expires meanwhile still counts as held.
        now, leases = clock.now(), self.leases.all()
        records = self.schedulers.each(even_deleted=True)
        records = {name: stored for name, stored in records.items() if only is None or name in only}
        for name, stored in list(records.items()):
            if isinstance(stored, Stored) and stored.value.deleted:
                del records[name]
                if resync and not dry_run:
                    self._announce_deleted(stored.value)
        if not records:
            return {}
        states = self.fleets.each()
        refusals, paused = self.fleets.all_refusals(), self.pause.why_paused(clock.now())

        def read(stored: Stored[SchedulerRecord], state: Stored[FleetState] | None) -> StoredScheduler:
            record = stored.value
            own = leases[keys.fleet_lease(record.name)], leases[keys.validation_lease(record.name)]
            fleet, validation = (LeaseStatus(one.busy(now), refusals_of(record, refusals.get(one.name))) for one in own)
            inputs = ReconcileInput(now, state_of(record, state), fleet, validation, paused)
            return StoredScheduler(record.name, stored, self.schedulers.load(record), state, *own, inputs)

        results, readable = [], []
        for name, stored in records.items():
            try:
                if isinstance(stored, ExternalError):
                    raise stored
                if isinstance(state := states.get(name), ExternalError):
                    raise state
                readable.append(read(stored, state))
            except Exception as error:
                results.append(_failed(name, error))
        results += self._reconcile_all(readable, cycle_id, dry_run, use_cache=only is None)
        for seen in readable if resync and not dry_run else ():
            self.forwarders.start(seen.loaded.active, resync=True)
        log.debug("cycle ended", schedulers=len(results))
        return {result.name: result for result in sorted(results, key=lambda result: result.name)}

    def _reconcile_all(
        self, schedulers: Sequence[StoredScheduler], cycle: str, dry_run: bool, *, use_cache: bool
    ) -> list[SchedulerResult]:
        """Each namespace is listed once, and its schedulers are reconciled while the other lists arrive."""
        namespaces = group_by(schedulers, lambda seen: seen.loaded.active.namespace)
        names = {namespace: [seen.name for seen in group] for namespace, group in namespaces.items()}
        # The cache keeps only its last read, so a cycle over some schedulers leaves it alone.
        sizes = {one: _rooms_last_listed(group) for one, group in namespaces.items()}
        cached = worth_caching(sizes) if use_cache else []

        def reconcile_one(seen: StoredScheduler) -> SchedulerResult:
            try:
                return self._reconcile(seen, lists[seen.loaded.active.namespace], cycle, dry_run)
            except Exception as error:
                return _failed(seen.name, error)

        with ThreadPoolExecutor(CONCURRENCY) as readers, ThreadPoolExecutor(CONCURRENCY // 2) as planners:
            lists = list_rooms(self.rooms, readers, names, cached)
            return list(planners.map(reconcile_one, (seen for group in namespaces.values() for seen in group)))

    def _reconcile(self, seen: StoredScheduler, listed: RoomList, cycle: str, dry_run: bool) -> SchedulerResult:
        name, now = seen.name, seen.inputs.now
        try:
            pods = listed.result().get(name, [])
            heartbeats = self.heartbeats.of_scheduler(name) if pods else {}
            waiting = self._count_waiting(seen, pods) if seen.loaded.active.service_level else 0
        except ExternalError as error:
            not_granted = isinstance(error, NotGranted)
            record, state = reconcile_without_rooms(
                seen.record.value, seen.inputs.state, _tidy(error), now, not_granted=not_granted
            )
            if not dry_run:
                with suppress(ExternalError):
                    self.writer.write_without_rooms(seen, record, state)
            raise

        rooms = observe_rooms(seen.loaded, pods, heartbeats, now, self.nodes.disrupted() if pods else None)
        result = reconcile(seen.loaded, rooms, dataclasses.replace(seen.inputs, waiting=waiting))
        if dry_run:
            return SchedulerResult(name, result)
        written = self.writer.write(seen, result, pods, cycle)
        if written is WriteResult.CONFLICT:
            log.info("plan dropped: another cycle or an edit was first", scheduler=name)
        elif not result.record.deleted:
            _log(name, result)
            self._request_upkeep(seen.loaded.active, result.rooms, pods, is_due=result.upkeep_due)
        return SchedulerResult(name, result, written=written)

    def _count_waiting(self, seen: StoredScheduler, pods: Sequence[Pod]) -> int:
        now, last_cycle = seen.inputs.now, seen.inputs.state.listed_at if seen.inputs.state else None
        if not (refused := self.refused.recent(seen.name, max(now - LONGEST_WAIT, seen.record.value.created_at))):
            return 0
        allocations = (one for pod in pods for one in allocations_of(pod))
        return rooms_awaited(refused, allocations, seen.loaded.active.max_matches, last_cycle, now)

    def _announce_deleted(self, record: SchedulerRecord) -> None:
        """A deleted scheduler's record stays for a day, and for so long its last events are tried again."""
        with suppress(BadInput):  # its document does not load
            scheduler = self.schedulers.load_active(record)
            self._request_upkeep(scheduler, (), (), deleted=True)
            self.forwarders.start(scheduler, resync=True)

    def _request_upkeep(
        self,
        scheduler: Scheduler,
        rooms: Sequence[Room],
        pods: Sequence[Pod],
        *,
        is_due: bool = False,
        deleted: bool = False,
    ) -> None:
        """If it is due, or listeners lack an event."""
        try:
            if is_due or is_behind(dict(self.announced.each(scheduler.name)), rooms, {pod.name: pod for pod in pods}):
                self.writer.request_upkeep(scheduler, deleted=deleted)
        except ExternalError as error:
            log.warning("upkeep not requested", scheduler=scheduler.name, error=str(error))


def _log(name: str, result: Reconciliation) -> None:
    plan = result.plan
    (log.info if plan.step else log.debug)("scheduler planned", scheduler=name, summary=plan.summary)
    if plan.silence.mass:
        log.error("heartbeats stopped", scheduler=name)
    if plan.phase == "backing-off":
        log.warning("scheduler backing off", scheduler=name, trouble=result.state.status.trouble)


def _failed(name: str, error: Exception) -> SchedulerResult:
    unexpected = not isinstance(error, ExternalError | BadInput)
    log.error("scheduler failed", scheduler=name, error=str(error), exc_info=unexpected)
    return SchedulerResult(name, error=_tidy(error))


def _tidy(error: Exception) -> str:
    return clip(printable(str(error) or type(error).__name__), ERROR_BYTES)
