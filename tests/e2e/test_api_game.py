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
from contextlib import contextmanager
from pathlib import Path

import pytest
import yaml

from podsteward.sandbox.automation import Automation
from podsteward.sandbox.game_servers import GameServers
from podsteward.sandbox.kube import wait_until
from podsteward.stack.files import ROOT
from tests.support.api import ALLOCATE, over_http

EXAMPLE = ROOT / "examples" / "game-server"
ARENA = "/schedulers/arena"


@contextmanager
def joined(servers, room):
    """The node's address is made up, so the port comes from the server's own output."""
    port = re.search(r"listening on port (\d+)", servers.log(room).read_text())[1]
    with (
        socket.create_connection(("127.0.0.1", int(port)), timeout=60) as connection,
        connection.makefile("rw") as match,
    ):
        assert "guess" in match.readline()
        yield match


def win(match):
    for guess in range(1, 101):
        print(guess, file=match, flush=True)
        if match.readline() == "right\n":
            return True
    return False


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
