"""Whether a pod would fit on a node: the descheduler's five tests, and the room promised to earlier victims."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator
from functools import cached_property
from itertools import islice, tee

from podsteward.model.cluster import Node
from podsteward.model.kinds import PODS
from podsteward.model.pod import Pod
from podsteward.model.snapshot import Snapshot, group_by
from podsteward.model.text import count
from podsteward.rules.scheduling.affinity import (
    AntiAffinityTerm,
    NodeRequirements,
    anti_affinity_terms,
    node_requirements,
    show_taints,
    untolerated,
)
from podsteward.rules.scheduling.indexes import NodeIndex, PodIndex
from podsteward.rules.scheduling.requests import Amounts, amounts, pod_requests, show_amount, total

NODES_NAMED = 6  # in a plan; `explain` names them all


class PodRequirements:
    """All that decides where a pod fits. Pods with one `identity` fit the same nodes, their own aside."""

    def __init__(self, pod: Pod) -> None:
        self.requirements: NodeRequirements = node_requirements(pod)
        self.requests = pod_requests(pod)
        self.anti_affinity_terms = anti_affinity_terms(pod)
        self.identity: Hashable = (
            self.requirements,
            *self.requests.items(),
            *(one.identity for one in self.anti_affinity_terms),
        )


class NodeAllocations:
    """What stands on each node. Get it with `snapshot.derived(Occupancy)`."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._by_node = group_by(snapshot.pods, lambda pod: pod.spec.node_name)
        self._used: dict[str, Amounts] = {}
        self._free: dict[str, Amounts] = {}
        self._conflicts: dict[tuple[str, ...], dict[str, list[Pod]]] = {}

    def used(self, node: Node) -> Amounts:
        if node.name not in self._used:
            pods = self._by_node.get(node.name, ())
            self._used[node.name] = total(pod_requests(pod) for pod in pods if not pod.finished)
        return self._used[node.name]

    def free(self, node: Node) -> Amounts:
        if node.name not in self._free:
            taken = {resource: -amount for resource, amount in self.used(node).items()}
            self._free[node.name] = total([amounts(node.status.allocatable), taken])
        return self._free[node.name]

    def unfit_reason(self, incoming: PodRequirements, node: Node, resident: Pod | None = None) -> str | None:
        """The first test that fails. A `resident` is on this node already: it needs no room, nor shuns itself."""
        if node.spec.unschedulable:
            return "is cordoned"
        if not incoming.requirements.match(node):
            return f"does not match {incoming.requirements}"
        if taints := untolerated(node.spec.taints, incoming.requirements.tolerations):
            return f"has the taint {show_taints(taints)}"
        for anti_term in incoming.anti_affinity_terms:
            if anti_term.term.topology_key in node.labels:
                for other in self._matching(anti_term).get(node.name, ()):
                    if resident is None or other.key != resident.key:
                        return f"runs {other.key}, which its anti-affinity shuns"
        return None if resident else shortage(incoming.requests, self.free(node))

    def _matching(self, anti_term: AntiAffinityTerm) -> dict[str, list[Pod]]:
        if anti_term.identity not in self._conflicts:
            by_node = self._conflicts[anti_term.identity] = {}
            for pod in self._index.select(anti_term.namespaces, anti_term.term.label_selector):
                by_node.setdefault(pod.spec.node_name, []).append(pod)
        return self._conflicts[anti_term.identity]

    @cached_property
    def _index(self) -> PodIndex:
        return PodIndex(pod for pod in self._snapshot.pods if not pod.finished)


def shortage(requests: Amounts, free: Amounts) -> str | None:
    for resource, amount in requests.items():
        if amount > (left := free.get(resource, 0)):
            return f"has {show_amount(resource, left)} {resource} free, and it needs {show_amount(resource, amount)}"
    return None


def list_unfit_nodes(causes: Iterable[tuple[str, str | None]], number: int, *, in_full: bool) -> str:
    """`causes` is each node's name with what is wrong there, and `number` how many there are."""
    named = [f"{name} {cause}" for name, cause in islice(causes, None if in_full else NODES_NAMED)]
    if number > len(named):
        named.append(f"`podsteward explain` shows {count(number - len(named), 'more node')}")
    return "; ".join(named) or "there is no other ready node"


class NodeFit:
    """Looks for a pod's next node among some nodes."""

    def __init__(self, snapshot: Snapshot, nodes: NodeIndex, victims: Collection[str] = ()) -> None:
        """`victims` are the keys of the pods chosen so far, in order. It may grow; each is promised a node."""
        self._snapshot = snapshot
        self._allocations = snapshot.derived(NodeAllocations)
        self._nodes = nodes
        self._feasible: dict[Hashable, Iterator[Node]] = {}
        self._victims = victims
        self._victims_seen = 0
        self._nominated: dict[str, list[tuple[Pod, PodRequirements]]] = defaultdict(list)
        self._left: dict[str, Amounts] = {}  # on the nodes that have guests

    def elsewhere(self, pod: Pod) -> Node | None:
        self._promise_room()
        return self._first(pod, PodRequirements(pod))

    def stays(self, pod: Pod) -> bool:
        """Whether its own node would take it again."""
        node = self._nodes.by_name.get(pod.spec.node_name)
        return node is not None and not self._allocations.unfit_reason(PodRequirements(pod), node, resident=pod)

    def why_not(self, pod: Pod, *, in_full: bool) -> str:
        incoming, own = PodRequirements(pod), pod.spec.node_name
        others = (node for node in self._nodes if node.name != own)
        causes = (
            (n.name, self._allocations.unfit_reason(incoming, n) or self._taken(pod, incoming, n)) for n in others
        )
        return list_unfit_nodes(causes, len(self._nodes) - (own in self._nodes.by_name), in_full=in_full)

    def _first(self, pod: Pod, incoming: PodRequirements) -> Node | None:
        """The first node that fits. Pods with the same requirements share one lazy search."""
        if incoming.identity not in self._feasible:
            nodes = self._nodes.allowing(incoming.requirements)
            self._feasible[incoming.identity] = (n for n in nodes if not self._allocations.unfit_reason(incoming, n))
        self._feasible[incoming.identity], feasible = tee(self._feasible[incoming.identity])
        others = (node for node in feasible if node.name != pod.spec.node_name)
        return next((node for node in others if not self._taken(pod, incoming, node)), None)

    def _taken(self, pod: Pod, incoming: PodRequirements, node: Node) -> str | None:
        if node.name not in self._left:
            return None
        nominated = self._nominated[node.name]
        if short := shortage(incoming.requests, self._left[node.name]):
            return f"{short}, after the room promised to {count(len(nominated), 'earlier victim')}"
        for nominee, nominee_requirements in nominated:
            pairs = [
                *((one, nominee) for one in incoming.anti_affinity_terms),
                *((one, pod) for one in nominee_requirements.anti_affinity_terms),
            ]
            if any(one.term.topology_key in node.labels and one.selects(other) for one, other in pairs):
                return f"is promised to {nominee.key}, and anti-affinity keeps the two apart"
        return None

    def _promise_room(self) -> None:
        if self._victims_seen == len(self._victims):
            return
        for key in islice(self._victims, self._victims_seen, None):
            namespace, _, name = key.partition("/")
            pod = self._snapshot.get(PODS, name, namespace)
            if (
                pod
                and not (pod.finished or pod.terminating)
                and (node := self._first(pod, incoming := PodRequirements(pod)))
            ):
                promised = {resource: -amount for resource, amount in incoming.requests.items()}
                self._left[node.name] = total([self._left.get(node.name, self._allocations.free(node)), promised])
                self._nominated[node.name].append((pod, incoming))
        self._victims_seen = len(self._victims)
