"""The items that concern the whole stack: the pause, the key of room tokens, and debouncing."""

import secrets
from datetime import datetime, timedelta

from podsteward.clients.aws.dynamodb import Table, epoch
from podsteward.model.durations import show_time
from podsteward.model.meta import Data, Time
from podsteward.model.text import clip
from podsteward.store import keys
from podsteward.store.records import FORMAT, Records


class Pause(Data, frozen=True):
    since: Time | None = None
    note: str = ""


class PauseRepository:
    """The switch that stops all removal, queued operations too, without a deploy."""

    def __init__(self, table: Table) -> None:
        partition, self._name = keys.PAUSE
        self._records = Records(table, partition, Pause)

    def pause(self, now: datetime, note: str = "") -> None:
        self._records.put(self._name, Pause(now, clip(note, 200)))

    def resume(self) -> None:
        self._records.put(self._name, Pause())

    def why_paused(self) -> str | None:
        stored = self._records.get(self._name)
        if not stored or not stored.value.since:
            return None
        note = f" ({stored.value.note})" if stored.value.note else ""
        return f"all removal is paused since {show_time(stored.value.since)}{note}; `podsteward resume` ends the pause"


class SigningKeyRepository:
    """The key that signs room tokens. The first add operation creates it."""

    def __init__(self, table: Table) -> None:
        partition, self._name = keys.SIGNING_KEY
        self._records = Records(table, partition, str)

    def get(self) -> str | None:
        stored = self._records.get(self._name)
        return stored.value if stored else None

    def get_or_create(self) -> str:
        return self._records.change(self._name, lambda key: key or secrets.token_hex(32))


class DebounceRepository:
    def __init__(self, table: Table) -> None:
        self._table = table

    def is_first(self, cause: str, scheduler: str, now: datetime, period: timedelta) -> bool:
        """True for one caller in each period, across all execution environments."""
        key = {"pk": keys.DEBOUNCE, "sk": keys.debounce(cause, scheduler)}
        item = key | {"formatVersion": FORMAT, "expiresAt": epoch(now + period)}
        return self._table.put(item, "attribute_not_exists(pk) OR expiresAt <= :now", {":now": epoch(now)})
