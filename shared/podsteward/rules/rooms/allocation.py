"""Which room an allocation gets, where players reach it, and when the health controller should be triggered."""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from operator import attrgetter
from random import Random
from typing import Any, NamedTuple

import msgspec

from podsteward.model import room_labels
from podsteward.model.kinds import Node
from podsteward.model.pod import Pod
from podsteward.model.room_reports import noted_report
from podsteward.model.selectors import Requirement
from podsteward.rules.rooms.labels import RoomSelector
from podsteward.rules.rooms.observe import ENDINGS, Heartbeat, Room, read_room
from podsteward.rules.rooms.scheduler import MAX_MATCHES, BufferPolicy, OccupancyPolicy, Scheduler
from podsteward.rules.rooms.slots import Allocation, recorded_allocations
from podsteward.rules.rooms.state import FleetStatus

MAX_ANNOTATION_BYTES = 255 * 1024  # Kubernetes allows a pod 256 KiB, and an allocation adds less than one, and metadata
# Concurrent backfills all want the fullest room, and only one at a time gets it. So those that keep losing spread out.
LOSSES_TO_ANY_ROOM_IN_USE = 3
LOSSES_TO_ANY_ROOM = 8

_PREFERRED, _OTHER, _OLD = range(3)  # versions; the other is the side of a canary that this request does not go to
_IN_USE = Requirement(room_labels.STATUS, "In", tuple(sorted(room_labels.IN_USE)))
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


class Rank(NamedTuple):
    """The lowest is given first."""

    selector: int
    version: int
    fullness: int  # the slots that are taken, negated
    node: int


class Candidate(NamedTuple):
    rank: Rank
    pod: Pod


class Tier(NamedTuple):
    """The rooms that rank before `end`, and are in no earlier tier."""

    end: Rank
    best: Rank  # a room with this rank is given without a look at the rest
    labels: str  # a label selector that all of them match


@dataclass(frozen=True)
class Ranking:
    """The order in which one request wants rooms: by selector, by version, the fullest, and on the fullest node."""

    scheduler: Scheduler
    now: datetime
    request: RoomRequest = ANY_ROOM
    to_canary: bool = False
    losses: int = 0  # the request's lost races
    emptiest_nodes: Sequence[str] = ()

    def candidates(self, pods: Iterable[Pod]) -> list[Candidate]:
        """Those that match, and look free."""
        found = []
        for pod in pods:
            if (selector := self.request.preference(pod)) is None:
                continue
            if _has_space(room := read_room(self.scheduler, pod, self.now), pod, self.request):
                fullness, node = -min(room.taken_slots, self._slots_counted), self._places.get(room.node, 0)
                found.append(Candidate(Rank(selector, self._version_rank(room.version), fullness, node), pod))
        return found

    def tiers(self, versions: Collection[str]) -> Iterator[Tier]:
        """Best first, for rooms of these versions. The last tier has any room that the others have missed."""
        fullest = -min(max(1, self.scheduler.max_matches - 1), self._slots_counted)
        selectors = self.request.selectors or [RoomSelector()]
        for position, selector in enumerate(selectors):
            matching = {one: self._version_rank(one) for one in versions if selector.matches_version(one)}
            for rank in sorted(set(matching.values())):
                parts = selector.for_api_server()
                if unwanted := sorted(one for one in versions if one and matching.get(one) != rank):
                    parts.append(Requirement(room_labels.VERSION, "NotIn", tuple(unwanted)))
                if self.request.backfill and fullest:
                    in_use = ",".join(map(str, [*parts, _IN_USE]))
                    yield Tier(Rank(position, rank, 0, 0), Rank(position, rank, fullest, 1), in_use)
                # These labels keep rooms in use, or one that gets its first match between the two lists is in neither.
                yield Tier(Rank(position, rank, 1, 0), Rank(position, rank, 0, 1), ",".join(map(str, parts)))
        yield Tier(Rank(len(selectors), 0, 0, 0), Rank(0, 0, -MAX_MATCHES, 0), "")

    def _version_rank(self, version: str) -> int:
        if self.scheduler.is_old(version):
            return _OLD
        return _PREFERRED if self.scheduler.is_canary(version) == self.to_canary else _OTHER

    @cached_property
    def _slots_counted(self) -> int:
        if self.losses < LOSSES_TO_ANY_ROOM_IN_USE:
            return MAX_MATCHES
        return 1 if self.losses < LOSSES_TO_ANY_ROOM else 0

    @cached_property
    def _places(self) -> dict[str, int]:
        nodes = self.emptiest_nodes if self.losses < LOSSES_TO_ANY_ROOM_IN_USE else ()
        return {node: number for number, node in enumerate(reversed(nodes), 1)}


def best_first(candidates: Sequence[Candidate], random: Random) -> list[Pod]:
    """Equal ones are shuffled, so that concurrent allocations rarely collide."""
    return [one.pod for one in sorted(random.sample(candidates, len(candidates)), key=attrgetter("rank"))]


def free_versions(scheduler: Scheduler, pods: Iterable[Pod], now: datetime, request: RoomRequest) -> list[str]:
    """The version of each room that looks free, whatever the selectors say."""
    return [room.version for pod in pods if _has_space(room := read_room(scheduler, pod, now), pod, request)]


def goes_to_canary(scheduler: Scheduler, free: Sequence[str], random: Random) -> bool:
    """A canary gets its stated share of the matches. With a number of rooms, each is as likely as any free one.

    `free` has the version of each free room.
    """
    if not (scheduler.stable_version and scheduler.canary):
        return False
    if (size := scheduler.canary.rooms).percent:
        return random.random() * 100 < size.amount
    return bool(free) and scheduler.is_canary(random.choice(free))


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


def is_spare(scheduler: Scheduler, pod: Pod, now: datetime) -> bool:
    """Whether it counts towards the rooms that autoscaling keeps free."""
    room = read_room(scheduler, pod, now)
    return _has_space(room, pod, ANY_ROOM) and not scheduler.is_canary(room.version)


def fewest_spare(scheduler: Scheduler, status: FleetStatus | None) -> int:
    """With fewer spare rooms, half of those that autoscaling keeps free are gone. `status` is from the last cycle."""
    if not scheduler.autoscaling:
        return 0
    match scheduler.autoscaling.policy:
        case BufferPolicy(amount):
            buffer = amount
        case OccupancyPolicy(ready_target):
            buffer = math.ceil(status.desired * ready_target) if status else 0
        case _:
            buffer = status.buffer if status else 0
    return buffer // 2 + 1


def low_water_mark(scheduler: Scheduler, status: FleetStatus, live: Iterable[Room]) -> str:
    """The last name from which on there are still `fewest_spare` ready rooms. Empty if there are fewer in all.

    Pods are listed by name, so a large fleet's first names are given first. An allocation that takes a room before the
    mark leaves enough, and need not count them. With a buffer of 4 and the rooms a, b, c, d and e, the mark is c.
    """
    if not (fewest := fewest_spare(scheduler, status)):
        return ""
    names = sorted(room.name for room in live if room.status == "ready")
    return names[-fewest] if len(names) >= fewest else ""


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
