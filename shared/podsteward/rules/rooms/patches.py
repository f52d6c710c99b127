"""The patches that record a room's status on its pod, for an allocation and for a ping."""

from datetime import datetime
from typing import Any

from podsteward.model import room_labels
from podsteward.model.durations import show_time
from podsteward.model.pod import Pod
from podsteward.model.room_labels import LAST_REPORT, USED
from podsteward.rules.rooms.observe import Report, allocation_expired, reported_status
from podsteward.rules.rooms.scheduler import Scheduler

SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
ENDINGS = ("terminating", "terminated")


def status_patch(status: str, now: datetime, *, matches: int = 0, idempotency_key: str = "") -> dict[str, Any]:
    """A merge patch. Its annotations keep Karpenter and the cluster autoscaler away from a room in use."""
    in_use = status in room_labels.IN_USE
    annotations: dict[str, str | None] = {
        room_labels.STATUS_SINCE: show_time(now),
        room_labels.RUNNING_MATCHES: str(matches) if matches else None,
        SAFE_TO_EVICT: "false" if in_use else "true",
        DO_NOT_DISRUPT: "true" if in_use else None,
    }
    if in_use:
        annotations[USED] = "true"
    if status == "allocated":
        annotations |= {room_labels.ALLOCATED_AT: show_time(now), room_labels.IDEMPOTENCY_KEY: idempotency_key or None}
    elif not in_use:  # the key lasts through the match, so that a late retry finds the same room
        annotations |= {room_labels.ALLOCATED_AT: None, room_labels.IDEMPOTENCY_KEY: None}
    return {"metadata": {"labels": {room_labels.STATUS: status}, "annotations": annotations}}


def later_than(status: str) -> tuple[str, ...]:
    """The statuses from which a room never goes back to this one."""
    return ENDINGS[ENDINGS.index(status) + 1 :] if status in ENDINGS else ENDINGS


def report_patch(
    scheduler: Scheduler, pod: Pod, report: Report, change_id: str, now: datetime
) -> dict[str, Any] | None:
    """The patch for a ping's report, or None if the room has already reported its end.

    A report that changes nothing is still written to the pod. That moves the pod's resourceVersion, so that a delayed
    patch of an earlier ping fails.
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
