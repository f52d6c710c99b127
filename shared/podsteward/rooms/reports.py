"""What a ping's report does to its pod."""

from datetime import datetime
from typing import Any

from podsteward.model import room_labels
from podsteward.model.pod import Pod
from podsteward.rooms.room import Report, allocation_expired
from podsteward.rooms.scheduler import Scheduler
from podsteward.rooms.status_patch import reported_status, status_patch

LAST_REPORT = "podsteward/last-report"
ENDINGS = ("terminating", "terminated")


def later_than(status: str) -> tuple[str, ...]:
    """The statuses from which a room never goes back to this one."""
    return ENDINGS[ENDINGS.index(status) + 1 :] if status in ENDINGS else ENDINGS


def report_patch(
    scheduler: Scheduler, pod: Pod, report: Report, change_id: str, now: datetime
) -> dict[str, Any] | None:
    """None if the report comes too late.

    Even a report that the pod already shows is stamped on it. That moves the pod's resourceVersion, so that the patch
    of an earlier ping, still on its way, fails.
    """
    label = pod.labels.get(room_labels.STATUS, "")
    if label in later_than(report.status):
        return None
    status, matches = reported_status(*report, scheduler.max_matches)
    reserved = label == "allocated" and status == "ready" and not allocation_expired(scheduler, pod, now)
    same_matches = pod.annotations.get(room_labels.RUNNING_MATCHES, "0") == str(matches)
    stamp = {LAST_REPORT: change_id}
    if reserved or (status == label and (same_matches or status in ENDINGS)):
        return {"metadata": {"annotations": stamp}}
    patch = status_patch(status, now, matches=matches)
    patch["metadata"]["annotations"] |= stamp
    return patch
