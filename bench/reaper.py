"""The reaper's real handler, in a container of its own, against other ways of reading the same pods."""

import re
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import yaml

from bench import baselines
from bench.baselines import JSON, PROTOBUF, Server, apart
from bench.meter import Sample, Subjects, at_least, at_most, heading, interleaved, measure, resident, show
from bench.population import Population
from podsteward.sandbox import Sandbox
from podsteward.sandbox.functions import ExecutionEnvironment

# A dry run decides and logs as a live cycle does, and leaves the next run the same work.
SETTINGS = {"DryRun": "true", "MaxDuration": "1h", "MaxUnready": "10m", "Evict": "true"}
# With the one of SETTINGS, ten policies. Each looks at every pod.
MORE_RULES = [
    {"containerStatuses": ["CrashLoopBackOff"], "minRestarts": 5},
    {"containerStatuses": ["ImagePullBackOff", "ErrImagePull"]},
    {"podStatuses": ["Evicted"], "maxTimeInState": "30m"},
    {"podStatusPhases": ["Succeeded"], "maxTimeInState": "1h"},
    {"maxDuration": "30d"},
    {"maxPending": "1h"},
    {"maxTerminating": "1h"},
    {"minRestarts": 50},
    {"chaosChance": 0.001},
]


# Policies that differ only in their rule. The second expression reads a time that is another for each pod.
BUILT_IN = {"containerStatuses": ["CrashLoopBackOff"], "minRestarts": 5}
_EACH_CONTAINER = (
    "object.spec.containers.exists(c, c.image.startsWith('example.com/')"
    " && object.status.?containerStatuses.orValue([]).exists(s, s.name == c.name && {}))"
)
EXPRESSIONS = {
    "containers and their statuses": {
        "when": _EACH_CONTAINER.format("s.restartCount >= 5 && s.?lastState.?terminated.?reason.orValue('') == 'Error'")
    },
    "the same, and each container's start": {
        "when": _EACH_CONTAINER.format(
            "(has(s.state.running) ? now - timestamp(s.state.running.startedAt) > duration('87600h')"
            " : s.restartCount >= 5)"
        )
    },
}


def server_of(sandbox: Sandbox) -> Server:
    plane = sandbox.control_plane
    return Server(plane.url, plane.token, str(plane.certificates.authority))


def imported(sandbox: Sandbox, function: str = "reaper") -> ExecutionEnvironment:
    """A container that has imported its handler, and made no client and no call."""
    container = sandbox.container(function)
    container.invoke({"no such key": True})
    return container


def cycle(container: ExecutionEnvironment, pods: int, policy: str = "") -> Sample:
    def run() -> None:
        reply = container.invoke({"policy": policy} if policy else {})
        if policy and (reply["policies"][0]["warnings"] or not reply["policies"][0]["counts"]["remove"]):
            raise RuntimeError(f"the policy does not do its work: {reply['policies']}")
        seen = max(sum(policy["counts"].values()) for policy in reply["policies"])
        if seen != pods:
            raise RuntimeError(f"the cycle saw {seen} of {pods} pods: {reply['summary']}")

    return measure(container.pid, run)


def cold_cycle(sandbox: Sandbox, pods: int, policy: str = "") -> Sample:
    with imported(sandbox) as container:
        return cycle(container, pods, policy)


def one_pass(sandbox: Sandbox, pods: int, runs: int) -> None:
    heading(f"A reaper pass over {pods:,} pods")
    server = server_of(sandbox)
    subjects: Subjects = {
        "plain download, JSON pages": partial(apart, baselines.plain_download, server, JSON),
        "plain download, protobuf pages": partial(apart, baselines.plain_download, server, PROTOBUF),
        "the client's models": partial(apart, baselines.client_models, server),
        "reaper": partial(cold_cycle, sandbox, pods),
    }
    json_pages, protobuf_pages, models, reaper = interleaved(runs, subjects)
    at_most("against the JSON pages", reaper.wall / json_pages.wall, 1.3)
    at_most("against the protobuf pages", reaper.wall / protobuf_pages.wall, 1.3)
    at_least("faster than the client's models", models.wall / reaper.wall, 4)
    at_most("peak memory", reaper.peak, 150, " MiB")


def cold_cycles(sandbox: Sandbox, pods: int, runs: int) -> None:
    heading(f"A cold cycle over {pods:,} pods")
    server, lists = server_of(sandbox), {}

    def counted(policies: int) -> Sample:
        before = pod_pages_served(sandbox)
        sample = cold_cycle(sandbox, pods)
        lists[policies] = pod_pages_served(sandbox) - before
        return sample

    def ten_policies() -> Sample:
        with _stored(sandbox, MORE_RULES):
            return counted(10)

    subjects: Subjects = {
        "curl, protobuf": partial(baselines.curl, server),
        "curl, protobuf with gzip": partial(baselines.curl, server, "--header", "Accept-Encoding: gzip"),
        "one policy": partial(counted, 1),
        "ten policies": ten_policies,
    }
    curl, zipped, one, ten = interleaved(runs, subjects)
    at_most("one policy against curl", one.wall / curl.wall, 1.6)
    show("one policy against curl with gzip", f"{one.wall / zipped.wall:.2f}x")
    at_most("ten policies against one", ten.wall / one.wall, 1.5)
    at_most(f"their pages of pods, against the {lists[1]} of one", lists[10] / lists[1], 1)


def warm_cycles(sandbox: Sandbox, population: Population, runs: int, cycles: int) -> None:
    pods = len(population.pods)
    heading(f"A warm cycle over {pods:,} pods, of which 1% change in a minute")
    with imported(sandbox) as container:
        cold = cycle(container, pods)

        warm_cycle = partial(_warm_cycle, sandbox, population, container)
        subjects: Subjects = {"curl, protobuf": partial(baselines.curl, server_of(sandbox)), "warm cycle": warm_cycle}
        curl, warm = interleaved(runs, subjects)
        at_most("bytes against curl", 100 * warm.read / curl.read, 3, "%")
        show("bytes against our own full read, which is gzipped", f"{100 * warm.read / cold.read:.0f}%")
        at_most("CPU time against curl's wall time", warm.cpu / curl.wall, 0.25)
        at_most("wall time against curl's", warm.wall / curl.wall, 1)
        sizes = [resident(container.pid)]
        for _ in range(runs, cycles):
            warm = warm_cycle(pause=0.05)
            sizes.append(resident(container.pid))
        show("resident at the start, half way, the end", [round(sizes[n]) for n in (0, len(sizes) // 2, -1)])
        at_most(f"peak memory over {max(runs, cycles)} warm cycles", warm.peak, 200, " MiB")
        show("cycles that had to list again", container.log.read_text().count("listing pods again"))


def expressions(sandbox: Sandbox, population: Population, runs: int, cycles: int) -> None:
    pods = len(population.pods)
    heading(f"Expressions against a built-in rule, over {pods:,} pods")
    subjects = {"a built-in rule": BUILT_IN, **EXPRESSIONS}

    def cold(rules: Any) -> Sample:
        with _stored(sandbox, [rules]):  # alone, since a cycle loads every stored policy
            return cold_cycle(sandbox, pods, "policy-0")

    built_in, *others = interleaved(runs, {name: partial(cold, rules) for name, rules in subjects.items()})
    for name, sample in zip(EXPRESSIONS, others, strict=True):
        at_most(f"cold: {name}", sample.wall / built_in.wall, 1.7)
    for name, rules in subjects.items():
        with _stored(sandbox, [rules]), imported(sandbox) as container:
            cycle(container, pods, "policy-0")
            warm_cycle = partial(_warm_cycle, sandbox, population, container, 0.05, "policy-0")
            (warm,) = interleaved(cycles, {f"warm: {name}": warm_cycle})
            at_most("its CPU time", warm.cpu, 1, " s")
            at_most(f"peak memory over {cycles} warm cycles", warm_cycle().peak, 250, " MiB")
            show("cycles that had to list again", container.log.read_text().count("listing pods again"))


def _warm_cycle(
    sandbox: Sandbox, population: Population, container: ExecutionEnvironment, pause: float = 0, policy: str = ""
) -> Sample:
    pods = len(population.pods)
    population.change(pods // 100)
    sandbox.namespace()  # as in any cluster, the latest write is not a pod's
    with changing(population, pause or 6000 / pods):
        return cycle(container, pods, policy)


@contextmanager
def changing(population: Population, pause: float) -> Iterator[None]:
    """Pods go on changing, one after each pause. A change is what tells the watch that it has caught up."""
    done = threading.Event()

    def change() -> None:
        while not done.wait(pause):
            population.change(1)

    thread = threading.Thread(target=change)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


@contextmanager
def _stored(sandbox: Sandbox, rules: list[Any]) -> Iterator[None]:
    documents = [{"kind": "ReaperPolicy", "name": f"policy-{n}", "rules": one} for n, one in enumerate(rules)]
    podsteward = partial(subprocess.run, env=sandbox.operator_env, check=True, capture_output=True, text=True)
    command = [sys.executable, "-m", "podsteward"]
    podsteward([*command, "apply", "-f", "-"], input=yaml.safe_dump_all(documents))
    yield
    podsteward([*command, "delete", *(f"policy/{document['name']}" for document in documents)])


def pod_pages_served(sandbox: Sandbox) -> int:
    metrics = sandbox.kube.request("GET", "/metrics")["message"]
    return sum(map(int, re.findall(r'^apiserver_request_total{.*resource="pods".*verb="LIST".*} (\d+)', metrics, re.M)))
