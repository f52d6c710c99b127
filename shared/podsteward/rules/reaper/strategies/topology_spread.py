"""RemovePodsViolatingTopologySpreadConstraint: the fewest moves that bring each constraint within its skew."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import islice
from math import ceil
from typing import NamedTuple

from podsteward.model.kinds import Node
from podsteward.model.pod import Pod
from podsteward.model.selectors import Selector
from podsteward.model.snapshot import Reach
from podsteward.rules.reaper.conditions.results import reap
from podsteward.rules.reaper.evictor import Evictor
from podsteward.rules.reaper.state import PlanInput
from podsteward.rules.reaper.strategies.base import Strategy, only_evictable
from podsteward.rules.reaper.strategies.spread_moves import SpreadMoves
from podsteward.rules.scheduling.affinity import NodeRequirements, node_affinity, spread_requirements, spread_selector
from podsteward.rules.scheduling.indexes import NodeIndex, PodIndex
from podsteward.rules.scheduling.node_fit import NodeFit

DOMAINS_NAMED = 8
PRE_EVICTION_CHECKS = ("node-fit", "namespace-selector")  # the descheduler runs these only on the pods that it chose


class _Constraint(NamedTuple):
    namespace: str
    key: str
    max_skew: int
    selector: str
    requirements: NodeRequirements  # as far as its inclusion policies honour them


@dataclass(frozen=True)
class TopologySpread(Strategy):
    code = "topology-spread"
    reach = Reach.CLUSTER

    kinds: tuple[str, ...] = ("DoNotSchedule",)
    node_fit: bool = True

    def deschedule(self, pods: list[Pod], nodes: NodeIndex, evictor: Evictor) -> None:
        pods = only_evictable(pods, evictor, skip=PRE_EVICTION_CHECKS)
        index, domains = PodIndex(pod for pod in pods if not pod.terminating), cache(partial(_domains, nodes))
        spreads_over: dict[str, list[_Spread]] = defaultdict(list)
        victims: dict[str, tuple[Pod, _Spread]] = {}
        for constraint, selector in self._constraints(pods).items():
            members = index.select([constraint.namespace], selector)
            spread = _Spread(
                evictor.inputs, nodes, constraint, domains(constraint.key, constraint.requirements), members
            )
            for pod in members:
                spreads_over[pod.key].append(spread)
            for pod in spread.skewed if evictor.moves else spread.moved.values():
                if evictor.moves or not self.node_fit or spread.fit.elsewhere(pod):
                    victims.setdefault(pod.key, (pod, spread))
        candidates = [(pod, reap(spread.describe)) for _, (pod, spread) in sorted(victims.items())]
        if evictor.moves:
            SpreadMoves(self.code, self.kinds, evictor).propose(candidates)
        else:
            for pod, fault in candidates:
                evictor.evict(pod, {self.code: fault})

        def why_it_stays(pod: Pod) -> str:
            notes = "; ".join(spread.why_it_stays(pod) for spread in spreads_over[pod.key])
            return notes or f"no {' or '.join(self.kinds)} spread constraint selects it"

        evictor.spare((pod for pod in pods if pod.key not in victims), why_it_stays)

    def _constraints(self, pods: list[Pod]) -> dict[_Constraint, Selector]:
        found = {}
        for pod in pods:
            for written in pod.spec.topology_spread_constraints:
                if written.when_unsatisfiable in self.kinds and (selector := spread_selector(written, pod)) is not None:
                    parts = written.topology_key, written.max_skew, str(selector), spread_requirements(written, pod)
                    found[_Constraint(pod.namespace, *parts)] = selector
        return found


def _domains(nodes: NodeIndex, key: str, requirements: NodeRequirements) -> dict[str, None]:
    """The values of the topology key on the nodes that count, as an ordered set."""
    return dict.fromkeys(sorted({node.labels[key] for node in nodes.allowing(requirements) if key in node.labels}))


class _Spread:
    """One constraint's pods over its domains."""

    def __init__(
        self, inputs: PlanInput, nodes: NodeIndex, constraint: _Constraint, domains: Collection[str], members: list[Pod]
    ) -> None:
        self._inputs, self._nodes = inputs, nodes
        self._constraint = constraint
        self._domains = domains
        self.fit = NodeFit(inputs.snapshot, nodes, among=self._is_in_emptier_domain)
        self._pods: dict[str, list[Pod]] = {}
        for pod in members:
            if (domain := nodes.node_of(pod).labels.get(constraint.key)) is not None:
                self._pods.setdefault(domain, []).append(pod)
        sizes = list(map(len, self._pods.values()))
        self._total = sum(sizes)
        self._empty = len(domains) - sum(1 for domain in self._pods if domain in domains)
        self._average = self._total / max(1, len(sizes) + self._empty)
        self._skew = max(sizes, default=0) - (0 if self._empty else min(sizes, default=0))

    @property
    def skewed(self) -> list[Pod]:
        """All its pods, if they are spread less evenly than it allows."""
        return [pod for pods in self._pods.values() for pod in pods] if self._skew > self._constraint.max_skew else []

    @cached_property
    def moved(self) -> dict[str, Pod]:
        return {pod.key: pod for pod in self._level()} if self.skewed else {}

    def _level(self) -> Iterator[Pod]:
        """The pods to move from the fullest domains to the emptiest. Domains of 5, 2 and 0 become 3, 2 and 2."""
        average, max_skew = self._average, self._constraint.max_skew
        groups: list[list[Pod]] = [[] for _ in range(min(self._empty, self._total))]  # at most one for each pod
        for _, pods in sorted(self._pods.items(), key=lambda item: (len(item[1]), item[0])):
            groups.append(sorted(pods, key=self._taken_first, reverse=True) if len(pods) > average else pods[:])
        low, high = 0, len(groups) - 1
        while low < high:
            if len(groups[high]) <= average:
                high -= 1
            full, empty = len(groups[high]), len(groups[low])
            moves = min(ceil(full - average), ceil(average - empty), ceil((full - empty - max_skew) / 2))
            for _ in range(moves):
                groups[low].append(groups[high].pop())
                yield groups[low][-1]
            if moves <= 0:
                low += 1

    def _taken_first(self, pod: Pod) -> tuple[bool, bool, float, str]:
        """As in the descheduler: pods that fit elsewhere go first, then unconstrained ones, then high priorities."""
        is_constrained = pod.spec.node_selector is not None or node_affinity(pod) is not None
        priority = float("-inf") if pod.spec.priority is None else pod.spec.priority
        return not self.fit.elsewhere(pod), is_constrained, -priority, pod.key

    def _is_in_emptier_domain(self, node: Node) -> bool:
        domain = node.labels.get(self._constraint.key)
        is_emptier = domain is not None and len(self._pods.get(domain, ())) < self._average
        return is_emptier and self._constraint.requirements.allow(node)

    def describe(self, *, in_full: bool = False) -> str:
        limit, constraint = None if in_full else DOMAINS_NAMED, self._constraint
        sizes = sorted((-len(pods), domain) for domain, pods in self._pods.items())[:limit]
        sizes += islice(((0, domain) for domain in self._domains if domain not in self._pods), limit)
        shown = [f"{domain}: {-size}" for size, domain in sizes[:limit]]
        shown += [f"{more} more"] if (more := len(self._pods) + self._empty - len(shown)) else []
        return (
            f"the evictable pods with {constraint.selector or 'any labels'} have a skew of {self._skew} over "
            f"{constraint.key} ({', '.join(shown)}), and maxSkew is {constraint.max_skew}"
        )

    def why_it_stays(self, pod: Pod) -> str:
        node, in_full = self._nodes.node_of(pod), self._inputs.is_explained(pod)
        spread = self.describe(in_full=in_full)
        if self._constraint.key not in node.labels:
            return f"{spread}; its node {node.name} has no such label"
        if pod.key in self.moved:
            return f"{spread}; it fits no node in an emptier domain: {self.fit.why_not(pod, in_full=in_full)}"
        return f"{spread}; other pods were picked to move" if self.moved else spread
