"""What goes in and comes out of a route, with no cluster."""

import base64
import json
import re
import subprocess
import sys
from types import SimpleNamespace

import pytest
from aws_lambda_powertools.event_handler import Request
from aws_lambda_powertools.event_handler.exceptions import ForbiddenError, UnauthorizedError

from podsteward.api import management_routes, room_routes
from podsteward.api.http import Api
from podsteward.api.management_routes import Allocate, OperationFilter
from podsteward.api.replies import Acknowledgement
from podsteward.api.room_routes import Ping
from podsteward.fleet.tokens import TokenVerifier
from podsteward.model.errors import BadInput, ExternalError, NoRoomReady, TransientError
from podsteward.runtime.logging import log
from tests.support.api import http_event, reply_of

CONTEXT = SimpleNamespace(aws_request_id="request-1")


def through(view, event, *use_cases, path="/ping"):
    api = Api(authorize=lambda: None)
    api.route("PUT", path)(view)
    return reply_of(api.answer(event, CONTEXT, *use_cases))


def echo(body: Ping):
    return Acknowledgement(True, f"{body.status} {body.running_matches}")


def echo_query(query: OperationFilter):
    return Acknowledgement(True, f"{query.stage} {query.page} {query.per_page}")


ACCEPTED = {
    "camelCase": '{"status": "occupied", "runningMatches": 2}',
    "snake_case and a quoted integer": '{"status": "occupied", "running_matches": "2"}',
    "unknown and null fields": '{"status": "occupied", "runningMatches": 2, "colour": 1, "metadata": null}',
    "a BOM and CRLF": '\ufeff{"status": "occupied",\r\n"runningMatches": 2}\r\n',
}
REJECTED = {
    "no body": (None, "status: is required"),
    "a status that rooms cannot report": ('{"status": "allocated"}', "status: must be 'ready'"),
    "negative matches": ('{"status": "ready", "runningMatches": -1}', "runningMatches"),
    "a form": ("status=ready", "must be a JSON object"),
    "a list": ("[]", "must be a JSON object"),
    "too deep": ('{"metadata":' + "[" * 30000, "must be a JSON object"),
    "too deep to store": ('{"status": "ready", "metadata": {"a":' + "[" * 200 + "]" * 200 + "}}", "levels deep"),
    **{
        f"the label {key}": (
            f'{{"status": "ready", "labels": {{"{key}": "a"}}}}',
            "belongs to podsteward or Kubernetes",
        )
        for key in ("podsteward/status", "version", "kubernetes.io/os", "app.kubernetes.io/name", "x.k8s.io/a")
    },
    "a label's key that is none": ('{"status": "ready", "labels": {"a b": "c"}}', "is not a valid key"),
    "a label's value that is none": ('{"status": "ready", "labels": {"a": "b,c=d"}}', "is not a valid label value"),
    "too many labels": (
        json.dumps({"status": "ready", "labels": dict.fromkeys(map(str, range(33)), "")}),
        "at most 32",
    ),
    "too large": ('{"metadata": "' + "x" * 70000 + '"}', "larger than 64 KiB"),
}


@pytest.mark.parametrize("body", ACCEPTED.values(), ids=ACCEPTED)
def test_bodies_are_read_as_maestro_reads_them(body):
    as_form = http_event("PUT", "/ping", base64.b64encode(body.encode()).decode()) | {"isBase64Encoded": True}

    for event in (http_event("PUT", "/ping", body), as_form):
        assert through(echo, event).json == {"success": True, "message": "occupied 2"}


@pytest.mark.parametrize(("body", "complaint"), REJECTED.values(), ids=REJECTED)
def test_a_bad_body_is_a_400_that_says_why(body, complaint):
    reply = through(echo, http_event("PUT", "/ping", body))

    assert (reply.status, reply.json["code"]) == (400, 3)
    assert complaint in reply.json["message"]


@pytest.mark.parametrize(
    ("error", "signed", "status", "shown"),
    [
        (TransientError, True, 503, True),
        (TransientError, False, 503, False),
        (ExternalError, True, 500, True),
        (KeyError, True, 500, False),
    ],
)
def test_only_a_signed_caller_sees_the_cause_of_an_internal_error(error, signed, status, shown):
    def fail():
        raise error("a table")

    reply = through(fail, http_event("PUT", "/ping", signed=signed))

    assert (reply.status, "a table" in reply.json["message"]) == (status, shown)
    assert shown or "request-1" in reply.json["message"]


@pytest.mark.parametrize("content_type", ["application/x-www-form-urlencoded", "multipart/form-data", "text/plain"])
def test_the_content_type_is_ignored(content_type):
    event = http_event("PUT", "/ping", {"status": "ready"}, {"content-type": content_type})

    assert through(echo, event).json["message"] == "ready 0"


def test_a_body_that_is_not_utf_8_is_a_400():
    event = http_event("PUT", "/ping", base64.b64encode("{}".encode("utf-16")).decode()) | {"isBase64Encoded": True}

    assert through(echo, event).json == {"code": 3, "message": "body: is not text; send JSON as UTF-8", "details": []}


def test_a_query_takes_either_spelling_and_an_empty_value_is_absent():
    event = http_event("PUT", "/ping") | {"queryStringParameters": {"stage": "final", "page": "", "per_page": "3"}}

    assert through(echo_query, event).json["message"] == "final 1 3"


def test_a_repeated_query_key_is_a_400():
    reply = through(echo_query, http_event("PUT", "/ping?stage=final,active"))  # API Gateway joins repeats with commas

    assert (reply.status, reply.json["code"]) == (400, 3)
    assert reply.json["message"].startswith("query: stage: must be")


def test_a_view_gets_its_path_parameters_and_the_use_cases_that_it_names():
    class Greeter:
        word = "hello"

    def greet(greeter: Greeter, room: str):
        return Acknowledgement(True, f"{greeter.word} {room}")

    reply = through(greet, http_event("PUT", "/rooms/a"), object(), Greeter(), path="/rooms/<room>")

    assert reply.json["message"] == "hello a"


@pytest.mark.parametrize(
    ("error", "status", "headers"),
    [
        (UnauthorizedError, 401, {"WWW-Authenticate": "Bearer"}),
        (ForbiddenError, 403, {}),
        (NoRoomReady, 429, {"Retry-After": "2"}),
        (TransientError, 503, {"Retry-After": "2"}),
    ],
)
def test_an_error_has_its_status_its_headers_and_its_message(error, status, headers):
    def fail():
        raise error("the fix")

    reply = through(fail, http_event("PUT", "/ping", signed=True))

    assert (reply.status, reply.json["message"]) == (status, "the fix")
    assert reply.headers == {"Content-Type": "application/json", **headers}


def test_requests_that_overlap_each_keep_their_own_body_and_use_cases():
    def authorize(request: Request):
        if "ready" in request.body:
            inner.append(reply_of(api.answer(http_event("PUT", "/ping", {"status": "occupied"}), CONTEXT, 2)))

    def view(body: Ping, number: int):
        return Acknowledgement(True, f"{body.status} {number}")

    api, inner = Api(authorize), []
    api.route("PUT", "/ping")(view)
    outer = reply_of(api.answer(http_event("PUT", "/ping", {"status": "ready"}), CONTEXT, 1))

    assert [reply.json["message"] for reply in (outer, *inner)] == ["ready 1", "occupied 2"]


def test_a_reply_that_cannot_be_encoded_is_a_500_in_the_usual_shape():
    reply = through(lambda: Acknowledgement(True, "\ud800"), http_event("PUT", "/ping"))

    assert (reply.status, reply.json["code"]) == (500, 13)


BAD_REQUESTS = {
    "a misspelt key": (
        {"selectors": [{"matchLabel": {"a": "b"}}]},
        "selectors[0].matchLabel: unknown key; did you mean",
    ),
    "no values": ({"selectors": [{"matchExpressions": [{"key": "a", "operator": "In"}]}]}, "In needs values"),
    "no version": ({"selectors": [{"version": "latest"}]}, "is not a version"),
    "one selector": ({"selectors": {"version": "v1"}}, "selectors: must be a list"),
    "too many": ({"selectors": [{}] * 21}, "at most 20"),
    "large metadata": ({"metadata": {"a": "é" * 2100}}, "send at most 4096"),
    "metadata that is text": ({"metadata": "a"}, "metadata: must be"),
}


@pytest.mark.parametrize(("body", "complaint"), BAD_REQUESTS.values(), ids=BAD_REQUESTS)
def test_a_bad_request_for_a_room_is_a_400_that_says_why(body, complaint):
    def allocate(body: Allocate):
        return Acknowledgement(True)

    reply = through(allocate, http_event("PUT", "/ping", body))

    assert (reply.status, complaint in reply.json["message"]) == (400, True), reply


@pytest.mark.parametrize("base", ["", "/maestro"])
@pytest.mark.parametrize(("api", "status", "code"), [(room_routes.api, 401, 16), (management_routes.api, 403, 7)])
def test_every_route_authorizes_before_it_parses(api, status, code, base):
    tokens = TokenVerifier(keys=None)

    events = [http_event(method, base + re.sub("[<>]", "", path) + "?page=x", "{]") for method, path, _ in api.routes]
    replies = [reply_of(api.answer(event, CONTEXT, tokens)) for event in events]

    assert {(reply.status, reply.json["code"]) for reply in replies} == {(status, code)}


@pytest.mark.parametrize("path", ["/token/secret", "/token/secret/nothing", "/token/secret/token/secret/scheduler"])
def test_an_unknown_route_is_a_404_that_logs_no_token(path, capsys):
    reply = reply_of(room_routes.api.answer(http_event("PUT", path), CONTEXT))
    log.warning("a later line")

    assert (reply.status, reply.json["code"]) == (404, 5)
    logged = capsys.readouterr().out
    assert "a later line" in logged
    assert "secret" not in logged


def test_the_routes_do_not_import_the_openapi_models():
    program = "import sys, podsteward.api.management_routes; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()

    assert "podsteward.api.room_routes" in modules
    assert "aws_lambda_powertools.event_handler.openapi.models" not in modules


def test_an_event_that_is_no_request_says_so():
    with pytest.raises(BadInput, match="API Gateway invokes this function"):
        through(echo, {})
