"""The two strategies for pods that violate their node affinity, or their inter-pod anti-affinity."""

from collections import defaultdict, deque
from dataclasses import dataclass
from datetime import datetime
from functools import cache, partial

from podsteward.model.pod import Pod
from podsteward.model.snapshot import Reach, partition
from podsteward.rules.reaper.conditions.results import RuleResult, Vote, reap, reap_if, spare
from podsteward.rules.reaper.evictor import Evictor
from podsteward.rules.reaper.moves import ANYWHERE_ELSE, Goal, Moves
from podsteward.rules.reaper.strategies.base import Strategy, least_important_first
from podsteward.rules.scheduling import affinity
from podsteward.rules.scheduling.indexes import NodeIndex, PodIndex
from podsteward.rules.scheduling.node_fit import NodeFit

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


@dataclass(frozen=True)
class NodeAffinityViolation(Strategy):
    code = "node-affinity"
    reach = Reach.CLUSTER

    types: tuple[str, ...]

    def deschedule(self, pods: list[Pod], nodes: NodeIndex, evictor: Evictor) -> None:
        fit = NodeFit(evictor.inputs.snapshot, nodes)
        if not self.types:
            evictor.spare(pods, "nodeAffinityType lists no known type")
        pods = sorted(pods, key=lambda pod: (pod.spec.node_name, pod.key))
        scores = _Scores(nodes)
        for kind in self.types:
            for pod in pods:
                result = _judge(kind, pod, nodes, scores)
                # A ReaperPolicy's own check of the destination is stricter, and says more.
                if result.vote is Vote.REAP and not (evictor.moves or fit.stays(pod) or fit.elsewhere(pod)):
                    result = spare(partial(_nowhere, result, fit, pod, evictor.inputs.is_explained(pod)))
                is_outscored = kind != REQUIRED and result.vote is Vote.REAP
                goal = _better_node(pod, evictor.moves) if evictor.moves and is_outscored else ANYWHERE_ELSE
                evictor.evict(pod, {self.code: result}, goal=goal)

    def judge(self, pod: Pod, nodes: NodeIndex, now: datetime) -> RuleResult:
        results = [_judge(kind, pod, nodes, _Scores(nodes)) for kind in self.types]
        flagged = any(result.vote is Vote.REAP for result in results)
        return reap_if(flagged, lambda: "; ".join(result.why() for result in results))


class _Scores:
    """The nodes' scores on a pod's preferred node affinity. Replicas share them."""

    def __init__(self, nodes: NodeIndex) -> None:
        self._by_node = cache(lambda terms: {node.name: affinity.preference_score(terms, node) for node in nodes})
        self._leader = cache(lambda terms: max(self._by_node(terms).items(), key=lambda scored: scored[1]))

    def judge(self, pod: Pod) -> RuleResult:
        if not (terms := affinity.preferred_terms(pod)):
            return spare("has no preferred node affinity")
        name = pod.spec.node_name
        score, (leader, top) = self._by_node(terms)[name], self._leader(terms)
        rival = f"{leader} scores {top}" if top > score else "no node scores more"
        return reap_if(top > score, lambda: f"its node {name} scores {score} on its preferences, and {rival}")


def _better_node(pod: Pod, moves: Moves) -> Goal:
    scores = moves.cluster.preferences(affinity.preferred_terms(pod))
    own = scores[pod.spec.node_name]
    return Goal(lambda _, node: "scores no more on its preferences" if scores.get(node.name, 0) <= own else None)


def _judge(kind: str, pod: Pod, nodes: NodeIndex, scores: _Scores) -> RuleResult:
    if kind != REQUIRED:
        return scores.judge(pod)
    requirements, node = affinity.node_requirements(pod), nodes.node_of(pod)
    if requirements.required is None:
        return spare("has no required node affinity")
    if requirements.match(node):
        return spare(lambda: f"its node {node.name} matches {requirements}")
    return reap(lambda: f"its node {node.name} does not match {requirements}")


def _nowhere(violation: RuleResult, fit: NodeFit, pod: Pod, in_full: bool) -> str:
    return f"{violation.why()}, but it fits no node: {fit.why_not(pod, in_full=in_full)}"


@dataclass(frozen=True)
class AntiAffinity(Strategy):
    code = "pod-anti-affinity"
    reach = Reach.SCOPE

    def deschedule(self, pods: list[Pod], nodes: NodeIndex, evictor: Evictor) -> None:
        constrained, others = partition(pods, affinity.anti_affinity_terms)
        evictor.spare(others, "has no required pod anti-affinity")
        neighbours = _Neighbours(pods, nodes)
        if evictor.moves:
            neighbours.gone.update(pod.key for pod in pods if evictor.moves.is_leaving(pod))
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
        for anti_term in affinity.anti_affinity_terms(pod):
            if other := self._conflict(pod, anti_term):
                return reap(f"shares {self._domain(pod, anti_term)} with {other.key}, against its anti-affinity")
        places = (
            f"{self._domain(pod, one)} with {one.term.label_selector}" for one in affinity.anti_affinity_terms(pod)
        )
        return spare(f"no other pod stays in {', or in '.join(places)}")

    def _conflict(self, pod: Pod, anti_term: affinity.AntiAffinityTerm) -> Pod | None:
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

    def _domain(self, pod: Pod, anti_term: affinity.AntiAffinityTerm) -> str:
        key, node = anti_term.term.topology_key, self._nodes.node_of(pod)
        return f"{key}={node.labels[key]}" if key in node.labels else f"the node {node.name}"
