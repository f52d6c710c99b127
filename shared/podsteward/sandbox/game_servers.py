"""Stands in for the rooms' containers: runs one command on this machine for each room that is Running."""

import os
import subprocess
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from podsteward.model import room_labels
from podsteward.sandbox.kube import KubeError, Object
from podsteward.sandbox.processes import Processes
from podsteward.sandbox.sandbox import Sandbox

POLL_SECONDS = 0.3
LEAST_GRACE_SECONDS = 2  # the kubelet gives this much even to a pod that is deleted by force


@dataclass
class _Server:
    process: subprocess.Popen[bytes]
    group: Processes  # as in a container, all that the server has started ends with it
    told_to_stop_at: float | None = None


class GameServers:
    """A context manager. Each process gets its pod's variables, and is treated as a kubelet would treat its container.

    When it exits, its pod fails or completes. When its pod is deleted, it gets SIGTERM, and SIGKILL after the pod's
    grace period. The pod stays until the process has ended.
    """

    def __init__(self, sandbox: Sandbox, command: Sequence[str | Path]) -> None:
        self._sandbox, self._command = sandbox, command
        self._servers: dict[str, _Server] = {}  # by the pod's UID
        self._pids: dict[str, int] = {}
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, name="game-servers", daemon=True)

    def __enter__(self) -> Self:
        self._sandbox.kubelet.has_process = lambda pod: pod["metadata"]["uid"] in self._servers
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped.set()
        self._thread.join()
        for server in self._servers.values():
            server.group.close()
        if self._servers:
            with suppress(KubeError):  # Ctrl-C may have ended the API server too
                for pod in filter(_is_leaving, self._pods().values()):
                    self._sandbox.kubelet.finish_deletion(pod)
        self._servers.clear()

    def log(self, room: str) -> Path:
        return self._sandbox.processes.log(f"room-{room}")

    def pid(self, room: str) -> int:
        return self._pids[room]

    def _pods(self) -> dict[str, Object]:
        return {pod["metadata"]["uid"]: pod for pod in self._sandbox.kube.list("Pod", labels=room_labels.SCHEDULER)}

    def _run(self) -> None:
        while not self._stopped.wait(POLL_SECONDS):
            pods = self._pods()
            for uid, pod in pods.items():
                if uid not in self._servers and _runs(pod):
                    room, group = pod["metadata"]["name"], Processes(self._sandbox.processes.folder)
                    process = group.start(f"room-{room}", self._command, env=_variables(pod))
                    self._servers[uid], self._pids[room] = _Server(process, group), process.pid
            for uid in list(self._servers):
                self._follow(uid, pods.get(uid))

    def _follow(self, uid: str, pod: Object | None) -> None:
        server = self._servers[uid]
        if (code := server.process.poll()) is None:
            if not pod or _is_leaving(pod):
                _stop(server, pod["metadata"].get("deletionGracePeriodSeconds", 0) if pod else 0)
            return
        server.group.close()
        if not pod:
            del self._servers[uid]
        elif _is_leaving(pod):
            self._sandbox.kubelet.finish_deletion(pod)
        elif _runs(pod):
            self._sandbox.kubelet.exit(pod, code if code >= 0 else 128 - code)  # as a shell tells of a signal


def _stop(server: _Server, grace_seconds: int) -> None:
    if server.told_to_stop_at is None:
        server.told_to_stop_at = time.monotonic()
        server.process.terminate()
    elif time.monotonic() - server.told_to_stop_at >= max(grace_seconds, LEAST_GRACE_SECONDS):
        server.process.kill()


def _is_leaving(pod: Object) -> bool:
    return "deletionTimestamp" in pod["metadata"]


def _runs(pod: Object) -> bool:
    containers = pod["status"].get("containerStatuses") or [{}]
    return "running" in containers[0].get("state", {}) and not _is_leaving(pod)


def _variables(pod: Object) -> dict[str, str]:
    """The pod's variables. Rooms share this machine, so each is also told to listen on a free loopback port."""
    given = {one["name"]: one.get("value", "") for one in pod["spec"]["containers"][0].get("env", ())}
    return given | {"PATH": os.environ.get("PATH", os.defpath), "HOST": "127.0.0.1", "PORT": "0"}
