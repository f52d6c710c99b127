"""What goes in and comes out of a route, with no cluster."""

import base64
from types import SimpleNamespace

import pytest

from podsteward.api import management_routes
from podsteward.api.http import Api
from podsteward.api.inputs import Ping
from podsteward.api.replies import Acknowledgement
from podsteward.model.errors import BadInput, ExternalError, TransientError
from tests.support.api import http_event, reply_of

CONTEXT = SimpleNamespace(aws_request_id="request-1")


def through(view, event):
    api = Api(guard=lambda _: None)
    api.route("PUT", "/ping")(view)
    return reply_of(api.answer(None, event, CONTEXT))


def echo(request):
    ping = request.body(Ping)
    return Acknowledgement(True, f"{ping.status} {ping.running_matches}")


ACCEPTED = {
    "camelCase": '{"status": "occupied", "runningMatches": 2}',
    "snake_case and a quoted integer": '{"status": "occupied", "running_matches": "2"}',
    "unknown and null fields": '{"status": "occupied", "runningMatches": 2, "colour": 1, "metadata": null}',
    "a BOM and CRLF": '\ufeff{"status": "occupied",\r\n"runningMatches": 2}\r\n',
}
REFUSED = {
    "no body": (None, "status: is required"),
    "a status that rooms cannot report": ('{"status": "allocated"}', "status: must be 'ready'"),
    "negative matches": ('{"status": "ready", "runningMatches": -1}', "runningMatches"),
    "a form": ("status=ready", "must be a JSON object"),
    "a list": ("[]", "must be a JSON object"),
    "too deep": ('{"metadata":' + "[" * 30000, "must be a JSON object"),
    "too large": ('{"metadata": "' + "x" * 70000 + '"}', "larger than 64 KiB"),
}


@pytest.mark.parametrize("body", ACCEPTED.values(), ids=ACCEPTED)
def test_bodies_are_read_as_maestro_reads_them(body):
    as_form = http_event("PUT", "/ping", base64.b64encode(body.encode()).decode()) | {"isBase64Encoded": True}

    for event in (http_event("PUT", "/ping", body), as_form):
        assert through(echo, event).json == {"success": True, "message": "occupied 2"}


@pytest.mark.parametrize(("body", "complaint"), REFUSED.values(), ids=REFUSED)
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
def test_only_a_signed_caller_sees_a_fault_s_cause(error, signed, status, shown):
    def fail(_):
        raise error("a table")

    reply = through(fail, http_event("PUT", "/ping", signed=signed))

    assert (reply.status, "a table" in reply.json["message"]) == (status, shown)
    assert shown or "request-1" in reply.json["message"]


def test_management_refuses_a_request_that_no_authorizer_has_seen():
    for route in management_routes.api.routes:
        event = http_event(route.method, route.path.replace("{", "").replace("}", ""))
        assert management_routes.api.answer(None, event, CONTEXT)["statusCode"] == 403


def test_an_event_that_is_no_request_says_so():
    with pytest.raises(BadInput, match="API Gateway invokes this function"):
        through(echo, {})
