"""Allocation, against a real API server."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from podsteward.clients.aws.functions import LambdaFunction
from podsteward.clients.kube.client import Kubernetes
from podsteward.fleet import free_rooms
from podsteward.fleet.allocation import Allocator
from podsteward.fleet.events import RoomEvents
from podsteward.fleet.rooms import HostCache, RoomPods
from podsteward.fleet.trigger import HealthTrigger
from podsteward.model.errors import NoRoomReady, TransientError
from podsteward.model.kinds import NODES
from podsteward.model.room_reports import Report
from podsteward.rules.rooms.allocation import RoomRequest
from podsteward.runtime import clock
from podsteward.runtime.bootstrap import start
from podsteward.sandbox.kube import wait_until
from podsteward.store.allocations import ClaimRepository, RefusedAllocationRepository
from podsteward.store.control import DebounceRepository
from podsteward.store.fleets import FleetRepository
from podsteward.store.heartbeats import HeartbeatRepository
from podsteward.store.schedulers import SchedulerRepository
from tests.support.api import ALLOCATE, ArenaApi
from tests.support.rooms import buffer


@pytest.fixture
def arena(sandbox, monkeypatch):
    return ArenaApi(sandbox, monkeypatch)


@pytest.fixture
def all_at_once(sandbox, monkeypatch):
    """Allocates for each key in its own thread, as the management function. None stands for no room ready."""

    def run(keys, meanwhile=lambda: None):
        environment = sandbox.environment("management_api")
        with monkeypatch.context() as patched:
            for name, value in environment.items():
                patched.setenv(name, value)
            context = SimpleNamespace(function_name="", aws_request_id="", get_remaining_time_in_millis=lambda: 29_000)
            hosts = HostCache()
            start(context).kubernetes.get(NODES, "node-a")  # so that the threads find the cluster looked up
            start(context).aws.client("dynamodb")
            patched.setattr(RoomEvents, "publish_change", lambda *_: None)

            def allocator():
                runtime = start(context)
                table, rooms = runtime.table, RoomPods(runtime.kubernetes, sandbox.stack.name, hosts)
                health_controller = LambdaFunction(runtime.aws, runtime.settings.health_function)
                return Allocator(
                    SchedulerRepository(table),
                    HeartbeatRepository(table),
                    ClaimRepository(table),
                    RefusedAllocationRepository(table),
                    FleetRepository(table),
                    rooms,
                    RoomEvents.of(runtime.settings, runtime.aws, rooms, runtime.seconds_left),
                    HealthTrigger(health_controller, DebounceRepository(table), dry_run=False),
                    runtime.seconds_left,
                )

            gate = threading.Barrier(len(keys) + 1)

            def ask(key):
                gate.wait()
                for _ in range(5):  # as a matchmaker does after a 503
                    try:
                        return allocator().allocate("arena", RoomRequest(key)).pod.name
                    except NoRoomReady:
                        return None
                    except TransientError:
                        time.sleep(0.5)
                raise AssertionError("it kept failing")

            with ThreadPoolExecutor(len(keys)) as pool:
                answers = [pool.submit(ask, key) for key in keys]
                gate.wait()
                meanwhile()
                return [answer.result() for answer in answers]

    return run


def probed(arena, **settings):
    arena.apply(**settings)
    arena.cycle()
    return arena.rooms()


def test_with_no_room_ready_the_error_is_clear_and_retryable(arena):
    (room,) = arena.start(roomsReplicas=1)

    given, refused = arena.allocate(), arena.allocate()

    assert (given.json["roomId"], given.json["success"]) == (room, True)
    assert {key: given.json[key] for key in ("host", "ports")}.items() <= arena.as_room(
        room, "GET", "address"
    ).json.items()
    assert (refused.status, refused.headers["Retry-After"]) == (429, "2")
    assert refused.json == {
        "code": 8,
        "message": "no room of arena is ready; try again in a few seconds",
        "details": [],
    }
    assert arena.manage("POST", "/scheduler/duels/rooms/allocate").status == 404


def test_an_allocation_outlasts_ready_pings_and_expires_unless_confirmed(arena):
    arena.start(timeouts={"allocation": "60s", "startup": "1h"})
    confirmed, forgotten = (arena.allocate(idempotencyKey=key).json["roomId"] for key in "ab")
    assert arena.ping(confirmed, "occupied")
    assert arena.ping(forgotten, "ready")
    HeartbeatRepository(arena.table).begin_change("arena", forgotten, Report("ready"), clock.now())
    assert arena.ping(forgotten, "ready")  # one that does reach the pod
    arena.skip(30)
    arena.upkeep()
    assert arena.status(forgotten) == "allocated"

    arena.skip(40)
    arena.cycle()

    assert (arena.status(confirmed), arena.status(forgotten)) == ("occupied", "ready")
    assert arena.allocate().json["roomId"] == forgotten


def test_a_probed_room_needs_only_the_matchmaker_s_ping(arena):
    (room,) = probed(arena, roomsReplicas=1)
    assert arena.allocate().json["roomId"] == room

    assert arena.manage("PUT", f"/schedulers/arena/rooms/{room}/ping", {"status": "occupied"}).json["success"]
    arena.skip(3000)
    arena.cycle()

    assert arena.status(room) == "occupied"
    for unknown in ("nobody", "a%20b", "a%2Fb", "..", "x" * 3000):
        assert arena.manage("PUT", f"/schedulers/arena/rooms/{unknown}/ping", {"status": "ready"}).status == 404


def test_an_allocation_that_could_not_be_confirmed_outlasts_an_outage(arena):
    arena.start(occupiedRooms="drain")
    room = arena.allocate().json["roomId"]
    arena.skip(310)

    arena.upkeep()
    assert arena.status(room) == "allocated"

    assert arena.ping(room, "ready")
    arena.upkeep()
    assert arena.status(room) == "ready"


def test_w16_a_key_gets_one_room_even_when_the_reply_to_its_patch_is_lost(arena, monkeypatch):
    rooms, patch = probed(arena, roomsReplicas=3), Kubernetes.patch

    def unanswered(*arguments):
        patch(*arguments)
        raise TransientError("no answer from Kubernetes")

    with monkeypatch.context() as broken:
        broken.setattr(Kubernetes, "patch", unanswered)
        assert arena.allocate(idempotencyKey="match 1").status == 503
    room = arena.manage("POST", ALLOCATE, None, {"idempotency-key": "match 1"}).json["roomId"]
    assert arena.ping(room, "occupied")

    assert arena.allocate(idempotency_key="match 1").json["roomId"] == room
    assert [one for one in rooms if arena.status(one)] == [room]
    assert arena.allocate(idempotencyKey="match 2").json["roomId"] != room
    assert arena.allocate(idempotencyKey="x" * 201).status == 400


def test_a_key_whose_patch_never_landed_moves_on_if_its_room_is_no_longer_free(arena, monkeypatch):
    rooms, tried = arena.start(), []

    def unsent(_, kind, pod, change):
        tried.append(pod.name)
        raise TransientError("no answer from Kubernetes")

    with monkeypatch.context() as broken:
        broken.setattr(Kubernetes, "patch", unsent)
        assert arena.allocate(idempotencyKey="a").status == 503
        assert not arena.ping(tried[0], "occupied")

    assert {arena.allocate(idempotencyKey="a").json["roomId"]} == set(rooms) - {tried[0]}


def test_w16_concurrent_repeats_of_a_key_get_one_room(arena, all_at_once):
    rooms = probed(arena, roomsReplicas=5)
    keys = list("abcd") * 6

    given = set(zip(keys, all_at_once(keys), strict=True))

    assert len(given) == 4
    assert sorted(room for _, room in given) == [room for room in rooms if arena.status(room)]


def test_w14_w16_the_validation_room_is_never_given_and_the_active_version_goes_first(arena, kube):
    old = probed(arena, roomsReplicas=3)
    arena.apply("game:2", roomsReplicas=3)
    arena.cycle()
    (validation,) = kube.names("Pod", "arena", labels="podsteward/validation")
    assert arena.ping(validation, "ready")

    assert sorted(arena.allocate().json["roomId"] for _ in old) == old
    assert arena.allocate().status == 429
    assert validation not in {event["roomId"] for event in arena.events("Room Status Changed")}

    for room in old:
        arena.mark(room, "ready")
    arena.cycle()
    assert [arena.allocate().json["version"] for _ in range(6)] == ["v2.0.0"] * 3 + ["v1.0.0"] * 3


def test_w8_a_room_allocated_after_it_was_chosen_as_idle_is_not_removed(arena):
    probed(arena, roomsReplicas=3)
    arena.apply(roomsReplicas=0)
    assert arena.plan()["operation"]["amount"] == 3

    room = arena.allocate().json["roomId"]
    arena.execute()

    assert arena.rooms() == [room]


def test_draining_the_buffer_starts_one_cycle_in_ten_seconds(arena, sandbox):
    def woken():
        return [event for function, event in sandbox.aws.queued_invocations if function == "health_controller"]

    probed(arena, autoscaling=buffer(4))
    arena.allocate()
    assert woken() == []

    assert [arena.allocate().status for _ in range(2)] == [200, 200]
    assert woken() == [{"scheduler": "arena", "converge": True}]

    arena.skip(11)
    arena.break_aws("lambda:InvokeFunction")
    assert arena.allocate().status == 200
    sandbox.aws.intercept = None
    arena.skip(11)
    assert arena.allocate().status == 429
    assert len(woken()) == 2


def test_200_concurrent_allocations_during_a_scale_down(arena, sandbox, all_at_once, monkeypatch):
    """Both sides are held until each has read its pods, and then the 200 patches and the 60 deletes go off together."""
    monkeypatch.setattr(free_rooms, "FIRST_PAGE_SIZE", 16)  # as in a fleet of many pages
    rooms = probed(arena, roomsReplicas=80)
    arena.apply(roomsReplicas=20)
    chosen = arena.plan()["operation"]["amount"]
    queue, executor = sandbox.queue("remove_executor"), sandbox.container("remove_executor")
    poised, about_to_go, go, patch = [], [], threading.Event(), Kubernetes.patch

    def held_patch(*arguments):
        poised.append(arguments)
        assert go.wait(240)
        return patch(*arguments)

    def watch_the_executor(call, carry_out):
        reply = carry_out()
        if call.action == "dynamodb:BatchWriteItem":  # it notes each pod in the history just before it deletes them
            about_to_go.extend(*json.loads(call.body)["RequestItems"].values())
            if len(about_to_go) >= chosen:
                go.set()
        return reply

    def scale_down():
        try:
            wait_until(lambda: len(poised) == 200, "every allocation to choose a room", timeout=180)
            assert not queue.deliver(queue.receive(), executor.invoke).failed
        finally:
            go.set()

    monkeypatch.setattr(Kubernetes, "patch", held_patch)
    sandbox.aws.intercept = watch_the_executor

    given = [room for room in all_at_once([""] * 200, scale_down) if room]

    left = arena.rooms()
    print(f"{len(given)} given, {len(rooms) - len(left)} removed of {chosen} chosen")
    assert len(about_to_go) >= chosen == 60
    assert len(given) == len(set(given))
    assert sorted(given) == left  # none both given and removed, and none refused while a room was free
    assert {arena.status(room) for room in left} == {"allocated"}
