"""The cluster as kube-scheduler will find it: the snapshot, and the moves that a plan has assumed so far.

A pod that leaves keeps its requests, its host ports and its anti-affinity on its old node, since it holds them while it
terminates, and its eviction may be refused. Only spread constraints and counts of replicas see it gone at once.
"""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, cached_property
from itertools import chain
from typing import Any, NamedTuple, cast

from podsteward.model.kinds import NODES, Node
from podsteward.model.meta import T
from podsteward.model.pod import Pod, PodAffinityTerm, PreferredTerm
from podsteward.model.selectors import Selector
from podsteward.model.snapshot import Snapshot
from podsteward.rules.scheduling.affinity import (
    MAX_TERMS,
    NodeRequirements,
    node_requirements,
    preference_score,
    required_terms,
)
from podsteward.rules.scheduling.indexes import NodeIndex, SelectorIndex
from podsteward.rules.scheduling.node_fit import NodeAllocations
from podsteward.rules.scheduling.requests import Amounts, minus, pod_requests, total

NAMESPACE_NAME = "kubernetes.io/metadata.name"


class PodSelection(NamedTuple):
    """The pods that an affinity term or a spread constraint counts."""

    namespaces: frozenset[str]
    selector: Selector

    def has(self, pod: Pod) -> bool:
        return pod.metadata.namespace in self.namespaces and self.selector.matches(pod.metadata.labels)


class Topology(NamedTuple):
    """A node label whose values are the domains."""

    key: str
    left_out: frozenset[str] = frozenset()  # the names of nodes that do not count
    domains: frozenset[str] = frozenset()  # those of the other nodes; only a spread constraint needs them

    def domain(self, node: Node | None) -> str | None:
        return None if node is None or node.name in self.left_out else node.labels.get(self.key)


class Move(NamedTuple):
    pod: Pod
    node: Node  # where its replacement is expected


class _AntiAffinity(NamedTuple):
    """One distinct term."""

    pods: PodSelection
    holders: list[tuple[tuple[str, str], Pod]]  # each pod that has the term, after its domain as a node label


def _owner(pod: Pod) -> Hashable:
    owner = pod.controller
    return (pod.namespace, owner.kind, owner.name) if owner else pod.key


class Cluster:
    def __init__(self, snapshot: Snapshot) -> None:
        self.moves: dict[str, Move] = {}  # by the pod's key, in order
        self.unable_to_return: dict[str, Move] = {}  # those whose own node would refuse the replacement
        self.nodes = NodeIndex(snapshot.all(NODES))
        self.destinations = NodeIndex(node for node in self.nodes if node.ready and not node.on_fargate)
        self.allocations = snapshot.derived(NodeAllocations)
        self.topology = cache(self._topology)
        self.preferences = cache(self._preferences)
        self._by_free = cache(self._sorted_by_free)
        self._snapshot = snapshot
        self._arrivals: dict[str, list[Pod]] = defaultdict(list)  # by node
        self._free: dict[str, list[Amounts]] = defaultdict(list)  # by node, after each arrival
        self._departures: dict[str, list[Pod]] = defaultdict(list)
        self._arriving_terms: dict[str, list[_AntiAffinity]] = {}  # by the key of a pod that moves, and has some
        self._counts: dict[Hashable, Counter[str]] = {}
        self._until_next_move: dict[Hashable, Any] = {}
        self._selected_namespaces: dict[Hashable, frozenset[str]] = {}
        for pod in self.allocations.by_node.get("", ()):  # a pod that has preempted others is about to arrive
            if node := self.nodes.by_name.get(pod.status.nominated_node_name):
                self.assume(pod, node)

    def assume(self, pod: Pod, node: Node) -> None:
        self.moves[pod.key] = Move(pod, node)
        self._free[node.name].append(minus(self.free(node), pod_requests(pod)))
        self._arrivals[node.name].append(pod)
        self._departures[pod.spec.node_name].append(pod)
        self._count_replica(pod, node, 1)
        self._until_next_move.clear()
        own = self.node_of(pod)
        if own and node.name in self.nodes.by_name and node_requirements(pod).unfit_reason(own):
            self.unable_to_return[pod.key] = Move(pod, node)
        if terms := self._anti_affinity_of([Move(pod, node)]):
            self._arriving_terms[pod.key] = terms

    @contextmanager
    def trial(self) -> Iterator[None]:
        """The moves that are assumed inside are forgotten afterwards."""
        kept = len(self.moves)
        yield
        while len(self.moves) > kept:
            _, (pod, node) = self.moves.popitem()
            self._free[node.name].pop()
            self._arrivals[node.name].pop()
            self._departures[pod.spec.node_name].pop()
            self._count_replica(pod, node, -1)
            self._until_next_move.clear()
            self._arriving_terms.pop(pod.key, None)
            self.unable_to_return.pop(pod.key, None)

    def until_next_move(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Once the caps are reached no more pods move, and thousands of candidates share what depends on the moves."""
        if key not in self._until_next_move:
            self._until_next_move[key] = compute()
        return cast(T, self._until_next_move[key])

    def node_of(self, pod: Pod) -> Node | None:
        return self.nodes.by_name.get(pod.spec.node_name)

    def arrivals(self, node: Node) -> Sequence[Pod]:
        return self._arrivals.get(node.name, ())

    def free(self, node: Node) -> Amounts:
        after_arrivals = self._free.get(node.name)
        return after_arrivals[-1] if after_arrivals else self.allocations.free(node)

    def free_after_departures(self, node: Node) -> Amounts:
        departures = self._departures.get(node.name)
        return total([self.free(node), *map(pod_requests, departures)]) if departures else self.free(node)

    def replicas(self, pod: Pod) -> Counter[str]:
        """The pods of its controller, by node."""
        return self._replicas[_owner(pod)]

    def with_room(self, requirements: NodeRequirements, requests: Amounts) -> list[Node]:
        """The destinations that have enough of the scarcest resource, the emptiest first. No other can take the pod."""

        def enough(resource: str) -> int:
            return bisect_right(self._by_free(requirements, resource)[0], -requests[resource])

        scarcest = min(requests, key=enough)
        return self._by_free(requirements, scarcest)[1][: enough(scarcest)]

    def count(self, pods: PodSelection, topology: Topology, *, without: Pod, leaving: bool = False) -> Counter[str]:
        """The pods in each domain. `leaving` also counts those that terminate or move, where they are now."""

        def counts(pod: Pod) -> bool:
            return leaving or not pod.terminating

        def domains_of(nodes: Iterable[Node | None]) -> Counter[str]:
            return Counter(domain for domain in map(topology.domain, nodes) if domain is not None)

        identity = (pods.namespaces, str(pods.selector), topology, leaving)
        if identity not in self._counts:
            found = filter(counts, self.allocations.index.select(pods.namespaces, pods.selector))
            self._counts[identity] = domains_of(map(self.node_of, found))

        def after_moves() -> Counter[str]:
            moves = [move for move in self.moves.values() if pods.has(move.pod)]
            result = self._counts[identity] + domains_of(node for _, node in moves)
            return result if leaving else result - domains_of(self.node_of(pod) for pod, _ in moves)

        result = self.until_next_move(identity, after_moves).copy()
        result.subtract(domains_of([self.node_of(without)] if pods.has(without) and counts(without) else []))
        return result

    def selection(self, term: PodAffinityTerm, owner: Pod, *, if_unknown: bool) -> PodSelection:
        """Namespaces are not read. A selector on more than their names takes all of them `if_unknown`, or else none."""
        if term.label_selector is None:
            return PodSelection(frozenset(), Selector())
        if (selector := term.namespace_selector) is None:
            return PodSelection(frozenset(term.namespaces or [owner.namespace]), term.label_selector)
        if (identity := (str(selector), if_unknown)) not in self._selected_namespaces:
            is_known = {*selector.match_labels, *(part.key for part in selector.match_expressions)} <= {NAMESPACE_NAME}
            self._selected_namespaces[identity] = frozenset(
                name
                for name in self._namespaces
                if (selector.matches({NAMESPACE_NAME: name}) if is_known else if_unknown)
            )
        return PodSelection(self._selected_namespaces[identity].union(term.namespaces), term.label_selector)

    def avoiding(self, pod: Pod) -> dict[tuple[str, str], Pod]:
        """The domains, as node labels, that other pods' anti-affinity closes to this one; each with such a pod."""

        def holders() -> list[tuple[tuple[str, str], Pod]]:
            terms = chain(self._anti_affinity.selecting(pod.labels), *self._arriving_terms.values())
            return [holder for term in terms if term.pods.has(pod) for holder in term.holders]

        found = self.until_next_move((pod.namespace, *pod.labels.items()), holders)
        return {label: other for label, other in found if other is not pod}

    @cached_property
    def _anti_affinity(self) -> SelectorIndex[_AntiAffinity]:
        residents = (Move(pod, node) for node in self.nodes for pod in self.allocations.by_node.get(node.name, ()))
        return SelectorIndex([(term.pods.selector, term) for term in self._anti_affinity_of(residents)])

    def _anti_affinity_of(self, placed: Iterable[Move]) -> list[_AntiAffinity]:
        terms: dict[Hashable, _AntiAffinity] = {}
        for pod, node in placed:
            for term in required_terms(pod, anti=True)[:MAX_TERMS]:
                if (key := term.topology_key) in node.labels:
                    pods = self.selection(term, pod, if_unknown=False)  # or one pod could stop every move
                    _, holders = terms.setdefault((pods.namespaces, str(pods.selector)), _AntiAffinity(pods, []))
                    holders.append(((key, node.labels[key]), pod))
        return list(terms.values())

    @cached_property
    def _namespaces(self) -> set[str]:
        return {pod.namespace for pod in self._snapshot.pods}

    @cached_property
    def _replicas(self) -> dict[Hashable, Counter[str]]:
        replicas: dict[Hashable, Counter[str]] = defaultdict(Counter)
        for name, pods in self.allocations.by_node.items():
            for pod in pods:
                replicas[_owner(pod)][name] += not pod.terminating
        return replicas

    def _count_replica(self, pod: Pod, node: Node, change: int) -> None:
        self.replicas(pod).update({node.name: change})
        self.replicas(pod).subtract({pod.spec.node_name: change})

    def _topology(self, key: str, all_keys: frozenset[str], requirements: NodeRequirements) -> Topology:
        """For a spread constraint. A node counts only if it has the keys of all the pod's constraints of that kind."""
        nodes = [node for node in self.nodes.allowing(requirements) if node.labels.keys() >= all_keys]
        left_out = self.nodes.by_name.keys() - {node.name for node in nodes}
        return Topology(key, frozenset(left_out), frozenset(node.labels[key] for node in nodes))

    def _preferences(self, terms: tuple[PreferredTerm, ...]) -> dict[str, int]:
        """Each node's score on a preferred node affinity."""
        return {node.name: preference_score(terms, node) for node in self.nodes}

    def _sorted_by_free(self, requirements: NodeRequirements, resource: str) -> tuple[list[int], list[Node]]:
        """The negated free amounts before any move, ascending, and their nodes."""

        def negated(node: Node) -> int:
            return -max(0, self.allocations.free(node).get(resource, 0))

        nodes = sorted(self.destinations.allowing(requirements), key=negated)
        return list(map(negated, nodes)), nodes
