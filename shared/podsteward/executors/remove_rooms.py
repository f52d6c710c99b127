"""The remove executor's work on rooms."""

from collections.abc import Mapping, Sequence

from podsteward.executors.remove import Found, Method, remove_targets
from podsteward.fleet.operations import note_finished, note_started
from podsteward.fleet.rooms import list_rooms
from podsteward.fleet.schedulers import load_active
from podsteward.model.operation import Outcome, RemoveRooms
from podsteward.rules.rooms.observe import belongs_to, read_room
from podsteward.rules.rooms.revalidate import needs_recount, objection, recount
from podsteward.runtime import clock
from podsteward.runtime.bootstrap import Invocation
from podsteward.store.heartbeats import Heartbeats
from podsteward.store.schedulers import SchedulerStore


def remove_rooms(invocation: Invocation, operation: RemoveRooms) -> None:
    """Rooms are deleted, not evicted: their PDB is there to stop node drains, not their own scheduler."""
    if note_started(invocation.stack, operation):
        outcomes = remove_targets(invocation, operation, Method(), _RoomCheck(invocation, operation))
        note_finished(invocation.stack, operation, outcomes)


class _RoomCheck:
    def __init__(self, invocation: Invocation, operation: RemoveRooms) -> None:
        self._invocation = invocation
        self._stack = invocation.stack
        self._operation = operation

    def objections(self, found: Sequence[Found]) -> Mapping[str, str]:
        name = self._operation.source
        if not (stored := SchedulerStore(self._stack.table).ledgers.get(name)):
            return {pod.uid: "its scheduler is not stored" for _, pod in found}
        ledger = stored.value
        scheduler = load_active(ledger)
        heartbeats, now = Heartbeats(self._stack.table).of_scheduler(name), clock.now()
        objections, serving = {}, []
        for target, pod in found:
            room = read_room(scheduler, pod, now, heartbeats)
            if not belongs_to(scheduler, pod):
                objections[pod.uid] = f"the pod is no longer a room of {name}"
            elif why := objection(
                scheduler,
                target,
                room,
                planned_under=self._operation.version,
                plan_age=now - self._operation.created_at,
                deleting=bool(ledger.deletion),
                since=ledger.since,
                now=now,
            ):
                objections[pod.uid] = why
            elif needs_recount(target, room):
                serving.append(room)
        if serving and not ledger.deletion:
            pods = list_rooms(self._invocation, scheduler.namespace, [name])
            rooms = [read_room(scheduler, pod, now, heartbeats) for pod in pods]
            objections |= recount(scheduler, serving, rooms, ledger.since, now)
        return objections

    def note(self, outcomes: Sequence[Outcome]) -> None:
        """Nothing to remember: the next cycle counts the pods."""
