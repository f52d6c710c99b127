"""Stands in for the rooms' containers: runs one command on this machine for each room that is Running."""

import os
import subprocess
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

from podsteward.model import room_labels
from podsteward.sandbox.kube import Object
from podsteward.sandbox.sandbox import Sandbox

POLL_SECONDS = 0.3


class GameServers:
    """A context manager. Each process gets its pod's variables, and SIGTERM when the pod goes."""

    def __init__(self, sandbox: Sandbox, command: Sequence[str | Path]) -> None:
        self._sandbox, self._command = sandbox, command
        self._running: dict[str, subprocess.Popen[bytes]] = {}
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, name="game-servers", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped.set()
        self._thread.join()
        for process in self._running.values():
            process.kill()
            process.wait()

    def log(self, room: str) -> Path:
        return self._sandbox.processes.log(f"room-{room}")

    def _run(self) -> None:
        while not self._stopped.wait(POLL_SECONDS):
            pods = self._sandbox.kube.list("Pod", labels=room_labels.SCHEDULER)
            rooms = {pod["metadata"]["name"]: pod for pod in pods if _runs(pod)}
            for room in rooms.keys() - self._running.keys():
                name, variables = f"room-{room}", _variables(rooms[room])
                self._running[room] = self._sandbox.processes.start(name, self._command, env=variables)
            for room in self._running.keys() - rooms.keys():
                with suppress(subprocess.TimeoutExpired):
                    self._running[room].terminate()
                    self._running[room].wait(0)
                    del self._running[room]


def _runs(pod: Object) -> bool:
    containers = pod["status"].get("containerStatuses") or [{}]
    return "running" in containers[0].get("state", {}) and "deletionTimestamp" not in pod["metadata"]


def _variables(pod: Object) -> dict[str, str]:
    """The pod's variables. Rooms share this machine, so each is also told to listen on a free loopback port."""
    given = {one["name"]: one.get("value", "") for one in pod["spec"]["containers"][0].get("env", ())}
    return given | {"PATH": os.environ.get("PATH", os.defpath), "HOST": "127.0.0.1", "PORT": "0"}
