"""The calls that wait for each forwarder, and how sending to it goes."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime

from podsteward.clients.aws.dynamodb import Table
from podsteward.model.channels import ChannelState
from podsteward.model.meta import Data, Time
from podsteward.rules.rooms.forwarding import Call
from podsteward.store import keys
from podsteward.store.channels import RETRIED_FOR, STATE_KEPT_FOR
from podsteward.store.records import Records, Stored

PAGE_SIZE = 100


class WaitingCall(Data, frozen=True):
    call: Call
    sequence: int
    due: Time
    refused_since: Time | None = None  # the forwarder has answered it with an error

    @property
    def key(self) -> str:
        return keys.forwarder_call(self.due, self.call.room.room_id, self.sequence)


class ForwarderState(ChannelState, frozen=True):
    resynced_at: Time | None = None


class ForwarderRepository:
    """One forwarder of one scheduler. Each has a partition, so that no backlog stands in another's way."""

    def __init__(self, table: Table, scheduler: str, name: str) -> None:
        self._key = keys.forwarder(scheduler, name)
        self._outbox = Records(table, keys.forwarder_outbox(self._key), WaitingCall)
        self._states = Records(table, keys.FORWARDER_STATES, ForwarderState)

    def add(self, calls: Sequence[WaitingCall], now: datetime) -> None:
        self._outbox.put_all({one.key: one for one in calls}, now + RETRIED_FOR)

    def waiting(self, now: datetime, until: datetime | None = None) -> Iterator[WaitingCall]:
        """Oldest first. DynamoDB may keep expired items for days, so those are left out."""
        last = keys.forwarder_call(until) if until else keys.LAST
        return self._outbox.from_name(keys.forwarder_call(now - RETRIED_FOR), last, PAGE_SIZE)

    def remove(self, calls: Iterable[WaitingCall]) -> None:
        self._outbox.delete_all(one.key for one in calls)

    def state(self) -> Stored[ForwarderState] | None:
        return self._states.get(self._key)

    def swap_state(
        self, seen: Stored[ForwarderState] | None, state: ForwarderState, now: datetime
    ) -> Stored[ForwarderState] | None:
        return self._states.swap(self._key, seen, state, now + STATE_KEPT_FOR)
