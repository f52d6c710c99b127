"""RemovePodsViolatingInterPodAntiAffinity: pods that share a domain with a pod that they must avoid."""

from collections import defaultdict, deque
from dataclasses import dataclass

from podsteward.model.pod import Pod
from podsteward.model.snapshot import Reach, partition
from podsteward.rules.reaper.conditions.results import RuleResult, reap, spare
from podsteward.rules.reaper.evictor import Evictor
from podsteward.rules.reaper.strategies.base import Strategy, least_important_first
from podsteward.rules.scheduling.affinity import AntiAffinityTerm, anti_affinity_terms
from podsteward.rules.scheduling.indexes import NodeIndex, PodIndex


@dataclass(frozen=True)
class AntiAffinity(Strategy):
    code = "pod-anti-affinity"
    reach = Reach.SCOPE

    def deschedule(self, pods: list[Pod], nodes: NodeIndex, evictor: Evictor) -> None:
        constrained, others = partition(pods, anti_affinity_terms)
        evictor.spare(others, "has no required pod anti-affinity")
        neighbours = _Neighbours(pods, nodes)
        for pod in sorted(constrained, key=lambda pod: (pod.spec.node_name, least_important_first(pod))):
            if evictor.evict(pod, {self.code: neighbours.judge(pod)}):
                neighbours.gone.add(pod.key)  # so that one of a mutual pair stays


class _Neighbours:
    def __init__(self, pods: list[Pod], nodes: NodeIndex) -> None:
        self.gone: set[str] = set()
        self._nodes = nodes
        self._index = PodIndex(pods)
        self._by_domain: dict[tuple[str, ...], dict[str, deque[Pod]]] = {}

    def judge(self, pod: Pod) -> RuleResult:
        for anti_term in anti_affinity_terms(pod):
            if other := self._conflict(pod, anti_term):
                return reap(f"shares {self._domain(pod, anti_term)} with {other.key}, against its anti-affinity")
        places = (f"{self._domain(pod, one)} with {one.term.label_selector}" for one in anti_affinity_terms(pod))
        return spare(f"no other pod stays in {', or in '.join(places)}")

    def _conflict(self, pod: Pod, anti_term: AntiAffinityTerm) -> Pod | None:
        if anti_term.identity not in self._by_domain:
            domains = self._by_domain[anti_term.identity] = defaultdict(deque)
            for other in self._index.select(anti_term.namespaces, anti_term.term.label_selector):
                domains[self._domain(other, anti_term)].append(other)
        others = self._by_domain[anti_term.identity][self._domain(pod, anti_term)]
        for _ in range(len(others)):  # pods that have gone are dropped, so that no later call visits them
            if others[0].key in self.gone:
                others.popleft()
            elif others[0].name == pod.name:
                others.rotate(-1)
            else:
                return others[0]
        return None

    def _domain(self, pod: Pod, anti_term: AntiAffinityTerm) -> str:
        key, node = anti_term.term.topology_key, self._nodes.node_of(pod)
        return f"{key}={node.labels[key]}" if key in node.labels else f"the node {node.name}"
