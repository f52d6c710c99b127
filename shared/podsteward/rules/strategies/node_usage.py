"""How full each node is, by its pods' requests or by the metrics API."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from podsteward.model.cluster import Node
from podsteward.model.kinds import NODE_METRICS, POD_METRICS
from podsteward.model.pod import Pod
from podsteward.model.requests import ONE_SLOT, Amounts, amounts, pod_requests, total
from podsteward.model.snapshot import Snapshot
from podsteward.rules.strategies.fit import Occupancy

ALWAYS_TRACKED = ("cpu", "memory", "pods")
Units = dict[str, int]  # millicores, bytes, or a count
Percentages = Mapping[str, float]


def _units(some: Amounts, resources: Iterable[str]) -> Units:
    return {name: some.get(name, 0) if name == "cpu" else -(-some.get(name, 0) // 1000) for name in resources}


@dataclass
class Load:
    node: Node
    used: Units  # each tracked resource
    capacity: Units  # those of them that the node reports

    def percent(self, resource: str) -> float:
        """In floating point and in this order, so that a node on a threshold falls as it does for the descheduler."""
        capacity = self.capacity.get(resource, 0)
        return float(self.used[resource]) / float(capacity) * 100 if capacity > 0 else 0.0

    def cap(self, resource: str, targets: Percentages) -> int:
        capacity = self.capacity.get(resource, 0)
        return int(targets[resource] * 0.01 * capacity) if resource in targets else capacity


class Meter:
    def __init__(self, snapshot: Snapshot, resources: Iterable[str], *, measured: bool) -> None:
        self.tracked = tuple(dict.fromkeys((*ALWAYS_TRACKED, *resources)))
        self._snapshot = snapshot
        self._measured = measured

    def node(self, node: Node) -> Load | None:
        """None if it has no metrics."""
        used = self._snapshot.derived(Occupancy).used(node)
        if self._measured:
            metrics = self._snapshot.get(NODE_METRICS, node.name)
            if metrics is None or not {"cpu", "memory"} <= metrics.usage.keys():
                return None
            used = amounts(metrics.usage) | {"pods": used.get("pods", 0)}
        capacity = amounts(node.status.allocatable or node.status.capacity)
        return Load(node, _units(used, self.tracked), _units(capacity, capacity.keys() & set(self.tracked)))

    def pod(self, pod: Pod) -> Units | None:
        if not self._measured:
            return _units(pod_requests(pod), self.tracked)
        metrics = self._snapshot.get(POD_METRICS, pod.name, pod.namespace)
        if metrics is None or not metrics.containers:
            return None
        return _units(total(amounts(container.usage) for container in metrics.containers) | ONE_SLOT, self.tracked)
