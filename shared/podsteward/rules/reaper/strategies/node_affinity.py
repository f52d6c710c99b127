"""RemovePodsViolatingNodeAffinity: pods whose node no longer suits them, or that another would suit better."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from functools import cache, partial

from podsteward.model.placement import PreferredTerm
from podsteward.model.pod import Pod
from podsteward.model.snapshot import Reach
from podsteward.rules.reaper.conditions.results import RuleResult, Vote, reap_if, spare
from podsteward.rules.reaper.evictor import Evictor
from podsteward.rules.reaper.strategies.base import Strategy
from podsteward.rules.scheduling.affinity import node_requirements, preference_score, preferences
from podsteward.rules.scheduling.indexes import NodeIndex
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
        for judge in self._judges(nodes):
            for pod in pods:
                result = judge(pod)
                if result.vote is Vote.REAP and not (fit.stays(pod) or fit.elsewhere(pod)):
                    result = RuleResult(
                        Vote.SPARE, partial(_nowhere, result, fit, pod, evictor.inputs.is_explained(pod))
                    )
                evictor.evict(pod, {self.code: result})

    def judge(self, pod: Pod, nodes: NodeIndex, now: datetime) -> RuleResult:
        results = [judge(pod) for judge in self._judges(nodes)]
        flagged = any(result.vote is Vote.REAP for result in results)
        return reap_if(flagged, lambda: "; ".join(result.why() for result in results))

    def _judges(self, nodes: NodeIndex) -> list[Callable[[Pod], RuleResult]]:
        @cache
        def best(terms: tuple[PreferredTerm, ...]) -> tuple[int, str]:
            return max(((preference_score(terms, node), node.name) for node in nodes), key=lambda scored: scored[0])

        def preferred(pod: Pod) -> RuleResult:
            if not (terms := preferences(pod)):
                return spare("has no preferred node affinity")
            node = nodes.node_of(pod)
            score, (top, leader) = preference_score(terms, node), best(terms)
            rival = f"{leader} scores {top}" if top > score else "no node scores more"
            return reap_if(top > score, lambda: f"its node {node.name} scores {score} on its preferences, and {rival}")

        def required(pod: Pod) -> RuleResult:
            requirements, node = node_requirements(pod), nodes.node_of(pod)
            if requirements.required is None:
                return spare("has no required node affinity")
            suits = requirements.match(node)
            return reap_if(
                not suits, lambda: f"its node {node.name} {'matches' if suits else 'does not match'} {requirements}"
            )

        return [required if kind == REQUIRED else preferred for kind in self.types]


def _nowhere(violation: RuleResult, fit: NodeFit, pod: Pod, in_full: bool) -> str:
    return f"{violation.why()}, but it fits no node: {fit.why_not(pod, in_full=in_full)}"
