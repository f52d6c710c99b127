"""RemovePodsViolatingTopologySpreadConstraint: the fewest moves that bring each constraint within its skew."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import islice
from math import ceil
from typing import NamedTuple

from podsteward.model.cluster import Node
from podsteward.model.placement import SpreadConstraint, Toleration
from podsteward.model.pod import Pod
from podsteward.model.selectors import Requirement, Selector
from podsteward.model.snapshot import Reach
from podsteward.rules.reaper.conditions.results import RuleResult, Vote
from podsteward.rules.reaper.evictor import Evictor
from podsteward.rules.reaper.state import PlanInput
from podsteward.rules.reaper.strategies.base import Strategy, only_evictable
from podsteward.rules.scheduling.affinity import NodeRequirements, node_affinity, node_requirements
from podsteward.rules.scheduling.indexes import NodeIndex, PodIndex
from podsteward.rules.scheduling.node_fit import NodeAllocations, PodRequirements, list_unfit_nodes

DOMAINS_NAMED = 8
PRE_EVICTION_CHECKS = ("node-fit", "namespace-selector")  # the descheduler runs these only on the pods that it chose
_ANY_TAINT = (Toleration(operator="Exists"),)
Domains = dict[str, list[Node]]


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
            for pod in spread.moved:
                if not self.node_fit or spread.fits_elsewhere(pod):
                    victims.setdefault(pod.key, (pod, spread))
        for _, (pod, spread) in sorted(victims.items()):
            evictor.evict(pod, {self.code: RuleResult(Vote.REAP, spread.describe)})

        def why_it_stays(pod: Pod) -> str:
            notes = "; ".join(spread.why_it_stays(pod) for spread in spreads_over[pod.key])
            return notes or f"no {' or '.join(self.kinds)} spread constraint selects it"

        evictor.spare((pod for pod in pods if pod.key not in victims), why_it_stays)

    def _constraints(self, pods: list[Pod]) -> dict[_Constraint, Selector]:
        found = {}
        for pod in pods:
            for written in pod.spec.topology_spread_constraints:
                if written.when_unsatisfiable in self.kinds and (selector := written.label_selector) is not None:
                    own = (Requirement(k, "In", (pod.labels[k],)) for k in written.match_label_keys if k in pod.labels)
                    selector = Selector(selector.match_labels, (*selector.match_expressions, *own))
                    parts = written.topology_key, written.max_skew, str(selector), _honoured(written, pod)
                    found[_Constraint(pod.namespace, *parts)] = selector
        return found


def _honoured(constraint: SpreadConstraint, pod: Pod) -> NodeRequirements:
    requirements = node_requirements(pod) if constraint.node_affinity_policy == "Honor" else NodeRequirements()
    return requirements._replace(
        tolerations=pod.spec.tolerations if constraint.node_taints_policy == "Honor" else _ANY_TAINT
    )


def _domains(nodes: NodeIndex, key: str, requirements: NodeRequirements) -> Domains:
    domains = defaultdict(list)
    for node in nodes.allowing(requirements):
        if key in node.labels:
            domains[node.labels[key]].append(node)
    return dict(sorted(domains.items()))


class _Spread:
    """One constraint's pods over its domains."""

    def __init__(
        self, inputs: PlanInput, nodes: NodeIndex, constraint: _Constraint, domains: Domains, members: list[Pod]
    ) -> None:
        self._inputs, self._nodes = inputs, nodes
        self._constraint = constraint
        self._domains = domains
        self._allocations = inputs.snapshot.derived(NodeAllocations)
        self._feasible: dict[Hashable, list[str]] = {}
        self._pods: dict[str, list[Pod]] = {}
        for pod in members:
            if (domain := nodes.node_of(pod).labels.get(constraint.key)) is not None:
                self._pods.setdefault(domain, []).append(pod)
        sizes = list(map(len, self._pods.values()))
        self._total = sum(sizes)
        self._empty = len(domains) - sum(domain in domains for domain in self._pods)
        self._average = self._total / max(1, len(sizes) + self._empty)
        self._skew = max(sizes, default=0) - (0 if self._empty else min(sizes, default=0))

    @cached_property
    def moved(self) -> list[Pod]:
        return list(self._level()) if self._skew > self._constraint.max_skew else []

    def _level(self) -> Iterator[Pod]:
        """Moves pods on paper from the fullest domains to the emptiest. With 5, 2 and 0 pods: 3, 2 and 2."""
        average, max_skew = self._average, self._constraint.max_skew
        groups: list[list[Pod]] = [[] for _ in range(min(self._empty, self._total))]  # more could receive no pod
        for _, pods in sorted(self._pods.items(), key=lambda item: (len(item[1]), item[0])):
            groups.append(sorted(pods, key=self._taken_first, reverse=True) if len(pods) > average else pods[:])
        low, high = 0, len(groups) - 1
        while low < high:
            high -= len(groups[high]) <= average
            full, empty = len(groups[high]), len(groups[low])
            moves = min(ceil(full - average), ceil(average - empty), ceil((full - empty - max_skew) / 2))
            for _ in range(moves):
                groups[low].append(groups[high].pop())
                yield groups[low][-1]
            low += moves <= 0

    def _taken_first(self, pod: Pod) -> tuple[bool, bool, float, str]:
        """The highest priority goes first. That is what the descheduler does, whatever its comments say."""
        choosy = pod.spec.node_selector is not None or node_affinity(pod) is not None
        priority = float("-inf") if pod.spec.priority is None else pod.spec.priority
        return not self.fits_elsewhere(pod), choosy, -priority, pod.key

    def fits_elsewhere(self, pod: Pod) -> bool:
        incoming = PodRequirements(pod)
        if incoming.identity not in self._feasible:  # two are enough, since only one can be the pod's own
            fitting = (node.name for node in self._target_nodes() if not self._allocations.unfit_reason(incoming, node))
            self._feasible[incoming.identity] = list(islice(fitting, 2))
        return any(name != pod.spec.node_name for name in self._feasible[incoming.identity])

    def _target_nodes(self) -> Iterator[Node]:
        for domain, nodes in self._domains.items():
            if len(self._pods.get(domain, ())) < self._average:
                yield from nodes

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
        if pod.key in self._moved_keys:
            incoming, nodes = PodRequirements(pod), [other for other in self._target_nodes() if other is not node]
            causes = ((other.name, self._allocations.unfit_reason(incoming, other)) for other in nodes)
            unfit = list_unfit_nodes(causes, len(nodes), in_full=in_full)
            return f"{spread}; it fits no node in an emptier domain: {unfit}"
        return f"{spread}; other pods were picked to move" if self.moved else spread

    @cached_property
    def _moved_keys(self) -> set[str]:
        return {pod.key for pod in self.moved}
