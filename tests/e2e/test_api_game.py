"""The whole service as a studio meets it: over HTTP, with schedules firing and the example server in each room."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
import yaml

from podsteward.sandbox.automation import Automation
from podsteward.sandbox.game_servers import GameServers
from podsteward.sandbox.kube import wait_until
from podsteward.stack.files import ROOT
from tests.support.api import ALLOCATE, over_http, proxy
from tests.support.forwarders import grpc_listener
from tests.support.game import EXAMPLE, joined, win
from tests.support.rooms import document

MATCHMAKER = ROOT / "examples" / "matchmaker"
ARENA = "/schedulers/arena"


def test_create_scale_allocate_play_roll_out_and_roll_back(sandbox, kube):
    def call(method, target, body=None):
        reply = over_http(sandbox, method, target, body)
        assert reply.status == 200, reply
        return reply.json

    def fleet():
        return sorted((room["version"], room["status"]) for room in call("GET", ARENA + "/rooms")["rooms"])

    def reach(*rooms):
        wait_until(lambda: time.sleep(0.5) or fleet() == list(rooms), f"the rooms {rooms}", timeout=120)

    def change_image(image):
        return call("PATCH", ARENA, {"spec": {"containers": [{"image": image}]}})

    sandbox.grant_rooms("arena")
    with Automation(sandbox, tick=1), GameServers(sandbox, [sys.executable, EXAMPLE / "server.py"]) as servers:
        call("POST", "/schedulers", yaml.safe_load((EXAMPLE / "scheduler.yaml").read_text()))
        reach(*[("v1.0.0", "ready")] * 2)

        room = call("POST", ALLOCATE, {"idempotencyKey": "first match"})["roomId"]
        with joined(servers, room) as match:
            reach(("v1.0.0", "occupied"), *[("v1.0.0", "ready")] * 2)  # the buffer is filled again
            change_image("example.com/guess:2")
            reach(("v1.0.0", "occupied"), *[("v2.0.0", "ready")] * 2)
            assert win(match)
        reach(*[("v2.0.0", "ready")] * 2)
        assert "during a match" not in servers.log(room).read_text()

        def only_the_validation_room_works(pod):
            labels = pod["metadata"]["labels"]
            bad = labels["podsteward/version"] == "v3.0.0" and "podsteward/validation" not in labels
            return "crash-loop" if bad else usual(pod)

        usual, sandbox.kubelet.choose = sandbox.kubelet.choose, only_the_validation_room_works
        serving = kube.names("Pod", "arena")
        change_image("example.com/guess:3")
        wait_until(lambda: time.sleep(0.5) or "rolled back" in str(call("GET", "/schedulers/info")), timeout=120)
        reach(*[("v2.0.0", "ready")] * 2)

        assert kube.names("Pod", "arena") == serving
        assert call("GET", ARENA)["scheduler"]["spec"]["version"] == "v2.0.0"
        with joined(servers, call("POST", ALLOCATE)["roomId"]) as match:
            assert win(match)
    assert not [
        log.name for log in sandbox.processes.folder.glob("*.log") if re.search(r"r1-[0-9a-f]{40}", log.read_text())
    ]


@contextmanager
def example_matchmaker(sandbox, **variables):
    """Gives a function that types a word, and returns the answer."""
    with proxy(sandbox) as url:
        command = [sys.executable, MATCHMAKER / "matchmaker.py", url, sandbox.stack.outputs["EventBusName"]]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, env=sandbox.operator_env | variables, **pipes) as running:

            def ask(word):
                print(word, file=running.stdin, flush=True)
                return json.loads(running.stdout.readline())

            yield ask


def test_the_example_matchmaker_and_a_forwarder_follow_a_crash_a_scale_down_and_a_rollout(sandbox, kube):
    def pods():
        found = {pod["metadata"]["name"]: pod["metadata"]["labels"] for pod in kube.list("Pod", "arena")}
        return {name: (labels["podsteward/version"], labels.get("podsteward/status")) for name, labels in found.items()}

    def reach(*rooms):
        """The pods are these, and both lists equal them."""

        def agree():
            time.sleep(0.5)
            now = pods()
            statuses = {name: status for name, (_, status) in now.items()}
            return sorted(now.values(), key=str) == list(rooms) and ask("rooms") == listener.rooms == statuses

        wait_until(agree, f"the rooms {rooms}", timeout=120)

    def change(patch):
        assert over_http(sandbox, "PATCH", ARENA, patch).status == 200

    sandbox.configure(Forwarders="true")
    sandbox.grant_rooms("arena")
    with ExitStack() as running:
        listener = running.enter_context(grpc_listener())
        scheduler = yaml.safe_load((MATCHMAKER / "scheduler.yaml").read_text()) | {"forwarders": [listener.forwarder()]}
        over_http(sandbox, "POST", "/schedulers", scheduler)
        running.enter_context(Automation(sandbox, tick=1))
        servers = running.enter_context(GameServers(sandbox, [sys.executable, EXAMPLE / "server.py"]))
        wait_until(lambda: len(listener.rooms) == 3, "the first rooms", timeout=120)
        ask = running.enter_context(example_matchmaker(sandbox))  # it starts late, from the list
        reach(*[("v1.0.0", "ready")] * 3)

        maps = {
            one["roomId"]: one["labels"]["map"] for one in over_http(sandbox, "GET", ARENA + "/rooms").json["rooms"]
        }
        rarest = min(maps.values(), key=list(maps.values()).count)
        first, second = ask(rarest), ask(rarest)
        room = first["roomId"]
        assert (second["roomId"], maps[room]) == (room, rarest)
        with joined(servers, room) as one, joined(servers, room) as other:
            assert all(placed["match"] in servers.log(room).read_text() for placed in (first, second))
            crashed = min(set(maps) - {room})
            os.kill(servers.pid(crashed), signal.SIGKILL)
            wait_until(lambda: time.sleep(0.5) or crashed not in pods(), "the crashed room to go", timeout=120)
            reach(("v1.0.0", "occupied"), *[("v1.0.0", "ready")] * 2)

            change({"roomsReplicas": 2})
            reach(("v1.0.0", "occupied"), ("v1.0.0", "ready"))
            change({"spec": {"containers": [{"image": "example.com/guess:2"}]}})
            wait_until(lambda: time.sleep(0.5) or ("v1.0.0", "ready") not in pods().values(), timeout=120)
            assert win(one) and win(other)
        reach(*[("v2.0.0", "ready")] * 2)
    assert "during a match" not in servers.log(room).read_text()


def test_the_example_matchmaker_drops_a_room_that_only_a_late_event_tells_of(sandbox):
    sandbox.grant_rooms("arena")
    sandbox.invoke("health_controller", {"apply": document(roomsReplicas=0)})
    late = {"scheduler": "arena", "roomId": "arena-long-gone", "status": "ready", "sequence": 1}
    event = {"Source": "podsteward", "DetailType": "Room Status Changed", "Detail": json.dumps(late)}

    with example_matchmaker(sandbox, RELIST_SECONDS="0") as ask:
        assert ask("rooms") == {}
        sandbox.client("events").put_events(Entries=[event | {"EventBusName": sandbox.stack.outputs["EventBusName"]}])
        wait_until(lambda: any(call.action == "sqs:DeleteMessage" for call in sandbox.aws.calls))
        wait_until(lambda: ask("rooms") == {})


STUBBORN = """
import signal, socket, subprocess, time
door = socket.create_server(("127.0.0.1", 0))
subprocess.Popen(["sleep", "600"], pass_fds=[door.fileno()])
print("listening on port", door.getsockname()[1])
signal.signal(signal.SIGTERM, lambda *_: print("SIGTERM", flush=True))
print("started", flush=True)
time.sleep(600)
"""


def test_a_server_that_exits_fails_its_pod_and_a_removed_one_gets_its_grace_period(sandbox, kube):
    sandbox.grant_rooms("arena")
    sandbox.invoke("health_controller", {"apply": document(roomsReplicas=2)})
    sandbox.invoke("health_controller", {})
    sandbox.drain()
    crashes, lingers = kube.names("Pod", "arena")

    with GameServers(sandbox, [sys.executable, "-c", STUBBORN]) as servers:
        logs = [servers.log(crashes), servers.log(lingers)]
        wait_until(lambda: all(log.exists() and "started" in log.read_text() for log in logs))
        os.kill(servers.pid(crashes), signal.SIGKILL)
        deleted_at = time.monotonic()
        kube.delete("Pod", lingers, "arena", grace=3)
        wait_until(lambda: not kube.find("Pod", lingers, "arena"))

        assert time.monotonic() - deleted_at >= 3
        assert "SIGTERM" in servers.log(lingers).read_text()
        with pytest.raises(ProcessLookupError):
            os.kill(servers.pid(lingers), 0)
        status = kube.get("Pod", crashes, "arena")["status"]
        assert (status["phase"], status["containerStatuses"][0]["state"]["terminated"]["exitCode"]) == ("Failed", 137)
        for log in logs:  # each server's child held its port too
            with pytest.raises(ConnectionRefusedError):
                socket.create_connection(("127.0.0.1", int(re.search(r"port (\d+)", log.read_text())[1])))


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_the_sandbox_command_serves_curl_and_the_cli_and_leaves_nothing_behind():
    podsteward = f"{sys.executable} -m podsteward"
    command = [*podsteward.split(), "sandbox", "--tick", "1", "--game-server", f"{sys.executable} {EXAMPLE}/server.py"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as running:
        try:
            script = Path(next(line.split()[1] for line in running.stdout if line.endswith("env.sh\n")))

            def shell(line):
                return subprocess.run(["sh", "-c", f". {script}; {line}"], capture_output=True, text=True).stdout

            assert "created" in shell(f"{podsteward} apply -f {EXAMPLE}/scheduler.yaml")
            allocate = f'sleep 0.5; signed --data-raw "{{}}" "$API_URL{ALLOCATE}"'
            room = wait_until(lambda: json.loads(shell(allocate)).get("roomId"), "a room", timeout=120)
            assert room in shell(f'signed "$API_URL{ARENA}/rooms?status=allocated&page=1"')
            assert "Forbidden" in shell(f'AWS_SECRET_ACCESS_KEY=wrong; signed "$API_URL{ARENA}"')
            assert "Forbidden" in shell(f'curl -sS "$API_URL{ARENA}"')
            assert not shutil.which("kubectl") or room in shell(
                f"kubectl --cache-dir {script.parent} get pods -n arena"
            )
            children = subprocess.run(
                ["ps", "-o", "pid=", "--ppid", str(running.pid)], capture_output=True
            ).stdout.split()
        finally:
            running.send_signal(signal.SIGINT)
            _, complaints = running.communicate(timeout=60)

    assert (running.returncode, complaints) == (0, "")
    assert not script.parent.exists()
    assert len(children) > 5
    for pid in children:
        with pytest.raises(ProcessLookupError):
            os.kill(int(pid), 0)
