"""The reaper against an earlier release. Each runs from its own built layer, and they take turns on one cluster."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from bench.meter import Sample, at_most, heading, interleaved, show, since_start
from bench.population import Population
from bench.reaper import SETTINGS, changing, cycle
from podsteward.sandbox import Sandbox
from podsteward.sandbox.functions import ExecutionEnvironment
from podsteward.stack import files

RELEASE = "f73d691"
SIZES = (3000, 30_000)
TARGET_SIZE = 30_000  # the targets against the release are for this many pods
WARM_RUNS = 3  # for each run asked for, since a warm cycle is short


class Build(NamedTuple):
    code: Path
    layer: Path

    def container(self, sandbox: Sandbox) -> ExecutionEnvironment:
        return sandbox.container("reaper", code=self.code, path=[self.layer])


def main(runs: int, pods: Sequence[int] | None = None) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        release = _build(_export(RELEASE, Path(scratch, "release")), Path(scratch, "release-layer"))
        present = _build(files.ROOT, Path(scratch, "layer"))
        with Sandbox(SETTINGS, controllers=False) as sandbox:
            population = Population(sandbox)
            for size in sorted(pods or SIZES):
                population.grow_to(size)
                cold_cycles(sandbox, size, release, present, runs)
                warm_cpu(sandbox, population, release, present, WARM_RUNS * runs)
                warm_wall_time(sandbox, population, present, runs)


def cold_cycles(sandbox: Sandbox, pods: int, release: Build, present: Build, runs: int) -> None:
    heading(f"A cold cycle over {pods:,} pods: the whole process, with its imports")

    def whole_process(build: Build) -> Sample:
        started = time.perf_counter()
        with build.container(sandbox) as container:
            cycle(container, pods)
            return since_start(container.pid, started)

    before, now = interleaved(runs, {RELEASE: partial(whole_process, release), "now": partial(whole_process, present)})
    _against_release("time", now.wall / before.wall, 0.7, pods)


def warm_cpu(sandbox: Sandbox, population: Population, release: Build, present: Build, runs: int) -> None:
    pods = len(population.pods)
    heading(f"A warm cycle over {pods:,} pods, of which 1% have changed")

    def turn(container: ExecutionEnvironment) -> Sample:
        population.change(pods // 200)  # each container also finds the changes from before the other's turn
        return _while_changing(sandbox, population, partial(cycle, container, pods))

    with release.container(sandbox) as old, present.container(sandbox) as new:
        for container in (old, new, old, new):
            turn(container)
        before, now = interleaved(runs, {RELEASE: partial(turn, old), "now": partial(turn, new)})
    _against_release("CPU time", now.cpu / before.cpu, 0.5, pods)


def warm_wall_time(sandbox: Sandbox, population: Population, present: Build, runs: int) -> None:
    pods = len(population.pods)
    heading(f"A warm cycle over {pods:,} pods against a cold one, without imports")

    def cold() -> Sample:
        with present.container(sandbox) as container:
            container.invoke({"no such key": True})
            return cycle(container, pods)

    def busy() -> Sample:
        population.change(pods // 100)
        return _while_changing(sandbox, population, warm_cycle)

    def idle() -> Sample:
        sandbox.namespace()
        return warm_cycle()

    with present.container(sandbox) as container:
        warm_cycle = partial(cycle, container, pods)
        warm_cycle()
        subjects = {"cold": cold, "warm, 1% of pods change in a minute": busy, "warm, no pod changes": idle}
        listed, *warm = interleaved(runs, subjects)
        for name, sample in zip(list(subjects)[1:], warm, strict=True):
            at_most(f"{name}: time", sample.wall / listed.wall, 1.1)
        at_most("peak memory over all warm cycles", idle().peak, 150, " MiB")


def _while_changing(sandbox: Sandbox, population: Population, work: Callable[[], Sample]) -> Sample:
    sandbox.namespace()  # as in any cluster, the latest write is not a pod's
    with changing(population, 6000 / len(population.pods)):
        return work()


def _against_release(name: str, ratio: float, target: float, pods: int) -> None:
    if pods == TARGET_SIZE:
        at_most(f"{name} against the release", ratio, target)
    else:
        show(f"{name} against the release", f"{ratio:.2f}x")


def _export(commit: str, folder: Path) -> Path:
    archive = subprocess.run(["git", "archive", commit, "functions", "shared"], cwd=files.ROOT, capture_output=True)
    if archive.returncode:
        sys.exit(f"error: this clone lacks the commit {commit}; run `git fetch --unshallow`")
    folder.mkdir()
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


def _build(source: Path, layer: Path) -> Build:
    subprocess.run([sys.executable, source / "shared" / "build_layer.py", layer], check=True)
    return Build(source / "functions" / "reaper", layer)
