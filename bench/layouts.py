"""Seeded clusters with faults, and a count of those faults that shares no code with the strategies."""

from collections import Counter
from dataclasses import dataclass, field
from math import ceil
from random import Random
from typing import NamedTuple

from bench.specimens import Object
from podsteward.sandbox import builders

ZONE, HOST = "topology.kubernetes.io/zone", "kubernetes.io/hostname"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
NODE_CPU = 4000  # millicores
THRESHOLD, TARGET = 30, 70  # percent of a node's CPU
SHAPES = ("plain", "plain", "zones", "zones and hosts", "host port", "anti-affinity", "node affinity")

Placement = Counter[tuple[str, str]]  # pods by workload and node; a Pending pod's node is empty


class Workload(NamedTuple):
    name: str
    shape: str
    cpu: int

    @property
    def spread_keys(self) -> tuple[str, ...]:
        return {"zones": (ZONE,), "zones and hosts": (ZONE, HOST)}.get(self.shape, ())

    def spec(self) -> Object:
        container: Object = {"name": "main", "image": "app:1", "resources": {"requests": {"cpu": f"{self.cpu}m"}}}
        own = {"labelSelector": {"matchLabels": {"app": self.name}}}
        spread = {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule", **own}
        spec: Object = {"containers": [container]}
        spec["topologySpreadConstraints"] = [{"topologyKey": key, **spread} for key in self.spread_keys]
        if self.shape == "host port":
            container["ports"] = [{"containerPort": 80, "hostPort": 8080}]
        elif self.shape == "anti-affinity":
            spec["affinity"] = {"podAntiAffinity": {REQUIRED: [{"topologyKey": HOST, **own}]}}
        elif self.shape == "node affinity":
            term = {"matchExpressions": [{"key": "pool", "operator": "In", "values": ["fast"]}]}
            spec["affinity"] = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [term]}}}
        return spec


@dataclass
class Layout:
    nodes: dict[str, dict[str, str]] = field(default_factory=dict)  # each one's labels
    tainted: list[str] = field(default_factory=list)
    ballast: Counter[str] = field(default_factory=Counter)  # the CPU of a bare pod, which never moves, by node
    workloads: dict[str, Workload] = field(default_factory=dict)
    placement: Placement = field(default_factory=Counter)

    def used(self, placement: Placement) -> Counter[str]:
        used = self.ballast.copy()
        for (name, node), pods in placement.items():
            used[node] += pods * self.workloads[name].cpu
        return used

    def faults(self, placement: Placement) -> Counter[str]:
        """For each kind, the pods that are out of place. For load, it is the millicores above the nodes' target."""
        used = self.used(placement)
        load = Counter(load=sum(max(0, used[node] - NODE_CPU * TARGET // 100) for node in self.nodes))
        return sum((self._faults_of(workload, placement) for workload in self.workloads.values()), load)

    def faults_left(self, placement: Placement) -> int:
        """Each workload's pods that are out of place by its worst fault, and the needlessly overloaded nodes."""
        used, limit = self.used(placement), NODE_CPU * TARGET // 100
        overloaded = sum(used[node] > max(limit, self.ballast[node]) for node in self.nodes)
        return overloaded + sum(max(self._faults_of(one, placement).values()) for one in self.workloads.values())

    def _faults_of(self, workload: Workload, placement: Placement) -> Counter[str]:
        on = {node: placement[workload.name, node] for node in self.nodes}
        pool = [node for node in on if workload.shape != "node affinity" or self.nodes[node]["pool"] == "fast"]
        faults = Counter(taints=sum(on[node] for node in self.tainted))
        faults["node affinity"] = sum(on.values()) - sum(on[node] for node in pool)
        if workload.shape == "anti-affinity":
            faults["anti-affinity"] = sum(max(0, pods - 1) for pods in on.values())
        if len(suitable := set(pool) - set(self.tainted)) > 1:
            share = ceil(sum(on.values()) / len(suitable))
            faults["duplicates"] = sum(max(0, pods - share) for pods in on.values())
        for key in workload.spread_keys:
            domains: Counter[str] = Counter()
            for node, pods in on.items():
                domains[self.nodes[node][key]] += pods
            faults[key] = sum(max(0, pods - min(domains.values()) - 1) for pods in domains.values())
        return faults

    def manifests(self, namespace: str) -> list[Object]:
        """The pods come with their nodes, and before the ReplicaSets that adopt them."""
        nodes = [self._node(name, number) for number, name in enumerate(self.nodes, start=1)]
        pods = [
            builders.pod(f"ballast-{node}", namespace, node=node, spec=Workload("", "plain", cpu).spec())
            for node, cpu in self.ballast.items()
        ]
        for number, (name, node) in enumerate(self.placement.elements()):
            spec = self.workloads[name].spec()
            pods.append(builders.pod(f"{name}-{number}", namespace, labels={"app": name}, node=node, spec=spec))
        sizes = Counter(name for name, _ in self.placement.elements())
        owners = [
            builders.deployment(name, namespace, size, spec=self.workloads[name].spec()) | {"kind": "ReplicaSet"}
            for name, size in sizes.items()
        ]
        return nodes + pods + owners

    def _node(self, name: str, number: int) -> Object:
        node = builders.node(name, number=number, labels=self.nodes[name])
        node["status"]["allocatable"]["cpu"] = f"{NODE_CPU}m"
        node["spec"] = {"taints": [{"key": "dedicated", "effect": "NoSchedule"}] if name in self.tainted else []}
        return node


def seeded_layout(seed: int) -> Layout:
    """Six to nine nodes in three zones, of which one to three are full, and workloads that crowd onto a few others."""
    random, layout = Random(seed), Layout()
    for number in range(random.randint(6, 9)):
        name, pool = f"node-{number}", random.choice(("fast", "general"))
        layout.nodes[name] = {HOST: name, ZONE: f"us-east-1{'abc'[number % 3]}", "pool": pool}
    names = random.sample(list(layout.nodes), len(layout.nodes))
    full = random.randint(1, 3)
    layout.ballast.update({name: NODE_CPU - random.choice((0, 0, 200)) for name in names[:full]})
    layout.tainted = names[full : full + random.randint(0, 1)]
    for number in range(random.randint(4, 6)):
        workload = Workload(f"app{number}", random.choice(SHAPES), random.choice((100, 250, 250, 500)))
        layout.workloads[workload.name] = workload
        homes = random.sample(names[full:], 3)
        for _ in range(random.randint(3, 9)):
            node = random.choices(homes, (4, 2, 1))[0]
            ports = (layout.workloads[name].shape == "host port" for name, on in layout.placement if on == node)
            port_is_taken = workload.shape == "host port" and any(ports)
            if layout.used(layout.placement)[node] + workload.cpu <= NODE_CPU and not port_is_taken:
                layout.placement[workload.name, node] += 1
    return layout
