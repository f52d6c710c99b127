"""Allocation and pings, through the API's handlers, while the fleet shrinks."""

import json
from functools import partial

from podsteward.fleet.tokens import room_token
from podsteward.store.control import SigningKeyRepository
from tests.faults.cluster import label
from tests.faults.room_stories import IN_USE, STATUS, RoomStory
from tests.support.api import ALLOCATE, http_event

RETRY_SECONDS = 8
ALLOCATION_TRIES = 3
MATCH_SECONDS = 45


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

    def pods(self):
        rooms = super().pods()
        for room, *_ in rooms:
            room["metadata"]["labels"][STATUS] = "ready"
        return rooms

    def begin(self):
        self._given = {}  # by match
        self._playing = {}  # by room
        self._signing_key = SigningKeyRepository(self.run.table).get_or_create()
        self.wish(1)
        for match in ("first", "second"):
            start = self.random.uniform(0, 3)
            for _ in range(self.random.choice((1, 1, 2))):
                self.timeline.after(start, partial(self._allocate, match, ALLOCATION_TRIES))

    def meddle(self, name):
        """The matchmaker does that."""

    def tick_event(self):
        """Idle rooms ping all the time. It matters only for one that was reserved for a caller who never heard."""
        for name, pod in self.cluster.pods().items():
            if self.run.plan.stopped and label(pod, STATUS) == "allocated" and name not in self._playing:
                self._ping(name, "ready", lambda: None)
        return super().tick_event()

    def _allocate(self, match, tries):
        if match not in self._given:
            event = http_event("POST", ALLOCATE, {"idempotencyKey": match}, signed=True)
            self.run.lambdas.invoke("management_api", event, partial(self._allocated, match, tries - 1))

    def _allocated(self, match, tries, invocation):
        if not (room := _body(invocation).get("roomId")):
            if tries:
                self.timeline.after(RETRY_SECONDS, partial(self._allocate, match, tries))
            return
        self.timeline.note(f"the {match} match gets {room}")
        if match in self._given:
            if self._given[match] != room:
                self.broken("once", f"the {match} match got both {self._given[match]} and {room}")
            return
        if room in self._playing:
            self.broken("once", f"{room} went to the {match} match, while the {self._playing[room]} has it")
        self._given[match], self._playing[room] = room, match
        play = partial(self.timeline.after, MATCH_SECONDS, partial(self._end_match, room))
        self.timeline.after(2, partial(self._ping, room, "occupied", play))

    def _end_match(self, room):
        self._playing.pop(room, None)
        self._ping(room, "ready", lambda: None)

    def _ping(self, room, status, then):
        def answered(invocation):
            if _body(invocation).get("success"):
                then()
            else:
                self.timeline.after(RETRY_SECONDS, partial(self._ping, room, status, then))

        if room in self.cluster.pods() and not self.run.over:
            headers = {"authorization": f"Bearer {room_token(self._signing_key, 'arena', room)}"}
            event = http_event("PUT", f"/scheduler/arena/rooms/{room}/ping", {"status": status}, headers)
            self.run.lambdas.invoke("rooms_api", event, answered)

    def judge(self, write):
        super().judge(write)
        if write.name in self._playing:
            self.broken("allowed", f"{write.name} was removed under the {self._playing[write.name]} match")

    def unfinished(self):
        held = [name for name, pod in self.cluster.pods().items() if label(pod, STATUS) in IN_USE]
        return super().unfinished() + [f"{name} is still in use" for name in held]
