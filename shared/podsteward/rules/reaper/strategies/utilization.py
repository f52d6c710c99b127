"""LowNodeUtilization spreads pods onto under-used nodes; HighNodeUtilization empties those nodes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from itertools import filterfalse
from math import fsum
from typing import ClassVar

from podsteward.model.kinds import NODE_METRICS, NODES, POD_METRICS, Node
from podsteward.model.pod import Pod, Toleration
from podsteward.model.prometheus import Query
from podsteward.model.snapshot import Needs, Reach, Snapshot, group_by, partition
from podsteward.model.text import count, quote
from podsteward.rules.reaper.conditions.results import reap
from podsteward.rules.reaper.evictor import Evictor
from podsteward.rules.reaper.moves import Goal, Moves
from podsteward.rules.reaper.strategies.base import Strategy, least_important_first
from podsteward.rules.scheduling.affinity import REPELLING, untolerated
from podsteward.rules.scheduling.filters import Replacement
from podsteward.rules.scheduling.indexes import NodeIndex
from podsteward.rules.scheduling.node_fit import NodeAllocations
from podsteward.rules.scheduling.requests import (
    ONE_SLOT,
    Amounts,
    amounts,
    container_requests,
    is_out_of_range,
    pod_requests,
    total,
)

ALWAYS_TRACKED = ("cpu", "memory", "pods")
METRIC_RESOURCE = "MetricResource"  # the descheduler's name for the value of a Prometheus query
Units = dict[str, int]  # millicores, bytes, or a count
Percentages = Mapping[str, float]
_ALL_EFFECTS = (*REPELLING, "PreferNoSchedule")


def _units(some: Amounts, resources: Iterable[str]) -> Units:
    return {name: some.get(name, 0) if name == "cpu" else -(-some.get(name, 0) // 1000) for name in resources}


@dataclass
class NodeUsage:
    node: Node
    used: Units  # each tracked resource
    capacity: Units  # those of them that the node reports

    def percent(self, resource: str) -> float:
        """Computed exactly as the descheduler does, so that a node on a threshold falls on the same side."""
        capacity = self.capacity.get(resource, 0)
        return float(self.used[resource]) / float(capacity) * 100 if capacity > 0 else 0.0

    def within(self, limits: Percentages) -> bool:
        return all(self.percent(name) <= limit for name, limit in limits.items())

    def total(self) -> int:
        """The descheduler's sort key: millicores, bytes and pods in one sum, so in effect memory."""
        return sum(self.used.values())

    def cap(self, resource: str, targets: Percentages) -> int:
        capacity = self.capacity.get(resource, 0)
        return int(targets[resource] * 0.01 * capacity) if resource in targets else capacity

    def add(self, usage: Units, times: int = 1) -> None:
        for name, amount in usage.items():
            self.used[name] += times * amount


@dataclass(frozen=True)
class _NodeClasses:
    """The thresholds, and the nodes that they make sources and destinations."""

    low: Percentages
    high: Percentages  # empty when nodes may be filled completely
    under_used: list[NodeUsage]
    sources: list[NodeUsage]  # in the order in which they give up pods
    destinations: list[NodeUsage]
    in_between: list[NodeUsage] = field(default_factory=list)  # they are no reason to move a pod, but may take one

    def show(self, load: NodeUsage) -> str:
        def one(name: str) -> str:
            target = f", target {self.high[name]:.4g}%" if self.high else ""
            return f"{load.percent(name):.4g}% of its {name} (threshold {self.low[name]:.4g}%{target})"

        return f"its node {load.node.name} uses {' and '.join(map(one, sorted(self.low)))}"


@dataclass
class _NoMetrics(Exception):
    what: str
    fix: str


@dataclass(frozen=True)
class Utilization(Strategy):
    plugin: ClassVar[str]  # its name in a policy

    thresholds: Percentages
    number_of_nodes: int = 0
    excluded_namespaces: tuple[str, ...] = ()
    measured: bool = False
    node_limit: int | None = None
    only_thresholded: bool = False

    @property
    def needs(self) -> Needs:
        return Needs((NODES, NODE_METRICS, POD_METRICS) if self.measured else (NODES,), Reach.CLUSTER)

    @cached_property
    def tracked(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*ALWAYS_TRACKED, *self.thresholds)))

    def loads(self, nodes: NodeIndex, snapshot: Snapshot) -> list[NodeUsage]:
        loads = [load for node in nodes if (load := self.node_usage(node, snapshot))]
        if unknown := sorted(nodes.by_name.keys() - {load.node.name for load in loads}):
            missing = f"metrics are missing for {count(len(unknown), 'node')}, such as {unknown[0]}"
            raise _NoMetrics(missing, "check metrics-server, or save its metrics in the snapshot")
        return loads

    def node_usage(self, node: Node, snapshot: Snapshot) -> NodeUsage | None:
        """None if the node has no metrics."""
        used = snapshot.derived(NodeAllocations).used(node)
        if self.measured:
            metrics = snapshot.get(NODE_METRICS, node.name)
            if metrics is None or not {"cpu", "memory"} <= metrics.usage.keys():
                return None
            used = amounts(metrics.usage) | {"pods": used.get("pods", 0)}
        capacity = amounts(node.status.allocatable or node.status.capacity)
        return NodeUsage(node, _units(used, self.tracked), _units(capacity, capacity.keys() & set(self.tracked)))

    def pod_usage(self, pod: Pod, snapshot: Snapshot) -> Units | None:
        if not self.measured:
            return _units(pod_requests(pod), self.tracked)
        metrics = snapshot.get(POD_METRICS, pod.name, pod.namespace)
        if metrics is None or not metrics.containers:
            return None
        return _units(total(amounts(container.usage) for container in metrics.containers) | ONE_SLOT, self.tracked)

    def classify(self, loads: list[NodeUsage]) -> _NodeClasses:
        raise NotImplementedError

    def deschedule(self, pods: list[Pod], nodes: NodeIndex, evictor: Evictor) -> None:
        if evictor.moves:
            nodes = NodeIndex(node for node in nodes if not node.on_fargate)
            pods, on_fargate = partition(pods, lambda pod: pod.spec.node_name in nodes.by_name)
            evictor.spare(on_fargate, "runs on Fargate, where each node is made to the size of its one pod")
        try:
            loads = self.loads(nodes, evictor.inputs.snapshot)
        except _NoMetrics as missing:
            why = f"{missing.what}, so {self.plugin} evicts no pod"
            evictor.alert("no-metrics", f"{why}; {missing.fix}")
            evictor.spare(pods, why)
            return
        if evictor.moves:
            self._count_moves(loads, evictor.moves, evictor.inputs.snapshot)
            leaving, pods = partition(pods, evictor.moves.is_leaving)
            evictor.spare(leaving, "leaves its node already")
        classes, by_node = self.classify(loads), group_by(pods, lambda pod: pod.spec.node_name)
        # A node whose load is not known neither gives nor takes pods. It still counts above, so no other is affected.
        is_known = evictor.inputs.snapshot.derived(NodeAllocations).is_known
        sources, destinations = (
            [one for one in some if is_known(one.node)] for some in (classes.sources, classes.destinations)
        )
        classes = replace(classes, sources=sources, destinations=destinations)
        for node in filterfalse(is_known, nodes):
            evictor.spare(by_node.pop(node.name, ()), f"its node {node.name} has a quantity that is out of range")
        idle = self._why_idle(classes, len(loads))
        if not idle:
            rebalancer = _Rebalancer(self, evictor, classes)
            for source in classes.sources:
                rebalancer.relieve(source, by_node.pop(source.node.name, []))
        relieved = {load.node.name for load in sources}
        for load in loads:
            label = "over a target" if classes.high else "under-used"
            note = f"it is {label}, but {idle}" if load.node.name in relieved else f"it is not {label}"
            evictor.spare(by_node.get(load.node.name, ()), f"{classes.show(load)}; {note}")

    def _count_moves(self, loads: list[NodeUsage], moves: Moves, snapshot: Snapshot) -> None:
        """Make the loads what they will be once the pods that are leaving have gone, and their replacements run."""
        cluster = moves.cluster
        for load in loads:
            for pod in filter(moves.is_leaving, cluster.allocations.by_node.get(load.node.name, ())):
                if not is_out_of_range(pod_requests(pod)):  # such a pod was never counted
                    load.add(self.pod_usage(pod, snapshot) or {}, -1)
            for pod in cluster.arrivals(load.node):
                load.add(self.pod_usage(pod, snapshot) or {})

    def _why_idle(self, classes: _NodeClasses, nodes: int) -> str | None:
        under_used = len(classes.under_used)
        if not under_used:
            return "no schedulable node is under-used"
        if under_used <= self.number_of_nodes:
            return f"the under-used nodes ({under_used}) must be more than numberOfNodes ({self.number_of_nodes})"
        if under_used == nodes:
            return "every node is under-used"
        return None if classes.destinations else "no schedulable node is there to take its pods"


@dataclass(frozen=True)
class LowUtilization(Utilization):
    code = "low-node-utilization"
    plugin = "LowNodeUtilization"

    targets: Percentages = field(default_factory=dict)
    from_mean: bool = False

    def classify(self, loads: list[NodeUsage]) -> _NodeClasses:
        low, high = self.thresholds, self.targets
        if self.from_mean:
            low = {name: max(0.0, min(100.0, _mean(loads, name) - span)) for name, span in low.items()}
            high = {name: min(100.0, _mean(loads, name) + span) for name, span in high.items()}
        under_used, others = partition(loads, lambda load: not load.node.spec.unschedulable and load.within(low))
        in_between, sources = partition(others, lambda load: load.within(high))
        sources.sort(key=lambda load: -load.total())
        return _NodeClasses(low, high, under_used, sources, under_used, in_between)


@dataclass(frozen=True, kw_only=True)
class LowUtilizationByQuery(LowUtilization):
    """A node's load comes from Prometheus. A pod's part in it is unknown, so only `node_limit` ends a node's turn."""

    query: Query

    @property
    def needs(self) -> Needs:
        return Needs((NODES,), Reach.CLUSTER, queries=(self.query,))

    @cached_property
    def tracked(self) -> tuple[str, ...]:
        return (METRIC_RESOURCE,)

    def loads(self, nodes: NodeIndex, snapshot: Snapshot) -> list[NodeUsage]:
        try:
            shares = snapshot.result_of(self.query).shares()
        except ValueError as error:
            raise _NoMetrics("Prometheus gave no usable answer", str(error)) from None
        if unknown := sorted(nodes.by_name.keys() - shares.keys()):
            missing = f"Prometheus has no sample for {count(len(unknown), 'node')}, such as {unknown[0]}"
            raise _NoMetrics(missing, f"the label `instance` must be the node's name, and one is {quote(min(shares))}")
        # The descheduler cuts each value to a whole percent.
        return [
            NodeUsage(node, {METRIC_RESOURCE: int(shares[node.name] * 100)}, {METRIC_RESOURCE: 100}) for node in nodes
        ]

    def pod_usage(self, pod: Pod, snapshot: Snapshot) -> Units | None:
        return {}


@dataclass(frozen=True)
class HighUtilization(Utilization):
    code = "high-node-utilization"
    plugin = "HighNodeUtilization"

    def classify(self, loads: list[NodeUsage]) -> _NodeClasses:
        under_used, others = partition(loads, lambda load: load.within(self.thresholds))
        destinations = [load for load in others if not load.node.spec.unschedulable]
        return _NodeClasses(self.thresholds, {}, under_used, sorted(under_used, key=NodeUsage.total), destinations)


def _mean(loads: Sequence[NodeUsage], resource: str) -> float:
    reported = [load.percent(resource) for load in loads if resource in load.capacity]
    return fsum(reported) / len(reported) if reported else 0.0


class _Rebalancer:
    """Takes pods off the sources while the destinations together have room."""

    def __init__(self, strategy: Utilization, evictor: Evictor, classes: _NodeClasses) -> None:
        self._strategy = strategy
        self._evictor = evictor
        self._classes = classes
        self._available: Units = {
            name: sum(load.cap(name, classes.high) - load.used[name] for load in classes.destinations)
            for name in strategy.tracked
        }
        self._taint_sets = {load.node.spec.taints for load in classes.destinations}
        self._destinations = {load.node.name for load in classes.destinations}
        takers = classes.destinations + classes.in_between
        self._loads = {load.node.name: replace(load, used=dict(load.used)) for load in takers}  # after the moves so far
        self._has_destination = cache(self._tolerates_a_destination)

    def relieve(self, source: NodeUsage, pods: list[Pod]) -> None:
        shown, left, taken = self._classes.show(source), NodeUsage(source.node, dict(source.used), source.capacity), 0
        result = reap(f"{shown}, and {count(len(self._classes.destinations), 'node')} can take pods")
        for pod in sorted(pods, key=least_important_first):
            block_reason = self._why_stop(left, taken) or self._block_reason(pod)
            if block_reason or (usage := self._strategy.pod_usage(pod, self._evictor.inputs.snapshot)) is None:
                self._evictor.spare([pod], f"{shown}, but {block_reason or 'the pod has no metrics'}")
            elif useless := self._why_useless(left, usage):
                self._evictor.spare([pod], f"{shown}, but {useless}")
            elif self._evictor.evict(pod, {self._strategy.code: result}, one_of_many=True, goal=self._goal(usage)):
                taken += 1
                left.add(usage, -1)
                self._take_room(pod, usage)

    def _take_room(self, pod: Pod, usage: Units) -> None:
        for name, amount in usage.items():
            self._available[name] -= amount
        move = self._evictor.moves.cluster.moves.get(pod.key) if self._evictor.moves else None
        if move and move.node.name in self._loads:
            self._loads[move.node.name].add(usage)

    def _why_useless(self, left: NodeUsage, usage: Units) -> str | None:
        """Only a ReaperPolicy asks. The descheduler takes a pod without requests first, though that frees nothing."""
        high = self._classes.high
        over = [name for name in usage if name in high and left.used[name] > left.cap(name, high)]
        is_useless = self._evictor.moves and over and not any(usage[name] for name in over)
        return f"the pod uses no {' or '.join(over)}" if is_useless else None

    def _goal(self, usage: Units) -> Goal:
        """An under-used node must have room. If kube-scheduler prefers another within its targets, that helps too."""
        high = self._classes.high

        def overloaded(replacement: Replacement, node: Node) -> str | None:
            if (load := self._loads.get(node.name)) is None:
                return "is over a target, or not among the policy's nodes"
            over = [name for name in high if load.used[name] + usage.get(name, 0) > load.cap(name, high)]
            return f"would go over its target for {' and '.join(over)}" if over else None

        def fault_remains(replacement: Replacement, node: Node) -> str | None:
            if node.name not in self._destinations:
                return f"is not among the policy's {'under' if high else 'well'}-used nodes"
            return overloaded(replacement, node)

        return Goal(fault_remains, overloaded, packing=not high)

    def _why_stop(self, left: NodeUsage, taken: int) -> str | None:
        high, limit = self._classes.high, self._strategy.node_limit
        if high and all(used <= left.cap(name, high) for name, used in left.used.items()):
            return f"it is within its targets after {count(taken, 'other eviction')}"
        if spent := [name for name, room in self._available.items() if room <= 0]:
            return f"the nodes that could take pods have no room left for {' or '.join(spent)}"
        return f"evictionLimits.node ({limit}) is reached" if limit is not None and taken >= limit else None

    def _block_reason(self, pod: Pod) -> str | None:
        strategy = self._strategy
        if pod.namespace in strategy.excluded_namespaces:
            return f"evictableNamespaces excludes {pod.namespace}"
        if strategy.only_thresholded:
            containers = (*pod.spec.containers, *pod.spec.init_containers)
            if not any(strategy.thresholds.keys() & container_requests(container) for container in containers):
                return f"the pod requests no {' or '.join(strategy.thresholds)} (OnlyThresholdingResources)"
        return None if self._has_destination(pod.spec.tolerations) else "the pod tolerates no node that could take it"

    def _tolerates_a_destination(self, tolerations: tuple[Toleration, ...]) -> bool:
        """As in the descheduler, the pod also needs as many tolerations as the node has taints."""
        return any(
            len(tolerations) >= len(taints) and not untolerated(taints, tolerations, _ALL_EFFECTS)
            for taints in self._taint_sets
        )
