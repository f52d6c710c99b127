"""A live cycle at Kubernetes' limit of 150,000 pods. Recorded pages are replayed, each time under other namespaces."""

import json
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from werkzeug import Request, Response

from bench import baselines
from bench.meter import MIB, at_most, heading, measure, show
from bench.population import varint
from bench.reaper import imported, server_of
from podsteward.clients.kube.field_numbers import Numbers
from podsteward.clients.kube.protobuf import Decoder
from podsteward.model.meta import Data
from podsteward.sandbox import Sandbox
from podsteward.stack.loopback import serve_on_loopback

PODS = 150_000
CASES = {"2% of the pods flagged": {}, "every pod flagged": {"MaxUnready": ""}}


class _List(Data, frozen=True):
    items: tuple[bytes, ...]


class _Envelope(Data, frozen=True):
    content: _List


def at_the_limit(sandbox: Sandbox, recorded_pods: int) -> None:
    copies, function = -(-PODS // recorded_pods), sandbox.stack.functions["reaper"]
    with _replaying(sandbox, copies):
        for case, settings in CASES.items():
            heading(f"A live cycle over {copies * recorded_pods:,} replayed pods, {case}")
            before = sandbox.stack.parameters
            sandbox.configure(DryRun="false", **settings)
            sandbox.aws.calls.clear()
            replies: list[Any] = []
            with imported(sandbox) as container:
                sample = measure(container.pid, lambda: replies.append(container.invoke({})))  # noqa: B023
            show("reply", replies[0]["summary"])
            at_most("time, of the function's timeout", sample.wall, function.timeout, " s")
            at_most("peak memory, of the function's", sample.peak, function.memory, " MiB")
            at_most("reply", len(json.dumps(replies[0])) / MIB, 6, " MiB")
            at_most("largest request to SQS", _largest(sandbox, "sqs:") / 1024, 1024, " KiB")
            at_most("largest request to DynamoDB", _largest(sandbox, "dynamodb:") / 1024, 400, " KiB")
            sandbox.configure(**before)
            sandbox.drain()  # a stack in a dry run drops the operation, which frees the slot


def _largest(sandbox: Sandbox, service: str) -> int:
    return max(len(call.body) for call in sandbox.aws.calls if call.action.startswith(service))


@contextmanager
def _replaying(sandbox: Sandbox, copies: int) -> Iterator[None]:
    pages: list[bytes] = []
    baselines.download(server_of(sandbox), baselines.PROTOBUF, pages.append)
    numbers: dict[type, Numbers] = {_Envelope: {"content": 2}, _List: {"items": 2}}
    envelopes = Decoder(_Envelope, numbers).decode(page[4:] for page in pages)
    lists = [b"".join(_field(2, item) for item in envelope.content.items) for envelope in envelopes]
    budgets = json.dumps(sandbox.kube.list("PodDisruptionBudget")).encode()[1:-1]

    def answer(request: Request) -> Response:
        if not request.path.endswith("/pods"):
            items = b",".join(_renamed(budgets, copy) for copy in range(copies))
            return Response(b'{"metadata": {}, "items": [%b]}' % items)
        number = int(request.args.get("continue", 0))
        copy, page = divmod(number, len(lists))
        token = str(number + 1).encode() if number + 1 < copies * len(lists) else b""
        metadata = _field(1, _field(2, b"1") + _field(3, token))
        return Response(b"k8s\0" + _field(2, metadata + _renamed(lists[page], copy)))

    certificates, context = sandbox.control_plane.certificates, ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificates.server, certificates.server_key)
    server = serve_on_loopback(answer, tls=context)
    sandbox.aws.cluster["endpoint"] = f"https://127.0.0.1:{server.port}"
    try:
        yield
    finally:
        sandbox.aws.cluster["endpoint"] = sandbox.control_plane.url
        server.shutdown()


def _renamed(data: bytes, copy: int) -> bytes:
    return data.replace(b"team-", b"t%03d-" % copy)


def _field(number: int, content: bytes) -> bytes:
    return varint(number << 3 | 2) + varint(len(content)) + content
