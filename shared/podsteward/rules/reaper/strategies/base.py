"""What all strategies share: the nodes and pods that they see, and the order of their victims."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import ClassVar

from podsteward.model.kinds import NODES, Node
from podsteward.model.pod import Pod
from podsteward.model.selectors import Selector
from podsteward.model.snapshot import Needs, Reach, Snapshot, partition
from podsteward.model.text import count
from podsteward.rules.reaper.conditions.results import RuleResult, reap, spare
from podsteward.rules.reaper.evictor import Evictor
from podsteward.rules.reaper.protections import PREFER_NO_EVICTION, CannotPlan
from podsteward.rules.reaper.scope import Names
from podsteward.rules.reaper.state import PlanInput
from podsteward.rules.scheduling.indexes import NodeIndex
from podsteward.rules.scheduling.requests import qos_class

_QOS_RANK = {"BestEffort": 0, "Burstable": 1, "Guaranteed": 2}


@dataclass(frozen=True)
class NodeFilter:
    """The nodes that a policy's strategies work on."""

    selector: Selector = field(default_factory=Selector)
    names: Names = field(default_factory=Names)
    least: int = 0  # with fewer nodes, the policy is skipped

    def block_reason(self, node: Node) -> str | None:
        if not node.ready:
            return "is not ready"
        if not self.selector.matches(node.labels):
            return f"does not match the node selector {self.selector}"
        return None if self.names.admit(node.name) else f"is not {self.names}"

    def nodes(self, snapshot: Snapshot) -> NodeIndex:
        return NodeIndex(node for node in snapshot.all(NODES) if not self.block_reason(node))


@dataclass(frozen=True, kw_only=True)
class Strategy:
    """The base of each `CandidateSource`. It shows a strategy only the pods on the policy's ready nodes."""

    code: ClassVar[str]
    reach: ClassVar[Reach] = Reach.POD
    sees_finished: ClassVar[bool] = False
    moves_pods: ClassVar[bool] = True

    node_filter: NodeFilter = field(default_factory=NodeFilter)

    @property
    def needs(self) -> Needs:
        return Needs((NODES,), self.reach)

    def deschedule(self, pods: list[Pod], nodes: NodeIndex, evictor: Evictor) -> None:
        """Pass each pod to the evictor's `evict` or `spare`. The pods come in no order."""
        raise NotImplementedError

    def judge(self, pod: Pod, nodes: NodeIndex, now: datetime) -> RuleResult:
        """Judge one pod by itself. A strategy that compares pods cannot, so the executor trusts its plan."""
        return reap("the plan chose it from the whole cluster")

    def propose(self, pods: list[Pod], evictor: Evictor) -> None:
        snapshot, selector, least = evictor.inputs.snapshot, self.node_filter.selector, self.node_filter.least
        nodes = snapshot.derived(self.node_filter.nodes)
        if len(nodes) < least:
            found = count(len(nodes), "ready node") + (f" matching {selector}" if str(selector) else "")
            raise CannotPlan(f"the cluster has {found}, and a DeschedulerPolicy acts only with {least} or more")
        seen, ignored = partition(
            pods, lambda pod: pod.spec.node_name in nodes.by_name and (self.sees_finished or not pod.finished)
        )
        evictor.spare(ignored, lambda pod: self._why_ignored(pod, snapshot) or "")
        self.deschedule(seen, nodes, evictor)

    def revalidate(self, pod: Pod, inputs: PlanInput) -> RuleResult:
        why = self._why_ignored(pod, inputs.snapshot)
        return spare(why) if why else self.judge(pod, inputs.snapshot.derived(self.node_filter.nodes), inputs.now)

    def _why_ignored(self, pod: Pod, snapshot: Snapshot) -> str | None:
        if not (name := pod.spec.node_name):
            return "is not scheduled, and strategies look only at pods on ready nodes"
        node = snapshot.get(NODES, name)
        if block_reason := self.node_filter.block_reason(node) if node else "does not exist":
            return f"its node {name} {block_reason}, so no strategy looks at it"
        if pod.finished and not self.sees_finished:
            return f"has finished ({pod.status.phase}), so this strategy does not look at it"
        return None


def only_evictable(pods: Iterable[Pod], evictor: Evictor, skip: tuple[str, ...] = ()) -> list[Pod]:
    """The pods that pass the evictor's filter, by name, for a strategy that counts no others. The rest are spared."""

    def why(pod: Pod) -> str:
        causes = "; ".join(f"{reason.code}: {reason.message}" for reason in evictor.protections(pod, skip))
        return f"is not counted, because it is protected ({causes})"

    evictable, protected = partition(pods, lambda pod: evictor.filter(pod, skip))
    evictor.spare(protected, why)
    return sorted(evictable, key=lambda pod: pod.key)


def least_important_first(pod: Pod) -> tuple[float, int, bool, str]:
    priority = float("-inf") if pod.spec.priority is None else pod.spec.priority
    return priority, _QOS_RANK.get(qos_class(pod), 1), PREFER_NO_EVICTION in pod.annotations, pod.key
