"""A ping: one write if it changes nothing; otherwise recorded first, and then put on the pod."""

from collections.abc import Mapping
from typing import Any

from podsteward.fleet.rooms import RoomPods
from podsteward.model.errors import Conflict, TransientError
from podsteward.rules.rooms.observe import Report
from podsteward.rules.rooms.patches import report_patch
from podsteward.runtime import clock
from podsteward.store.heartbeats import HeartbeatRepository

PATCH_ATTEMPTS = 5
TOO_LATE = "the room has reported its end, and cannot go back"


def apply_report(
    rooms: RoomPods, room: str, report: Report, change_id: str, metadata: Mapping[str, Any] | None = None
) -> None:
    """Put a recorded report on its pod, unless a later one has taken its place."""
    heartbeats, scheduler = HeartbeatRepository(rooms.stack.table), rooms.scheduler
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
    raise TransientError(f"the pod {scheduler.namespace}/{room} keeps changing")
