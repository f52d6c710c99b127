"""gRPC calls to one of Maestro's forwarders. Only the forwarder function has grpcio, in a layer of its own."""

from collections.abc import Mapping
from functools import cache
from typing import Any, Self

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory  # type: ignore[import-untyped]

from podsteward.clients.hosts import check_host
from podsteward.model.errors import ExternalError, TransientError
from podsteward.model.text import clip, printable
from podsteward.rules.rooms.scheduler import BAD_ADDRESS, Forwarder

PACKAGE = "eventforwarder"
SERVICE = f"{PACKAGE}.GRPCForwarder"
REQUESTS = {
    "SendRoomResync": "RoomStatus",
    "SendRoomStatus": "RoomStatus",
    "SendRoomEvent": "RoomEvent",
    "SendPlayerEvent": "PlayerEvent",
}
# Each message's fields, by number. An enum is an int32 on the wire.
_MESSAGES = {
    "Room": {
        1: ("game", "string"),
        2: ("roomId", "string"),
        4: ("host", "string"),
        5: ("port", "int32"),
        6: ("metadata", "map"),
        7: ("roomType", "string"),
    },
    "RoomStatus": {1: ("room", "Room"), 2: ("statusType", "int32")},
    "RoomEvent": {1: ("room", "Room"), 2: ("eventType", "string"), 3: ("metadata", "map")},
    "PlayerEvent": {1: ("playerId", "string"), 2: ("room", "Room"), 3: ("eventType", "int32"), 4: ("metadata", "map")},
}
_OPTIONS = (
    ("grpc.enable_http_proxy", 0),
    ("grpc.service_config_disable_resolution", 1),
    ("grpc.use_local_subchannel_pool", 1),  # or a new channel would inherit the back-off of one that failed
)
_NOT_ABOUT_THE_CALL = (
    *(grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED),
    *(grpc.StatusCode.RESOURCE_EXHAUSTED, grpc.StatusCode.CANCELLED),
)


@cache
def _message_classes() -> dict[str, Any]:
    kind = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="forwarder.proto", package=PACKAGE, syntax="proto3")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, (field, of) in fields.items():
            if of == "map":
                entry = message.nested_type.add(name="MetadataEntry", options={"map_entry": True})
                entry.field.add(name="key", number=1, type=kind.TYPE_STRING)
                entry.field.add(name="value", number=2, type=kind.TYPE_STRING)
                typed = {"type": kind.TYPE_MESSAGE, "type_name": entry.name, "label": kind.LABEL_REPEATED}
            else:
                typed = (
                    {"type": kind.TYPE_MESSAGE, "type_name": of} if of in _MESSAGES else {"type": f"TYPE_{of.upper()}"}
                )
            message.field.add(name=field, number=number, **typed)
    described = descriptor_pool.DescriptorPool().Add(file).message_types_by_name
    return {name: message_factory.GetMessageClass(descriptor) for name, descriptor in described.items()}


class ForwarderClient:
    """A context manager. Lambda freezes an idle connection, so each use opens its own. Threads may share it."""

    def __init__(self, forwarder: Forwarder, hosts: tuple[str, ...]) -> None:
        """`hosts` are the only ones that may be called; empty means any."""
        if not forwarder.host:
            raise ExternalError(BAD_ADDRESS)
        check_host(forwarder.host, hosts, "ForwarderHosts")
        self._address, self._timeout = forwarder.address.removeprefix("dns:///"), forwarder.timeout.total_seconds()
        self._classes = _message_classes()
        self._channel = grpc.insecure_channel(f"dns:///{self._address}", _OPTIONS)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._channel.close()

    def send(self, method: str, fields: Mapping[str, Any]) -> None:
        """Raises TransientError if the forwarder is down or slow. As in Maestro, no `Response.code` is a failure."""
        request = self._classes[REQUESTS[method]](**fields).SerializeToString()
        try:
            self._channel.unary_unary(f"/{SERVICE}/{method}")(request, timeout=self._timeout)
        except grpc.RpcError as error:
            kind = TransientError if error.code() in _NOT_ABOUT_THE_CALL else ExternalError
            details = clip(printable(error.details() or ""), 300)
            raise kind(f"{method} to {self._address} failed with {error.code().name}: {details}") from None

    def check(self, seconds: float) -> None:
        """Raise unless a gRPC connection can be made. No call is sent."""
        ready = grpc.channel_ready_future(self._channel)
        try:
            ready.result(seconds)
        except grpc.FutureTimeoutError:
            ready.cancel()
            raise TransientError(f"no plaintext gRPC connection to {self._address} within {seconds:.0f} s") from None
