"""Each kind of Kubernetes object that podsteward reads or writes, and where the API serves it."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from podsteward.model import cluster
from podsteward.model.meta import Resource
from podsteward.model.pod import Pod

R = TypeVar("R", bound=Resource)


@dataclass(frozen=True, eq=False)
class Kind(Generic[R]):
    name: str
    model: type[R]
    api_version: str
    plural: str
    namespaced: bool = True
    revalidated: bool = True  # whether the executor reads it again before a removal


PODS = Kind("Pod", Pod, "v1", "pods")
NODES = Kind("Node", cluster.Node, "v1", "nodes", namespaced=False)
NAMESPACES = Kind("Namespace", cluster.Namespace, "v1", "namespaces", namespaced=False)
BUDGETS = Kind("PodDisruptionBudget", cluster.DisruptionBudget, "policy/v1", "poddisruptionbudgets")
CLAIMS = Kind("PersistentVolumeClaim", cluster.VolumeClaim, "v1", "persistentvolumeclaims")
PRIORITY_CLASSES = Kind(
    "PriorityClass", cluster.PriorityClass, "scheduling.k8s.io/v1", "priorityclasses", namespaced=False
)
REPLICA_SETS = Kind("ReplicaSet", cluster.ReplicaSet, "apps/v1", "replicasets")
STATEFUL_SETS = Kind("StatefulSet", cluster.StatefulSet, "apps/v1", "statefulsets")
NODE_METRICS = Kind(
    "NodeMetrics", cluster.NodeMetrics, "metrics.k8s.io/v1beta1", "nodes", namespaced=False, revalidated=False
)
POD_METRICS = Kind("PodMetrics", cluster.PodMetrics, "metrics.k8s.io/v1beta1", "pods", revalidated=False)
EVENTS = Kind("Event", Resource, "events.k8s.io/v1", "events")

LISTED_KINDS = (PODS, NODES, NAMESPACES, BUDGETS, CLAIMS, PRIORITY_CLASSES, NODE_METRICS, POD_METRICS)
# A cluster keeps many old ReplicaSets and a plan needs few, so these are read by name.
CONTROLLER_KINDS: dict[str, Kind[Any]] = {kind.name: kind for kind in (REPLICA_SETS, STATEFUL_SETS)}
SNAPSHOT_KINDS: dict[str, Kind[Any]] = {kind.name: kind for kind in LISTED_KINDS} | CONTROLLER_KINDS
CLUSTER_SCOPED = frozenset(kind.plural for kind in LISTED_KINDS if not kind.namespaced)
