"""What the routes answer: Maestro's fields, in camelCase and with the empty ones, and a few of our own."""

from typing import Any

import msgspec

from podsteward.rules.rooms.allocation import OpenPort


class Reply(msgspec.Struct, rename="camel"):
    pass


class Error(Reply):
    code: int
    message: str
    details: list[str] = []


class Done(Reply):
    pass


class Acknowledgement(Reply):
    success: bool
    message: str = ""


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


class Room(Reply):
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


class Rooms(Reply):
    page: int
    page_size: int
    total: int
    rooms: list[Room]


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


class SchedulersInfo(Reply):
    schedulers: list[SchedulerInfo]


class Version(Reply):
    version: str
    is_active: bool
    created_at: str


class Versions(Reply):
    versions: list[Version]


class Started(Reply):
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


class OneOperation(Reply):
    operation: OperationInFull
