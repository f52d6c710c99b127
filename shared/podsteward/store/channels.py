"""Stored channels, how sending to each goes, and the outbox of digests that wait for them."""

from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from typing import Any

from podsteward.clients.aws.dynamodb import Table, UnknownFormat
from podsteward.documents.channel import CHANNEL
from podsteward.documents.parsing import RawDocument
from podsteward.model.channels import Channel, ChannelState, Digest
from podsteward.model.errors import BadInput
from podsteward.model.meta import Data, Time
from podsteward.store import keys
from podsteward.store.records import Records, Stored

MAX_CHANNELS = 500
RETRIED_FOR = timedelta(days=1)
STATE_KEPT_FOR = timedelta(days=7)


class StoredChannel(Data, frozen=True):
    revision: int
    document: dict[str, Any]
    applied_at: Time | None = None
    applied_by: str = ""
    note: str = ""


class ChannelRepository:
    def __init__(self, table: Table) -> None:
        self.documents = Records(table, keys.CHANNELS, StoredChannel)
        self._states = Records(table, keys.CHANNEL_STATES, ChannelState)

    def load_all(self) -> dict[str, Channel | str]:
        """Each channel, or why it does not load. That disables only itself."""
        return {name: load_channel(name, stored) for name, stored in self.documents.each().items()}

    def states(self) -> dict[str, Stored[ChannelState]]:
        return self._states.all()

    def swap_state(
        self, name: str, seen: Stored[ChannelState] | None, state: ChannelState, now: datetime
    ) -> Stored[ChannelState] | None:
        return self._states.swap(name, seen, state, now + STATE_KEPT_FOR)


def load_channel(name: str, stored: Stored[StoredChannel] | UnknownFormat) -> Channel | str:
    if isinstance(stored, UnknownFormat):
        return str(stored)
    try:
        return CHANNEL.read(RawDocument(f"stored channel {name}", stored.value.document)).settings
    except BadInput as error:
        return str(error)


class Outbox:
    def __init__(self, table: Table) -> None:
        self._records = Records(table, keys.OUTBOX, Digest)

    def add(self, digests: Mapping[str, Digest], now: datetime) -> None:
        """A second delivery of an operation gives the same names, and so adds nothing."""
        self._records.put_all(digests, now + RETRIED_FOR)

    def is_empty(self) -> bool:
        return self._records.is_empty()

    def by_channel(self, known: Iterable[str], now: datetime) -> dict[str, dict[str, Digest]]:
        """The digests that wait for each channel, oldest first. DynamoDB may keep expired items for days."""
        known, waiting = set(known), dict[str, dict[str, Digest]]()
        digests = {name: one.value for name, one in self._records.each().items() if isinstance(one, Stored)}
        for name, digest in sorted(digests.items(), key=lambda entry: entry[1].time):
            if now - digest.time < RETRIED_FOR:
                channel = digest.channel if digest.channel in known else digest.fallback or digest.channel
                waiting.setdefault(channel, {})[name] = digest
        return waiting

    def remove(self, names: Iterable[str]) -> None:
        self._records.delete_all(names)
