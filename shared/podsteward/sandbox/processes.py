"""Child processes and a scratch folder that are removed when this process ends, even if it is killed."""

import socket
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

# `read` returns when our end of the pipe closes, which the kernel does for us even after a SIGKILL.
_WATCHDOG = 'trap "" INT TERM HUP; read _; kill -KILL "-$1"; [ -z "$2" ] || rm -rf "$2" || { sleep 1; rm -rf "$2"; }'


class Processes:
    """All children share one process group, which a watchdog outside the group kills when this process ends."""

    def __init__(self, borrowed_folder: Path | None = None) -> None:
        self.folder = borrowed_folder or Path(tempfile.mkdtemp(prefix="podsteward-sandbox-"))
        # An idle group leader keeps the group and its id alive while other children come and go.
        leader = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, process_group=0)
        self._group = leader.pid
        self._children = [leader]
        self._watchdog = subprocess.Popen(
            ["sh", "-c", _WATCHDOG, "watchdog", str(self._group), "" if borrowed_folder else str(self.folder)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    @property
    def pids(self) -> list[int]:
        return [child.pid for child in (self._watchdog, *self._children) if child.poll() is None]

    def log(self, name: str) -> Path:
        return self.folder / f"{name}.log"

    def start(self, name: str, command: Sequence[str | Path], *, env: Mapping[str, str]) -> subprocess.Popen[bytes]:
        """Output goes to `log(name)`."""
        with self.log(name).open("ab") as log:
            child = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=env,
                cwd=self.folder,
                process_group=self._group,
            )
        self._children.append(child)
        return child

    def close(self) -> None:
        if self._watchdog.returncode is None:
            self._watchdog.communicate()
        for child in self._children:
            end(child)


def end(child: subprocess.Popen[bytes]) -> None:
    child.kill()
    child.wait()
    if child.stdin:
        child.stdin.close()


def free_ports(count: int) -> list[int]:
    with ExitStack() as held:
        return [held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]
