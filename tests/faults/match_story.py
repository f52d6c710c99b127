"""Allocation and pings, through the API's handlers, while the fleet shrinks."""

import json
from collections import Counter, defaultdict
from contextlib import contextmanager
from functools import partial

from podsteward.fleet.tokens import room_token
from podsteward.store.control import SigningKeyRepository
from tests.faults.cluster import label
from tests.faults.room_stories import IN_USE, STATUS, RoomStory
from tests.support.api import ALLOCATE, http_event
from tests.support.forwarders import grpc_listener

RETRY_SECONDS = 8


def _body(invocation):
    """Of a reply that the caller got and that says 200."""
    reply = invocation.reply
    return json.loads(reply["body"]) if reply and reply["statusCode"] == 200 else {}


class Matches(RoomStory):
    """Two matches ask for a room just as the spare rooms are removed. Their clients retry, as real ones do."""

    name = "matches"
    rooms_at_first = 3
    readiness = "ping"
    stormy_minutes = 2
    matches = ("first", "second")
    request = {}
    slots = 1
    tries, retry_seconds = 3, RETRY_SECONDS  # of an allocation
    match_seconds = 45

    def pods(self):
        rooms = super().pods()
        for room, *_ in rooms:
            room["metadata"]["labels"][STATUS] = "ready"
        return rooms

    def __init__(self, run):
        super().__init__(run)
        self._given = {}  # by match
        self._playing = defaultdict(set)  # by room: the matches that have it
        self._running = Counter()  # by room
        self._pings = defaultdict(list)  # by room: what is to follow each ping that waits. A room sends one at a time
        self._signing_key = SigningKeyRepository(self.run.table).get_or_create()

    def begin(self):
        self.wish(1)
        self._ask_for_rooms()

    def _ask_for_rooms(self):
        for match in self.matches:
            start = self.random.uniform(0, 3)
            for _ in range(self.random.choice((1, 1, 2))):
                self.timeline.after(start, partial(self._allocate, match, self.tries))

    def meddle(self, name):
        """The matchmaker does that."""

    def tick_event(self):
        """Idle rooms ping all the time. It matters only for one that was reserved for a caller who never heard."""
        for name, pod in self.cluster.pods().items():
            if self.run.plan.stopped and label(pod, STATUS) in IN_USE and not self._playing[name]:
                self._ping(name, lambda: None)
        return super().tick_event()

    def _allocate(self, match, tries):
        if match not in self._given:
            event = http_event(
                "POST", ALLOCATE, {"idempotencyKey": match, "metadata": {"match": match}} | self.request, signed=True
            )
            self.run.lambdas.invoke("management_api", event, partial(self._allocated, match, tries - 1))

    def _allocated(self, match, tries, invocation):
        if not (room := _body(invocation).get("roomId")):
            if tries:
                self.timeline.after(self.retry_seconds, partial(self._allocate, match, tries))
            return
        self.timeline.note(f"the {match} match gets {room}")
        if match in self._given:
            if self._given[match] != room:
                self.broken("once", f"the {match} match got both {self._given[match]} and {room}")
            return
        if len(self._playing[room]) >= self.slots:
            self.broken("once", f"{room} went to the {match} match, while it has {sorted(self._playing[room])}")
        self._given[match] = room
        self._playing[room].add(match)
        self.timeline.after(2, partial(self._start_match, room, match))

    def _start_match(self, room, match):
        self._running[room] += 1
        self._ping(room, partial(self.timeline.after, self.match_seconds, partial(self._end_match, room, match)))

    def _end_match(self, room, match):
        self._playing[room].remove(match)
        self._running[room] -= 1
        self._ping(room, lambda: None)

    def _ping(self, room, then):
        self._pings[room].append(then)
        if len(self._pings[room]) == 1:
            self._send_ping(room)

    def _send_ping(self, room):
        def answered(invocation):
            if not _body(invocation).get("success"):
                self.timeline.after(RETRY_SECONDS, partial(self._send_ping, room))
                return
            then, *self._pings[room] = self._pings[room]
            then()
            if self._pings[room]:
                self.timeline.after(0, partial(self._send_ping, room))

        if room in self.cluster.pods() and not self.run.over:
            headers = {"authorization": f"Bearer {room_token(self._signing_key, 'arena', room)}"}
            body = {"status": "occupied" if self._running[room] else "ready", "runningMatches": self._running[room]}
            event = http_event("PUT", f"/scheduler/arena/rooms/{room}/ping", body, headers)
            self.run.lambdas.invoke("rooms_api", event, answered)

    def judge(self, write):
        super().judge(write)
        if matches := self._playing[write.name]:
            self.broken("allowed", f"{write.name} was removed under the matches {sorted(matches)}")

    def unfinished(self):
        held = [name for name, pod in self.cluster.pods().items() if label(pod, STATUS) in IN_USE]
        return super().unfinished() + [f"{name} is still in use" for name in held]


class Backfill(Matches):
    """The same with three matches for rooms of two slots, and a real gRPC forwarder that must follow."""

    name = "backfill"
    rooms_at_first = 2
    matches = ("first", "second", "third")
    request = {"backfill": True}
    slots = 2

    @contextmanager
    def surroundings(self):
        with grpc_listener() as self._listener:
            super().begin()
            yield

    def begin(self):
        """The scheduler names the listener's port, so the story begins when that is known."""

    def apply(self, image="game:1", **size):
        super().apply(
            image, matchAllocation={"maxMatches": self.slots}, forwarders=[self._listener.forwarder()], **size
        )

    def misinformed(self):
        heard = self._listener.rooms
        return super().misinformed() + ([] if heard == self.statuses() else [f"the forwarder has {heard}"])
