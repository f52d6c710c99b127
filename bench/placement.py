"""The nodes that a fleet holds at its peak and after it, spread and packed, on the real kube-scheduler.

The peak nearly fills the nodes, as it would under a node autoscaler. No node is taken away afterwards.
"""

import json
import math
from collections.abc import Sequence
from random import Random
from statistics import median_low
from typing import Any, NamedTuple

from bench.meter import heading
from bench.specimens import Object
from podsteward.model import room_labels
from podsteward.model.text import count
from podsteward.sandbox import Sandbox, builders, cluster

EXTRA_NODES = 12
ROOMS_PER_NODE = 9
ROOM_SIZE = {"cpu": "7", "memory": "28Gi"}  # of a node's 64 and 256Gi
PEAK, TROUGH, BUFFER = 120, 30, 10
FALLING_ROUNDS, QUIET_ROUNDS = 10, 5
ENDING_SHARE = 0.2  # of the matches, in each round


class Nodes(NamedTuple):
    at_peak: int
    after_fall: int
    with_match: int  # after the quiet rounds; a node autoscaler can take the others


class Fleet:
    """The scheduler `arena`, with a matchmaker that reports in its rooms' names."""

    def __init__(self, sandbox: Sandbox, placement: str, random: Random) -> None:
        self._sandbox, self._random = sandbox, random
        self._playing: list[str] = []
        self._call("POST", "/schedulers", _document(placement))
        self._converge()

    def nodes(self) -> int:
        return len({pod["spec"]["nodeName"] for pod in self._rooms()})

    def nodes_with_match(self) -> int:
        return len({pod["spec"]["nodeName"] for pod in self._rooms() if pod["metadata"]["name"] in self._playing})

    def fill(self, matches: int) -> None:
        """A cycle runs whenever the buffer could be used up, so no allocation is refused."""
        while True:
            for _ in range(min(BUFFER, matches - len(self._playing))):
                self._playing.append(self._call("POST", "/scheduler/arena/rooms/allocate", {})["roomId"])
                self._ping(self._playing[-1], "occupied")
            self._converge()
            if len(self._playing) >= matches:
                return

    def play_round(self, matches: int) -> None:
        """Some matches end, and new ones begin until there are this many."""
        ending = max(round(len(self._playing) * ENDING_SHARE), len(self._playing) - matches)
        for room in self._random.sample(self._playing, ending):
            self._playing.remove(room)
            self._ping(room, "ready")
        self.fill(matches)

    def _ping(self, room: str, status: str) -> None:
        self._call("PUT", f"/schedulers/arena/rooms/{room}/ping", {"status": status})

    def _call(self, method: str, path: str, body: Object) -> Any:
        signer = {"iam": {"userArn": f"arn:aws:iam::{self._sandbox.stack.account}:user/bench"}}
        context = {"http": {"method": method, "path": path}, "stage": "$default", "authorizer": signer}
        event = {"version": "2.0", "rawPath": path, "headers": {}, "body": json.dumps(body), "requestContext": context}
        reply = self._sandbox.invoke("management_api", event)
        if reply["statusCode"] != 200:
            raise RuntimeError(f"{method} {path}: {reply['body']}")
        return json.loads(reply["body"])

    def _converge(self) -> None:
        while self._sandbox.invoke("health_controller", {"scheduler": "arena"})["schedulers"][0]["operation"]:
            self._sandbox.aws.queued_invocations.clear()  # a cycle that the API starts pauses between its steps
            self._sandbox.drain()
            self._sandbox.kube.wait_until(lambda: all("containerStatuses" in pod["status"] for pod in self._rooms()))
        if (rooms := len(self._rooms())) != len(self._playing) + BUFFER:
            raise RuntimeError(f"the fleet rests at {rooms} rooms for {len(self._playing)} matches")

    def _rooms(self) -> list[Object]:
        pods = self._sandbox.kube.list("Pod", "arena", labels=room_labels.SCHEDULER)
        return [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]


def main(runs: int, seed: int) -> None:
    nodes = len(cluster.NODES) + EXTRA_NODES
    heading(
        f"Nodes in use, of {nodes} that fit {ROOMS_PER_NODE} rooms each; the median and range of {count(runs, 'run')}"
    )
    columns = f"With rooms, at {PEAK} matches | After the fall to {TROUGH} | With a match, {QUIET_ROUNDS} rounds later"
    print(f"| Placement | {columns} |")
    print("|---|---|---|---|")
    with Sandbox({"DryRun": "false"}) as sandbox:
        for placement in ("spread", "packed"):
            results = [_peak_and_fall(sandbox, placement, Random(seed + run)) for run in range(runs)]
            print(f"| {placement} | {' | '.join(map(_cell, zip(*results, strict=True)))} |", flush=True)
    fewest = (str(math.ceil(rooms / ROOMS_PER_NODE)) for rooms in (PEAK + BUFFER, TROUGH + BUFFER, TROUGH))
    print(f"| The fewest possible | {' | '.join(fewest)} |")


def _peak_and_fall(sandbox: Sandbox, placement: str, random: Random) -> Nodes:
    sandbox.reset()
    sandbox.grant_rooms("arena")
    for index in range(EXTRA_NODES):
        zone, number = f"us-east-1{'abc'[index % 3]}", len(cluster.NODES) + index + 1
        sandbox.kube.create(builders.node(f"node-{number}", zone=zone, number=number))
    fleet = Fleet(sandbox, placement, random)
    fleet.fill(PEAK)
    at_peak = fleet.nodes()
    for done in range(1, FALLING_ROUNDS + 1):
        fleet.play_round(PEAK - (PEAK - TROUGH) * done // FALLING_ROUNDS)
    after_fall = fleet.nodes()
    for _ in range(QUIET_ROUNDS):
        fleet.play_round(TROUGH)
    return Nodes(at_peak, after_fall, fleet.nodes_with_match())


def _document(placement: str) -> Object:
    container = {"name": "game", "image": "example.com/game:1", "resources": {"requests": ROOM_SIZE}}
    policy = {"type": "fixedBuffer", "parameters": {"fixedBuffer": {"amount": BUFFER}}}
    return {
        "name": "arena",
        "game": "bench",
        "maxSurge": "10%",
        "readiness": "probe",
        "placement": placement,
        "autoscaling": {"enabled": True, "min": 1, "max": -1, "policy": policy},
        "spec": {"template": {"spec": {"containers": [container]}}},
    }


def _cell(values: Sequence[int]) -> str:
    return str(median_low(values)) + (f" ({min(values)} to {max(values)})" if len(set(values)) > 1 else "")
