"""Whether a pod would fit on a node: the descheduler's five tests, less the capacity that victims will take."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, tee

from podsteward.model.kinds import Node
from podsteward.model.pod import Pod
from podsteward.model.snapshot import Snapshot, group_by, partition
from podsteward.model.text import count
from podsteward.rules.scheduling import affinity
from podsteward.rules.scheduling.indexes import NodeIndex, PodIndex
from podsteward.rules.scheduling.requests import (
    ONE_SLOT,
    Amounts,
    amounts,
    is_out_of_range,
    minus,
    pod_requests,
    show_amount,
    total,
)

NODES_NAMED = 6  # in a plan; `explain` names them all
OUT_OF_RANGE = "has a quantity that is out of range, itself or in a pod"


class PodRequirements:
    """Everything that decides where a pod fits. Pods with the same `identity` fit the same nodes."""

    def __init__(self, pod: Pod) -> None:
        self.requirements = affinity.node_requirements(pod)
        self.requests = pod_requests(pod)
        self.anti_affinity_terms = affinity.anti_affinity_terms(pod)
        terms = (one.identity for one in self.anti_affinity_terms)
        self.identity: Hashable = (self.requirements, *self.requests.items(), *terms)


class NodeAllocations:
    """The unfinished pods of each node, and the capacity that they leave. Get it with `snapshot.derived`."""

    def __init__(self, snapshot: Snapshot) -> None:
        pods = sorted((pod for pod in snapshot.pods if not pod.finished), key=lambda pod: pod.key)
        self.by_node = group_by(pods, lambda pod: pod.spec.node_name)
        self.index = PodIndex(pods)
        self._used: dict[str, Amounts] = {}
        self._unknown: set[str] = set()
        self._free: dict[str, Amounts] = {}
        self._conflicts: dict[tuple[str, ...], dict[str, list[Pod]]] = {}

    def used(self, node: Node) -> Amounts:
        """Without requests that are out of range: one would outweigh the whole cluster, and move other pods."""
        if node.name not in self._used:
            unusable, requests = partition(map(pod_requests, self.by_node.get(node.name, ())), is_out_of_range)
            self._used[node.name] = total([*requests, *(ONE_SLOT for _ in unusable)])
            if unusable or is_out_of_range(amounts(node.status.allocatable)):
                self._unknown.add(node.name)
        return self._used[node.name]

    def is_known(self, node: Node) -> bool:
        """False if a quantity is out of range, so that nobody can say what is left on the node."""
        self.used(node)
        return node.name not in self._unknown

    def free(self, node: Node) -> Amounts:
        if node.name not in self._free:
            self._free[node.name] = minus(amounts(node.status.allocatable), self.used(node))
        return self._free[node.name]

    def unfit_reason(self, incoming: PodRequirements, node: Node, resident: Pod | None = None) -> str | None:
        """The first test that fails. A `resident` is already on the node, so it needs no capacity and skips itself."""
        if why := incoming.requirements.unfit_reason(node):
            return why
        for anti_term in incoming.anti_affinity_terms:
            if anti_term.term.topology_key in node.labels:
                for other in self._matching(anti_term).get(node.name, ()):
                    if resident is None or other.key != resident.key:
                        return f"runs {other.key}, against its anti-affinity"
        if not resident and not self.is_known(node):
            return OUT_OF_RANGE
        return None if resident else shortage(incoming.requests, self.free(node))

    def _matching(self, anti_term: affinity.AntiAffinityTerm) -> dict[str, list[Pod]]:
        if anti_term.identity not in self._conflicts:
            matching = self.index.select(anti_term.namespaces, anti_term.term.label_selector)
            self._conflicts[anti_term.identity] = group_by(matching, lambda pod: pod.spec.node_name)
        return self._conflicts[anti_term.identity]


def shortage(requests: Amounts, free: Amounts) -> str | None:
    for resource, amount in requests.items():
        if amount > (left := free.get(resource, 0)):
            return f"has {show_amount(resource, left)} {resource} free, and it needs {show_amount(resource, amount)}"
    return None


def show_unfit(pod: Pod, nodes: Mapping[str, Node], why: Callable[[Node], str | None], *, in_full: bool) -> str:
    """Each of the nodes but the pod's own, with what is wrong with it."""
    others = (node for node in nodes.values() if node.name != pod.spec.node_name)
    named = [f"{node.name} {why(node)}" for node in islice(others, None if in_full else NODES_NAMED)]
    if more := len(nodes) - len(named) - (1 if pod.spec.node_name in nodes else 0):
        named.append(f"`podsteward explain` shows {count(more, 'more node')}")
    return "; ".join(named) or "there is no other ready node"


@dataclass
class NodeFit:
    """Looks for a pod's next node among some nodes."""

    snapshot: Snapshot
    nodes: NodeIndex
    victims: Sequence[Pod] = ()  # the pods chosen so far. The list may grow, and each is nominated to a node
    among: Callable[[Node], bool] = lambda node: True

    def __post_init__(self) -> None:
        self._allocations = self.snapshot.derived(NodeAllocations)
        self._feasible: dict[Hashable, Iterator[Node]] = {}
        self._victims_seen = 0
        self._nominated: dict[str, list[tuple[Pod, PodRequirements]]] = defaultdict(list)
        self._left: dict[str, Amounts] = {}  # on the nodes that have nominated pods

    def elsewhere(self, pod: Pod) -> Node | None:
        for victim in self.victims[self._victims_seen :]:
            self._nominate(victim, PodRequirements(victim))
        self._victims_seen = len(self.victims)
        return self._first(pod, PodRequirements(pod))

    def stays(self, pod: Pod) -> bool:
        """Whether its own node would take it again."""
        return not self._allocations.unfit_reason(PodRequirements(pod), self.nodes.node_of(pod), resident=pod)

    def why_not(self, pod: Pod, *, in_full: bool) -> str:
        incoming = PodRequirements(pod)

        def why(node: Node) -> str | None:
            return self._allocations.unfit_reason(incoming, node) or self._taken(pod, incoming, node)

        return show_unfit(pod, self._targets, why, in_full=in_full)

    @cached_property
    def _targets(self) -> dict[str, Node]:
        return {node.name: node for node in self.nodes if self.among(node)}

    def _first(self, pod: Pod, incoming: PodRequirements) -> Node | None:
        """The first node that fits. Pods with the same requirements share one lazy search."""
        if incoming.identity not in self._feasible:
            nodes = filter(self.among, self.nodes.allowing(incoming.requirements))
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
        for nominee, other_side in nominated:
            terms = [(one, nominee) for one in incoming.anti_affinity_terms]
            terms += [(one, pod) for one in other_side.anti_affinity_terms]
            if any(one.term.topology_key in node.labels and one.selects(other) for one, other in terms):
                return f"is promised to {nominee.key}, and anti-affinity keeps the two apart"
        return None

    def _nominate(self, victim: Pod, incoming: PodRequirements) -> None:
        if not (victim.finished or victim.terminating) and (node := self._first(victim, incoming)):
            self._left[node.name] = minus(self._left.get(node.name, self._allocations.free(node)), incoming.requests)
            self._nominated[node.name].append((victim, incoming))
