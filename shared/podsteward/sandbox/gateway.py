"""API Gateway on loopback: the template's routes and authorizers, and events in payload format 2.0."""

import base64
import json
import re
import threading
import time
import uuid
from collections import defaultdict
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

from werkzeug import Request, Response

from podsteward.sandbox.authenticator import AuthenticationError, signer_of
from podsteward.sandbox.functions import FunctionError
from podsteward.stack.loopback import serve_on_loopback
from podsteward.stack.template import HttpRoute, Stack

CONCURRENCY = 4  # containers for each function; further requests wait their turn
_TEXT_TYPES = re.compile(r"text/.*|application/(json|xml|javascript)")  # any other body arrives in base64


class Gateway:
    def __init__(self, stack: Callable[[], Stack], invoke: Callable[[str, object], Any], port: int = 0) -> None:
        self._stack, self._invoke = stack, invoke
        self._concurrency: defaultdict[str, threading.Semaphore] = defaultdict(lambda: threading.Semaphore(CONCURRENCY))
        self._server = serve_on_loopback(self._handle, port)
        self.url = f"http://127.0.0.1:{self._server.port}"

    def close(self) -> None:
        self._server.shutdown()

    def _handle(self, request: Request) -> Response:
        stack = self._stack()
        if not (route := stack.route_for(request.method, request.path)):
            return _message(404, "Not Found")
        event = _event(request, route, stack)
        if route.authorizer == "AWS_IAM":
            try:
                if (signer := signer_of(request, stack.region)) != "operator":
                    raise AuthenticationError(f"{signer} may not invoke the API")
            except AuthenticationError as error:
                return _message(403, f"Forbidden: {error}")
            identity = {"accountId": stack.account, "userArn": f"arn:aws:iam::{stack.account}:user/{signer}"}
            event["requestContext"]["authorizer"] = {"iam": identity}
        try:
            with self._concurrency[route.function]:
                reply = self._invoke(route.function, event)
        except FunctionError:
            return _message(500, "Internal Server Error")
        return Response(reply["body"], reply["statusCode"], reply["headers"])


def _event(request: Request, route: HttpRoute, stack: Stack) -> dict[str, Any]:
    target, key = urlsplit(request.environ["RAW_URI"]), f"{route.method} {route.path}"
    event: dict[str, Any] = {
        "version": "2.0",
        "routeKey": key,
        "rawPath": target.path,
        "rawQueryString": target.query,
        "headers": {name.lower(): value for name, value in request.headers},
        "requestContext": {
            "accountId": stack.account,
            "apiId": "sandbox",
            "domainName": request.host,
            "http": {"method": request.method, "path": request.path, "protocol": "HTTP/1.1", "sourceIp": "127.0.0.1"},
            "requestId": uuid.uuid4().hex,
            "routeKey": key,
            "stage": "$default",
            "timeEpoch": int(time.time() * 1000),
        },
        "isBase64Encoded": False,
    }
    if request.args:
        event["queryStringParameters"] = {name: ",".join(values) for name, values in request.args.lists()}
    if parameters := route.parameters(request.path):
        event["pathParameters"] = parameters
    if body := request.get_data():
        is_text = bool(_TEXT_TYPES.fullmatch(request.mimetype))
        event["body"] = body.decode(errors="replace") if is_text else base64.b64encode(body).decode()
        event["isBase64Encoded"] = not is_text
    return event


def _message(status: int, message: str) -> Response:
    return Response(json.dumps({"message": message}) + "\n", status, content_type="application/json")
