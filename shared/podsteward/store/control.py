"""The items that concern the whole stack: the pause, the key of room tokens, and debouncing."""

import secrets
from datetime import datetime, timedelta

from msgspec.structs import replace

from podsteward.clients.aws.dynamodb import Table, epoch
from podsteward.model.durations import show_time
from podsteward.model.meta import Data, Time
from podsteward.model.text import clip
from podsteward.store import keys
from podsteward.store.records import FORMAT, Records

PAUSE_REMEMBERED = timedelta(days=30)


class Pause(Data, frozen=True):
    since: Time | None = None
    note: str = ""
    until: Time | None = None

    def holds(self, now: datetime) -> bool:
        return self.since is not None and (self.until is None or now < self.until)

    def outlasts(self, other: "Pause") -> bool:
        return other.until is not None and (self.until is None or self.until > other.until)

    def describe(self, policy: str = "") -> str:
        assert self.since
        what, command = (f"the policy {policy}", f"resume --policy {policy}") if policy else ("all removal", "resume")
        details = (f" until {show_time(self.until)}" if self.until else "") + (f" ({self.note})" if self.note else "")
        return f"{what} is paused since {show_time(self.since)}{details}; `podsteward {command}` ends the pause"


class PauseRepository:
    """The switches that stop removal, queued operations too, without a deploy: the stack's, and each policy's.

    An empty `policy` stands for the whole stack.
    """

    def __init__(self, table: Table) -> None:
        self._records = Records(table, keys.CONTROL, Pause)

    def pause(self, now: datetime, note: str = "", policy: str = "", span: timedelta | None = None) -> Pause:
        """The pause that now stands. A longer one stays, since whoever made it expects nothing to be removed."""
        wanted = Pause(now, clip(note, 200), now + span if span else None)
        if not span:  # a plain write, so that a damaged item cannot stand in the way
            self._records.put(keys.pause(policy), wanted)
            return wanted
        return self._records.change(
            keys.pause(policy), lambda seen: seen if seen and seen.holds(now) and seen.outlasts(wanted) else wanted
        )

    def resume(self) -> None:
        self._records.put(keys.pause(""), Pause())

    def resume_policy(self, policy: str, now: datetime) -> bool:
        """Whether the policy had a pause, which may have ended lately."""
        stored = self._records.get(keys.pause(policy))
        if stored and stored.value.holds(now):
            self._records.put(keys.pause(policy), replace(stored.value, until=now))
        return stored is not None and stored.value.holds(now - PAUSE_REMEMBERED)

    def why_paused(self, now: datetime) -> str | None:
        """Only the stack's pause."""
        stored = self._records.get(keys.pause(""))
        return stored.value.describe() if stored and stored.value.holds(now) else None

    def all(self, now: datetime) -> dict[str, str]:
        """Each pause that stands, described, by its policy."""
        pauses = {key.partition("/")[2]: stored.value for key, stored in self._records.all().items()}
        return {policy: pause.describe(policy) for policy, pause in pauses.items() if pause.holds(now)}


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
