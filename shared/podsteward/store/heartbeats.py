"""When each room last pinged, what it said, and whether that was applied. `fleet.reports` orders the calls."""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from uuid import uuid4

from podsteward.clients.aws.dynamodb import Item, Table, check_format, epoch
from podsteward.model.room_reports import Report
from podsteward.rules.rooms.observe import Heartbeat, later_endings
from podsteward.store import keys

FORMAT = 1
KEPT_FOR = timedelta(hours=6)  # after the last ping; a room without a heartbeat is timed from its creation
_PING = "SET seenAt = :now, expiresAt = :expires, pingMetadata = :metadata{} REMOVE outdated"


class HeartbeatRepository:
    def __init__(self, table: Table) -> None:
        self._table = table

    def beat(
        self, scheduler: str, room: str, report: Report, now: datetime, labels: str | None = None, metadata: str = ""
    ) -> Heartbeat | None:
        """Record a ping whose report and labels the pod already shows. Otherwise it writes nothing."""
        unchanged = "roomStatus = :status AND runningMatches = :matches AND attribute_not_exists(changeId)"
        unchanged += "" if labels is None else " AND roomLabels = :labels"
        values = _values(report, now, labels, metadata)
        item = self._table.updated(keys.heartbeats(scheduler), room, _PING.format(""), unchanged, values)
        return _heartbeat(item) if item else None

    def begin_change(
        self, scheduler: str, room: str, report: Report, now: datetime, labels: str | None = None, metadata: str = ""
    ) -> str:
        """Record the ping, with its report as unapplied. Returns the id for `finish_change`.

        Empty, with nothing written, if the room has already reported a later stage of its end.
        """
        change_id = uuid4().hex
        change = ", formatVersion = :format, roomStatus = :status, runningMatches = :matches, changeId = :own"
        change += "" if labels is None else ", roomLabels = :labels"
        later = {f":{status}": status for status in later_endings(report.status)}
        condition = f"attribute_not_exists(pk) OR NOT (roomStatus IN ({', '.join(later)}))" if later else ""
        values = _values(report, now, labels, metadata) | later | {":format": FORMAT, ":own": change_id}
        written = self._table.update(keys.heartbeats(scheduler), room, _PING.format(change), condition, values)
        return change_id if written else ""

    def finish_change(self, scheduler: str, room: str, change_id: str) -> bool:
        """Record that the pod shows the report. False if a later ping has begun a change."""
        return self._table.update(
            keys.heartbeats(scheduler), room, "REMOVE changeId", "changeId = :own", {":own": change_id}
        )

    def hand_over(self, scheduler: str, room: str, allocations: str, resource_version: int) -> None:
        """Keep the pod's allocations for the replies to unchanged pings. A room's first ping reads the pod anyway."""
        newer = "attribute_exists(pk) AND (attribute_not_exists(allocationsAt) OR allocationsAt < :version)"
        values: Item = {":allocations": allocations, ":version": resource_version}
        change = "SET allocations = :allocations, allocationsAt = :version"
        self._table.update(keys.heartbeats(scheduler), room, change, newer, values)

    def mark_outdated(self, scheduler: str, room: str) -> None:
        """Until the next ping, forwarders have newer word of the room's status than its last report."""
        self._table.update(keys.heartbeats(scheduler), room, "SET outdated = :yes", "attribute_exists(pk)", {":yes": 1})

    def of_room(self, scheduler: str, room: str) -> Heartbeat | None:
        item = self._table.get(keys.heartbeats(scheduler), room)
        return _heartbeat(item) if item else None

    def of_scheduler(self, scheduler: str) -> dict[str, Heartbeat]:
        return {item["sk"]: _heartbeat(item) for item in self._table.query(keys.heartbeats(scheduler))}

    def of_rooms(self, rooms: Iterable[tuple[str, str]]) -> dict[tuple[str, str], Heartbeat]:
        """Each room is given as its scheduler and its name. One that has not pinged is left out."""
        wanted = {(keys.heartbeats(scheduler), room): (scheduler, room) for scheduler, room in rooms}
        return {wanted[item["pk"], item["sk"]]: _heartbeat(item) for item in self._table.get_all(wanted)}

    def last_reports(self, rooms: Iterable[tuple[str, str]]) -> dict[tuple[str, str], Report]:
        return {room: heartbeat.report for room, heartbeat in self.of_rooms(rooms).items() if heartbeat.report}

    def forget(self, scheduler: str, room: str) -> None:
        self._table.delete(keys.heartbeats(scheduler), room)


def _values(report: Report, now: datetime, labels: str | None, metadata: str) -> Item:
    values: Item = {":now": epoch(now), ":expires": epoch(now + KEPT_FOR), ":metadata": metadata}
    values |= {":status": report.status, ":matches": report.matches}
    return values | ({} if labels is None else {":labels": labels})


def _heartbeat(item: Item) -> Heartbeat:
    check_format(item, FORMAT)
    return Heartbeat(
        datetime.fromtimestamp(item["seenAt"], UTC),
        Report(item["roomStatus"], item["runningMatches"]),
        applied="changeId" not in item,
        metadata=item.get("pingMetadata", ""),
        labels=item.get("roomLabels"),
        allocations=item.get("allocations", ""),
        change_id=item.get("changeId", ""),
        outdated="outdated" in item,
    )
