"""Faults between the notifier and a channel's webhook, which is a real HTTP listener."""

from functools import partial
from io import BytesIO
from types import SimpleNamespace

import urllib3

from podsteward.clients.channels import WEBHOOK_SECONDS
from tests.faults.plans import ANYWHERE, Call
from tests.faults.wire import Wire

CALL = Call("notifier post webhook", (*ANYWHERE, "403", "429", "500", "hang", "reply-lost"))


class WebhookWire(Wire):
    def as_urllib3(self):
        wire = self

        class PoolManager(urllib3.PoolManager):
            def request(self, method, url, **options):
                assert url.startswith("http://127.0.0.1:"), "a call was about to leave the sandbox"
                # The time-out is in simulated seconds; a busy machine must not add faults of its own.
                post = partial(super().request, method, url, **options, timeout=60)
                return wire.carry(CALL, url, partial(wire.send, post))

        return SimpleNamespace(**vars(urllib3) | {"PoolManager": PoolManager})

    def send(self, post, fault):
        if fault and fault.isdecimal():
            return urllib3.HTTPResponse(BytesIO(), status=int(fault))
        reply = None if fault == "hang" else post()
        if fault in ("hang", "reply-lost"):
            self.run.lambdas.current.wait(WEBHOOK_SECONDS)
            raise urllib3.exceptions.ReadTimeoutError(None, "", "injected")
        return reply
