"""`demo`: a tour of both cycles in the sandbox, through the handlers that `sam deploy` ships."""

import os
from collections import Counter
from datetime import timedelta
from time import sleep
from typing import Any
from unittest.mock import patch

import typer
from werkzeug import Request, Response

from podsteward.admin.catalog import Catalog
from podsteward.admin.deployment import Deployment
from podsteward.cli.options import command
from podsteward.cli.output import console, say
from podsteward.cli.plan_view import print_plan
from podsteward.documents.kinds import load_document
from podsteward.documents.parsing import document_from
from podsteward.model import room_labels
from podsteward.model.durations import show_time
from podsteward.model.errors import ExternalError
from podsteward.runtime import clock
from podsteward.sandbox import Sandbox
from podsteward.sandbox.builders import deployment, pdb, pod
from podsteward.stack.loopback import serve_on_loopback

app = typer.Typer()

SHOP, LAB, ARENA = "shop", "lab", "arena"
ROOMS = 8
MAX_CYCLES = 30
PARAMETERS = {"DryRun": "false", "MaxUnready": "10m", "Evict": "true", "Protections": "local-storage"}
HOUR = timedelta(hours=1)

NOTICE_SECONDS = 3
IDLE = "now - timestamp(object.metadata.annotations['last-activity']) > duration('2h')"
CHANNEL = {"kind": "Channel", "name": LAB, "webhook": {"parameter": "/podsteward/lab"}}
NOTEBOOKS = {
    "kind": "ReaperPolicy",
    "name": "idle-notebooks",
    "scope": {"namespaces": [LAB]},
    "rules": {"when": [{"expression": IDLE, "message": "it has been idle for over 2 hours"}]},
    "notice": f"{NOTICE_SECONDS}s",
    "notify": LAB,
    "protections": {"noOwner": False},
}


@command(app)
def demo() -> None:
    """Reap pods and roll game rooms on a real Kubernetes API server on this machine. Needs no Docker and no AWS."""
    _heading("Starting etcd, the API server, its controllers and moto on 127.0.0.1")
    with Sandbox(PARAMETERS) as sandbox:
        _reap(sandbox)
        _give_notice(sandbox)
        _roll(sandbox)
        _check(sandbox)
    say()
    say("The sandbox is gone. To try your own cluster, read-only: podsteward plan -f examples/policies")


def _heading(text: str) -> None:
    console().print(f"\n== {text}", style="bold", soft_wrap=True)


def _reap(sandbox: Sandbox) -> None:
    _heading("The reaper, with MAX_UNREADY=10m EVICT=true PROTECTIONS=local-storage")
    unready: dict[str, Any] = {"behaviour": "unready", "age": HOUR}
    sandbox.namespace(SHOP)
    sandbox.run(
        pod("healthy", SHOP, age=HOUR),
        pod("crashing", SHOP, behaviour="crash-loop", age=HOUR),
        pod("hung", SHOP, **unready),
        pod("slow-starter", SHOP, annotations={"pod-reaper/max-unready": "1d"}, **unready),
        pod("cache", SHOP, spec={"volumes": [{"name": "data", "emptyDir": {}}]}, **unready),
        pod("dns", SHOP, spec={"priorityClassName": "system-cluster-critical"}, **unready),
        deployment("db", SHOP, **unready),
        pdb("db", SHOP, min_available=1),
    )
    print_plan(sandbox.invoke("reaper", {}))
    sandbox.drain()
    say()
    say("The remove executor checked each pod again, and left these Events:")
    for event in sandbox.kube.list("Event", SHOP):
        if event["reason"].startswith("Podsteward"):
            say(f"  {event['reason']}  {event['regarding']['name']}")
    explanation = sandbox.invoke("reaper", {"explain": f"{SHOP}/slow-starter"})["policies"][0]
    say()
    say(f"And slow-starter? It is {explanation['verdict']} until {explanation['due']}: {explanation['summary']}")


def _give_notice(sandbox: Sandbox) -> None:
    _heading(f"A policy with an expression, a notice of {NOTICE_SECONDS} seconds and a channel")
    say(f"  when: {IDLE}")
    sandbox.namespace(LAB)
    activity = {"idle": clock.now() - 3 * HOUR, "busy": clock.now()}
    sandbox.run(*(pod(name, LAB, annotations={"last-activity": show_time(time)}) for name, time in activity.items()))
    messages: list[str] = []

    def receive(request: Request) -> Response:
        messages.append(request.get_json()["text"])
        return Response()

    webhook = serve_on_loopback(receive)
    url = f"http://127.0.0.1:{webhook.port}/"
    sandbox.client("ssm").put_parameter(Name="/podsteward/lab", Value=url, Type="SecureString")
    with patch.dict(os.environ, sandbox.operator_env, clear=True):
        for document in (CHANNEL, NOTEBOOKS):
            Catalog(Deployment(sandbox.stack.name).table).apply(load_document(document_from(document, "the demo")))
    for wait in (0, NOTICE_SECONDS):
        sleep(wait)
        say()
        print_plan(sandbox.invoke("reaper", {"policy": NOTEBOOKS["name"]}))
        sandbox.drain()
        say("The channel's webhook received:")
        for line in messages.pop().splitlines() if messages else ():
            console().print(f"  | {line}", soft_wrap=True)
    webhook.shutdown()


def _roll(sandbox: Sandbox) -> None:
    sandbox.grant_rooms(ARENA)
    for title, rooms, image in (
        ("The health controller starts a scheduler with 4 rooms", 4, "game:1"),
        (f"It scales up to {ROOMS}", ROOMS, "game:1"),
        ("It rolls from v1 to v2: a validation room first, then a surge of 25% at a time", ROOMS, "game:2"),
    ):
        _heading(title)
        say(sandbox.invoke("health_controller", {"apply": _scheduler(rooms, image)})["summary"])
        _cycle_until_steady(sandbox)


def _scheduler(rooms: int, image: str) -> dict[str, Any]:
    size = {"cpu": "100m", "memory": "64Mi"}
    ports = [{"name": "play", "protocol": "udp", "port": 7777}]
    game = {"name": "game", "image": image, "imagePullPolicy": "IfNotPresent", "ports": ports}
    return {
        "name": ARENA,
        "game": ARENA,
        "roomsReplicas": rooms,
        "maxSurge": "25%",
        "readiness": "probe",
        "occupiedRooms": "drain",
        "portRange": {"start": 40000, "end": 60000},
        "spec": {"terminationGracePeriod": "30s", "containers": [game | {"requests": size, "limits": size}]},
    }


def _cycle_until_steady(sandbox: Sandbox) -> None:
    for number in range(1, MAX_CYCLES + 1):
        report = sandbox.invoke("health_controller", {})["schedulers"][0]
        executed = sandbox.drain()
        sandbox.settle()
        fleet = " ".join(f"{version}={rooms}" for version, rooms in sorted(_fleet(sandbox).items()))
        validation = f" ({summary})" if (summary := report.get("validation", {}).get("summary")) else ""
        say(f"  cycle {number:<2} {report['summary']}{validation}  ->  {fleet}")
        if report["phase"] == "steady" and not executed:
            return
    raise ExternalError(f"the fleet did not settle in {MAX_CYCLES} cycles")


def _fleet(sandbox: Sandbox) -> Counter[str]:
    """Rooms by major version, as the API server has them."""
    rooms = sandbox.kube.list("Pod", ARENA, labels=f"{room_labels.SCHEDULER},!{room_labels.VALIDATION}")
    return Counter(room["metadata"]["labels"][room_labels.VERSION].partition(".")[0] for room in rooms)


def _check(sandbox: Sandbox) -> None:
    _heading("Checking the cluster")
    left = set(sandbox.kube.names("Pod", SHOP))
    announced = [one["regarding"]["name"] for one in sandbox.kube.list("Event", LAB) if one.get("action") == "Notice"]
    queues = [sandbox.queue(executor) for executor in ("add_executor", "remove_executor")]
    checks = {
        "the ill pods are gone": not left & {"crashing", "hung"},
        "the healthy, the annotated and the protected pods are there": left
        >= {"healthy", "slow-starter", "cache", "dns"},
        "the pod under the PDB was never evicted": not any(
            event["reason"] == "PodstewardRemoved" and event["regarding"]["name"].startswith("db-")
            for event in sandbox.kube.list("Event", SHOP)
        ),
        "the idle notebook was announced and is gone, and the busy one is there": announced == ["idle"]
        and sandbox.kube.names("Pod", LAB) == ["busy"],
        f"there are {ROOMS} rooms, all of v2": _fleet(sandbox) == {"v2": ROOMS},
        "no message is left in a queue": not any(queue.depth() or queue.dead_letters() for queue in queues),
    }
    for claim, holds in checks.items():
        say(f"  {'ok    ' if holds else 'FAILED'}  {claim}")
    if not all(checks.values()):
        raise ExternalError("the cluster is not as the demo should leave it")
