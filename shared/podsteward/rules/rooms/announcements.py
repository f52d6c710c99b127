"""What listeners have been told of each room, and what they must be told next. `fleet.events` does the telling."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from msgspec.structs import replace

from podsteward.model import room_labels
from podsteward.model.meta import Data, Time
from podsteward.model.pod import Pod
from podsteward.rules.rooms.allocation import OpenPort
from podsteward.rules.rooms.labels import decode_labels
from podsteward.rules.rooms.observe import Room

STATUS_CHANGED = "Room Status Changed"
STATUS_NOTICE = "Room Status Notice"
ROOM_EVENT = "Room Event"
PLAYER_EVENT = "Player Event"


class RoomState(Data, frozen=True):
    """A room is announced whenever one of these changes."""

    uid: str
    status: str
    matches: int = 0
    reserved: int = 0
    labels: str = ""
    node: str = ""
    leaving: bool = False  # its pod is being deleted
    deleted: bool = False

    @classmethod
    def of(cls, room: Room, pod: Pod) -> "RoomState":
        has_ended = room.leaving and pod.labels.get(room_labels.STATUS) == "terminated"  # its last ping says so
        status = "terminated" if has_ended else room.shown_status
        return cls(room.uid, status, room.matches, room.reserved, room.labels, room.node, room.leaving)

    def once_deleted(self) -> "RoomState":
        return replace(self, status="terminated", matches=0, reserved=0, leaving=True, deleted=True)


class RoomDetails(Data, frozen=True, omit_defaults=False):
    """What every event says of its room."""

    game: str
    scheduler: str
    version: str
    room_id: str
    host: str
    ports: tuple[OpenPort, ...]


class Announcement(Data, frozen=True):
    state: RoomState
    details: RoomDetails  # kept for the last event, when the pod is gone
    time: Time
    resource_version: int = 0  # of the pod that it was read from

    def overtakes(self, pod: Pod) -> bool:
        """Whether this was read from the same version of the pod, or a later one."""
        return self.state.uid == pod.uid and (self.state.deleted or self.resource_version >= version_of(pod))


class Announced(NamedTuple):
    """One room's record."""

    last: Announcement | None = None
    sequence: int = 0  # of that announcement
    forwarded: int = 0  # the number of the last status that was meant for forwarders
    unsent: Mapping[str, tuple[int, str]] = {}  # by id: the number, and the JSON

    @property
    def is_present(self) -> bool:
        return self.last is not None and not self.last.state.deleted


def version_of(pod: Pod) -> int:
    """The API server gives each write to a pod a higher number than any before."""
    text = pod.metadata.resource_version
    return int(text) if text.isdecimal() else 0


def is_news(announced: Announced | None, state: RoomState) -> bool:
    if not announced or not announced.last:
        return True
    before = announced.last.state
    # When a scheduler's deletion ends, its last rooms are announced as deleted while their pods may still be stopping.
    return before != state and not (before.deleted and state.leaving and before.uid == state.uid)


def needs_announcing(announced: Announced | None, room: Room, pod: Pod) -> bool:
    """The cycle asks for upkeep by this, and upkeep announces by it, so that they cannot disagree."""
    return not room.validation and is_news(announced, RoomState.of(room, pod))


def is_behind(announced: Mapping[str, Announced], rooms: Iterable[Room], pods: Mapping[str, Pod]) -> bool:
    """Whether listeners lack anything. `pods` are by name."""
    if any(one.unsent or (one.is_present and name not in pods) for name, one in announced.items()):
        return True
    return any(needs_announcing(announced.get(room.name), room, pods[room.name]) for room in rooms)


def change_fields(state: RoomState, before: RoomState | None, reason: str, metadata: object) -> dict[str, Any]:
    """The own fields of a `Room Status Changed`."""
    return {
        "status": state.status,
        "previousStatus": before.status if before and before.uid == state.uid else "",
        "runningMatches": state.matches,
        "reservedSlots": state.reserved,
        "labels": decode_labels(state.labels),
        "deleted": state.deleted,
        "reason": reason,
        "metadata": metadata,
    }
