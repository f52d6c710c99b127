"""A ReaperPolicy's topology spread: one set of moves for all of a workload's constraints.

The descheduler levels each constraint by itself and evicts every pod that any of them picked. Here the pods move one
at a time, so the first few are worth making even when a guard holds the rest.
"""

from collections.abc import Iterator
from functools import cache

from podsteward.model.kinds import Node
from podsteward.model.operation import MAX_TARGETS
from podsteward.model.pod import Pod
from podsteward.model.snapshot import group_by, partition
from podsteward.rules.reaper.conditions.results import RuleResult
from podsteward.rules.reaper.decisions import Verdict
from podsteward.rules.reaper.evictor import Evictor
from podsteward.rules.reaper.guards.workload import workload_of
from podsteward.rules.reaper.moves import Goal
from podsteward.rules.reaper.strategies.base import least_important_first
from podsteward.rules.scheduling.filters import Replacement, Spread


class SpreadMoves:
    def __init__(self, code: str, kinds: tuple[str, ...], evictor: Evictor) -> None:
        assert evictor.moves
        self._code, self._kinds, self._evictor, self._moves = code, kinds, evictor, evictor.moves
        self._goal = Goal(self._fault_remains)

    def propose(self, candidates: list[tuple[Pod, RuleResult]]) -> None:
        """`candidates` are all pods that a skewed constraint counts, each with that fault."""
        faults = {pod.key: fault for pod, fault in candidates}
        for pods in group_by((pod for pod, _ in candidates), lambda pod: workload_of(pod) or pod.namespace).values():
            protected, pods = partition(pods, lambda pod: self._moves.unchecked_verdict(pod) is Verdict.PROTECTED)
            with self._moves.cluster.trial():
                chosen = {pod.key: pod for pod in self._choose(pods)}
                for pod in filter(self._evictor.inputs.is_traced, pods):
                    if pod.key not in chosen:
                        self._explain(pod, faults[pod.key], others_move=bool(chosen))
            # The evictor looks for each destination again, counting only the moves that the guards let through.
            for pod in (*chosen.values(), *protected):
                self._evictor.evict(pod, {self._code: faults[pod.key]}, goal=self._goal)

    def _choose(self, pods: list[Pod]) -> Iterator[Pod]:
        """Assume moves until none helps. Each takes the pod that is most in excess in all its domains."""
        movable = sorted(filter(self._evictor.may_move, pods), key=least_important_first, reverse=True)
        # Of one controller's pods on one node, any would do. The next to go is the last of its queue.
        queues = list(group_by(movable, lambda pod: f"{_controller(pod)}/{pod.spec.node_name}").values())
        cluster = self._moves.cluster
        for _ in range(MAX_TARGETS):
            self._sort_by_excess(queues)
            while queues and not (node := self._destination(Replacement(queues[-1][-1], cluster))):
                queues.pop()
            if not queues:
                return
            assert node
            cluster.assume(pod := queues[-1].pop(), node)
            queues = list(filter(None, queues))
            yield pod

    def _sort_by_excess(self, queues: list[list[Pod]]) -> None:
        cluster, samples = self._moves.cluster, {_controller(queue[-1]): queue[-1] for queue in queues}
        spreads = cache(lambda controller: self._spreads(Replacement(samples[controller], cluster)))

        def excess(queue: list[Pod]) -> tuple[float, float]:
            node = cluster.nodes.node_of(queue[-1])
            each = [spread.excess(node) for spread in spreads(_controller(queue[-1]))]
            return min(each, default=0), sum(each)

        queues.sort(key=excess)

    def _destination(self, replacement: Replacement) -> Node | None:
        if not any(spread.is_violated for spread in self._spreads(replacement)):
            return None
        destination = self._moves.find(replacement, self._goal)
        return destination.node if destination else None

    def _spreads(self, replacement: Replacement) -> list[Spread]:
        return [spread for spread in replacement.spreads if spread.constraint.when_unsatisfiable in self._kinds]

    def _fault_remains(self, replacement: Replacement, node: Node) -> str | None:
        """A move must lessen the skew of a violated constraint, and must not take another one beyond its maxSkew."""
        helps = False
        for spread in self._spreads(replacement):
            gain = spread.counts[spread.own_domain or ""] - spread.pods_beside(node)
            if (gain < 0 or spread.topology.domain(node) is None) and (why := spread.unfit_reason(node)):
                return why
            helps = helps or (gain > 0 and spread.is_violated)
        return None if helps else "is in no emptier domain"

    def _explain(self, pod: Pod, fault: RuleResult, *, others_move: bool) -> None:
        evictor, replacement = self._evictor, Replacement(pod, self._moves.cluster)
        spreads = self._spreads(replacement)
        if self._moves.is_leaving(pod):
            why = "it leaves its node already"
        elif all(spread.own_domain is None for spread in spreads):
            why = "no constraint of its own counts it, so moving it would mend nothing"
        elif not any(spread.is_violated for spread in spreads):
            why = "other pods were picked to move" if others_move else "kube-scheduler could put it back in its domain"
        elif not self._destination(replacement):
            return evictor.spare_for_lack_of_place(replacement, {self._code: fault}, self._goal)
        elif evictor.may_move(pod):
            why = "it waits until the pods that were picked have moved"
        else:
            evictor.evict(pod, {self._code: fault})  # which spares it, and says why
            return None
        return evictor.spare([pod], f"{fault.why()}; {why}")


def _controller(pod: Pod) -> str:
    return pod.controller.name if pod.controller else pod.name
