"""Faults between a function and a real HTTP server: a channel's webhook, or Prometheus."""

from functools import partial
from io import BytesIO
from types import SimpleNamespace

import urllib3

from tests.faults.plans import ANYWHERE, Call
from tests.faults.wire import Wire

_FAULTS = (*ANYWHERE, "403", "429", "500", "hang", "reply-lost")
WEBHOOK = Call("notifier post webhook", _FAULTS)
PROMETHEUS = Call("reaper query prometheus", (*_FAULTS, "cut-short", "partial"))


class HttpWire(Wire):
    def __init__(self, run, call, timeout):
        super().__init__(run)
        self._call, self._timeout = call, timeout

    def as_urllib3(self):
        wire = self

        class PoolManager(urllib3.PoolManager):
            def request(self, method, url, **options):
                assert url.startswith("http://127.0.0.1:"), "a call was about to leave the sandbox"
                # The time-out is in simulated seconds; a busy machine must not add faults of its own.
                post = partial(super().request, method, url, **options, timeout=60)
                return wire.carry(wire._call, url, partial(wire.send, post))

        return SimpleNamespace(**vars(urllib3) | {"PoolManager": PoolManager})

    def send(self, post, fault):
        if fault and fault not in ANYWHERE:
            self.run.story.saw_bad_answer(self.run.lambdas.current)
        if fault and fault.isdecimal():
            return _reply(b"", int(fault))
        reply = None if fault == "hang" else post()
        if fault in ("hang", "reply-lost"):
            self.run.lambdas.current.wait(self._timeout)
            raise urllib3.exceptions.ReadTimeoutError(None, "", "injected")
        if fault in ("cut-short", "partial"):
            return _reply(reply.read()[:-1] + (b', "warnings": ["injected"]}' if fault == "partial" else b""), 200)
        return reply


def _reply(body, status):
    return urllib3.HTTPResponse(BytesIO(body), status=status, preload_content=False)
