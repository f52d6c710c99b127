"""The kinds of Kubernetes object that podsteward reads or writes besides pods, and where the API serves each kind."""

from dataclasses import dataclass
from typing import Any, Generic

from podsteward.model.meta import Condition, Data, R, Resource, Time
from podsteward.model.pod import Pod
from podsteward.model.quantities import Quantity
from podsteward.model.selectors import Selector

ZONE = "topology.kubernetes.io/zone"
HOSTNAME = "kubernetes.io/hostname"


class Taint(Data, frozen=True):
    key: str = ""
    value: str = ""
    effect: str = ""


class NodeSpec(Data, frozen=True):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class NodeAddress(Data, frozen=True):
    type: str = ""
    address: str = ""


class NodeStatus(Data, frozen=True):
    capacity: dict[str, Quantity] = {}
    allocatable: dict[str, Quantity] = {}
    conditions: tuple[Condition, ...] = ()
    addresses: tuple[NodeAddress, ...] = ()


class Node(Resource, frozen=True):
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()

    @property
    def ready(self) -> bool:
        """A node with no Ready condition counts as ready, as it does for the descheduler."""
        return all(condition.status == "True" for condition in self.status.conditions if condition.type == "Ready")

    @property
    def on_fargate(self) -> bool:
        """Fargate makes such a node for one pod, and to its size."""
        return self.labels.get("eks.amazonaws.com/compute-type") == "fargate"


class Namespace(Resource, frozen=True):
    pass


class BudgetSpec(Data, frozen=True):
    selector: Selector | None = None  # None selects no pod; the empty selector selects all
    unhealthy_pod_eviction_policy: str = "IfHealthyBudget"
    max_unavailable: int | str | None = None
    min_available: int | str | None = None


class BudgetStatus(Data, frozen=True):
    observed_generation: int = 0
    disruptions_allowed: int = 0
    current_healthy: int = 0
    desired_healthy: int = 0
    disrupted_pods: dict[str, Time | None] = {}


class DisruptionBudget(Resource, frozen=True):
    spec: BudgetSpec = BudgetSpec()
    status: BudgetStatus = BudgetStatus()


class ClaimSpec(Data, frozen=True):
    storage_class_name: str | None = None


class VolumeClaim(Resource, frozen=True):
    spec: ClaimSpec = ClaimSpec()


class PriorityClass(Resource, frozen=True):
    value: int = 0


class ReplicasSpec(Data, frozen=True):
    replicas: int = 1


class ReplicaSet(Resource, frozen=True):
    spec: ReplicasSpec = ReplicasSpec()


class Deployment(Resource, frozen=True):
    spec: ReplicasSpec = ReplicasSpec()


class StatefulSet(Resource, frozen=True):
    spec: ReplicasSpec = ReplicasSpec()


class NodeMetrics(Resource, frozen=True):
    usage: dict[str, Quantity] = {}


class ContainerMetrics(Data, frozen=True):
    usage: dict[str, Quantity] = {}


class PodMetrics(Resource, frozen=True):
    containers: tuple[ContainerMetrics, ...] = ()


@dataclass(frozen=True)
class Kind(Generic[R]):
    name: str
    model: type[R]
    api_version: str
    plural: str  # empty for a kind that the API server must be asked about
    namespaced: bool = True
    revalidated: bool = True  # whether the executor reads it again before a removal
    variable: str = ""  # through which expressions see it

    def __hash__(self) -> int:
        return hash(self.name)  # quicker than hashing every field, and kinds are looked up for each pod

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    @property
    def metadata_only(self) -> bool:
        """These hold what podsteward must never read, even when a pod names one as its owner."""
        return not self.group and self.name in ("ConfigMap", "Secret")


OWNER = "owner"
_USUAL_VERSIONS = dict.fromkeys(("DaemonSet", "Deployment", "ReplicaSet", "StatefulSet"), "apps/v1") | {
    "Job": "batch/v1"
}


def owner_kind(api_version: str, name: str) -> Kind[Resource]:
    """The kind that an owner reference names, which may be any that the cluster has. A file may omit its version."""
    return Kind(name, Resource, api_version or _USUAL_VERSIONS.get(name, ""), "", variable=OWNER)


PODS = Kind("Pod", Pod, "v1", "pods", variable="object")
NODES = Kind("Node", Node, "v1", "nodes", namespaced=False, variable="node")
NAMESPACES = Kind("Namespace", Namespace, "v1", "namespaces", namespaced=False, variable="namespaceObject")
BUDGETS = Kind("PodDisruptionBudget", DisruptionBudget, "policy/v1", "poddisruptionbudgets")
CLAIMS = Kind("PersistentVolumeClaim", VolumeClaim, "v1", "persistentvolumeclaims")
PRIORITY_CLASSES = Kind("PriorityClass", PriorityClass, "scheduling.k8s.io/v1", "priorityclasses", namespaced=False)
REPLICA_SETS = Kind("ReplicaSet", ReplicaSet, "apps/v1", "replicasets")
DEPLOYMENTS = Kind("Deployment", Deployment, "apps/v1", "deployments")
STATEFUL_SETS = Kind("StatefulSet", StatefulSet, "apps/v1", "statefulsets")
NODE_METRICS = Kind("NodeMetrics", NodeMetrics, "metrics.k8s.io/v1beta1", "nodes", namespaced=False, revalidated=False)
POD_METRICS = Kind("PodMetrics", PodMetrics, "metrics.k8s.io/v1beta1", "pods", revalidated=False)
CONFIG_MAPS = Kind("ConfigMap", Resource, "v1", "configmaps", variable="configMaps")
SECRETS = Kind("Secret", Resource, "v1", "secrets")
EVENTS = Kind("Event", Resource, "events.k8s.io/v1", "events")

LISTED_KINDS = (PODS, NODES, NAMESPACES, BUDGETS, CLAIMS, PRIORITY_CLASSES, NODE_METRICS, POD_METRICS)
# A cluster keeps many old ReplicaSets and a plan needs few, so these are read by name.
CONTROLLER_KINDS: dict[str, Kind[Any]] = {kind.name: kind for kind in (DEPLOYMENTS, REPLICA_SETS, STATEFUL_SETS)}
SNAPSHOT_KINDS: dict[str, Kind[Any]] = {kind.name: kind for kind in (*LISTED_KINDS, CONFIG_MAPS)} | CONTROLLER_KINDS
CLUSTER_SCOPED = frozenset(kind.plural for kind in LISTED_KINDS if not kind.namespaced)
