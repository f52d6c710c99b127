"""The template, the handlers and the RBAC travel in the wheel."""

import os
import subprocess
import sys
import zipfile

from podsteward.stack import files

PROBE = """
from podsteward.cli.main import main
from podsteward.stack import files
from podsteward.stack.template import Stack

print(files.ROOT)
assert all((function.code / "handler.py").is_file() for function in Stack({"ClusterName": "c"}).functions.values())
assert list(files.EVENTS.rglob("*.json"))
main(["rbac", "-n", "ci", "--rooms", "arena"])
"""


def test_an_installed_wheel_finds_its_own_files(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path]
    subprocess.run(build, cwd=files.ROOT, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert not [name for name in wheel.namelist() if name.endswith(".pyc")]
        wheel.extractall(tmp_path / "site")

    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    ran = subprocess.run([sys.executable, "-c", PROBE], cwd=tmp_path, env=environment, capture_output=True, text=True)

    assert ran.returncode == 0, ran.stderr
    assert ran.stdout.startswith(str(tmp_path / "site"))
    assert "podsteward:rooms:add-executor" in ran.stdout
