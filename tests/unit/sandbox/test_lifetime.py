"""Starting without binaries, and ending without leftovers."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from podsteward.model.errors import BadInput, ExternalError
from podsteward.sandbox import Sandbox, binaries
from podsteward.sandbox.kube import wait_until

OWNER = """
import json, time
from podsteward.sandbox.processes import Processes

processes = Processes()
processes.start("stubborn", ["sh", "-c", "trap '' INT TERM; exec sleep 60"], env={})
print(json.dumps([processes.pids, str(processes.folder)]), flush=True)
time.sleep(60)
"""


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "killed"])
def test_nothing_outlives_its_owner(ending):
    with subprocess.Popen([sys.executable, "-c", OWNER], stdout=subprocess.PIPE, start_new_session=True) as owner:
        pids, folder = json.loads(owner.stdout.readline())
        assert len(pids) == 3 and all(map(is_running, pids))
        os.killpg(owner.pid, ending)  # a terminal, too, signals the whole group

    wait_until(lambda: not any(map(is_running, pids)), "the children to end", timeout=10)
    assert not Path(folder).exists()


def test_a_folder_of_own_binaries_must_hold_them_all(tmp_path, monkeypatch):
    monkeypatch.setenv(binaries.BINARIES_SETTING, str(tmp_path))
    (tmp_path / "etcd").touch(mode=0o755)

    with pytest.raises(BadInput, match="lacks kube-apiserver, kube-controller-manager, kube-scheduler"):
        binaries.control_plane_binaries()


def test_a_failed_download_says_what_to_do(tmp_path, monkeypatch):
    async def offline(*_):
        raise OSError("no network")

    monkeypatch.delenv(binaries.BINARIES_SETTING, raising=False)
    monkeypatch.setenv(binaries.CACHE_SETTING, str(tmp_path))
    monkeypatch.setattr(binaries, "_install", offline)

    with pytest.raises(ExternalError, match=r"(?s)no network.*set PODSTEWARD_SANDBOX_BINARIES"):
        binaries.control_plane_binaries()


def test_a_failed_start_shows_the_program_s_log_and_leaves_nothing_behind(tmp_path, monkeypatch):
    monkeypatch.setenv(binaries.BINARIES_SETTING, str(tmp_path))
    for program in binaries.PROGRAMS:
        (tmp_path / program).write_text("#!/bin/sh\necho unknown flag\nexit 2\n")
        (tmp_path / program).chmod(0o755)
    sandbox = Sandbox()

    with pytest.raises(ExternalError, match="stopped with status 2:\nunknown flag"), sandbox:
        pass

    assert sandbox.processes.pids == []
    assert not sandbox.processes.folder.exists()
