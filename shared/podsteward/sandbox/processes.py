"""Child processes and a scratch folder that cannot outlive us, however we end."""

import socket
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

# `read` returns when our end of the pipe closes, which the kernel does for us even after a SIGKILL.
_WARDEN = 'trap "" INT TERM HUP; read _; kill -KILL "-$1"; rm -rf "$2" || { sleep 1; rm -rf "$2"; }'


class Processes:
    """All children share one process group, which a warden outside it kills when we are gone."""

    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="podsteward-sandbox-"))
        # The anchor keeps the group, and so its id, alive while other children come and go.
        anchor = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, process_group=0)
        self._group = anchor.pid
        self._children = [anchor]
        self._warden = subprocess.Popen(
            ["sh", "-c", _WARDEN, "warden", str(self._group), str(self.folder)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    @property
    def pids(self) -> list[int]:
        return [child.pid for child in (self._warden, *self._children) if child.poll() is None]

    def log(self, name: str) -> Path:
        return self.folder / f"{name}.log"

    def start(
        self, name: str, command: Sequence[str | Path], *, env: Mapping[str, str], piped: bool = False
    ) -> subprocess.Popen[bytes]:
        """Output goes to `log(name)`; with `piped`, standard input and output are ours instead."""
        with self.log(name).open("ab") as log:
            child = subprocess.Popen(
                command,
                stdin=subprocess.PIPE if piped else subprocess.DEVNULL,
                stdout=subprocess.PIPE if piped else log,
                stderr=log,
                env=env,
                cwd=self.folder,
                process_group=self._group,
            )
        self._children.append(child)
        return child

    def close(self) -> None:
        self._warden.communicate()
        for child in self._children:
            end(child)


def end(child: subprocess.Popen[bytes]) -> None:
    child.kill()
    child.wait()
    for pipe in (child.stdin, child.stdout):
        with suppress(BrokenPipeError):
            if pipe:
                pipe.close()


def free_ports(count: int) -> list[int]:
    with ExitStack() as held:
        return [held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]
