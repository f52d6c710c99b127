"""Giving a ready room, or a slot of a room in use, to a matchmaker.

Nothing is given out twice, or removed as it is given out. The patch that records an allocation carries the
resourceVersion that was read, as does the executor's delete, and the API server accepts only the first of them.

One idempotency key never takes two rooms. Before it patches, a request stores a claim under the key: one room, at one
resourceVersion. Every repeat tries that same patch, so at most one succeeds, and the others then find the room held
under their key. A claim moves to another room only after its pod has changed, when the old patch cannot succeed.

Under serviceLevel, a refusal is stored as demand, for the health cycle that it starts.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from random import Random
from typing import NamedTuple
from uuid import uuid4

from podsteward.fleet.events import RoomEvents
from podsteward.fleet.free_rooms import FreeRooms
from podsteward.fleet.rooms import RoomPods
from podsteward.fleet.trigger import HealthTrigger
from podsteward.model.errors import BadInput, Conflict, ExternalError, NoRoomReady, TransientError
from podsteward.model.pod import Pod
from podsteward.model.room_reports import noted_report
from podsteward.rules.rooms.allocation import ANY_ROOM, RoomRequest, fewest_spare, held_under, is_free
from podsteward.rules.rooms.announcements import version_of
from podsteward.rules.rooms.manifests import allocation_patch
from podsteward.rules.rooms.scheduler import Scheduler
from podsteward.rules.rooms.slots import Allocation, allocations_of, handovers_of
from podsteward.rules.rooms.state import FleetStatus
from podsteward.rules.rooms.waiting import RefusedAllocation
from podsteward.runtime import clock
from podsteward.runtime.logging import log
from podsteward.store.allocations import Claim, ClaimRepository, RefusedAllocationRepository
from podsteward.store.fleets import FleetRepository
from podsteward.store.heartbeats import HeartbeatRepository
from podsteward.store.schedulers import SchedulerRepository

ROOMS_PER_TRY = 100  # one room is tried for each 100 that were listed, and then the rooms are listed again
LAST_TRY_SECONDS = 10  # with less of the function's time left, give up; the rest is for the event and the trigger
DROPPED_CLAIM = "podsteward/dropped-claim"

_KEY = re.compile(r"[ -~]{0,200}")


class AllocatedRoom(NamedTuple):
    pod: Pod
    host: str
    allocation: Allocation


@dataclass(frozen=True)
class Allocator:
    schedulers: SchedulerRepository
    heartbeats: HeartbeatRepository
    claims: ClaimRepository
    refused: RefusedAllocationRepository
    fleets: FleetRepository
    rooms: RoomPods
    events: RoomEvents
    trigger: HealthTrigger
    seconds_left: Callable[[], float]

    def allocate(self, name: str, request: RoomRequest = ANY_ROOM) -> AllocatedRoom:
        if not _KEY.fullmatch(request.idempotency_key):
            raise BadInput("idempotencyKey: must be at most 200 characters of plain ASCII; use a match's id or a UUID")
        record = self.schedulers.get(name).value
        if record.deletion:
            raise Conflict(f"the scheduler {name} is being deleted, and gives out no more rooms")
        scheduler = self.schedulers.load_active(record)

        @cache
        def last_status() -> FleetStatus | None:
            try:
                return state.status if (state := self.fleets.state(record)) else None
            except ExternalError as error:  # it only refines the choice of a room
                log.warning("fleet state not read", scheduler=name, error=str(error))
                return None

        search = _Search(self, scheduler, request, last_status)
        is_demand = False
        try:
            room = search.run()
        except NoRoomReady:
            # While rooms are free that the selectors do not want, more of the same would not help.
            is_demand = bool(scheduler.service_level) and not search.has_spare(1)
            raise
        finally:
            if is_demand:
                self._count_refusal(name, request)
            elif scheduler.autoscaling:
                self.trigger.after_allocation(name, search.is_buffer_drained)
        # A repeat does this too, in case the first request got no further than its patch.
        if room.allocation.metadata:
            self.heartbeats.hand_over(name, room.pod.name, handovers_of(scheduler, room.pod), version_of(room.pod))
        return room

    def _count_refusal(self, name: str, request: RoomRequest) -> None:
        try:
            self.refused.add(name, RefusedAllocation(clock.now(), request.idempotency_key, request.backfill))
        except ExternalError as error:  # the answer stays 429, and the retry is counted
            log.warning("refusal not counted", scheduler=name, error=str(error))
        self.trigger.after_refusal(name)


class _Search:
    """A method that returns None has lost a race, and `run` tries again."""

    def __init__(
        self,
        allocator: Allocator,
        scheduler: Scheduler,
        request: RoomRequest,
        last_status: Callable[[], FleetStatus | None],
    ) -> None:
        self._last_status = last_status
        self._listed: FreeRooms | None = None
        self._tried: dict[str, Pod] = {}  # by UID: the rooms that were unfit, or that were to be taken
        self._allocator, self._rooms = allocator, allocator.rooms
        self._scheduler, self._request, self._key = scheduler, request, request.idempotency_key
        self._is_disrupted = cache(self._rooms.is_disrupted)

    def run(self) -> AllocatedRoom:
        free = self._free_rooms()
        while True:
            self._check_time()
            if room := self._take_with_key(free) if self._key else self._take(next(free, None)):
                return room

    def has_spare(self, amount: int) -> bool:
        return self._listed is not None and self._listed.count_spare(amount, without=self._tried) == amount

    def is_buffer_drained(self) -> bool:
        """In doubt it is, since reading on would keep the matchmaker waiting. A repeat lists and drains nothing."""
        if not self._listed:
            return False
        status = self._last_status()
        if status and status.low_water_mark and not self._listed.is_complete:
            empty = (pod for pod in self._tried.values() if not noted_report(pod).in_use)
            if all(pod.name < status.low_water_mark for pod in empty):
                return False
        return not self.has_spare(fewest_spare(self._scheduler, status))

    def _take_with_key(self, free: Iterator[Pod]) -> AllocatedRoom | None:
        claims, name = self._allocator.claims, self._scheduler.name
        seen = claims.get(name, self._key)
        if seen and (pod := self._rooms.find(self._scheduler, seen.value.room)):
            heartbeat = self._allocator.heartbeats.of_room(name, pod.name)
            if held := held_under(pod, heartbeat, self._key):
                expired = held.has_expired(self._scheduler.timeouts.allocation, clock.now())
                if expired and noted_report(pod).in_use:  # it is about to be released, so renew it
                    return self._take(pod)
                return AllocatedRoom(pod, self._rooms.host(pod), held)
            if pod.metadata.resource_version == seen.value.resource_version:
                if self._is_free(pod):
                    return self._take(pod)
                # Any change to the pod stops a repeat that is still trying to take it.
                self._rooms.patch(pod, {"metadata": {"annotations": {DROPPED_CLAIM: pod.metadata.resource_version}}})
                return None
        pod = next(free, None)
        if pod is None:  # a repeat may just have taken the last room
            return self._take(None) if claims.get(name, self._key) == seen else None
        claimed = claims.swap(name, self._key, seen, Claim(pod.name, pod.metadata.resource_version), clock.now())
        return self._take(pod) if claimed else None

    def _is_free(self, pod: Pod) -> bool:
        heartbeat = self._allocator.heartbeats.of_room(self._scheduler.name, pod.name)
        return is_free(self._scheduler, pod, heartbeat, clock.now(), self._request) and bool(self._rooms.host(pod))

    def _take(self, pod: Pod | None) -> AllocatedRoom | None:
        if pod is None:
            wanted = " that matches the selectors" if self._request.selectors else ""
            raise NoRoomReady(f"no room of {self._scheduler.name}{wanted} is ready; try again in a few seconds")
        host = self._rooms.host(pod)  # before the patch: if this fails, no room is left reserved for nobody
        allocation = Allocation(uuid4().hex, clock.now().replace(microsecond=0), self._key, self._request.metadata)
        if not (taken := self._rooms.patch(pod, allocation_patch(pod, allocation))):
            return None
        self._allocator.events.publish_change(self._scheduler, pod, taken)
        return AllocatedRoom(taken, host, allocations_of(taken)[-1])

    def _free_rooms(self) -> Iterator[Pod]:
        """Lists again as often as needed, and ends only when a whole list holds no free room."""
        unfit, losses = set[tuple[str, str]](), 0
        while True:
            listed = FreeRooms(self._rooms, self._scheduler, self._request, clock.now(), self._check_time, Random())
            self._listed, tries = listed, 0
            for pod in self._disrupted_last(listed.best_first(losses, self._last_status)):
                self._check_time()
                self._tried[pod.uid], seen = pod, (pod.uid, pod.metadata.resource_version)
                if seen in unfit or not self._is_free(pod):
                    unfit.add(seen)
                    continue
                yield pod
                tries, losses = tries + 1, losses + 1
                # A room in use may still have slots after a lost race, so it must be read again.
                if tries * ROOMS_PER_TRY >= listed.pods_read or self._request.backfill:
                    break
            if not tries:
                return

    def _disrupted_last(self, pods: Iterable[Pod]) -> Iterator[Pod]:
        """Nodes are read only as far as needed, which is usually one."""
        last = []
        for pod in pods:
            self._check_time()
            if self._is_disrupted(pod.spec.node_name):
                last.append(pod)
            else:
                yield pod
        yield from last

    def _check_time(self) -> None:
        if self._allocator.seconds_left() < LAST_TRY_SECONDS:
            raise TransientError(f"no room of {self._scheduler.name} could be taken in time; try again")
