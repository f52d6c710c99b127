"""The labels and annotations that record a room's status on its pod."""

from datetime import datetime
from typing import Any

from podsteward.model import room_labels
from podsteward.model.durations import show_time

SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
USED = "podsteward/used"  # stays when the room is free again


def reported_status(pinged: str, running_matches: int, max_matches: int) -> tuple[str, int]:
    """The status and the number of matches that a ping stands for. An occupied room has at least one match."""
    if pinged not in ("ready", "active", "occupied"):
        return pinged, running_matches
    matches = running_matches if pinged == "ready" else max(1, running_matches)
    if max_matches == 1:
        return ("ready", 0) if pinged == "ready" else ("occupied", matches)
    return "ready" if matches == 0 else "active" if matches < max_matches else "occupied", matches


def status_patch(status: str, now: datetime, *, matches: int = 0, idempotency_key: str = "") -> dict[str, Any]:
    """A merge patch. It shields a room in use from both node autoscalers, and lifts the shield from an idle one."""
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
