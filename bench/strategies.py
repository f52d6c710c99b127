"""How each strategy's planning time grows with the cluster."""

import gc
import random
import time
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec

from podsteward.documents.kinds import load_policy
from podsteward.documents.parsing import RawDocument
from podsteward.model.durations import show_time
from podsteward.model.kinds import NODES, PODS, Node
from podsteward.model.pod import Pod
from podsteward.model.snapshot import Snapshot
from podsteward.rules.reaper.plan import plan_reaping
from podsteward.rules.reaper.policy import Policy
from podsteward.rules.reaper.state import PlanInput

Json = dict[str, Any]
Cluster = tuple[list[Node], list[Pod]]

NOW = datetime(2027, 1, 1, tzinfo=UTC)
ZONE, HOST = "topology.kubernetes.io/zone", "kubernetes.io/hostname"
PODS_PER_NODE, REPLICAS, NAMESPACES = 30, 10, 5
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
LIFETIME = {"maxPodLifeTimeSeconds": 80 * 3600}
CASES: list[tuple[str, str, Json, Json]] = [  # extension point, plugin, its arguments, the evictor's
    ("deschedule", "PodLifeTime", LIFETIME, {}),
    ("deschedule", "PodLifeTime", LIFETIME, {"nodeFit": True}),
    ("deschedule", "RemoveFailedPods", {}, {}),
    ("deschedule", "RemovePodsHavingTooManyRestarts", {"podRestartThreshold": 9}, {}),
    ("deschedule", "RemovePodsViolatingNodeTaints", {}, {}),
    ("deschedule", "RemovePodsViolatingNodeAffinity", {"nodeAffinityType": [REQUIRED, PREFERRED]}, {}),
    ("deschedule", "RemovePodsViolatingInterPodAntiAffinity", {}, {}),
    ("balance", "RemovePodsViolatingTopologySpreadConstraint", {}, {}),
    ("balance", "RemoveDuplicates", {}, {}),
    ("balance", "LowNodeUtilization", {"thresholds": {"pods": 20}, "targetThresholds": {"pods": 35}}, {}),
    ("balance", "HighNodeUtilization", {"thresholds": {"pods": 20}}, {}),
]


def _node(number: int) -> Json:
    name = f"node-{number:05}"
    labels = {HOST: name, ZONE: f"zone-{number % 3}", "pool": f"pool-{number % 4}"}
    return {
        "metadata": {"name": name, "labels": labels},
        "spec": {"taints": [{"key": "dedicated", "effect": "NoSchedule"}] if number % 20 == 0 else []},
        "status": {"allocatable": {"cpu": "16", "memory": "64Gi", "pods": "110"}},
    }


def _placement(workload: int) -> Json:
    """Of six workloads, one has each kind of constraint."""
    own = {"labelSelector": {"matchLabels": {"app": f"app-{workload}"}}}
    node_filter = {"matchExpressions": [{"key": "pool", "operator": "In", "values": [f"pool-{workload % 4}"]}]}
    spread = {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule", **own}
    choices: list[Json] = [
        {},
        {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [node_filter]}}}},
        {"affinity": {"nodeAffinity": {PREFERRED: [{"weight": 10, "preference": node_filter}]}}},
        {"affinity": {"podAntiAffinity": {REQUIRED: [{"topologyKey": HOST, **own}]}}},
        {"topologySpreadConstraints": [{"topologyKey": ZONE, **spread}]},
        {"topologySpreadConstraints": [{"topologyKey": HOST, **spread}]},
    ]
    return choices[workload % len(choices)]


def _pod(workload: int, replica: int, node: int, rng: random.Random) -> Json:
    app, created = f"app-{workload}", show_time(NOW - timedelta(hours=rng.randrange(100)))
    requests = {"cpu": f"{50 + workload % 400}m", "memory": f"{128 + workload}Mi"}
    return {
        "metadata": {
            "name": f"{app}-{replica}",
            "namespace": f"team-{workload % NAMESPACES}",
            "labels": {"app": app},
            "creationTimestamp": created,
            "ownerReferences": [{"kind": "ReplicaSet", "name": app, "uid": app}],
        },
        "spec": {
            "nodeName": f"node-{node:05}",
            "containers": [{"image": app, "resources": {"requests": requests}}],
            **_placement(workload),
        },
        "status": {
            "phase": "Failed" if rng.random() < 0.03 else "Running",
            "qosClass": "Burstable",
            "containerStatuses": [{"restartCount": rng.randrange(10)}],
        },
    }


def made_up_cluster(size: int) -> Cluster:
    """Nodes and workloads grow with the pods. Each workload crowds onto six nodes, so every strategy has work."""
    rng, nodes = random.Random(size), size // PODS_PER_NODE
    pods = []
    for workload in range(size // REPLICAS):
        homes = rng.sample(range(nodes), 6)
        pods += [_pod(workload, replica, rng.choice(homes), rng) for replica in range(REPLICAS)]
    return msgspec.convert(list(map(_node, range(nodes))), list[Node]), msgspec.convert(pods, list[Pod])


def _policy(point: str, plugin: str, arguments: Json, evictor: Json) -> Policy:
    configs = [{"name": "DefaultEvictor", "args": evictor}, {"name": plugin, "args": arguments}]
    profile = {"name": "bench", "pluginConfig": configs, "plugins": {point: {"enabled": [plugin]}}}
    document = {"apiVersion": "descheduler/v1alpha2", "kind": "DeschedulerPolicy", "profiles": [profile]}
    return load_policy(RawDocument("bench", document))


def _reaper_policy(plugin: str, arguments: Json, evictor: Json) -> Policy:
    guards = dict.fromkeys(("caps", "workload", "loop", "massMatch"), False)
    document = {"kind": "ReaperPolicy", "name": "bench", "strategies": {plugin: arguments}, "guards": guards}
    return load_policy(RawDocument("bench", document | {"protections": {"nodeFit": bool(evictor)}}))


def _measure(policy: Policy, cluster: Cluster) -> tuple[float, int]:
    """CPU seconds of one plan on a fresh snapshot, so that building the indexes counts; and the pods flagged."""
    inputs = PlanInput(NOW, snapshot=Snapshot({NODES: cluster[0], PODS: cluster[1]}))
    gc.collect()
    start = time.process_time()
    (plan,) = plan_reaping([policy], inputs)
    return time.process_time() - start, len(plan.decisions)


def main(pods: int = 3000, runs: int = 3) -> None:
    """The larger cluster has ten times the pods. The two take turns, and the fastest run of each counts."""
    clusters = made_up_cluster(pods), made_up_cluster(10 * pods)
    columns = f"{pods:,} pods | {10 * pods:,} pods | Ratio | Pods flagged"
    print(f"| Strategy | {columns} | In a ReaperPolicy: {10 * pods:,} pods | Ratio | Pods flagged |\n{'|---' * 8}|")
    for point, plugin, arguments, evictor in CASES:
        cells = [f"{plugin} with nodeFit" if evictor else plugin]
        for policy in _policy(point, plugin, arguments, evictor), _reaper_policy(plugin, arguments, evictor):
            results = [[_measure(policy, cluster) for cluster in clusters] for _ in range(runs)]
            (small, few), (large, many) = map(min, zip(*results, strict=True))
            cells += [f"{small * 1000:.0f} ms"] if len(cells) == 1 else []
            cells += [f"{large * 1000:,.0f} ms", f"{large / small:.1f}", f"{few:,} and {many:,}"]
        print(f"| {' | '.join(cells)} |", flush=True)
