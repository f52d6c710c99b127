"""The health cycle against a plain read, allocation in a large fleet against a small one, and the executors.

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
from bench.baselines import PROTOBUF, Server, apart
from bench.meter import Sample, Subjects, at_most, heading, interleaved, measure, median, show
from bench.population import Population
from bench.reaper import changing, imported, server_of
from bench.specimens import Object
from podsteward.admin.deployment import Deployment
from podsteward.clients.aws.dynamodb import UnknownFormat
from podsteward.clients.kube.connection import CONCURRENCY
from podsteward.model import room_labels
from podsteward.model.pod import Pod
from podsteward.rules.rooms.allocation import ports_of
from podsteward.rules.rooms.announcements import Announcement, RoomDetails, RoomState, version_of
from podsteward.rules.rooms.labels import own_labels_of
from podsteward.rules.rooms.manifests import status_patch
from podsteward.runtime import clock
from podsteward.sandbox import Sandbox, builders
from podsteward.sandbox.aws_server import Call
from podsteward.sandbox.functions import ExecutionEnvironment
from podsteward.store import heartbeats
from podsteward.store.fleets import FleetRepository

SCHEDULERS = 100
NAMESPACES = 10
ALLOCATIONS_IN_A_RUN = 5
_EVERY_FIFTH_HOST = {
    "key": "host",
    "operator": "In",
    "values": [f"ip-10-100-{100 + node // 100}-{100 + node % 100}.ec2.internal" for node in range(0, 200, 5)],
}
REQUESTS: dict[str, Object] = {
    "any room": {},
    "backfill": {"backfill": True},
    "a label that one room in five has set": {
        "selectors": [{"matchExpressions": [_EVERY_FIFTH_HOST], "version": "v1"}, {}]
    },
    "a version that no room has, then any room": {"selectors": [{"version": "v2"}, {}]},
    "a label that no room has set, then any room": {"selectors": [{"matchLabels": {"host": "none"}}, {}]},
}
_SIGNED = {"iam": {"userArn": "arn:aws:iam::123456789012:user/bench"}}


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

        def cycle(container: ExecutionEnvironment) -> Sample:
            def run() -> None:
                reply = container.invoke({})
                if {report["phase"] for report in reply["schedulers"]} != {"steady"}:
                    raise RuntimeError(f"the fleets are not steady: {reply['schedulers'][0]}")

            sandbox.aws.calls.clear()
            return measure(container.pid, run)

        def cold() -> Sample:
            _age_statuses(sandbox)
            with imported(sandbox, "health_controller") as new:
                return cycle(new)

        def warm(pause: float) -> Sample:
            _age_statuses(sandbox)
            population.change(rooms // 100)
            sandbox.namespace()  # as in any cluster, the latest write is not a pod's
            with changing(population, pause):
                return cycle(container)

        for _ in range(2):  # the first asks for upkeep, and so reads no announcements
            cycle(container)
        subjects: Subjects = {
            "plain read, protobuf pages": partial(apart, baselines.plain_download, server_of(sandbox), PROTOBUF),
            "cold cycle": cold,
            "warm cycle, 1% of the rooms changing in a minute": partial(warm, 6000 / rooms),
        }
        plain, cold_cycle, warm_cycle = interleaved(runs, subjects)
        at_most("cold, against the plain read", cold_cycle.wall / plain.wall, 1.5)
        at_most("warm, against the plain read", warm_cycle.wall / plain.wall, 0.3)
        show("warm, its CPU time against the plain read", f"{warm_cycle.cpu / plain.wall:.2f}x")
        listed = container.log.read_text().count("listing pods again")
        show("namespaces that a warm cycle listed again", f"{listed} of {runs * NAMESPACES}")
        show("AWS calls of a warm cycle", dict(Counter(call.action for call in sandbox.aws.calls)))


def allocation(runs: int, few: int = 50, many: int = 5000) -> None:
    heading(f"One allocation with {many:,} free rooms, against {few}")
    with Sandbox({"DryRun": "false"}, controllers=False) as sandbox:
        population, container = Population(sandbox), sandbox.container("management_api")
        fleets = {"small": ("game-000", few), "large": ("game-001", many)}
        for name, (namespace, rooms) in fleets.items():
            sandbox.grant_rooms(namespace)
            policy = {"type": "fixedBuffer", "parameters": {"fixedBuffer": {"amount": rooms}}}
            settings = {"readiness": "probe", "autoscaling": {"enabled": True, "min": 1, "max": -1, "policy": policy}}
            _apply(partial(sandbox.invoke, "health_controller"), document(name, namespace, 0) | settings)
            population.add_rooms({name: namespace}, rooms)
        _add_nodes(sandbox)
        sandbox.invoke("health_controller")

        def allocate(name: str, body: Object) -> Sample:
            """The room is freed again, so that the fleet keeps its size."""
            path, replies = f"/scheduler/{name}/rooms/allocate", []
            context = {"http": {"method": "POST", "path": path}, "stage": "$default", "authorizer": _SIGNED}
            event = {"version": "2.0", "rawPath": path, "body": json.dumps(body), "requestContext": context}
            sample = measure(container.pid, lambda: replies.append(container.invoke(event | {"headers": {}})))
            if replies[0]["statusCode"] != 200:
                raise RuntimeError(replies[0]["body"])
            room = json.loads(replies[0]["body"])["roomId"]
            sandbox.kube.patch("Pod", room, fleets[name][0], status_patch("ready", clock.now()))
            return sample

        for kind, body in REQUESTS.items():
            rounds = [[allocate(name, body) for name in fleets] for _ in range(runs * ALLOCATIONS_IN_A_RUN)]
            small, large = (median(samples).wall for samples in zip(*rounds, strict=True))
            show(kind, f"{small * 1000:.0f} ms, and {large * 1000:.0f} ms")
            at_most("  the large fleet against the small one", large / small, 1.5)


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


def _add_nodes(sandbox: Sandbox) -> None:
    """A room is given only if its node has an address."""
    for number, name in enumerate({pod["spec"]["nodeName"] for pod in sandbox.kube.list("Pod")}):
        sandbox.kube.create(builders.node(name, number=number % 254 + 1))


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
        state = RoomState(pod.uid, "ready", labels=own_labels_of(pod), node=pod.spec.node_name)
        last = Announcement(state, details, clock.now(), version_of(pod))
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
            if isinstance(stored, UnknownFormat):
                raise stored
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
