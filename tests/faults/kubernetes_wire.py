"""Injects faults between ApiClient and the API server. Each write that gets through is shown to the oracle."""

import json
import re
from dataclasses import dataclass
from functools import partial
from io import BytesIO
from types import SimpleNamespace
from unittest.mock import patch
from urllib.parse import parse_qs, urlsplit

from urllib3 import HTTPResponse
from urllib3.exceptions import ProtocolError, ReadTimeoutError

from podsteward.clients.kube import pod_cache
from podsteward.clients.kube.connection import from_endpoint
from tests.faults.plans import KUBERNETES, Call
from tests.faults.wire import Wire

SERVER_SECONDS = 60  # the API server gives up on a request after this long
LATE_ARRIVALS = (31, 38, 47, 59)  # seconds; the transport gives up after 30
_PATH = re.compile(r"/(?:api/v1|apis/[^/]+/[^/]+)(?:/namespaces/[^/]+(?=/))?/([^/]+)(?:/([^/]+))?(?:/([^/]+))?")


@dataclass(frozen=True)
class Request:
    method: str
    url: str
    options: dict
    verb: str
    resource: str
    name: str

    @property
    def changes_a_pod(self):
        return self.resource == "pods" and self.method != "GET"

    @property
    def reads_a_pod(self):
        return self.resource == "pods" and self.verb == "get"


def _parse(method, url, options):
    parts = urlsplit(url)
    is_discovery = re.fullmatch(r"/apis/[^/]+/[^/]+", parts.path)
    resource, name, subresource = ("kinds", "", "") if is_discovery else _PATH.fullmatch(parts.path).groups("")
    query = parse_qs(parts.query)
    reading = "get" if name else "watch" if "watch" in query else "list-on" if "continue" in query else "list"
    reading = "peek" if query.get("limit") == ["1"] else reading
    verb = {"GET": reading, "POST": "evict" if subresource else "create"}.get(method, method.lower())
    name = json.loads(options["body"])["metadata"]["name"] if verb == "create" else name
    return Request(method, url, options, verb, resource, name)


class KubernetesWire(Wire):
    def __init__(self, run):
        super().__init__(run)
        self._pools = []
        # Faults are drawn in the order of the requests, so a seed repeats only if no list overtakes a watch.
        self._no_race = patch.object(pod_cache, "MIN_HEAD_START_SECONDS", SERVER_SECONDS)
        self._no_race.start()

    def close(self):
        self._no_race.stop()
        for pool in self._pools:
            pool.clear()

    def connect(self, endpoint, ca_certificate, authorization):
        """Replaces `from_endpoint`."""
        connection = from_endpoint(endpoint, ca_certificate, authorization)
        rest = connection.api_client.rest_client
        self._pools.append(pool := rest.pool_manager)
        rest.pool_manager = SimpleNamespace(request=partial(self.request, pool))
        return connection

    def request(self, pool, method, url, **options):
        # Small pages, so that even a small cluster's list takes several requests.
        url = re.sub(r"\blimit=\d\d+", f"limit={self.run.story.page_size}", url)
        request = _parse(method, url, options)
        faults = KUBERNETES + (("410",) if request.verb in ("list-on", "watch") else ())
        invocation, verb = self.run.lambdas.current, request.verb
        if request.changes_a_pod:
            invocation.pods_written.add(request.name)
            faults += ("lands-late",) if request.verb == "create" else ("lands-late", "raced")
        if request.reads_a_pod and invocation.function == "remove_executor":
            if request.name in invocation.pods_read:
                verb = "get-again"
            else:
                faults += ("changes",)
        call = Call(f"{invocation.function} {verb} {request.resource}", faults)
        return self.carry(call, (method, url, request.name), partial(self._send, pool, request))

    def _send(self, pool, request, fault):
        run, invocation = self.run, self.run.lambdas.current
        if fault and fault.isdecimal():
            return _error_reply(int(fault))
        if fault in ("hang", "lands-late"):
            timeout = request.options["timeout"].read_timeout
            if fault == "lands-late":
                arrival = partial(self._deliver, pool, request, invocation, late=True)
                run.timeline.after(run.plan.pick(run.random, LATE_ARRIVALS), arrival)
            invocation.wait(timeout)
            raise ReadTimeoutError(None, request.url, "injected")
        if fault == "raced":
            run.story.meddle(request.name)
        reply = self._deliver(pool, request, invocation)
        if fault == "changes":
            run.story.change_after_read(request.name)
        if request.reads_a_pod and fault not in ("reply-lost", "cut-short"):
            invocation.pods_read.add(request.name)
        if fault == "reply-lost":
            reply.close()
            raise ProtocolError("injected: connection reset")
        return self._cut_short(reply, request) if fault == "cut-short" else reply

    def _deliver(self, pool, request, invocation, late=False):
        run = self.run
        if request.verb in ("peek", "watch"):
            run.story.stir()
        before = run.cluster.pods() if request.changes_a_pod else None
        # The function's time-outs are in simulated seconds; a busy machine must not add faults of its own.
        overrides = {} if request.verb == "watch" else {"timeout": SERVER_SECONDS, "preload_content": True}
        with run.network.carrying(invocation):
            reply = pool.request(request.method, request.url, **request.options | overrides)
        if request.resource == "events" and reply.status < 300:
            run.story.saw_event(json.loads(request.options["body"]))
        if request.changes_a_pod:
            run.timeline.note(f"    {request.verb} {request.name}: {reply.status}{' (late)' if late else ''}")
            if reply.status < 300:
                run.cluster.changed(request.name)
                run.oracle.saw(request.verb, request.name, before, invocation, late)
            elif b"denied the request" in reply.data:
                run.oracle.denied(request.name, invocation)
        return reply

    def _cut_short(self, reply, request):
        """Truncate the body but end the connection cleanly, so that only the decoder can notice."""
        share = self.run.random.random()
        if request.verb == "watch" and "json" in reply.headers["Content-Type"]:
            data, share = next(reply.stream()), min(1, 2 * share)
        elif request.verb == "watch":  # after its first event, or within it
            size = reply.read(4)
            data, share = size + reply.read(int.from_bytes(size)), min(1, 2 * share)
        else:
            data = reply.data
        reply.close()
        reply.release_conn()
        headers = {"Content-Type": reply.headers.get("Content-Type", "")}
        return _reply(reply.status, data[: int(len(data) * share)], headers)


def _error_reply(status):
    body = {"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": status, "message": "injected"}
    headers = {"Content-Type": "application/json"} | ({"Retry-After": "2"} if status == 429 else {})
    return _reply(status, json.dumps(body).encode(), headers)


def _reply(status, data, headers):
    return HTTPResponse(BytesIO(data), headers, status, preload_content=False)
