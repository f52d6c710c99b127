"""A real gRPC server in the place of a matchmaker. It reads the wire by field numbers, with none of our definitions."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc
from google.protobuf import empty_pb2, unknown_fields

STATUSES = ["ready", "occupied", "terminating", "terminated"]
_ROOM = {
    1: ("game", str),
    2: ("roomId", str),
    4: ("host", str),
    5: ("port", int),
    6: ("metadata", dict),
    7: ("roomType", str),
}
_STATUS = {1: ("room", _ROOM), 2: ("statusType", int)}
_REQUESTS = {
    "SendRoomResync": _STATUS,
    "SendRoomStatus": _STATUS,
    "SendRoomEvent": {1: ("room", _ROOM), 2: ("eventType", str), 3: ("metadata", dict)},
    "SendPlayerEvent": {1: ("playerId", str), 2: ("room", _ROOM), 3: ("eventType", int), 4: ("metadata", dict)},
}
_CODE_500 = b"\x08\xf4\x03"  # a Response whose code is no failure


def _read(data, fields):
    """A field at its default is not on the wire, and so not in the result."""
    message = {}
    for field in unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(data)):
        name, kind = fields[field.field_number]
        if kind is dict:
            entry = _read(field.data, {1: ("key", str), 2: ("value", str)})
            message.setdefault(name, {})[entry["key"]] = entry.get("value", "")
        else:
            message[name] = (
                field.data if kind is int else field.data.decode() if kind is str else _read(field.data, kind)
            )
    return message


class ServerPool(ThreadPoolExecutor):
    """The fault harness runs the jobs of every other pool in turn."""


class Listener(grpc.GenericRpcHandler):
    def __init__(self):
        self.calls = []  # (method, message), for each that was taken
        self.rooms = {}  # the status of each that has not terminated
        self.refuse = lambda method, message: None  # may give a status code
        self.awake = threading.Event()
        self.awake.set()
        self.address = ""

    def service(self, details):
        service, _, method = details.method.rpartition("/")
        assert service == "/eventforwarder.GRPCForwarder"

        def take(data, context):
            message = _read(data, _REQUESTS[method])
            if not self.awake.is_set():
                self.awake.wait(60)
                return b""
            if code := self.refuse(method, message):
                context.abort(code, "not now")
            self.calls.append((method, message))
            if _REQUESTS[method] is _STATUS:
                self.rooms[room := message["room"]["roomId"]] = STATUSES[message.get("statusType", 0)]
                if self.rooms[room] == "terminated":
                    del self.rooms[room]
            return _CODE_500

        return grpc.unary_unary_rpc_method_handler(take)

    def take(self):
        calls, self.calls = self.calls, []
        return calls

    def forwarder(self, name="matchmaker", **options):
        """As a scheduler names it. The time-out is long, so that a busy machine adds no failure."""
        options = {"timeout": 20_000, **options}
        return {"name": name, "enable": True, "type": "gRPC", "address": self.address, "options": options}


@contextmanager
def grpc_listener(port=0):
    listener = Listener()
    server = grpc.server(ServerPool(30), [listener])
    listener.address = f"127.0.0.1:{server.add_insecure_port(f'127.0.0.1:{port}')}"
    server.start()
    try:
        yield listener
    finally:
        listener.awake.set()
        server.stop(0).wait()
