"""A pod, with the fields of its spec and status that decisions read."""

import msgspec

from podsteward.model.meta import Condition, Data, Labels, OwnerReference, Resource, Time
from podsteward.model.quantities import Quantity
from podsteward.model.selectors import Requirement, Selector

# The annotations with which a pod asks Karpenter and the cluster autoscaler to leave it alone.
DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
SAFE_TO_EVICT_VOLUMES = f"{SAFE_TO_EVICT}-local-volumes"


class Toleration(Data, frozen=True):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""


class NodeSelectorTerm(Data, frozen=True):
    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()


class NodeSelector(Data, frozen=True):
    node_selector_terms: tuple[NodeSelectorTerm, ...] = ()


class PreferredTerm(Data, frozen=True):
    weight: int = 0
    preference: NodeSelectorTerm = NodeSelectorTerm()


class NodeAffinity(Data, frozen=True):
    required_during_scheduling_ignored_during_execution: NodeSelector | None = None
    preferred_during_scheduling_ignored_during_execution: tuple[PreferredTerm, ...] = ()


class PodAffinityTerm(Data, frozen=True):
    topology_key: str = ""
    label_selector: Selector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: Selector | None = None


class WeightedTerm(Data, frozen=True):
    weight: int = 0
    pod_affinity_term: PodAffinityTerm = PodAffinityTerm()


class PodAffinity(Data, frozen=True):
    """Anti-affinity has the same fields."""

    required_during_scheduling_ignored_during_execution: tuple[PodAffinityTerm, ...] = ()
    preferred_during_scheduling_ignored_during_execution: tuple[WeightedTerm, ...] = ()


class Affinity(Data, frozen=True):
    node_affinity: NodeAffinity | None = None
    pod_anti_affinity: PodAffinity | None = None
    pod_affinity: PodAffinity | None = None


class SpreadConstraint(Data, frozen=True):
    max_skew: int = 1
    topology_key: str = ""
    when_unsatisfiable: str = ""
    label_selector: Selector | None = None
    match_label_keys: tuple[str, ...] = ()
    node_affinity_policy: str = "Honor"
    node_taints_policy: str = "Ignore"
    min_domains: int = 1


class Resources(Data, frozen=True):
    requests: dict[str, Quantity] = {}


class Port(Data, frozen=True):
    name: str = ""
    protocol: str = "TCP"
    container_port: int = 0
    host_port: int = 0
    host_ip: str = msgspec.field(default="", name="hostIP")


class Container(Data, frozen=True):
    name: str = ""
    image: str = ""
    restart_policy: str = ""  # "Always" makes an init container a sidecar
    resources: Resources | None = None
    ports: tuple[Port, ...] = ()


class VolumeSource(Data, frozen=True):
    """A volume's source whose fields are not read."""


class EmptyDir(Data, frozen=True):
    medium: str = ""  # empty for the node's disk


class ClaimSource(Data, frozen=True):
    claim_name: str = ""


class Volume(Data, frozen=True):
    name: str = ""
    empty_dir: EmptyDir | None = None
    host_path: VolumeSource | None = None
    persistent_volume_claim: ClaimSource | None = None


class ResourceClaim(Data, frozen=True):
    name: str = ""


class SchedulingGate(Data, frozen=True):
    name: str = ""


class PodSpec(Data, frozen=True):
    node_name: str = ""
    priority: int | None = None
    priority_class_name: str = ""
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    volumes: tuple[Volume, ...] = ()
    resource_claims: tuple[ResourceClaim, ...] = ()
    resources: Resources | None = None
    overhead: dict[str, Quantity] | None = None
    node_selector: Labels | None = None
    affinity: Affinity | None = None
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: tuple[SpreadConstraint, ...] = ()
    scheduling_gates: tuple[SchedulingGate, ...] = ()


class Waiting(Data, frozen=True):
    reason: str = ""
    message: str = ""


class Running(Data, frozen=True):
    started_at: Time | None = None


class Terminated(Data, frozen=True):
    exit_code: int = 0
    reason: str = ""
    finished_at: Time | None = None


class ContainerState(Data, frozen=True):
    waiting: Waiting | None = None
    running: Running | None = None
    terminated: Terminated | None = None

    @property
    def reason(self) -> str:
        """Why the container now waits or has ended; empty while it runs."""
        state = self.waiting or self.terminated
        return state.reason if state else ""


class ContainerStatus(Data, frozen=True):
    name: str = ""
    restart_count: int = 0
    state: ContainerState = ContainerState()
    last_state: ContainerState = ContainerState()


class PodStatus(Data, frozen=True):
    phase: str = ""
    reason: str = ""
    qos_class: str = ""
    start_time: Time | None = None
    conditions: tuple[Condition, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    ephemeral_container_statuses: tuple[ContainerStatus, ...] = ()
    nominated_node_name: str = ""


class Pod(Resource, frozen=True):
    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()

    def condition(self, kind: str) -> Condition | None:
        for condition in self.status.conditions:
            if condition.type == kind:
                return condition
        return None

    @property
    def ready(self) -> bool:
        condition = self.condition("Ready")
        return condition is not None and condition.status == "True"

    @property
    def finished(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    @property
    def terminating(self) -> bool:
        return self.metadata.deletion_timestamp is not None

    @property
    def init_statuses(self) -> tuple[ContainerStatus, ...]:
        """Without the native sidecars of a pod whose work is over. The kubelet kills those, which is no failure."""
        init, main = self.status.init_container_statuses, self.status.container_statuses
        if not (init and (self.finished or (main and all(status.state.terminated for status in main)))):
            return init
        sidecars = {container.name for container in self.spec.init_containers if container.restart_policy == "Always"}
        return tuple(status for status in init if not (status.name in sidecars and status.state.terminated))

    @property
    def controller(self) -> OwnerReference | None:
        """The owner that manages the pod, or else its first owner."""
        owners = self.metadata.owner_references
        return next((owner for owner in owners if owner.controller), owners[0]) if owners else None
