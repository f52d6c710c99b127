"""The other kinds of object that decisions about pods depend on."""

from podsteward.model.meta import Condition, Data, Resource, Time
from podsteward.model.quantities import Quantity
from podsteward.model.selectors import Selector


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


class StatefulSet(Resource, frozen=True):
    spec: ReplicasSpec = ReplicasSpec()


class NodeMetrics(Resource, frozen=True):
    usage: dict[str, Quantity] = {}


class ContainerMetrics(Data, frozen=True):
    usage: dict[str, Quantity] = {}


class PodMetrics(Resource, frozen=True):
    containers: tuple[ContainerMetrics, ...] = ()
