"""The reaper's real handler, in a container of its own, against other ways of reading the same pods."""

from functools import partial

from bench import baselines
from bench.baselines import JSON, PROTOBUF, Server, apart
from bench.meter import Sample, at_least, at_most, heading, interleaved, measure
from podsteward.sandbox import Sandbox
from podsteward.sandbox.functions import Container

# A dry run decides and logs as a live cycle does, and leaves the next run the same work.
SETTINGS = {"DryRun": "true", "MaxDuration": "1h", "MaxUnready": "10m", "Evict": "true"}


def server_of(sandbox: Sandbox) -> Server:
    plane = sandbox.control_plane
    return Server(plane.url, plane.token, str(plane.certificates.authority))


def imported(sandbox: Sandbox, function: str = "reaper") -> Container:
    """A container that has imported its handler, and made no client and no call."""
    container = sandbox.container(function)
    container.invoke({"no such key": True})
    return container


def cycle(container: Container, pods: int) -> Sample:
    def run() -> None:
        reply = container.invoke({})
        seen = max(sum(policy["counts"].values()) for policy in reply["policies"])
        if seen != pods:
            raise RuntimeError(f"the cycle saw {seen} of {pods} pods: {reply['summary']}")

    return measure(container.pid, run)


def cold_cycle(sandbox: Sandbox, pods: int) -> Sample:
    with imported(sandbox) as container:
        return cycle(container, pods)


def one_pass(sandbox: Sandbox, pods: int, runs: int) -> None:
    heading(f"A reaper pass over {pods:,} pods")
    server = server_of(sandbox)
    subjects = {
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
