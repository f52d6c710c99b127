"""Removing a scheduler's rooms: check that each may still go, and that enough others serve."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from podsteward.executors.remove import FreshPod, PodRemover, RemovalOptions
from podsteward.fleet.rooms import RoomPods
from podsteward.model.operation import RemoveRooms
from podsteward.rules.rooms.observe import belongs_to, read_room
from podsteward.rules.rooms.revalidate import block_reason, needs_recount, recount
from podsteward.runtime import clock
from podsteward.store.fleets import FleetRepository
from podsteward.store.heartbeats import HeartbeatRepository
from podsteward.store.operations import OperationRepository
from podsteward.store.schedulers import SchedulerRepository


@dataclass(frozen=True)
class RemoveRoomsExecutor:
    remover: PodRemover
    schedulers: SchedulerRepository
    heartbeats: HeartbeatRepository
    operations: OperationRepository
    fleets: FleetRepository
    rooms: RoomPods

    def execute(self, operation: RemoveRooms) -> None:
        """Rooms are deleted, not evicted: their PDB is there to stop node drains, not their own scheduler."""
        if self.operations.start(operation, clock.now()):
            outcomes = self.remover.remove(operation, RemovalOptions(), partial(self.block_reasons, operation))
            self.operations.finish(operation, outcomes, clock.now())
            self.fleets.note_removals(operation.lease, outcomes, clock.now())

    def block_reasons(self, operation: RemoveRooms, found: Sequence[FreshPod]) -> Mapping[str, str]:
        name = operation.source
        if not (stored := self.schedulers.find(name)):
            return {pod.uid: "its scheduler is not stored" for _, pod in found}
        record, scheduler = stored.value, self.schedulers.load_active(stored.value)
        heartbeats, now = self.heartbeats.of_scheduler(name), clock.now()
        blocked, serving = {}, []
        for target, pod in found:
            room = read_room(scheduler, pod, now, heartbeats)
            if not belongs_to(scheduler, pod):
                blocked[pod.uid] = f"the pod is no longer a room of {name}"
            elif why := block_reason(
                scheduler,
                target,
                room,
                planned_under=operation.version,
                plan_age=now - operation.created_at,
                deleting=bool(record.deletion),
                since=record.since,
                now=now,
            ):
                blocked[pod.uid] = why
            elif needs_recount(target, room):
                serving.append(room)
        if serving and not record.deletion:
            rooms = [read_room(scheduler, pod, now, heartbeats) for pod in self.rooms.list(scheduler.namespace, [name])]
            blocked |= recount(scheduler, serving, rooms, record.since, now, operation.above_use)
        return blocked
