"""A new process of Lambda's Python that imports each built function and makes its clients, the cluster's included."""

import subprocess
import sys
import tempfile
import time
from functools import partial
from importlib.metadata import distribution
from pathlib import Path

from bench.meter import Sample, at_most, heading, interleaved
from podsteward.sandbox.binaries import lambda_python
from podsteward.stack import files

LAYER = files.ROOT / ".aws-sam" / "build" / "SharedLayer" / "python"
_ENVIRONMENT = {
    "AWS_REGION": "us-east-1",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_ACCESS_KEY_ID": "dummy",
    "AWS_SECRET_ACCESS_KEY": "dummy",
    "AWS_EC2_METADATA_DISABLED": "true",
}
_BASELINE = """
import boto3
from aws_lambda_powertools import Logger
from kubernetes.client import ApiClient
Logger(), ApiClient(), [boto3.client(service) for service in ("dynamodb", "eks", "sqs", "sts")]
"""
_FUNCTION = """
import handler
from podsteward.clients.aws.session import Aws
from podsteward.clients.kube import connection, protobuf  # count what the first request would import
from kubernetes.client import Configuration
aws, _ = Aws(), connection.Connection(Configuration(verify_ssl=False), str)  # the baseline loads no CA either
[aws.client(service) for service in ("dynamodb", "eks", "sqs", "sts")]
"""


def cold_starts(runs: int, layer: Path) -> None:
    if not layer.is_dir():
        sys.exit(f"error: there is no layer at {layer}; run `make build` first")
    heading("Cold starts")
    with tempfile.TemporaryDirectory() as scratch:
        # The baseline uses the stock kubernetes package, not the layer's trimmed one, and compiles it in a first run.
        installed = Path(str(distribution("kubernetes").locate_file("")))
        Path(scratch, "kubernetes").symlink_to(installed / "kubernetes")
        baseline = partial(_start, _BASELINE, [scratch, layer, installed], f"-Xpycache_prefix={scratch}/bytecode")
        baseline()
        folders = sorted(path.parent for path in files.ROOT.glob("functions/*/handler.py"))
        layers = [layer, layer.parents[1] / "GrpcLayer" / "python"]
        functions = {folder.name: partial(_start, _FUNCTION, [folder, *layers], "-B") for folder in folders}
        for folder in folders:  # Lambda's standard library comes compiled, and this Python's does not
            _start(_FUNCTION, [folder, *layers])
        first, *rest = interleaved(runs, {"boto3, Powertools and ApiClient": baseline, **functions})
    for name, sample in zip(functions, rest, strict=True):
        at_most(name, sample.wall / first.wall, 1.3)


def _start(code: str, path: list[Path | str], *options: str) -> Sample:
    program = f"import sys; sys.path[:0] = {[str(entry) for entry in path]}\n{code}"
    command: list[Path | str] = [lambda_python(), "-I", "-S", *options, "-c", program]
    start = time.perf_counter()
    subprocess.run(command, env=_ENVIRONMENT, check=True)
    return Sample(time.perf_counter() - start)
