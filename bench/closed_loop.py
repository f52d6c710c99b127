"""Both kinds of policy on the real kube-scheduler and ReplicaSet controller, cycled until nothing moves.

All guards are off, so it is the strategies that come to rest, and not the loop guard that stops them.
"""

import json
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

from bench.layouts import REQUIRED, TARGET, THRESHOLD, Layout, Placement, seeded_layout
from bench.meter import heading
from bench.specimens import Object
from podsteward.sandbox import Sandbox

MAX_CYCLES = 10
BACKOFF_SECONDS = 1.5  # kube-scheduler tries an unschedulable pod again a second after the cluster changes
DESCHEDULE: Object = {
    "RemovePodsViolatingNodeTaints": {},
    "RemovePodsViolatingNodeAffinity": {"nodeAffinityType": [REQUIRED]},
    "RemovePodsViolatingInterPodAntiAffinity": {},
}
BALANCE: Object = {
    "RemovePodsViolatingTopologySpreadConstraint": {},
    "RemoveDuplicates": {},
    "LowNodeUtilization": {"thresholds": {"cpu": THRESHOLD}, "targetThresholds": {"cpu": TARGET}},
}
_CONFIGS = [{"name": name, "args": args} for name, args in (DESCHEDULE | BALANCE).items()]
_OURS = {
    "kind": "ReaperPolicy",
    "name": "rebalance",
    "strategies": DESCHEDULE | BALANCE,
    "guards": dict.fromkeys(("caps", "workload", "loop", "massMatch"), False),
}
POLICIES: dict[str, Object] = {
    "DeschedulerPolicy, with nodeFit": {
        "apiVersion": "descheduler/v1alpha2",
        "kind": "DeschedulerPolicy",
        "podsteward": {"name": "rebalance"},
        "profiles": [
            {
                "name": "all",
                "pluginConfig": [*_CONFIGS, {"name": "DefaultEvictor", "args": {"nodeFit": True}}],
                "plugins": {"deschedule": {"enabled": list(DESCHEDULE)}, "balance": {"enabled": list(BALANCE)}},
            }
        ],
    },
    "ReaperPolicy": _OURS,
    "ReaperPolicy, with moves.substitute": _OURS | {"moves": {"substitute": True}},
}


class Result(NamedTuple):
    at_rest: int  # 1 if a cycle came that evicted nothing
    evictions: int
    wasted: int
    pending: int
    faults_before: int
    faults_left: int


def apply(sandbox: Sandbox, policy: Object) -> None:
    command = [sys.executable, "-m", "podsteward", "apply", "-f", "-", "--no-preview"]
    subprocess.run(
        command, input=json.dumps(policy), env=sandbox.operator_env, check=True, capture_output=True, text=True
    )


def run(sandbox: Sandbox, layout: Layout) -> Result:
    """Replaces the sandbox's nodes, and cycles its stored policy. The namespace is left empty."""
    kube, namespace = sandbox.kube, sandbox.namespace()
    kube.delete("Node", "")
    for manifest in layout.manifests(namespace):
        kube.create(manifest)
    pods, evictions, wasted, at_rest = _settled(sandbox, namespace, layout), 0, 0, False
    for _ in range(MAX_CYCLES):
        (report,) = sandbox.invoke("reaper", {})["policies"]
        if at_rest := not report["counts"]["remove"]:
            break
        sandbox.drain()
        before, pods = pods, _settled(sandbox, namespace, layout)
        evicted = Counter(place for name, place in before.items() if name not in pods)
        evictions += evicted.total()
        wasted += evicted.total() - _helpful(layout, Counter(before.values()), Counter(pods.values()))
    kube.delete("ReplicaSet", "", namespace)
    while kube.list("Pod", namespace):
        kube.delete("Pod", "", namespace, grace=0)
    placement = Counter(pods.values())
    pending = sum(number for (_, node), number in placement.items() if not node)
    return Result(at_rest, evictions, wasted, pending, *map(layout.faults_left, (layout.placement, placement)))


def _helpful(layout: Layout, before: Placement, after: Placement) -> int:
    """How many of a cycle's moves can be made one after the other so that each lessens some kind of fault."""
    left, arrived = ([place for place in some.elements() if place[1]] for some in (before - after, after - before))

    def helpful_moves() -> Iterator[tuple[tuple[str, str], tuple[str, str]]]:
        faults = layout.faults(before)
        for old, new in product(left, arrived):
            if old[0] == new[0] and faults - layout.faults(before - Counter([old]) + Counter([new])):
                yield old, new

    helpful = 0
    while move := next(helpful_moves(), None):
        left.remove(move[0])
        arrived.remove(move[1])
        before, helpful = before - Counter(move[:1]) + Counter(move[1:]), helpful + 1
    return helpful


def _settled(sandbox: Sandbox, namespace: str, layout: Layout) -> dict[str, tuple[str, str]]:
    """Each replica's workload and node, once all exist and kube-scheduler has had its say on each."""

    def replicas() -> dict[str, tuple[str, str]] | None:
        pods = sandbox.kube.list("Pod", namespace, labels="app")
        if len(pods) != layout.placement.total() or not all(map(_is_settled, pods)):
            return None
        return {
            pod["metadata"]["name"]: (pod["metadata"]["labels"]["app"], pod["spec"].get("nodeName", "")) for pod in pods
        }

    while True:
        found: dict[str, tuple[str, str]] = sandbox.kube.wait_until(replicas)
        if all(node for _, node in found.values()):
            return found
        time.sleep(BACKOFF_SECONDS)
        if found == replicas():
            return found


def _is_settled(pod: Object) -> bool:
    is_owned = "ownerReferences" in pod["metadata"] and "deletionTimestamp" not in pod["metadata"]
    is_refused = any(one.get("reason") == "Unschedulable" for one in pod["status"].get("conditions", ()))
    return is_owned and (is_refused or "containerStatuses" in pod["status"])


def total(results: Sequence[Result]) -> Result:
    return Result(*map(sum, zip(*results, strict=True)))


def main(clusters: int, seed: int) -> None:
    heading(f"{clusters} seeded clusters, each cycled until nothing moves, or {MAX_CYCLES} times")
    print(
        "| Policy | Came to rest | Evictions | That mended nothing | Pods left Pending | Faults before | Faults left |"
    )
    print("|---" * 7 + "|")
    with Sandbox({"DryRun": "false"}) as sandbox:
        for name, policy in POLICIES.items():
            sandbox.reset()
            apply(sandbox, policy)
            found = total([run(sandbox, seeded_layout(seed + number)) for number in range(clusters)])
            wasted = f"{found.wasted} ({found.wasted / max(1, found.evictions):.1%})"
            cells = name, f"{found.at_rest} of {clusters}", found.evictions, wasted, *found[3:]
            print(f"| {' | '.join(map(str, cells))} |", flush=True)
