"""The remove executor's work on rooms."""

from collections.abc import Mapping, Sequence

from podsteward.executors.remove import FreshPod, RemovalOptions, remove_targets
from podsteward.fleet.operations import note_finished, note_started
from podsteward.fleet.rooms import list_rooms
from podsteward.fleet.schedulers import load_active
from podsteward.model.operation import Outcome, RemoveRooms
from podsteward.rules.rooms.observe import belongs_to, read_room
from podsteward.rules.rooms.revalidate import block_reason, needs_recount, recount
from podsteward.runtime import clock
from podsteward.runtime.bootstrap import Invocation
from podsteward.store.heartbeats import HeartbeatRepository
from podsteward.store.schedulers import SchedulerRepository


def remove_rooms(invocation: Invocation, operation: RemoveRooms) -> None:
    """Rooms are deleted, not evicted: their PDB is there to stop node drains, not their own scheduler."""
    if note_started(invocation.stack, operation):
        outcomes = remove_targets(invocation, operation, RemovalOptions(), RoomRevalidator(invocation, operation))
        note_finished(invocation.stack, operation, outcomes)


class RoomRevalidator:
    def __init__(self, invocation: Invocation, operation: RemoveRooms) -> None:
        self._invocation = invocation
        self._stack = invocation.stack
        self._operation = operation

    def block_reasons(self, found: Sequence[FreshPod]) -> Mapping[str, str]:
        name = self._operation.source
        if not (stored := SchedulerRepository(self._stack.table).records.get(name)):
            return {pod.uid: "its scheduler is not stored" for _, pod in found}
        record = stored.value
        scheduler = load_active(record)
        heartbeats, now = HeartbeatRepository(self._stack.table).of_scheduler(name), clock.now()
        block_reasons, serving = {}, []
        for target, pod in found:
            room = read_room(scheduler, pod, now, heartbeats)
            if not belongs_to(scheduler, pod):
                block_reasons[pod.uid] = f"the pod is no longer a room of {name}"
            elif why := block_reason(
                scheduler,
                target,
                room,
                planned_under=self._operation.version,
                plan_age=now - self._operation.created_at,
                deleting=bool(record.deletion),
                since=record.since,
                now=now,
            ):
                block_reasons[pod.uid] = why
            elif needs_recount(target, room):
                serving.append(room)
        if serving and not record.deletion:
            pods = list_rooms(self._invocation, scheduler.namespace, [name])
            rooms = [read_room(scheduler, pod, now, heartbeats) for pod in pods]
            block_reasons |= recount(scheduler, serving, rooms, record.since, now)
        return block_reasons

    def note(self, outcomes: Sequence[Outcome]) -> None:
        """Nothing to remember: the next cycle counts the pods."""
