"""Stored records, in the shapes of Maestro's replies."""

from typing import Any

from msgspec.structs import asdict

from podsteward.api import replies
from podsteward.model import room_labels
from podsteward.model.durations import show_time
from podsteward.model.pod import Pod
from podsteward.rules.rooms.allocation import ports_of
from podsteward.rules.rooms.observe import Heartbeat, Room
from podsteward.rules.rooms.state import FleetStatus
from podsteward.rules.rooms.versions import OperationRecord, SchedulerRecord, SchedulerVersion, StoredDocument


def document(record: SchedulerRecord, data: StoredDocument) -> dict[str, Any]:
    return data | {"state": record.state, "createdAt": show_time(record.created_at)}


def summary(record: SchedulerRecord) -> replies.SchedulerSummary:
    given = record.document
    return replies.SchedulerSummary(
        name=record.name,
        game=given["game"],
        state=record.state,
        version=record.active,
        port_range=given["portRange"],
        created_at=show_time(record.created_at),
        max_surge=given["maxSurge"],
        rooms_replicas=given["roomsReplicas"],
        match_allocation=given["matchAllocation"],
    )


def info(record: SchedulerRecord, status: FleetStatus | None) -> replies.SchedulerInfo:
    scaling = record.document["autoscaling"]

    def count(*statuses: str) -> int:
        return status.count(*statuses) if status else 0

    return replies.SchedulerInfo(
        name=record.name,
        game=record.document["game"],
        state=record.state,
        rooms_replicas=record.document["roomsReplicas"],
        autoscaling=scaling
        and replies.AutoscalingInfo(*(scaling[key] for key in ("enabled", "min", "max", "cooldown"))),
        rooms_ready=count("ready"),
        rooms_occupied=count(*room_labels.IN_USE),
        rooms_pending=count("pending", "unready"),
        rooms_terminating=count("terminating"),
        phase=status.phase if status else "",
        trouble=list(status.trouble) if status else [],
        counted_at=show_time(status.cycle_at) if status else None,
    )


def version(entry: SchedulerVersion, active: bool) -> replies.Version:
    return replies.Version(entry.version, active, show_time(entry.created_at))


def operation(scheduler: str, record: OperationRecord) -> replies.Operation:
    return replies.Operation(record.id, record.status, record.kind, None, scheduler, show_time(record.created_at))


def operation_in_full(scheduler: str, record: OperationRecord) -> replies.OperationInFull:
    history = [replies.HistoryEntry(show_time(entry.created_at), entry.event) for entry in record.history]
    return replies.OperationInFull(
        **asdict(operation(scheduler, record)), input=record.input, execution_history=history
    )


def room(judged: Room, pod: Pod, heartbeat: Heartbeat | None) -> replies.Room:
    return replies.Room(
        room_id=judged.name,
        status=judged.shown_status,
        version=judged.version,
        running_matches=judged.matches,
        node=judged.node,
        ports=ports_of(pod),
        validation=judged.validation,
        reason=judged.death.message if judged.death else "",
        created_at=show_time(judged.created_at),
        last_ping_at=show_time(heartbeat.seen_at) if heartbeat else None,
    )
