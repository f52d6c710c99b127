"""Which room an allocation gets, where players reach it, and when the health controller should be triggered."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from random import Random
from typing import Any

import msgspec

from podsteward.model.kinds import Node
from podsteward.model.pod import Pod
from podsteward.model.room_reports import noted_report
from podsteward.rules.rooms.labels import RoomSelector
from podsteward.rules.rooms.observe import ENDINGS, Heartbeat, Room, read_room
from podsteward.rules.rooms.scheduler import MAX_MATCHES, BufferPolicy, OccupancyPolicy, Scheduler
from podsteward.rules.rooms.slots import Allocation, recorded_allocations
from podsteward.rules.rooms.state import FleetStatus

MAX_ANNOTATION_BYTES = 255 * 1024  # Kubernetes allows a pod 256 KiB, and an allocation adds less than one, and metadata
# Concurrent backfills all want the fullest room, and only one at a time gets it. So those that keep losing spread out.
LOSSES_TO_ANY_ROOM_IN_USE = 3
LOSSES_TO_ANY_ROOM = 8

_BEST_FIRST = ("ExternalDNS", "ExternalIP", "InternalDNS", "InternalIP")


@dataclass(frozen=True)
class RoomRequest:
    """What a matchmaker asks for."""

    idempotency_key: str = ""
    selectors: Sequence[RoomSelector] = ()  # none means any room
    backfill: bool = False
    metadata: dict[str, Any] = field(default_factory=dict)

    def preference(self, pod: Pod) -> int | None:
        """The position of the first selector that matches."""
        if not self.selectors:
            return 0
        return next((position for position, one in enumerate(self.selectors) if one.matches(pod)), None)


ANY_ROOM = RoomRequest()


def candidates(
    scheduler: Scheduler,
    pods: Iterable[Pod],
    now: datetime,
    random: Random,
    request: RoomRequest = ANY_ROOM,
    losses: int = 0,
    emptiest_nodes: Sequence[str] = (),
) -> list[Pod]:
    """Rooms that look free, best first: by selector, then by version, then the fullest, then on the fullest node.

    Equal ones are shuffled, so that concurrent allocations rarely collide. `losses` counts the request's lost races.
    """
    counted = MAX_MATCHES if losses < LOSSES_TO_ANY_ROOM_IN_USE else 1 if losses < LOSSES_TO_ANY_ROOM else 0
    place = {node: number for number, node in enumerate(reversed(emptiest_nodes), 1)} if counted == MAX_MATCHES else {}
    free = [(room, pod) for pod in pods if _has_space(room := read_room(scheduler, pod, now), pod, request)]
    to_canary = goes_to_canary(scheduler, [room for room, _ in free], random)
    ranked = []
    for room, pod in free:
        if (preference := request.preference(pod)) is not None:
            version = scheduler.is_old(room.version), scheduler.is_canary(room.version) != to_canary
            ranked.append(((preference, version, -min(room.taken_slots, counted), place.get(room.node, 0)), pod))
    random.shuffle(ranked)
    return [pod for _, pod in sorted(ranked, key=lambda entry: entry[0])]


def goes_to_canary(scheduler: Scheduler, free: Sequence[Room], random: Random) -> bool:
    """A canary gets its stated share of the matches. With a number of rooms, each is as likely as any free one."""
    if not (scheduler.stable_version and scheduler.canary and free):
        return False
    if (size := scheduler.canary.rooms).percent:
        return random.random() * 100 < size.amount
    return scheduler.is_canary(random.choice(free).version)


def is_free(
    scheduler: Scheduler, pod: Pod, heartbeat: Heartbeat | None, now: datetime, request: RoomRequest = ANY_ROOM
) -> bool:
    """Whether a candidate is still pinging, has space by its last report too, and can be marked as allocated."""
    room = read_room(scheduler, pod, now, {pod.name: heartbeat} if heartbeat else {})
    if heartbeat and heartbeat.report and heartbeat.report.status in ENDINGS:
        return False
    if room.in_use and not noted_report(pod).in_use:  # once on the pod, its match would confirm this allocation
        return False
    size = sum(len(key) + len(value.encode()) for key, value in pod.annotations.items())
    if size + len(msgspec.json.encode(request.metadata)) > MAX_ANNOTATION_BYTES:
        return False
    return _has_space(room, pod, request) and request.preference(pod) is not None


def held_under(pod: Pod, heartbeat: Heartbeat | None, idempotency_key: str) -> Allocation | None:
    in_use = noted_report(pod).in_use or (heartbeat is not None and heartbeat.in_use)
    allocations = recorded_allocations(pod) if in_use and not pod.terminating and not pod.finished else ()
    return next((one for one in allocations if one.idempotency_key == idempotency_key), None)


def drains_buffer(scheduler: Scheduler, status: FleetStatus | None, ready_left: int) -> bool:
    """Whether half of the rooms that autoscaling keeps free are gone. `status` is from the last cycle."""
    if not scheduler.autoscaling:
        return False
    match scheduler.autoscaling.policy:
        case BufferPolicy(amount):
            buffer = amount
        case OccupancyPolicy(ready_target):
            buffer = math.ceil(status.desired * ready_target) if status else 0
        case _:
            buffer = status.buffer if status else 0
    return ready_left * 2 <= buffer


def _has_space(room: Room, pod: Pod, request: RoomRequest) -> bool:
    if room.validation or not room.live:
        return False
    return room.status == "ready" or (request.backfill and pod.ready and 0 < room.taken_slots < room.max_matches)


class OpenPort(msgspec.Struct, frozen=True):
    name: str
    protocol: str
    port: int


def host_of(node: Node) -> str:
    """Empty if the node has no address."""
    addresses = node.status.addresses
    return next((one.address for kind in _BEST_FIRST for one in addresses if one.type == kind and one.address), "")


def ports_of(pod: Pod) -> list[OpenPort]:
    ports = (port for container in (*pod.spec.containers, *pod.spec.init_containers) for port in container.ports)
    return [OpenPort(port.name, port.protocol, port.host_port) for port in ports if port.host_port]
