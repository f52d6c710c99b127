"""Clients of the HTTP API: one that calls the handlers in this process, and one that goes through the gateway."""

import json
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass
from urllib.parse import parse_qsl

import urllib3
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from podsteward.sandbox.aws_server import error_reply
from tests.support.arena import Arena

ALLOCATE = "/scheduler/arena/rooms/allocate"


@dataclass
class Reply:
    status: int
    json: dict
    headers: dict


def http_event(method, target, body=None, headers=None, *, signed=False):
    path, _, query = target.partition("?")
    context = {"http": {"method": method, "path": path}, "stage": "$default"}
    return {
        "version": "2.0",
        "rawPath": path,
        "queryStringParameters": dict(parse_qsl(query)),
        "headers": headers or {},
        "body": body if body is None or isinstance(body, str) else json.dumps(body),
        "requestContext": context | ({"authorizer": {"iam": {"userArn": "arn:aws:iam::1:user/a"}}} if signed else {}),
    }


def reply_of(result):
    return Reply(result["statusCode"], json.loads(result["body"]), result["headers"])


class ArenaApi(Arena):
    """In this process, so that the clock can be moved and the log read."""

    _refused = ()

    def manage(self, method, target, body=None, headers=None):
        return reply_of(self.sandbox.invoke("management_api", http_event(method, target, body, headers, signed=True)))

    def as_room(self, room, method, action, body=None, token=None):
        headers = {"authorization": f"Bearer {token or self.token(room)}"}
        event = http_event(method, f"/scheduler/arena/rooms/{room}/{action}", body, headers)
        return reply_of(self.sandbox.invoke("rooms_api", event))

    def ping(self, room, status, token=None, **fields):
        reply = self.as_room(room, "PUT", "ping", {"status": status, **fields}, token)
        assert reply.status == 200, reply
        return reply.json["success"]

    def allocate(self, **body):
        return self.manage("POST", ALLOCATE, body)

    def start(self, **settings):
        """Rooms that have pinged `ready`."""
        self.apply(**{"readiness": "ping"} | settings)
        self.cycle()
        assert all(self.ping(room, "ready") for room in self.rooms())
        return self.rooms()

    def variables(self, room):
        container = self.kube.get("Pod", room, "arena")["spec"]["containers"][0]
        return {one["name"]: one["value"] for one in container["env"]}

    def token(self, room):
        return self.variables(room)["PODSTEWARD_ROOM_TOKEN"]

    def status(self, room):
        return self.kube.get("Pod", room, "arena")["metadata"]["labels"].get("podsteward/status")

    def upkeep(self, **event):
        return self.sandbox.invoke("upkeep", {"scheduler": "arena", "namespace": "arena", **event})

    def listed(self):
        return {room["roomId"]: room for room in self.manage("GET", "/schedulers/arena/rooms").json["rooms"]}

    def events(self, kind):
        """Those that the bus took."""
        refused = set(map(id, self._refused))
        calls = (
            call for call in self.sandbox.aws.calls if call.action == "events:PutEvents" and id(call) not in refused
        )
        entries = (entry for call in calls for entry in json.loads(call.body)["Entries"])
        return [json.loads(entry["Detail"]) for entry in entries if entry["DetailType"] == kind]

    def break_aws(self, action, holding=b""):
        def intercept(call, carry_out):
            if call.action != action or holding not in call.body:
                return carry_out()
            self._refused += (call,)
            return error_reply(400, "AccessDeniedException", "the-table-name")

        self.sandbox.aws.intercept = intercept


def over_http(sandbox, method, target, body=None, headers=None, *, signed=True):
    """Signed by botocore, which shares no code with the gateway's check."""
    data = b"" if body is None else json.dumps(body).encode()
    request = AWSRequest(method, sandbox.stack.outputs["ApiUrl"] + target, headers, data)
    if signed:
        keys = (sandbox.operator_env[f"AWS_{key}"] for key in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN"))
        SigV4Auth(Credentials(*keys), "execute-api", sandbox.stack.region).add_auth(request)
    with urllib3.PoolManager(retries=False, timeout=90) as pool:
        reply = pool.request(method, request.url, body=data, headers=dict(request.headers))
    return Reply(reply.status, reply.json(), dict(reply.headers))


def believed(events):
    """A listener's list of rooms, by the procedure of the docs."""
    latest = {event["roomId"]: event for event in sorted(events, key=lambda event: event["sequence"])}
    return {room: event["status"] for room, event in latest.items() if not event.get("deleted")}


@contextmanager
def proxy(sandbox):
    """`podsteward proxy`, in a process of its own. Gives its URL."""
    command = [sys.executable, "-m", "podsteward", "proxy", "--port", "0"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, env=sandbox.operator_env
    ) as running:
        try:
            yield running.stdout.readline().split()[-1]
        finally:
            running.send_signal(signal.SIGINT)
            _, complaints = running.communicate(timeout=60)
    assert (running.returncode, complaints) == (0, "")


class SteppedArena(ArenaApi):
    """Runs one cycle at a time. A cycle that the API starts would go on for most of a minute."""

    def triggered(self):
        """Takes the cycles that the API has started out of the queue, and gives their events."""
        queued = self.sandbox.aws.queued_invocations
        cycles = [one for one in queued if one[0] == "health_controller"]
        for one in cycles:
            queued.remove(one)
        return [event for _, event in cycles]

    def execute(self):
        self.triggered()
        super().execute()

    def await_pings(self, ready):
        def have_pinged():
            time.sleep(0.3)  # listing more often would slow the servers' start
            pods = self.kube.list("Pod", "arena", labels="podsteward/status=ready")
            return sum(pod["status"]["phase"] == "Running" for pod in pods) == ready  # a crashed room keeps its label

        self.kube.wait_until(have_pinged, f"{ready} ready rooms", timeout=180)

    def report(self, room, status):
        """As a matchmaker does for a room that does not ping."""
        assert self.manage("PUT", f"/schedulers/arena/rooms/{room}/ping", {"status": status}).json["success"]
