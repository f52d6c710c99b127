"""The health cycle against a plain read of its rooms, and the executors against a bare client.

moto takes longer over a large read or write than DynamoDB does, and on the cores that are being measured. So it answers
each query for heartbeats or announcements once, to be replayed, and the history's writes are acknowledged without it.
"""

import json
import os
import time
import uuid
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from functools import partial
from typing import Any
from unittest.mock import patch

import msgspec
from msgspec.structs import replace
from werkzeug import Response

from bench import baselines
from bench.baselines import JSON, PROTOBUF, Server, apart
from bench.meter import Sample, Subjects, at_most, heading, interleaved, measure, show
from bench.population import Population
from bench.reaper import imported, pod_pages_served, server_of
from bench.specimens import Object
from podsteward.admin.deployment import Deployment
from podsteward.clients.kube.connection import CONCURRENCY
from podsteward.model import room_labels
from podsteward.model.pod import Pod
from podsteward.rules.rooms.allocation import ports_of
from podsteward.rules.rooms.announcements import Announcement, RoomDetails, RoomState, version_of
from podsteward.runtime import clock
from podsteward.sandbox import Sandbox
from podsteward.sandbox.aws_server import Call
from podsteward.sandbox.functions import ExecutionEnvironment
from podsteward.store import heartbeats
from podsteward.store.fleets import FleetRepository

SCHEDULERS = 100
NAMESPACES = 10


def document(name: str, namespace: str, rooms: int) -> Object:
    container = {"name": "game", "image": "example.com/game:1", "ports": [{"name": "play", "containerPort": 7000}]}
    return {
        "name": name,
        "game": "bench",
        "namespace": namespace,
        "roomsReplicas": rooms,
        "maxSurge": "10%",
        "portRange": {"start": 40000, "end": 60000},
        "timeouts": {"heartbeat": "1h", "startup": "1h"},
        "spec": {"template": {"spec": {"containers": [container]}}},
    }


def health_cycle(runs: int, rooms: int = 10_000) -> None:
    heading(f"A health cycle of {SCHEDULERS} schedulers in {NAMESPACES} namespaces, with {rooms:,} rooms that ping")
    with Sandbox({"DryRun": "false"}, controllers=False) as sandbox:
        schedulers = {f"s{number:04}": f"game-{number % NAMESPACES:03}" for number in range(SCHEDULERS)}
        for namespace in set(schedulers.values()):
            sandbox.grant_rooms(namespace)
        container = imported(sandbox, "health_controller")
        for name, namespace in schedulers.items():
            _apply(container.invoke, document(name, namespace, rooms // SCHEDULERS))
        population = Population(sandbox)
        population.add_rooms(schedulers, rooms // SCHEDULERS)
        _ping(sandbox, [name for _, name in population.pods])
        _announce(sandbox)
        _spare_moto(sandbox)

        def cycle() -> None:
            sandbox.aws.calls.clear()
            reply = container.invoke({})
            if {report["phase"] for report in reply["schedulers"]} != {"steady"}:
                raise RuntimeError(f"the fleets are not steady: {reply['schedulers'][0]}")

        def a_minute_later() -> Sample:
            _age_statuses(sandbox)
            return measure(container.pid, cycle)

        cycle()
        subjects: Subjects = {
            "plain read, JSON pages": partial(apart, baselines.plain_download, server_of(sandbox), JSON),
            "plain read, protobuf pages": partial(apart, baselines.plain_download, server_of(sandbox), PROTOBUF),
            "health cycle": a_minute_later,
        }
        json_pages, protobuf_pages, health = interleaved(runs, subjects)
        at_most("against the JSON pages", health.wall / json_pages.wall, 2)
        at_most("against the protobuf pages", health.wall / protobuf_pages.wall, 2)
        before = pod_pages_served(sandbox)
        a_minute_later()
        show("pages of pods", pod_pages_served(sandbox) - before)
        show("AWS calls", dict(Counter(call.action for call in sandbox.aws.calls)))


def executors(runs: int, rooms: int = 1000) -> None:
    heading(f"Adding and removing {rooms:,} rooms, {CONCURRENCY} at a time")
    with Sandbox({"DryRun": "false"}, controllers=False) as sandbox:
        _spare_moto(sandbox)
        adder, remover = sandbox.container("add_executor"), sandbox.container("remove_executor")
        sandbox.grant_rooms("arena")
        _scale(sandbox, adder, 1)  # so that both are warm, and the bare client has a room to copy
        (room,) = sandbox.kube.list("Pod", "arena")
        _scale(sandbox, remover, 0)
        server, names = server_of(sandbox), [f"bare-{number}" for number in range(rooms)]
        subjects: Subjects = {
            "bare client: create, and an Event": partial(apart, bare_client, server, names, room),
            "bare client: get, delete, and an Event": partial(apart, bare_client, server, names, None),
            "add executor": partial(_scale, sandbox, adder, rooms),
            "remove executor": partial(_scale, sandbox, remover, 0),
        }
        bare_add, bare_remove, add, remove = interleaved(runs, subjects)
        at_most("adding", add.wall / bare_add.wall, 1.3)
        at_most("removing", remove.wall / bare_remove.wall, 1.3)


def bare_client(server: Server, names: Sequence[str], model: Object | None) -> Sample:
    """Creates pods like `model`, or else deletes them: an executor's requests to Kubernetes, and nothing more."""
    pool, pods = server.pool(), "/api/v1/namespaces/arena/pods"
    # As the executor's group, since the API server spares an administrator its authorization and its queues.
    role = f"podsteward:{'add' if model else 'remove'}-executor"
    headers = server.headers | {"Impersonate-User": "bare", "Impersonate-Group": role}

    def send(method: str, path: str, body: Object | None = None) -> Any:
        reply = pool.request(method, server.url + path, json=body, headers=headers)
        if reply.status >= 300:
            raise RuntimeError(reply.data.decode())
        return reply.json()

    def handle(name: str) -> None:
        if model:
            metadata = {"name": name} | {key: model["metadata"][key] for key in ("labels", "annotations")}
            send("POST", f"{pods}?fieldValidation=Strict", {"metadata": metadata, "spec": model["spec"]})
        else:
            uid = send("GET", f"{pods}/{name}")["metadata"]["uid"]
            send("DELETE", f"{pods}/{name}", {"preconditions": {"uid": uid}})
        event = dict.fromkeys(("reason", "action", "note", "reportingInstance"), "Bench") | {
            "metadata": {"name": f"{name}.{uuid.uuid4().hex}"},
            "eventTime": "2026-01-01T00:00:00.000000Z",
            "type": "Normal",
            "reportingController": "example.com/bench",
            "regarding": {"apiVersion": "v1", "kind": "Pod", "namespace": "arena", "name": name},
        }
        send("POST", "/apis/events.k8s.io/v1/namespaces/arena/events", event)

    with ThreadPoolExecutor(CONCURRENCY) as threads:
        return measure(os.getpid(), lambda: list(threads.map(handle, names)))


def _apply(invoke: Callable[[Object], Any], scheduler: Object) -> None:
    if errors := invoke({"apply": scheduler}).get("errors"):
        raise RuntimeError(errors)


def _scale(sandbox: Sandbox, executor: ExecutionEnvironment, rooms: int) -> Sample:
    """What the executor spends on the operations that bring the fleet to this size."""
    queue, samples = sandbox.queue(executor.function.key), []
    _apply(partial(sandbox.invoke, "health_controller"), document("arena", "arena", rooms))
    while len(sandbox.kube.names("Pod", "arena")) != rooms:
        summary = sandbox.invoke("health_controller")["summary"]
        if not (records := queue.receive()):
            raise RuntimeError(f"no operation was enqueued: {summary}")
        samples.append(measure(executor.pid, partial(executor.invoke, {"Records": records})))
        queue.acknowledge(records[0])
    return Sample(sum(sample.wall for sample in samples), sum(sample.cpu for sample in samples), samples[-1].peak)


def _ping(sandbox: Sandbox, rooms: Sequence[str]) -> None:
    seen = {"formatVersion": {"N": str(heartbeats.FORMAT)}, "seenAt": {"N": str(int(time.time()))}}
    report = {"roomStatus": {"S": "ready"}, "runningMatches": {"N": "0"}, "expiresAt": {"N": "4000000000"}}
    keys = [{"pk": {"S": f"heartbeat/{room.partition('-')[0]}"}, "sk": {"S": room}} for room in rooms]
    _put(sandbox, [key | seen | report for key in keys])


def _announce(sandbox: Sandbox) -> None:
    """Otherwise each cycle would ask upkeep to tell of every room."""
    items = []
    for found in sandbox.kube.list("Pod"):
        pod = msgspec.convert(found, Pod)
        scheduler = pod.labels[room_labels.SCHEDULER]
        details = RoomDetails("game", scheduler, "v1.0.0", pod.name, "203.0.113.1", tuple(ports_of(pod)))
        last = Announcement(RoomState(pod.uid, "ready", node=pod.spec.node_name), details, clock.now(), version_of(pod))
        numbers = {name: {"N": "1"} for name in ("formatVersion", "lastNumber", "announcedNumber")}
        key = {"pk": {"S": f"announced/{scheduler}"}, "sk": {"S": pod.name}}
        items.append(key | numbers | {"announcement": {"S": msgspec.json.encode(last).decode()}})
    _put(sandbox, items)


def _put(sandbox: Sandbox, items: Sequence[Object]) -> None:
    puts = [{"PutRequest": {"Item": item}} for item in items]
    for start in range(0, len(puts), 25):
        batch = {sandbox.stack.outputs["TableName"]: puts[start : start + 25]}
        sandbox.client("dynamodb").batch_write_item(RequestItems=batch)


def _age_statuses(sandbox: Sandbox) -> None:
    """A scheduled cycle finds each status a minute old, and so writes it again."""
    with patch.dict(os.environ, sandbox.operator_env, clear=True):
        fleets = FleetRepository(Deployment(sandbox.stack.name).table)
        for name, stored in fleets.each().items():
            status = replace(stored.value.status, cycle_at=stored.value.status.cycle_at - timedelta(minutes=1))
            fleets.save(name, stored, replace(stored.value, status=status))


def _spare_moto(sandbox: Sandbox) -> None:
    recorded: dict[bytes, bytes] = {}

    def answer(call: Call, carry_out: Callable[[], Response]) -> Response:
        if call.action == "dynamodb:BatchWriteItem":
            return Response(json.dumps({"UnprocessedItems": {}}))
        if call.action == "dynamodb:Query" and (b"heartbeat/" in call.body or b"announced/" in call.body):
            return Response(recorded.get(call.body) or recorded.setdefault(call.body, carry_out().data))
        return carry_out()

    sandbox.aws.intercept = answer
