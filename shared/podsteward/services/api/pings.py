"""A ping: one write if it changes nothing; otherwise recorded first, and then put on the pod."""

from collections.abc import Mapping
from typing import Any

from podsteward.adapters.heartbeats import Heartbeats
from podsteward.model.errors import Fault, PassingFault
from podsteward.rooms.errors import Conflict, NotFound
from podsteward.rooms.reports import report_patch
from podsteward.rooms.room import Report
from podsteward.services import clock
from podsteward.services.api.inputs import Ping
from podsteward.services.api.replies import Acknowledgement
from podsteward.services.api.room_pods import RoomPods
from podsteward.services.logs import log
from podsteward.services.rooms import schedulers
from podsteward.services.stack import Invocation

PATCH_ATTEMPTS = 5
TOO_LATE = "the room has reported its end, and cannot go back"


def take_ping(invocation: Invocation, scheduler: str, room: str, ping: Ping) -> Acknowledgement:
    heartbeats, report, now = Heartbeats(invocation.stack.table), Report(ping.status, ping.running_matches), clock.now()
    if heartbeats.beat(scheduler, room, report, now):
        return Acknowledgement(True)
    if not (change_id := heartbeats.begin_change(scheduler, room, report, now)):
        return Acknowledgement(False, TOO_LATE)
    try:
        rooms = RoomPods(invocation, schedulers.get(invocation.stack, scheduler).scheduler)
        apply_report(rooms, room, report, change_id, ping.metadata)
    except (NotFound, Conflict) as refusal:
        return Acknowledgement(False, str(refusal))
    except Fault as fault:
        log.warning("report not applied", scheduler=scheduler, room=room, status=report.status, error=str(fault))
        return Acknowledgement(False, "the report is recorded, but not on the pod yet; it will be tried again")
    return Acknowledgement(True)


def apply_report(
    rooms: RoomPods, room: str, report: Report, change_id: str, metadata: Mapping[str, Any] | None = None
) -> None:
    """Put a recorded report on its pod, unless a later one has taken its place."""
    heartbeats, scheduler = Heartbeats(rooms.stack.table), rooms.scheduler
    for _ in range(PATCH_ATTEMPTS):
        # In this order: a later report that we miss here changes the pod after we read it, or is put on after ours.
        pod = rooms.get(room)
        if not heartbeats.is_latest(scheduler.name, room, change_id):
            return
        if not (change := report_patch(scheduler, pod, report, change_id, clock.now())):
            raise Conflict(TOO_LATE)
        if pod.terminating and report.status in ("ready", "occupied"):
            raise Conflict("the room is being removed")
        if patched := rooms.patch(pod, change):
            try:
                heartbeats.finish_change(scheduler.name, room, change_id)
            finally:
                rooms.announce_change(pod, patched, metadata)
            return
    raise PassingFault(f"the pod {scheduler.namespace}/{room} keeps changing")
