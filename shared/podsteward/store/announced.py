"""One item for each room: its last announcement, the numbers of its events, and the events that are not yet sent.

One write takes the numbers, stores the events and records the announcement, so none of these happens without the rest.
DynamoDB does the counting, so that a room's concurrent events need no retries.
"""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple
from uuid import uuid4

import msgspec

from podsteward.clients.aws.dynamodb import Item, Table, check_format, epoch
from podsteward.rules.rooms.announcements import Announced, Announcement
from podsteward.store import keys

FORMAT = 1
DELETED_KEPT_FOR = timedelta(days=7)  # upkeep forgets a room much sooner, unless its scheduler is deleted
_NEXT = "if_not_exists(lastNumber, :zero) + :one"
_BODY, _NUMBER = "unsent_", "number_"  # each is followed by the event's id
_DECODER = msgspec.json.Decoder(Announcement)


class NewEvent(NamedTuple):
    bodies: Sequence[str]  # one for each destination; they share the number
    has_forwarded_status: bool = False


class AnnouncedRepository:
    def __init__(self, table: Table) -> None:
        self._table = table

    def get(self, scheduler: str, room: str) -> Announced:
        return _announced(self._table.get(keys.announced(scheduler), room) or {"formatVersion": FORMAT})

    def get_all(self, scheduler: str, rooms: Iterable[str]) -> dict[str, Announced]:
        items = self._table.get_all((keys.announced(scheduler), room) for room in rooms)
        return {item["sk"]: _announced(item) for item in items}

    def each(self, scheduler: str, page_size: int | None = None) -> Iterator[tuple[str, Announced]]:
        for item in self._table.query(keys.announced(scheduler), page_size=page_size):
            yield item["sk"], _announced(item)

    def add(
        self, scheduler: str, room: str, event: NewEvent, change: tuple[Announced, Announcement] | None = None
    ) -> Announced | None:
        """The room's record, with only this event as unsent.

        With `change`, the event is the announcement that follows the record as it was seen. None if another was first.
        """
        ids = [uuid4().hex[:12] for _ in event.bodies]  # short, since an expression may have only 4 KB
        values: Item = {":zero": 0, ":one": 1, ":format": FORMAT}
        values |= {f":{one}": body for one, body in zip(ids, event.bodies, strict=True)}
        numbered = ["lastNumber", *(_NUMBER + one for one in ids)]
        numbered += ["forwardedNumber"] if event.has_forwarded_status else []
        assigned = ["formatVersion = :format", *(f"{_BODY}{one} = :{one}" for one in ids)]
        condition = removed = ""
        if change:
            seen, announcement = change
            numbered.append("announcedNumber")
            assigned.append("announcement = :announcement")
            values |= {":announcement": msgspec.json.encode(announcement).decode(), ":seen": seen.sequence}
            condition = "announcedNumber = :seen" + (
                "" if seen.sequence else " OR attribute_not_exists(announcedNumber)"
            )
            if announcement.state.deleted:
                assigned.append("expiresAt = :expires")
                values[":expires"] = epoch(announcement.time + DELETED_KEPT_FOR)
            else:
                removed = " REMOVE expiresAt"
        update = f"SET {', '.join([*assigned, *(f'{name} = {_NEXT}' for name in numbered)])}{removed}"
        if not (item := self._table.updated(keys.announced(scheduler), room, update, condition, values)):
            return None
        announced = _announced(item)
        return announced._replace(unsent={one: announced.unsent[one] for one in ids})

    def mark_sent(self, scheduler: str, room: str, ids: Sequence[str]) -> None:
        attributes = ", ".join(prefix + one for one in ids for prefix in (_BODY, _NUMBER))
        self._table.update(keys.announced(scheduler), room, f"REMOVE {attributes}", "attribute_exists(pk)")

    def forget_deleted(self, scheduler: str, room: str, seen: Announced, before: datetime) -> None:
        """If the room's pod was gone by then, and all is sent."""
        if not seen.unsent and not seen.is_present and (not seen.last or seen.last.time < before):
            unchanged = "announcedNumber = :seen OR attribute_not_exists(announcedNumber)"
            self._table.delete(keys.announced(scheduler), room, unchanged, {":seen": seen.sequence})


def _announced(item: Item) -> Announced:
    check_format(item, FORMAT)
    try:
        last = _DECODER.decode(item["announcement"])
    except (KeyError, msgspec.DecodeError):  # without a readable one, the room is announced again
        last = None
    unsent = {}
    for name in item:
        if name.startswith(_BODY):
            event_id = name.removeprefix(_BODY)
            unsent[event_id] = item[_NUMBER + event_id], item[name]
    return Announced(last, item.get("announcedNumber", 0), item.get("forwardedNumber", 0), unsent)
