"""`proxy`: the stack's HTTP API on this machine, for clients that cannot sign their requests."""

import json
import re
import signal
import threading
from contextlib import suppress
from functools import partial
from typing import Annotated
from urllib.parse import quote, urlencode

import typer
from werkzeug import Request, Response
from werkzeug.exceptions import ClientDisconnected

from podsteward.admin.deployment import Deployment
from podsteward.cli.options import command
from podsteward.clients.aws.http_api import HttpApi
from podsteward.model.errors import BadInput, ExternalError
from podsteward.stack.loopback import serve_on_loopback

app = typer.Typer()

_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:[0-9]+)?", re.IGNORECASE)
_ROOM_ROUTE = re.compile(r"(/maestro)?/scheduler/[^/]+/rooms/[^/]+/[^/]+")  # these take the room's own token
_SENT_ON = ("Content-Type", "Idempotency-Key")
_SENT_BACK = ("content-type", "retry-after", "www-authenticate")
_INVALID_ARGUMENT, _PERMISSION_DENIED, _UNAVAILABLE = 3, 7, 14  # gRPC's codes, as in the API's own errors


@command(app, "podsteward proxy", "podsteward proxy --port 8080 --stack games")
def proxy(
    deployment: Deployment,
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port on 127.0.0.1; 0 takes a free one.")] = 8001,
) -> None:
    """Serve the stack's API on 127.0.0.1, and sign each request with your AWS credentials, until Ctrl-C.

    Any program on this machine can then call the API as you. Web pages cannot.
    """
    if not (url := deployment.outputs.get("ApiUrl")):
        raise BadInput(f"the stack {deployment.name} has no API; deploy it with Rooms=true")
    server = serve_on_loopback(partial(_forward, HttpApi(deployment.aws, url)), port)
    for ending in (signal.SIGINT, signal.SIGTERM):
        signal.signal(ending, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        local = f"http://127.0.0.1:{server.port}"
        print(f"Serving the API of {deployment.name} on {local}\nMaestro's clients take {local}/maestro", flush=True)
        threading.Event().wait()
    server.shutdown()


def _forward(api: HttpApi, request: Request) -> Response:
    if why := _why_refused(request):
        return _error(403, _PERMISSION_DENIED, why)
    is_room_s = _ROOM_ROUTE.fullmatch(request.path) is not None
    names = (*_SENT_ON, "Authorization") if is_room_s else _SENT_ON
    headers = {name: request.headers[name] for name in names if name in request.headers}
    # A signature covers the query in one spelling, in which a space is %20 and never a plus.
    query = urlencode(list(request.args.items(multi=True)), quote_via=quote)
    target = quote(request.path) + (f"?{query}" if query else "")
    try:
        body = request.get_data()
    except (OSError, ClientDisconnected):
        return _error(400, _INVALID_ARGUMENT, "the request's body is cut short or badly chunked")
    try:
        reply = api.send(request.method, target, headers, body, signed=not is_room_s)
    except ExternalError as error:
        return _error(502, _UNAVAILABLE, str(error))
    kept = {name: value for name, value in reply.headers.items() if name.lower() in _SENT_BACK}
    return Response(reply.body, reply.status, kept)


def _why_refused(request: Request) -> str | None:
    """A page can make a browser call 127.0.0.1, or a name of its own that resolves to it."""
    if not _OWN_HOST.fullmatch(request.headers.get("Host", "")):
        return "the proxy answers only under the host 127.0.0.1 or localhost"
    typed_by_a_person = request.headers.get("Sec-Fetch-Site", "none") == "none"
    if "Origin" in request.headers or "Referer" in request.headers or not typed_by_a_person:
        return "the proxy takes no request from a web page"
    return None


def _error(status: int, code: int, message: str) -> Response:
    body = json.dumps({"code": code, "message": message, "details": []})
    return Response(body + "\n", status, content_type="application/json")
