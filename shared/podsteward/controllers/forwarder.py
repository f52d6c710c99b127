"""The forwarder function: it sends each of a scheduler's forwarders the calls that wait in its outbox.

Each event starts it, and so does each health tick, which also asks for a resync of every room. Maestro's messages have
no number by which a forwarder could drop a stale one, so the order is kept here. One invocation at a time sends to a
forwarder, it sends a room's calls one after another, and it sends an old status only if the latest follows it.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import islice, takewhile
from typing import TypeVar

from msgspec.structs import replace

from podsteward.clients.aws.dynamodb import Table
from podsteward.clients.forwarder import ForwarderClient
from podsteward.documents.events import ForwarderEvent
from podsteward.model.channels import ERROR_BYTES
from podsteward.model.errors import ExternalError, TransientError
from podsteward.model.snapshot import group_by
from podsteward.model.text import clip, count
from podsteward.rules.rooms.announcements import Announced
from podsteward.rules.rooms.forwarding import Call, Method, message_of, resync_call
from podsteward.rules.rooms.observe import Heartbeat
from podsteward.rules.rooms.scheduler import Forwarder
from podsteward.runtime import clock
from podsteward.runtime.logging import log
from podsteward.runtime.metrics import Metrics
from podsteward.runtime.replies import Reply, answer
from podsteward.store.announced import AnnouncedRepository
from podsteward.store.forwarders import PAGE_SIZE, ForwarderRepository, ForwarderState, WaitingCall
from podsteward.store.heartbeats import HeartbeatRepository
from podsteward.store.schedulers import SchedulerRepository

FORWARDERS_AT_ONCE = 20
ROOMS_AT_ONCE = 10
MARGIN_SECONDS = 8  # beside the forwarder's own time-out
RESYNC_OVERDUE = timedelta(minutes=2)  # a busy forwarder is seldom free when the tick comes
REFUSED_WAITS = timedelta(minutes=1)  # or until the next tick
REFUSED_RETRIED_FOR = timedelta(minutes=15)
T = TypeVar("T")


@dataclass(frozen=True)
class ForwarderController:
    table: Table
    schedulers: SchedulerRepository
    announced: AnnouncedRepository
    heartbeats: HeartbeatRepository
    hosts: tuple[str, ...]
    metrics: Metrics
    seconds_left: Callable[[], float]

    def handle(self, event: object) -> Reply:
        return answer(event, ForwarderEvent, self._run)

    def _run(self, event: ForwarderEvent) -> Reply:
        record = self.schedulers.get(event.scheduler, even_deleted=True).value
        senders = [_Sender(self, record.name, one) for one in self.schedulers.load_active(record).forwarders]
        with ThreadPoolExecutor(FORWARDERS_AT_ONCE) as pool:
            list(pool.map(lambda sender: sender.run(resync=event.resync), senders))
        failing = sum(bool(sender.error) for sender in senders)
        self.metrics.emit({"FailingForwarders": failing})
        return {
            "summary": f"Sent {count(sum(one.sent for one in senders), 'call')}; {count(failing, 'forwarder')} failed.",
            "forwarders": [
                {"name": one.forwarder.name, "sent": one.sent, "error": one.error or None} for one in senders
            ],
        }


class _Sender:
    """One forwarder, in one invocation."""

    def __init__(self, controller: ForwarderController, scheduler: str, forwarder: Forwarder) -> None:
        self.forwarder, self.sent, self.error = forwarder, 0, ""
        self._controller, self._scheduler = controller, scheduler
        self._repository = ForwarderRepository(controller.table, scheduler, forwarder.name)
        self._is_down = False
        self._unanswered = set[Method]()  # one handler may hang while the others work, so only its calls wait

    def run(self, *, resync: bool) -> None:
        try:
            # A call that arrives just before the forwarder is let go starts an invocation that finds it taken.
            while self._may_go_on() and (resync or self._has_calls_due()) and self._take_turn(resync):
                resync = False
        except ExternalError as error:  # the table's; the other forwarders go on
            self.error = str(error)
        if self.error:
            log.error("forwarder failed", scheduler=self._scheduler, forwarder=self.forwarder.name, error=self.error)

    def _has_calls_due(self) -> bool:
        return next(self._waiting(clock.now(), until=clock.now()), None) is not None

    def _waiting(self, now: datetime, until: datetime) -> Iterator[WaitingCall]:
        in_time = takewhile(lambda _: self._may_go_on(), self._repository.waiting(now, until))
        return (one for one in in_time if one.call.method not in self._unanswered)

    def _may_go_on(self) -> bool:
        seconds = MARGIN_SECONDS + self.forwarder.timeout.total_seconds()
        return not self._is_down and self._controller.seconds_left() > seconds

    def _take_turn(self, resync: bool) -> bool:
        """False if another invocation is sending."""
        now, seen = clock.now(), self._repository.state()
        state = seen.value if seen else ForwarderState(resynced_at=now)
        if state.is_sending(now):
            return False
        resync = resync or now - (state.resynced_at or now) > RESYNC_OVERDUE
        until = now + timedelta(seconds=self._controller.seconds_left())
        if not (claim := self._repository.swap_state(seen, replace(state, sending_until=until), now)):
            return False
        try:
            with ForwarderClient(self.forwarder, self._controller.hosts) as client:
                self._send_waiting(client, refused_too=resync)
                if resync:
                    self._resync(client)
        except ExternalError as error:
            self.error, self._is_down = str(error), True
        error_text = clip(self.error, ERROR_BYTES) or ("" if resync or self.sent else state.error)
        after = ForwarderState(
            sent_at=now if self.sent else state.sent_at,
            error=error_text,
            failing_since=(state.failing_since or now) if error_text else None,
            resynced_at=now if resync else state.resynced_at,
        )
        self._repository.swap_state(claim, after, now)
        return True

    def _send_waiting(self, client: ForwarderClient, *, refused_too: bool = False) -> None:
        now = clock.now()
        # Calls that are refused in this pass become due a second after `until`, and so are not met again in it.
        for page in self._pages(self._waiting(now, until=now + REFUSED_WAITS if refused_too else now)):
            by_room = group_by(sorted(page, key=lambda one: one.sequence), lambda one: one.call.room.room_id)
            records = self._controller.announced.get_all(self._scheduler, by_room)
            stale = [one for room, calls in by_room.items() for one in _overtaken(calls, records.get(room))]
            fresh = [[one for one in calls if one not in stale] for calls in by_room.values()]
            with ThreadPoolExecutor(ROOMS_AT_ONCE) as pool:
                results = [
                    pair for pairs in pool.map(lambda calls: self._send_in_turn(client, calls), fresh) for pair in pairs
                ]
            # A refused call goes to the back, so that it holds up no other.
            again = [
                replace(one, due=now + REFUSED_WAITS + timedelta(seconds=1), refused_since=one.refused_since or now)
                for one, taken in results
                if not taken and now - (one.refused_since or now) < REFUSED_RETRIED_FOR
            ]
            self._repository.add(again, now)
            kept = {one.key for one in again}
            self._repository.remove(one for one in (*stale, *(one for one, _ in results)) if one.key not in kept)

    def _send_in_turn(self, client: ForwarderClient, calls: Sequence[WaitingCall]) -> list[tuple[WaitingCall, bool]]:
        """The calls that the forwarder has answered, and whether it took each."""
        answers = ((one, self._send(client, one.call)) for one in calls)
        return [(one, taken) for one, taken in answers if taken is not None]

    def _resync(self, client: ForwarderClient) -> None:
        """Maestro forwards every ping. Here an unchanged ping is only recorded, and its status is sent now."""
        for page in self._pages(self._controller.announced.each(self._scheduler, PAGE_SIZE)):
            calls = self._resync_calls({room: one for room, one in page if one.is_present})
            with ThreadPoolExecutor(ROOMS_AT_ONCE) as pool:
                list(pool.map(lambda call: self._send(client, call), calls))
            self._send_waiting(client)  # news must not wait for a large fleet's resync

    def _resync_calls(self, records: Mapping[str, Announced]) -> list[Call]:
        heartbeats = self._controller.heartbeats.of_rooms((self._scheduler, room) for room in records)
        calls = []
        for room, record in records.items():
            last, heartbeat = record.last, heartbeats.get((self._scheduler, room))
            if last and not last.state.leaving and not _is_outdated(record, heartbeat):
                calls.append(resync_call(last.details, last.state, heartbeat))
        return [call for call in calls if call]

    def _send(self, client: ForwarderClient, call: Call) -> bool | None:
        """Whether the forwarder took the call. None if it gave no answer, or was not asked."""
        if not self._may_go_on() or call.method in self._unanswered:
            return None
        try:
            client.send(call.method, message_of(call, self.forwarder))
        except TransientError as error:
            self.error = str(error)
            self._unanswered.add(call.method)
            self._is_down |= call.method == "SendRoomResync"  # then a long backlog is not read in vain
            return None
        except ExternalError as error:
            self.error = str(error)
            return False
        self.sent += 1
        return True

    def _pages(self, items: Iterable[T]) -> Iterator[list[T]]:
        rest = iter(items)
        while self._may_go_on() and (page := list(islice(rest, PAGE_SIZE))):
            yield page


def _is_outdated(record: Announced, heartbeat: Heartbeat | None) -> bool:
    """Whether the room has said more than its last announcement, in a status notice or a ping not yet on its pod."""
    if heartbeat is None:  # a room that never pings has none to mark, but its notice has the higher number
        return record.forwarded > record.sequence
    return heartbeat.outdated or not heartbeat.applied


def _overtaken(calls: Sequence[WaitingCall], record: Announced | None) -> list[WaitingCall]:
    """One room's statuses that must not be sent, since a later one may have been. None, if the latest is among them."""
    statuses = [one for one in calls if one.call.has_status]
    if record is None:  # the room is long gone
        return [one for one in statuses if one.call.event != "terminated"]
    return [] if any(one.sequence >= record.forwarded for one in statuses) else statuses
