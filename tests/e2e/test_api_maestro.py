"""Maestro's own clients, which refuse an unknown field and cannot sign, through `podsteward proxy`."""

import json
import re
from contextlib import closing
from http.client import HTTPConnection

import pytest
import urllib3

from podsteward.api import management_routes, room_routes
from tests.support.api import ArenaApi, proxy
from tests.support.cli import podsteward
from tests.support.rooms import document, occupancy

# Each reply's fields, as paths. A star stands for a map's or a Struct's own keys.
DOCUMENT = """name game state createdAt maxSurge roomsReplicas portRange.start portRange.end labels.* annotations.*
    matchAllocation.maxMatches autoscaling.enabled autoscaling.min autoscaling.max autoscaling.cooldown
    autoscaling.policy.type autoscaling.policy.parameters.roomOccupancy.readyTarget
    autoscaling.policy.parameters.roomOccupancy.downThreshold autoscaling.policy.parameters.fixedBuffer.amount
    forwarders.name forwarders.enable forwarders.type forwarders.address forwarders.options.timeout
    forwarders.options.metadata.* spec.version spec.terminationGracePeriod spec.toleration spec.affinity
    spec.restartPolicy"""
CONTAINER = """name image imagePullPolicy command requests.cpu requests.memory limits.cpu limits.memory environment.name
    environment.value environment.valueFrom.secretKeyRef.name environment.valueFrom.secretKeyRef.key
    environment.valueFrom.fieldRef.fieldPath ports.name ports.protocol ports.port ports.hostPort
    ports.hostPortRange.start ports.hostPortRange.end"""
OPERATION = "id status definitionName lease.ttl schedulerName createdAt"
SUMMARY = """name game state version portRange.start portRange.end createdAt maxSurge roomsReplicas
    matchAllocation.maxMatches"""
INFO = """name game state roomsReplicas roomsReady roomsOccupied roomsPending roomsTerminating autoscaling.enabled
    autoscaling.min autoscaling.max autoscaling.cooldown"""
PORTS = "ports.name ports.protocol ports.port"


def under(parent, paths):
    return " ".join(f"{parent}.{path}" for path in paths.split())


SCHEDULER = under("scheduler", f"{DOCUMENT} {under('spec.containers', CONTAINER)}")


def check_fields(value, paths):
    """No field is unknown, and none is missing."""
    if isinstance(value, list):
        for item in value:
            check_fields(item, paths)
    elif value is not None and paths not in ([], ["*"]):
        assert set(value) == {path.partition(".")[0] for path in paths}
        for name, inner in value.items():
            check_fields(inner, [path.partition(".")[2] for path in paths if path.startswith(f"{name}.")])


class StrictClient:
    def __init__(self, url):
        self.url, self.called = url, []

    def __call__(self, method, target, fields, body=None, status=200, headers=None):
        reply = urllib3.request(method, self.url + target, json=body, headers=headers, retries=False, timeout=90)
        assert reply.status == status, reply.data
        check_fields(reply.json(), fields.split())
        self.called.append(f"{method} {target.partition('?')[0]}")
        return reply.json()


@pytest.fixture
def arena(sandbox, monkeypatch):
    return ArenaApi(sandbox, monkeypatch)


def test_a_strict_client_passes_on_every_route(arena, sandbox):
    sent = document(roomsReplicas=2, autoscaling=occupancy(min=2), labels={"mode": "ranked"})
    sent["forwarders"] = [{"name": "a", "enable": True, "address": "127.0.0.1:1", "options": {"metadata": {"a": 1}}}]
    sent["spec"]["containers"][0]["environment"] = [{"name": "A", "value": "1"}]
    one, changed = "/schedulers/arena", "operationId"
    with proxy(sandbox) as url:
        call = StrictClient(f"{url}/maestro")
        call("POST", "/schedulers", SCHEDULER, sent)
        sandbox.aws.queued_invocations.clear()  # that cycle would wait a minute for the rooms to ping
        arena.cycle()
        room = arena.rooms()[0]
        own, token = f"/scheduler/arena/rooms/{room}", {"Authorization": f"Bearer {arena.token(room)}"}
        assert call("PUT", f"{own}/ping", "success", {"status": "ready"}, headers=token)["success"]
        call("POST", "/scheduler/arena/rooms/allocate", f"roomId success message host {PORTS}", {"metadata": {"a": 1}})
        call("POST", f"{own}/ping", "success", {"status": "ready"}, headers=token)
        call("PUT", f"{own}/status", "success", {"status": "ready"}, headers=token)
        call("POST", f"{own}/roomevent", "success message", {"event": "goal"}, headers=token)
        call("POST", f"{own}/playerevent", "success message", {"event": "playerJoin"}, headers=token)
        call("GET", f"{own}/address", f"host ipv6Label {PORTS}", headers=token)
        call("GET", f"{own}/address", "code message details", status=401)  # the proxy's signature is no room's token
        for base in (f"/token/{arena.token(room)}/maestro", f"/maestro/token/{arena.token(room)}"):
            StrictClient(url + base)("PUT", f"{own}/ping", "success", {"status": "ready"})
        call("PUT", f"{one}/rooms/{room}/ping", "success", {"status": "occupied"})
        call("GET", f"{one}/rooms", "page pageSize total rooms")
        call("GET", "/schedulers", under("schedulers", SUMMARY))
        call("GET", "/schedulers/info", under("schedulers", INFO))
        call("POST", one, changed, call("GET", one, SCHEDULER)["scheduler"])
        call("GET", f"{one}/versions", under("versions", "version isActive createdAt"))
        call("PUT", one, changed, {"version": "v1.0.0"})
        validation = call("PATCH", one, changed, {"spec": {"containers": [{"image": "game:2"}]}})["operationId"]
        listed = f"page pageSize total {under('operations', OPERATION)}"
        assert call("GET", f"{one}/operations?stage=active&orderBy=createdAt+asc", listed)["total"] == 1
        in_full = under("operation", f"{OPERATION} input.* executionHistory.createdAt executionHistory.event")
        call("GET", f"{one}/operations/{validation}", in_full)
        assert call("POST", f"{one}/operations/{validation}/cancel", "") == {}
        call("DELETE", one, changed)
        call("GET", "/schedulers/nobody", "code message details", status=404)

    for method, path, _ in (*room_routes.api.routes, *management_routes.api.routes):
        assert any(re.fullmatch(re.sub("<.*?>", "[^/]+", f"{method} {path}"), line) for line in call.called), path


def test_the_proxy_refuses_web_pages_and_foreign_hosts(arena, sandbox):
    refused = [
        {"Origin": "https://example.com"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Referer": "https://example.com/"},
        {"Host": "example.com"},
        {"Host": "127.0.0.1.example.com:8001"},
    ]
    with proxy(sandbox) as url:
        call = StrictClient(url)
        for headers in refused:
            call("POST", "/schedulers", "code message details", document(), 403, headers)
        assert call("GET", "/schedulers", "schedulers", headers={"Host": "localhost:8001"}) == {"schedulers": []}
        with closing(HTTPConnection(url.removeprefix("http://"))) as broken:
            broken.request("POST", "/schedulers", b"zz\r\n", {"Transfer-Encoding": "chunked"})
            assert json.load(broken.getresponse())["code"] == 3
        taken = podsteward("proxy", "--port", url.rpartition(":")[2])
    assert (taken.status, "choose another" in taken.err) == (2, True)


def test_a_new_version_ends_in_the_operation_that_pipelines_wait_for(arena):
    def finished(base):
        listed = arena.manage("GET", f"{base}/schedulers/arena/operations?stage=final").json["operations"]
        return [one for one in listed if one["definitionName"].endswith("_version") and one["status"] == "finished"]

    arena.apply(roomsReplicas=1)
    arena.cycle()
    arena.manage("PATCH", "/maestro/schedulers/arena", {"spec": {"containers": [{"image": "game:2"}]}})
    assert finished("/maestro") == []
    arena.sandbox.aws.queued_invocations.clear()
    arena.converge()

    switch, made = finished("/maestro")
    assert (switch["definitionName"], made["definitionName"]) == (
        "switch_active_version",
        "create_new_scheduler_version",
    )
    found = arena.manage("GET", f"/maestro/schedulers/arena/operations/{switch['id']}").json["operation"]
    assert found["input"] == {"version": "v2.0.0"}
    assert finished("") == [made]


def test_what_maestro_s_clients_cannot_send_is_kept(arena, sandbox, tmp_path):
    def stored():
        return {key: value for key, value in arena.record().document.items() if key != "spec"}

    sandbox.grant_rooms("games")
    arena.apply(namespace="games", occupiedRooms="drain", drainTimeout="1h", labels={"mode": "ranked"})
    before = stored()

    read = arena.manage("GET", "/maestro/schedulers/arena").json["scheduler"]
    assert arena.manage("POST", "/maestro/schedulers/arena", read).status == 200
    unset = {"labels": {}, "forwarders": [], "spec": {"containers": [{"command": [], "environment": [], "ports": []}]}}
    assert arena.manage("PATCH", "/maestro/schedulers/arena", unset | {"roomsReplicas": 2}).status == 200
    assert (stored(), arena.record().active) == (before, "v1.2.0")

    whole = read | {"readiness": "probe"}
    assert arena.manage("POST", "/schedulers/arena", whole).status == 200
    assert (stored()["namespace"], stored()["occupiedRooms"]) == ("games", "replace")
    (tmp_path / "arena.json").write_text(json.dumps(whole))
    assert podsteward("diff", "-f", tmp_path).status == 0
    assert "unchanged" in podsteward("apply", "-f", tmp_path).out
    assert arena.manage("POST", "/schedulers/arena", whole | {"namespace": "arena"}).status == 400
