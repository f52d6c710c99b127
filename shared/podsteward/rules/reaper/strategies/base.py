"""What all strategies share: the nodes and pods that they see, and the way they propose a pod."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import ClassVar

from podsteward.model.cluster import Node
from podsteward.model.kinds import NODES
from podsteward.model.operation import Reason
from podsteward.model.pod import Pod
from podsteward.model.selectors import Selector
from podsteward.model.snapshot import Needs, Snapshot, needing
from podsteward.model.text import count
from podsteward.rules.reaper.conditions.results import RuleResult, RuleResults, Vote, is_flagged, reap_if, spare
from podsteward.rules.reaper.conditions.rule_set import RuleSet
from podsteward.rules.reaper.hearing import Hearing
from podsteward.rules.reaper.protections import PREFER_NO_EVICTION, CannotPlan, has_evict_annotation
from podsteward.rules.reaper.scope import Names
from podsteward.rules.scheduling.indexes import NodeIndex
from podsteward.rules.scheduling.requests import qos_class

LAST_MOMENT_CHECKS = ("node-fit", "namespace-selector")  # the descheduler's PreEvictionFilter
_QOS_RANK = {"BestEffort": 0, "Burstable": 1, "Guaranteed": 2}


class Strategy:
    code: ClassVar[str]  # of its reasons
    sees_finished: ClassVar[bool] = False

    @property
    def needs(self) -> Needs:
        return Needs()

    def propose(self, survey: "Survey") -> None:
        """Flags or spares each of the survey's pods."""
        raise NotImplementedError

    def revalidate(self, pod: Pod, nodes: NodeIndex, now: datetime) -> RuleResult:
        """A choice that was made from the whole cluster is not made again."""
        return reap_if(True, lambda: "the plan chose it from the whole cluster")


@dataclass(frozen=True)
class NodeFilter:
    """The nodes that a policy's strategies work on."""

    selector: Selector = field(default_factory=Selector)
    names: Names = field(default_factory=Names)
    least: int = 0  # with fewer, the cycle is skipped

    def block_reason(self, node: Node) -> str | None:
        if not node.ready:
            return "is not ready"
        if not self.selector.matches(node.labels):
            return f"does not match the node selector {self.selector}"
        return None if self.names.admit(node.name) else f"is not {self.names}"

    def nodes(self, snapshot: Snapshot) -> NodeIndex:
        return NodeIndex(node for node in snapshot.all(NODES) if not self.block_reason(node))


@dataclass(frozen=True)
class StrategySource:
    strategy: Strategy
    node_filter: NodeFilter
    settings: str  # for the log
    rules: RuleSet | None = None  # which must flag a pod too

    @property
    def needs(self) -> Needs:
        return needing(NODES) | self.strategy.needs | (self.rules.needs if self.rules else Needs())

    def describe(self) -> list[str]:
        return [self.settings, *(self.rules.describe() if self.rules else ())]

    def find(self, hearing: Hearing) -> None:
        survey = Survey(self, hearing)
        if len(survey.nodes) < self.node_filter.least:
            matching = f" matching {self.node_filter.selector}" if str(self.node_filter.selector) else ""
            found = count(len(survey.nodes), "ready node") + matching
            raise CannotPlan(
                f"the cluster has {found}, and a DeschedulerPolicy acts only with {self.node_filter.least} or more"
            )
        self.strategy.propose(survey)

    def revalidate(self, pod: Pod, snapshot: Snapshot, now: datetime) -> RuleResults:
        unseen = self.unseen(pod, snapshot)
        result = (
            spare(unseen) if unseen else self.strategy.revalidate(pod, snapshot.derived(self.node_filter.nodes), now)
        )
        return {self.strategy.code: result} | (self.rules.revalidate(pod, snapshot, now) if self.rules else {})

    def unseen(self, pod: Pod, snapshot: Snapshot) -> str | None:
        """Why the strategy does not look at this pod, if it does not."""
        if not (name := pod.spec.node_name):
            return "is not scheduled, and strategies look only at pods on ready nodes"
        node = snapshot.get(NODES, name)
        if block_reason := self.node_filter.block_reason(node) if node else "does not exist":
            return f"its node {name} {block_reason}, so no strategy looks at it"
        if pod.finished and not self.strategy.sees_finished:
            return f"has finished ({pod.status.phase}), so this strategy does not look at it"
        return None


class Survey:
    """One strategy at work on one snapshot."""

    def __init__(self, source: StrategySource, hearing: Hearing) -> None:
        self.hearing = hearing
        self.snapshot = hearing.snapshot
        self.now = hearing.now
        self.nodes = self.snapshot.derived(source.node_filter.nodes)
        self._finder = source
        self._code = source.strategy.code

    @cached_property
    def pods(self) -> list[Pod]:
        """All of `arriving`, by name."""
        return sorted(self.arriving(), key=lambda pod: pod.key)

    def arriving(self) -> Iterator[Pod]:
        """The pods that the strategy may look at, in no order. The others are spared here, so walk it once."""
        sees_finished = self._finder.strategy.sees_finished
        for pod in self.hearing.pods():
            if pod.spec.node_name in self.nodes.by_name and (sees_finished or not pod.finished):
                yield pod
            else:
                self.spare([pod], lambda pod: self._finder.unseen(pod, self.snapshot) or "")

    def node_of(self, pod: Pod) -> Node:
        return self.nodes.by_name[pod.spec.node_name]

    def spare(self, pods: Iterable[Pod], why: str | Callable[[Pod], str]) -> None:
        """`why` is asked only for a pod that someone watches."""
        for pod in filter(self.hearing.is_traced, pods):
            self.hearing.spare(pod, {self._code: spare(why if isinstance(why, str) else why(pod))})

    def submit(self, pod: Pod, result: RuleResult, *, one_of_many: bool = False) -> bool:
        """True if the strategy should go on as though the pod had gone."""
        results = {self._code: result}
        if result.vote is not Vote.REAP:
            self.hearing.spare(pod, results)
            return False
        if rules := self._finder.rules:
            by_rules = rules.results(pod, self.hearing.random, self.now)
            results |= by_rules
            if not is_flagged(by_rules.values()):
                self.hearing.spare(pod, results)
                return not self.protections(pod)  # no other pod takes its turn: a rule must never widen a policy
        return self.hearing.flag(pod, results, one_of_many=one_of_many) or (
            pod.terminating and not self.protections(pod)
        )

    def protections(self, pod: Pod, but: tuple[str, ...] = ()) -> list[Reason]:
        """The descheduler evicts an annotated terminating pod again. We do not, but count it as going all the same."""
        leaving = ("terminating",) if pod.terminating and has_evict_annotation(pod) else ()
        return self.hearing.gate.failed(pod, but=but + leaving)

    def counted(self, pods: Iterable[Pod], but: tuple[str, ...] = ()) -> list[Pod]:
        """The evictable ones, for a strategy that counts no others. The rest are spared."""
        evictable = []
        for pod in pods:
            if failed := self.protections(pod, but):
                causes = "; ".join(f"{reason.code}: {reason.message}" for reason in failed)
                self.spare([pod], f"is not counted, because it is protected ({causes})")
            else:
                evictable.append(pod)
        return evictable


def least_important_first(pod: Pod) -> tuple[float, int, bool, str]:
    priority = float("-inf") if pod.spec.priority is None else pod.spec.priority
    return priority, _QOS_RANK.get(qos_class(pod), 1), PREFER_NO_EVICTION in pod.annotations, pod.key
