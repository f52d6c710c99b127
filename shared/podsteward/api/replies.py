"""What the routes answer: Maestro's fields, in camelCase and with the empty ones, and a few of our own."""

from typing import Any, Self

from msgspec import UNSET, Struct, UnsetType, convert, structs

from podsteward.fleet.rooms import ListedRoom
from podsteward.model import room_labels
from podsteward.model.durations import show_time
from podsteward.rules.rooms.allocation import OpenPort, ports_of
from podsteward.rules.rooms.labels import decode_labels
from podsteward.rules.rooms.state import FleetStatus
from podsteward.rules.rooms.versions import OperationRecord, SchedulerRecord, StoredDocument


class Reply(Struct, rename="camel"):
    pass


class Error(Reply):
    code: int
    message: str
    details: list[str] = []


class Acknowledgement(Reply):
    success: bool
    message: str = ""


class Handover(Reply):
    allocation_id: str
    metadata: dict[str, Any]


class PingAcknowledgement(Acknowledgement):
    """While an allocation has metadata for the room, `allocation` is the latest, and `allocations` has each."""

    allocation: Handover | UnsetType = UNSET
    allocations: list[Handover] | UnsetType = UNSET


class Address(Reply):
    host: str
    ports: list[OpenPort]
    ipv6_label: str = ""


class Allocation(Reply):
    room_id: str
    host: str
    ports: list[OpenPort]
    version: str
    success: bool = True
    message: str = ""
    allocation_id: str = ""


class RoomSummary(Reply):
    room_id: str
    status: str
    version: str
    running_matches: int
    node: str
    ports: list[OpenPort]
    validation: bool
    reason: str
    created_at: str
    last_ping_at: str | None
    host: str
    sequence: int
    reserved_slots: int
    labels: dict[str, str]

    @classmethod
    def of(cls, listed: ListedRoom, host: str, sequence: int) -> Self:
        room, pod, heartbeat = listed
        return cls(
            room_id=room.name,
            status=room.shown_status,
            version=room.version,
            running_matches=room.matches,
            node=room.node,
            ports=ports_of(pod),
            validation=room.validation,
            reason=room.death.message if room.death else "",
            created_at=show_time(room.created_at),
            last_ping_at=show_time(heartbeat.seen_at) if heartbeat else None,
            host=host,
            sequence=sequence,
            reserved_slots=room.reserved,
            labels=decode_labels(room.labels),
        )


class Rooms(Reply):
    page: int
    page_size: int
    total: int
    rooms: list[RoomSummary]


class OneScheduler(Reply):
    scheduler: dict[str, Any]
    warnings: list[str]


class SchedulerSummary(Reply):
    name: str
    game: str
    state: str
    version: str
    port_range: dict[str, int] | None
    created_at: str
    max_surge: str
    rooms_replicas: int
    match_allocation: dict[str, int]

    @classmethod
    def of(cls, record: SchedulerRecord) -> Self:
        return convert(document(record, record.document) | {"version": record.active}, cls)


class Schedulers(Reply):
    schedulers: list[SchedulerSummary]


class AutoscalingInfo(Reply):
    enabled: bool
    min: int
    max: int
    cooldown: int


class SchedulerInfo(Reply):
    name: str
    game: str
    state: str
    rooms_replicas: int
    autoscaling: AutoscalingInfo | None
    rooms_ready: int
    rooms_occupied: int
    rooms_pending: int
    rooms_terminating: int
    phase: str
    trouble: list[str]
    counted_at: str | None

    @classmethod
    def of(cls, record: SchedulerRecord, status: FleetStatus | None) -> Self:
        count = status.count if status else lambda *_: 0
        counted = {
            "roomsReady": count("ready"),
            "roomsOccupied": count(*room_labels.IN_USE),
            "roomsPending": count("pending", "unready"),
            "roomsTerminating": count("terminating"),
            "phase": status.phase if status else "",
            "trouble": status.trouble if status else [],
            "countedAt": show_time(status.cycle_at) if status else None,
        }
        return convert(document(record, record.document) | counted, cls)


class SchedulersInfo(Reply):
    schedulers: list[SchedulerInfo]


class Version(Reply):
    version: str
    is_active: bool
    created_at: str


class Versions(Reply):
    versions: list[Version]


class ChangeResult(Reply):
    operation_id: str
    version: str
    message: str
    warnings: list[str]


class Operation(Reply):
    id: str
    status: str
    definition_name: str
    lease: None
    scheduler_name: str
    created_at: str

    @classmethod
    def of(cls, scheduler: str, record: OperationRecord) -> Self:
        return cls(record.id, record.status, record.kind, None, scheduler, show_time(record.created_at))


class Operations(Reply):
    page: int
    page_size: int
    total: int
    operations: list[Operation]


class HistoryEntry(Reply):
    created_at: str
    event: str


class OperationInFull(Operation):
    input: dict[str, Any]
    execution_history: list[HistoryEntry]

    @classmethod
    def of(cls, scheduler: str, record: OperationRecord) -> Self:
        history = [HistoryEntry(show_time(entry.created_at), entry.event) for entry in record.history]
        return cls(**structs.asdict(Operation.of(scheduler, record)), input=record.input, execution_history=history)


class OneOperation(Reply):
    operation: OperationInFull


def document(record: SchedulerRecord, data: StoredDocument) -> dict[str, Any]:
    return data | {"state": record.state, "createdAt": show_time(record.created_at)}
