"""Maestro's gRPC calls to forwarders: which one an event stands for, and its message."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Any, Literal

import msgspec

from podsteward.model.meta import Data, Json
from podsteward.rules.rooms.announcements import PLAYER_EVENT, ROOM_EVENT, RoomDetails, RoomState
from podsteward.rules.rooms.observe import Heartbeat
from podsteward.rules.rooms.scheduler import Forwarder

STATUS_TYPES = ("ready", "occupied", "terminating", "terminated")  # each one's position is its number on the wire
PLAYER_EVENT_TYPES = ("playerJoin", "playerLeft")  # likewise

Method = Literal["SendRoomResync", "SendRoomStatus", "SendRoomEvent", "SendPlayerEvent"]


class Call(Data, frozen=True, tag="call"):
    """A call without what each forwarder adds to it."""

    method: Method
    room: RoomDetails
    event: str  # a status, or the name of a room's or a player's event
    metadata: dict[str, str] = {}

    @property
    def has_status(self) -> bool:
        return self.method in ("SendRoomResync", "SendRoomStatus")


def call_for_change(
    room: RoomDetails, state: RoomState, before: RoomState | None, heartbeat: Heartbeat | None
) -> Call | None:
    if _is_gone_without_a_ping(state, heartbeat):
        return Call("SendRoomStatus", room, "terminated", {"roomEvent": "terminated"})
    only_reserved = before is not None and msgspec.structs.replace(before, reserved=state.reserved) == state
    return None if only_reserved else resync_call(room, state, heartbeat)


def _is_gone_without_a_ping(state: RoomState, heartbeat: Heartbeat | None) -> bool:
    """A room's own ping of `terminated` is forwarded as any other ping is."""
    if state.deleted:
        return True
    if state.status == "terminated":
        return not (heartbeat and heartbeat.report and heartbeat.report.status == "terminated")
    return state.leaving or state.status in ("error", "expired")


def resync_call(room: RoomDetails, state: RoomState, heartbeat: Heartbeat | None) -> Call | None:
    """None for a status that Maestro's pings lack, and for a `ready` that would invite a match into a reserved slot."""
    status = state.status
    if status == "active":  # as in Maestro, the room's own word says whether it takes more
        status = heartbeat.report.status if heartbeat and heartbeat.report and heartbeat.in_use else "occupied"
    if status not in STATUS_TYPES or (status == "ready" and state.reserved):
        return None
    return Call("SendRoomResync", room, status, _as_text(metadata_of(heartbeat)))


def call_for_event(room: RoomDetails, kind: str, fields: Mapping[str, Any]) -> Call | None:
    """For an event that the room itself has sent. None if Maestro's messages cannot hold it."""
    metadata = fields["metadata"]
    if kind == ROOM_EVENT:
        return Call("SendRoomEvent", room, fields["event"], _as_text(metadata))
    if kind == PLAYER_EVENT:
        is_valid = fields["event"] in PLAYER_EVENT_TYPES and isinstance(metadata.get("playerId"), str)
        return Call("SendPlayerEvent", room, fields["event"], _as_text(metadata)) if is_valid else None
    status = fields["status"]
    return Call("SendRoomStatus", room, status, _as_text(metadata)) if status in STATUS_TYPES else None


def metadata_of(heartbeat: Heartbeat | None) -> Json:
    return msgspec.json.decode(heartbeat.metadata, type=Json) if heartbeat and heartbeat.metadata else {}


def message_of(call: Call, forwarder: Forwarder) -> Json:
    """The request's fields, under their names in Maestro's messages."""
    room, own = call.room, _as_text(forwarder.metadata)
    named: Json = {"game": room.game, "roomId": room.room_id}
    if call.method == "SendPlayerEvent":
        metadata = call.metadata | {"eventType": call.event} | {key: own[key] for key in own.keys() & {"roomType"}}
        kind = PLAYER_EVENT_TYPES.index(call.event)
        return {"playerId": call.metadata["playerId"], "room": named, "eventType": kind, "metadata": metadata}
    ports = sorted(room.ports, key=lambda port: port.name != "clientPort")
    named |= {"host": room.host, "port": ports[0].port if ports else 0}
    added = {"ports": msgspec.json.encode(room.ports, order="sorted").decode()}
    if call.method == "SendRoomEvent":
        added |= {"eventType": "roomEvent", "roomEvent": call.event}
        return {"room": named | {"metadata": call.metadata | added | own}, "eventType": call.event}
    added |= {"eventType": "resync" if call.method == "SendRoomResync" else "status", "pingType": call.event}
    named |= {"metadata": own | call.metadata | added, "roomType": own.get("roomType", "")}
    return {"room": named, "statusType": STATUS_TYPES.index(call.event)}


def _as_text(metadata: Mapping[str, Any]) -> dict[str, str]:
    return {key: as_go_prints(value) for key, value in metadata.items()}


def as_go_prints(value: object) -> str:
    """A JSON value under Go's `%v`, which is what forwarders have always been sent."""
    match value:
        case None:
            return "<nil>"
        case bool():
            return str(value).lower()
        case int() | float():
            # Go reads every number as a float, and writes an exponent from a million on: 1234567 is 1.234567e+06.
            number = Decimal(repr(float(Decimal(value)))).normalize()
            if -4 <= number.adjusted() < 6:
                return f"{number:f}"
            digits, _, exponent = f"{number:e}".partition("e")
            return f"{digits}e{int(exponent):+03}"
        case list():
            return f"[{' '.join(map(as_go_prints, value))}]"
        case dict():
            return f"map[{' '.join(f'{key}:{as_go_prints(value[key])}' for key in sorted(value, key=str))}]"
    return str(value)
