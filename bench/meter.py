"""Taking samples, and printing ratios. CPU time, memory and bytes come from /proc, so this needs Linux."""

import os
import re
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

MIB = 2**20


class Sample(NamedTuple):
    wall: float
    cpu: float = 0
    peak: float = 0  # the process's largest resident size so far, in MiB
    read: float = 0  # MiB

    def __str__(self) -> str:
        parts = [(self.wall, "{:.2f} s"), (self.cpu, "CPU {:.2f} s"), (self.peak, "peak {:.0f} MiB")]
        return ", ".join(form.format(value) for value, form in [*parts, (self.read, "read {:.2f} MiB")] if value)


Subjects = Mapping[str, Callable[[], Sample]]


def measure(pid: int, work: Callable[[], object]) -> Sample:
    """What the process spends while `work` runs."""
    cpu, read, start = _cpu_seconds(pid), _number(pid, "io", "rchar"), time.perf_counter()
    work()
    wall = time.perf_counter() - start
    peak = _number(pid, "status", "VmHWM") / 1024
    return Sample(wall, _cpu_seconds(pid) - cpu, peak, (_number(pid, "io", "rchar") - read) / MIB)


def since_start(pid: int, started: float) -> Sample:
    """All that the process has spent. `started` is the `time.perf_counter()` from just before it began."""
    peak, read = _number(pid, "status", "VmHWM") / 1024, _number(pid, "io", "rchar") / MIB
    return Sample(time.perf_counter() - started, _cpu_seconds(pid), peak, read)


def resident(pid: int) -> float:
    return _number(pid, "status", "VmRSS") / 1024


def median(samples: Sequence[Sample]) -> Sample:
    return Sample(*map(statistics.median, zip(*samples, strict=True)))


def interleaved(runs: int, subjects: Subjects) -> list[Sample]:
    """Each subject's medians. They take turns, so that a busy spell of the machine falls on all alike."""
    rounds = [[subject() for subject in subjects.values()] for _ in range(runs)]
    medians = []
    for name, samples in zip(subjects, zip(*rounds, strict=True), strict=True):
        medians.append(median(samples))
        walls = [sample.wall for sample in samples]
        show(name, f"{medians[-1]} (wall {min(walls):.2f} to {max(walls):.2f})")
    return medians


def heading(text: str) -> None:
    print(f"\n{text}", flush=True)


def show(name: str, value: object) -> None:
    print(f"  {name:<52}{value}", flush=True)


def at_most(name: str, value: float, limit: float, unit: str = "x") -> None:
    show(name, f"{value:.2f}{unit}, at most {limit:g}{unit}: {'met' if value <= limit else 'MISSED'}")


def at_least(name: str, value: float, limit: float) -> None:
    show(name, f"{value:.2f}x, at least {limit:g}x: {'met' if value >= limit else 'MISSED'}")


def _cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def _number(pid: int, file: str, key: str) -> int:
    return int(re.findall(rf"{key}:\s*(\d+)", Path(f"/proc/{pid}/{file}").read_text())[0])
