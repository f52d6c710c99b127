"""Giving a ready room to a matchmaker. The patch carries the resourceVersion that was read, so only one taker wins."""

import re
from collections.abc import Iterator
from datetime import timedelta
from random import Random

from podsteward.api.errors import NoRoomReady
from podsteward.api.replies import Allocation
from podsteward.fleet import schedulers
from podsteward.fleet.rooms import RoomPods
from podsteward.fleet.trigger import trigger_if_drained
from podsteward.model import room_labels
from podsteward.model.errors import BadInput, Conflict, TransientError
from podsteward.model.kinds import PODS
from podsteward.model.meta import Data
from podsteward.model.pod import Pod
from podsteward.rules.rooms.allocation import candidates, is_free, is_held_under, ports_of
from podsteward.rules.rooms.observe import allocation_expired
from podsteward.rules.rooms.patches import ENDINGS, status_patch
from podsteward.runtime import clock
from podsteward.runtime.bootstrap import Invocation
from podsteward.store.heartbeats import HeartbeatRepository
from podsteward.store.records import Records, Stored

ROOMS_PER_TRY = 100  # a lost race shows that the list is old, but a long list is worth a few more tries
LAST_TRY_SECONDS = 10  # of the function's time; the rest is for the event and the health controller
CLAIM_KEPT_FOR = timedelta(days=1)
DROPPED_CLAIM = "podsteward/dropped-claim"
_KEY = re.compile(r"[ -~]{0,200}")
_NOT_FREE = ",".join([*sorted(room_labels.IN_USE), *ENDINGS])


class Claim(Data, frozen=True):
    """The one room that an idempotency key may take, and only while its pod is at this version.

    Repeats all try that same patch. They move the claim only once the pod has changed, when it can no longer succeed.
    """

    room: str
    resource_version: str


def allocate(invocation: Invocation, name: str, idempotency_key: str = "") -> Allocation:
    if not _KEY.fullmatch(idempotency_key):
        raise BadInput("idempotencyKey: must be at most 200 characters of plain ASCII; a match's id or a UUID will do")
    stored = schedulers.get(invocation.stack, name)
    if stored.record.deletion:
        raise Conflict(f"the scheduler {name} is being deleted, and gives out no more rooms")
    return _Allocator(RoomPods(invocation, stored.scheduler), idempotency_key).run()


class _Allocator:
    def __init__(self, rooms: RoomPods, key: str) -> None:
        self._rooms, self._key = rooms, key
        self._stack, self._scheduler = rooms.stack, rooms.scheduler
        self._claims = Records(rooms.stack.table, f"allocation/{rooms.scheduler.name}", Claim)
        self._ready_left: int | None = None

    def run(self) -> Allocation:
        free = self._free_rooms()
        try:
            while True:
                self._check_time()
                if allocation := self._try_with_key(free) if self._key else self._take(next(free, None)):
                    return allocation
        finally:
            if self._ready_left is not None:
                trigger_if_drained(self._stack, self._scheduler, self._ready_left)

    def _try_with_key(self, free: Iterator[Pod]) -> Allocation | None:
        seen = self._claims.get(self._key)
        if seen and (pod := self._rooms.find(seen.value.room)):
            if is_held_under(pod, self._key):
                expired = allocation_expired(self._scheduler, pod, clock.now())  # about to be released, so renew it
                return self._take(pod) if expired else _reply(pod, self._rooms.host(pod))
            if pod.metadata.resource_version == seen.value.resource_version:
                return self._take(pod) if self._is_free(pod) else self._give_up_on(pod)
        pod = next(free, None)
        if pod is None:  # a repeat may just have taken the last room
            return self._take(None) if self._claims.get(self._key) == seen else None
        return self._take(pod) if self._claim(seen, pod) else None

    def _give_up_on(self, pod: Pod) -> Allocation | None:
        """Any change to the pod stops a repeat that is still trying to take it."""
        self._rooms.patch(pod, {"metadata": {"annotations": {DROPPED_CLAIM: pod.metadata.resource_version}}})
        return None

    def _is_free(self, pod: Pod) -> bool:
        heartbeat = HeartbeatRepository(self._stack.table).of_room(self._scheduler.name, pod.name)
        return is_free(self._scheduler, pod, heartbeat, clock.now()) and bool(self._rooms.host(pod))

    def _claim(self, seen: Stored[Claim] | None, pod: Pod) -> bool:
        claim = Claim(pod.name, pod.metadata.resource_version)
        return self._claims.swap(self._key, seen, claim, clock.now() + CLAIM_KEPT_FOR) is not None

    def _take(self, pod: Pod | None) -> Allocation | None:
        """None if someone else was first."""
        if pod is None:
            raise NoRoomReady(f"no room of {self._scheduler.name} is ready; try again in a few seconds")
        host = self._rooms.host(pod)  # before the patch: if this fails, no room is left reserved for nobody
        if not (taken := self._rooms.patch(pod, status_patch("allocated", clock.now(), idempotency_key=self._key))):
            return None
        self._rooms.announce_change(pod, taken)
        return _reply(taken, host)

    def _free_rooms(self) -> Iterator[Pod]:
        """Ends only when a whole list holds no free room."""
        scheduler = self._scheduler
        selector = (
            f"{room_labels.STACK}={self._stack.settings.name},{room_labels.SCHEDULER}={scheduler.name},"
            f"{room_labels.STATUS} notin ({_NOT_FREE})"
        )
        unfit: set[str] = set()
        while True:
            pods = self._rooms.invocation.kubernetes.list(PODS, scheduler.namespace, selector)
            waiting = [pod for pod in candidates(scheduler, pods, clock.now(), Random()) if pod.uid not in unfit]
            self._ready_left, tries = len(waiting), 0
            for pod in waiting:
                self._check_time()
                self._ready_left -= 1
                if not self._is_free(pod):
                    unfit.add(pod.uid)
                    continue
                yield pod
                if (tries := tries + 1) * ROOMS_PER_TRY > len(waiting):
                    break
            if not tries:
                return

    def _check_time(self) -> None:
        if self._rooms.invocation.seconds_left() < LAST_TRY_SECONDS:
            raise TransientError(f"no room of {self._scheduler.name} could be taken in time; try again")


def _reply(pod: Pod, host: str) -> Allocation:
    return Allocation(pod.name, host, ports_of(pod), pod.labels.get(room_labels.VERSION, ""))
