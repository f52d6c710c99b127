"""Where `sam build` leaves its artifacts, and the Python and the runtime client that Lambda would run them with."""

import os
import platform
import shlex
import shutil
import subprocess
import sys
from functools import cache

import pytest

from podsteward.sandbox.binaries import fetch, lambda_python, lambda_python_version
from podsteward.stack import files

BUILD = files.ROOT / ".aws-sam" / "build"
LAYER = BUILD / "SharedLayer" / "python"
EXPRESSIONS_LAYER = BUILD / "ExpressionsLayer" / "python"
GRPC_LAYER = BUILD / "GrpcLayer" / "python"
MACHINE = os.environ.get("LAMBDA_MACHINE") or platform.machine()  # `make test-arm64` sets it to aarch64
LAMBDA_GLIBC = 34


@cache
def python_for_machine():
    """Lambda's Python. For another architecture than this machine's, a script that runs it under qemu."""
    if platform.machine() == MACHINE:
        return lambda_python()
    if not (qemu := shutil.which(f"qemu-{MACHINE}-static") or shutil.which(f"qemu-{MACHINE}")):
        pytest.exit(f"qemu-{MACHINE}-static is missing; on Debian or Ubuntu: sudo apt-get install qemu-user-static", 1)
    version = lambda_python_version()
    prefix = fetch([f"python={version}", f"sysroot_linux-{MACHINE}=2.{LAMBDA_GLIBC}"], MACHINE)
    # Lambda's standard library comes compiled. Compiling it under qemu would add to every start.
    library = prefix / "lib" / f"python{version}"
    subprocess.run([lambda_python(), "-m", "compileall", "-q", library], check=True)
    command = [qemu, "-L", prefix / f"{MACHINE}-conda-linux-gnu" / "sysroot", prefix / "bin" / f"python{version}"]
    script = prefix / "python-under-qemu"
    script.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, command))} "$@"\n')
    script.chmod(0o755)
    return script


def install_runtime_client(folder):
    command = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile", "--only-binary=:all:"]
    command += [f"--python-version={lambda_python_version()}", f"--platform=manylinux2014_{MACHINE}"]
    subprocess.run([*command, f"--target={folder}", "-r", files.ROOT / "requirements-runtime.txt"], check=True)
    return folder
