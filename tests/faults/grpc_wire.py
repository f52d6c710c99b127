"""Faults between the forwarder function and a real gRPC server."""

from functools import partial
from unittest.mock import patch

from podsteward.clients.forwarder import ForwarderClient
from podsteward.model.errors import ExternalError, TransientError
from tests.faults.plans import ANYWHERE, Call
from tests.faults.wire import Wire

CALL = Call("forwarder call grpc", (*ANYWHERE, "500", "503", "hang", "reply-lost"))
SEND = ForwarderClient.send


class GrpcWire(Wire):
    def in_place(self):
        def send(client, method, fields):
            self.carry(
                CALL, (method, fields["room"]["roomId"]), partial(self._send, partial(SEND, client, method, fields))
            )

        return patch.object(ForwarderClient, "send", send)

    def _send(self, deliver, fault):
        if fault in ("500", "503"):
            raise (ExternalError if fault == "500" else TransientError)("injected")
        if fault != "hang":
            deliver()
        if fault in ("hang", "reply-lost"):
            self.run.lambdas.current.wait(1)
            raise TransientError("injected")
