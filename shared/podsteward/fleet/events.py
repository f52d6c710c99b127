"""Telling the event bus and the forwarders of rooms, so that no event is lost.

An event is first stored, which gives it its number, then sent, and then marked as sent. A ping or an allocation does
that for its own change. All else is done by `catch_up`, which compares the pods with what was last announced: it
announces crashes, expiries and deletions, and whatever a function that failed has left undone.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, Self

import msgspec

from podsteward.clients.aws.dynamodb import Table
from podsteward.clients.aws.eventbridge import EVENT_FORMAT, EventBus
from podsteward.clients.aws.functions import LambdaFunction
from podsteward.clients.aws.session import Aws
from podsteward.clients.deadline import WRAP_UP_SECONDS
from podsteward.clients.kube.connection import CONCURRENCY
from podsteward.fleet.forwarders import Forwarders
from podsteward.fleet.rooms import ListedRoom, RoomPods
from podsteward.model import room_labels
from podsteward.model.errors import ExternalError, TransientError
from podsteward.model.meta import Data, Json
from podsteward.model.pod import Pod
from podsteward.rules.rooms import forwarding
from podsteward.rules.rooms.allocation import ports_of
from podsteward.rules.rooms.announcements import (
    STATUS_CHANGED,
    Announced,
    Announcement,
    RoomDetails,
    RoomState,
    change_fields,
    needs_announcing,
    version_of,
)
from podsteward.rules.rooms.observe import ENDED, Heartbeat, read_room
from podsteward.rules.rooms.scheduler import Scheduler
from podsteward.runtime import clock
from podsteward.runtime.logging import log
from podsteward.runtime.settings import StackSettings
from podsteward.store.announced import AnnouncedRepository, NewEvent

POD_GONE = "its pod is gone"
STORE_ATTEMPTS = 5
BATCH_SIZE = 50
DELETED_REMEMBERED = timedelta(minutes=5)  # longer than a function runs, so that no slow one brings the room back


class _BusEvent(Data, frozen=True, tag="event"):
    kind: str
    detail: Json


class _Unsent(NamedTuple):
    room: str
    sequence: int
    id: str
    body: _BusEvent | forwarding.Call


@dataclass
class CatchUp:
    announced: dict[str, Announced]  # each room's record, as it is afterwards
    listed: Sequence[ListedRoom]
    errors: list[ExternalError] = field(default_factory=list)
    unannounced: set[str] = field(default_factory=set)  # rooms whose state could not be stored, or not in time

    def sequence_of(self, room: str) -> int:
        """The number of the room's listed state, or 0 if that has none."""
        return 0 if room in self.unannounced else self.announced.get(room, Announced()).sequence


@dataclass(frozen=True)
class RoomEvents:
    announced: AnnouncedRepository
    bus: EventBus
    forwarders: Forwarders
    rooms: RoomPods
    seconds_left: Callable[[], float]

    @classmethod
    def of(cls, settings: StackSettings, aws: Aws, rooms: RoomPods, seconds_left: Callable[[], float]) -> Self:
        table, bus = Table(aws, settings.table), EventBus(aws, settings.event_bus)
        forwarders = Forwarders(table, LambdaFunction(aws, settings.forwarder_function))
        return cls(AnnouncedRepository(table), bus, forwarders, rooms, seconds_left)

    def publish_change(
        self, scheduler: Scheduler, before: Pod | None, after: Pod, heartbeat: Heartbeat | None = None
    ) -> None:
        """After a patch. It never fails, since `catch_up` does what is left. Validation rooms have no events."""
        if room_labels.VALIDATION in after.labels:
            return
        now = clock.now()
        changes = [ListedRoom(read_room(scheduler, after, now), after, heartbeat)]
        if (death := changes[0].room.death) and death.code != ENDED:
            return  # only a cycle can judge that, since a room in use may outlive a broken sidecar
        # If the state before was never announced, this is the last chance.
        if before and (room := read_room(scheduler, before, now)).serving:
            is_same = RoomState.of(room, before) == RoomState.of(changes[0].room, after)
            changes = changes if is_same else [ListedRoom(room, before), *changes]
        try:
            stored = self._store_changes(scheduler, changes)
        except ExternalError as error:
            log.warning("event delayed", scheduler=scheduler.name, room=after.name, error=str(error))
        else:
            self._send(scheduler, {after.name: stored})

    def publish(self, scheduler: Scheduler, kind: str, pod: Pod, fields: Mapping[str, Any]) -> None:
        """An event that the room itself has sent. Raises if it could not be stored."""
        if room_labels.VALIDATION not in pod.labels:
            details = self._details(scheduler, pod)
            event = self._event(scheduler, kind, details, fields, forwarding.call_for_event(details, kind, fields))
            if stored := self.announced.add(scheduler.name, pod.name, event):
                self._send(scheduler, {pod.name: stored})

    def catch_up(
        self, scheduler: Scheduler, list_rooms: Callable[[], Sequence[ListedRoom]], why_gone: str = POD_GONE
    ) -> CatchUp:
        """Announce each room that differs from its last announcement, and send all that is unsent."""
        # The records are read before the pods. So while a record is unchanged, the pod's state is the newer one.
        result = CatchUp(dict(self.announced.each(scheduler.name)), list_rooms())
        send_errors = self._send(scheduler, result.announced)
        due = self._announcements_due(scheduler, result, why_gone)
        with ThreadPoolExecutor(CONCURRENCY) as pool:
            while self.seconds_left() >= WRAP_UP_SECONDS and (batch := dict(islice(due, BATCH_SIZE))):
                stored: dict[str, Announced] = {}
                for room, future in [(room, pool.submit(store)) for room, store in batch.items()]:
                    try:
                        stored |= {room: record} if (record := future.result()) else {}
                    except ExternalError as error:
                        result.errors.append(error)
                        result.unannounced.add(room)
                result.announced = result.announced | stored
                send_errors = send_errors or self._send(scheduler, stored)  # a bus that is down costs one time-out
        result.errors += send_errors
        result.unannounced |= {room for room, _ in due}
        return result

    def forget_deleted(self, scheduler: str, result: CatchUp) -> None:
        before, present = clock.now() - DELETED_REMEMBERED, {one.room.name for one in result.listed}
        for room in result.announced.keys() - present:
            if self.seconds_left() >= WRAP_UP_SECONDS:
                self.announced.forget_deleted(scheduler, room, result.announced[room], before)

    def _announcements_due(
        self, scheduler: Scheduler, result: CatchUp, why_gone: str
    ) -> Iterator[tuple[str, Callable[[], Announced | None]]]:
        present = {one.room.name: one for one in result.listed}
        for name, seen in result.announced.items():
            if seen.last and seen.is_present and name not in present:
                gone = msgspec.structs.replace(seen.last, state=seen.last.state.once_deleted(), time=clock.now())
                yield name, partial(self._store, scheduler, seen, gone, why_gone, None)
        for name, listed in present.items():
            seen = result.announced.get(name, Announced())
            if needs_announcing(seen, listed.room, listed.pod):
                yield name, partial(self._store_change, scheduler, seen, listed)

    def _store_changes(self, scheduler: Scheduler, changes: Sequence[ListedRoom]) -> Announced:
        """One room's changes, oldest first. Returns its record, with only these as unsent."""
        name, unsent = changes[0].room.name, dict[str, tuple[int, str]]()
        seen = self.announced.get(scheduler.name, name)
        for change in changes:
            room, pod = change.room, change.pod
            for _ in range(STORE_ATTEMPTS):
                if (seen.last and seen.last.overtakes(pod)) or not needs_announcing(seen, room, pod):
                    break
                if stored := self._store_change(scheduler, seen, change):
                    seen, unsent = stored, unsent | dict(stored.unsent)
                    break
                seen = self.announced.get(scheduler.name, name)
            else:
                raise TransientError(f"the record of the room {name} keeps changing")
        return seen._replace(unsent=unsent)

    def _store_change(self, scheduler: Scheduler, seen: Announced, change: ListedRoom) -> Announced | None:
        room, pod, heartbeat = change
        announcement = Announcement(
            RoomState.of(room, pod), self._details(scheduler, pod), clock.now(), version_of(pod)
        )
        reason = room.death.message if room.death else "its pod is being deleted" if room.leaving else ""
        return self._store(scheduler, seen, announcement, reason, heartbeat)

    def _store(
        self, scheduler: Scheduler, seen: Announced, new: Announcement, reason: str, heartbeat: Heartbeat | None
    ) -> Announced | None:
        state, room, before = new.state, new.details, seen.last.state if seen.last else None
        fields = change_fields(state, before, reason, forwarding.metadata_of(heartbeat))
        to_forward = forwarding.call_for_change(room, state, before, heartbeat)
        event = self._event(scheduler, STATUS_CHANGED, room, fields, to_forward)
        if stored := self.announced.add(scheduler.name, room.room_id, event, (seen, new)):
            log.info(
                "room changed", scheduler=scheduler.name, room=room.room_id, status=state.status, matches=state.matches
            )
        return stored

    def _details(self, scheduler: Scheduler, pod: Pod) -> RoomDetails:
        version, host = pod.labels.get(room_labels.VERSION, ""), self.rooms.host(pod)
        return RoomDetails(scheduler.game, scheduler.name, version, pod.name, host, tuple(ports_of(pod)))

    def _event(
        self,
        scheduler: Scheduler,
        kind: str,
        room: RoomDetails,
        fields: Mapping[str, Any],
        to_forward: forwarding.Call | None,
    ) -> NewEvent:
        to_forward = to_forward if self.forwarders.serves(scheduler) else None
        bodies = (_BusEvent(kind, {"formatVersion": EVENT_FORMAT, **msgspec.to_builtins(room), **fields}), to_forward)
        encoded = [msgspec.json.encode(body).decode() for body in bodies if body]
        return NewEvent(encoded, to_forward is not None and to_forward.has_status)

    def _send(self, scheduler: Scheduler, records: Mapping[str, Announced]) -> list[ExternalError]:
        """The bus and the forwarders fail apart. What has failed stays unsent, and the errors are returned."""
        errors, in_order = [], _in_order(records)
        for kind, send in (forwarding.Call, self._to_forwarders), (_BusEvent, self._to_bus):
            waiting = [one for one in in_order if isinstance(one.body, kind)]
            try:
                while waiting:
                    batch, waiting = waiting[:BATCH_SIZE], waiting[BATCH_SIZE:]
                    send(scheduler, batch)
                    self._mark_sent(scheduler, batch)
                    waiting = waiting if self.seconds_left() >= WRAP_UP_SECONDS else []
            except ExternalError as error:
                log.warning("event delayed", scheduler=scheduler.name, room=batch[0].room, error=str(error))
                errors.append(error)
        return errors

    def _to_forwarders(self, scheduler: Scheduler, batch: Sequence[_Unsent]) -> None:
        self.forwarders.hand_over(
            scheduler, [(one.sequence, one.body) for one in batch if isinstance(one.body, forwarding.Call)]
        )

    def _to_bus(self, _: Scheduler, batch: Sequence[_Unsent]) -> None:
        events = ((one.body, one.sequence) for one in batch if isinstance(one.body, _BusEvent))
        self.bus.put_all([(event.kind, event.detail | {"sequence": sequence}) for event, sequence in events])

    def _mark_sent(self, scheduler: Scheduler, batch: Sequence[_Unsent]) -> None:
        ids = defaultdict(list)
        for one in batch:
            ids[one.room].append(one.id)
        with ThreadPoolExecutor(CONCURRENCY) as pool:
            list(pool.map(partial(self.announced.mark_sent, scheduler.name), ids, ids.values()))


def _in_order(records: Mapping[str, Announced]) -> list[_Unsent]:
    return [
        _Unsent(room, sequence, event_id, msgspec.json.decode(body, type=_BusEvent | forwarding.Call))
        for room, record in records.items()
        for event_id, (sequence, body) in sorted(record.unsent.items(), key=lambda entry: entry[1])
    ]
