"""In a ReaperPolicy, a strategy moves a pod only if its replacement has a place that mends the fault."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from operator import itemgetter
from typing import NamedTuple

from msgspec.structs import replace

from podsteward.model.kinds import HOSTNAME, Node
from podsteward.model.meta import Metadata
from podsteward.model.pod import Pod
from podsteward.rules.reaper.decisions import PodDecision, Verdict
from podsteward.rules.reaper.guards.table import CycleUsage
from podsteward.rules.reaper.state import PlanInput
from podsteward.rules.scheduling.affinity import MAX_TERMS, pod_affinity, preferred_terms, term_count
from podsteward.rules.scheduling.cluster import Cluster
from podsteward.rules.scheduling.filters import Replacement
from podsteward.rules.scheduling.node_fit import shortage, show_unfit
from podsteward.rules.scheduling.requests import amounts
from podsteward.rules.scheduling.scores import score

NO_DESTINATION = "no-destination"
NOT_CHOSEN = "the descheduler's strategy spares it; set moves.substitute: true to let it go in another pod's place"
NODES_SCORED = 10  # the emptiest, since one of those wins unless the pod is drawn to other pods
NODES_SCORED_IF_DRAWN = 100  # as many as kube-scheduler scores at least

NodeCheck = Callable[[Replacement, Node], str | None]  # what is wrong with the node as the replacement's place


def _any_node(replacement: Replacement, node: Node) -> None:
    return None


class Goal(NamedTuple):
    """What a strategy asks of a destination, besides kube-scheduler's filters."""

    fault_remains: NodeCheck = _any_node  # some node must pass this
    gains_nothing: NodeCheck | None = None  # a laxer check, if one is enough for the node that kube-scheduler prefers
    packing: bool = False  # the scheduler is taken to prefer full nodes, so the default scores do not apply


ANYWHERE_ELSE = Goal()


@dataclass(frozen=True)
class MoveSettings:
    node_autoscaler: bool = False  # a replacement that fits no node gets a new one
    substitute: bool = False  # a pod may go that the descheduler's own choice spares

    @property
    def only_takes_away(self) -> bool:
        """An autoscaler lifts this too, since some of the descheduler's strategies spare a pod that fits no node."""
        return not (self.substitute or self.node_autoscaler)


class Destination(NamedTuple):
    node: Node | None  # None if there will be no replacement
    message: str
    exists: bool = False


class Moves:
    """Finds the destinations for one pass of one policy."""

    def __init__(
        self, settings: MoveSettings, inputs: PlanInput, usage: CycleUsage, unchecked: Mapping[str, PodDecision] | None
    ) -> None:
        """`unchecked` has the decisions that the pods get when no destination is checked. None lets any pod go."""
        self._settings, self._inputs, self._usage, self._unchecked = settings, inputs, usage, unchecked
        self._victims_seen = 0

    @property
    def cluster(self) -> Cluster:
        """With every pod that any policy has chosen so far. Their replacements all need a place."""
        cluster = self._cluster
        for pod in self._usage.victims[self._victims_seen :]:
            if pod.key not in cluster.moves and pod.controller and not (pod.finished or pod.terminating):
                if node := self._usage.destinations.get(pod.key):
                    cluster.assume(pod, node)
                elif not _why_immovable(replacement := Replacement(pod, cluster)) and (takers := _takers(replacement)):
                    cluster.assume(pod, _preferred(replacement, takers))
        self._victims_seen = len(self._usage.victims)
        return cluster

    @cached_property
    def _cluster(self) -> Cluster:
        return Cluster(self._inputs.snapshot)

    def unchecked_verdict(self, pod: Pod) -> Verdict:
        if self._unchecked is None:
            return Verdict.REMOVE
        return self._unchecked[pod.key].verdict if pod.key in self._unchecked else Verdict.SPARED

    def is_leaving(self, pod: Pod) -> bool:
        return pod.terminating or pod.key in self._usage.chosen_by or pod.key in self._cluster.moves

    def find(self, replacement: Replacement, goal: Goal) -> Destination | None:
        own = replacement.own_node
        if own and _is_daemon(replacement.pod) and not replacement.requirements.allow(own):
            return Destination(None, "its DaemonSet will not replace it")
        if _why_immovable(replacement):
            return None
        if mending := _suitable(replacement, goal):
            node = mending[0] if goal.packing else _preferred(replacement, mending + _takers(replacement))
            if node is own or (goal.gains_nothing or goal.fault_remains)(replacement, node) or _displaced(replacement):
                return None
            caveat = ", if the scheduler packs nodes" if goal.packing else ""
            return Destination(node, f"its replacement is expected on {node.name}{caveat}", exists=True)
        # An autoscaler adds a node only for a pod that is Pending.
        if self._settings.node_autoscaler and not _takers(replacement) and (new := _new_node(replacement, goal)):
            return Destination(new, "its replacement is expected on a new node (moves.nodeAutoscaler)")
        return None

    def assume(self, pod: Pod, destination: Destination) -> None:
        if destination.node:
            self._cluster.assume(pod, destination.node)
            self._usage.destinations[pod.key] = destination.node

    def why_not(self, replacement: Replacement, goal: Goal) -> str:
        pod, cluster = replacement.pod, replacement.cluster
        if immovable := _why_immovable(replacement):
            return immovable
        if _suitable(replacement, goal) and (other := _displaced(replacement)):
            return f"its replacement could take the only place for that of {other.key}, so it waits for a later cycle"
        if takers := _takers(replacement):
            expected = _preferred(replacement, _suitable(replacement, goal) + takers)
            back = "back " if expected is replacement.own_node else ""
            outcome = f"would go {back}to {expected.name}, and not to a node that mends this"
            outcome += " (so no node would be added)" if self._settings.node_autoscaler else ""
        elif self._settings.node_autoscaler:
            outcome = "would stay Pending, even with a new node"
        else:
            outcome = "would stay Pending, unless a node is added (moves.nodeAutoscaler)"

        def why(node: Node) -> str | None:
            return (
                replacement.unfit_reason(node)
                or goal.fault_remains(replacement, node)
                or "scores lower with kube-scheduler"
            )

        nodes = show_unfit(pod, cluster.destinations.by_name, why, in_full=self._inputs.is_explained(pod))
        return f"its replacement {outcome}: {nodes}"


def _is_daemon(pod: Pod) -> bool:
    return pod.controller is not None and pod.controller.kind == "DaemonSet"


def _why_immovable(replacement: Replacement) -> str | None:
    if replacement.own_node is None:
        return "has no node to leave"
    if replacement.own_node.on_fargate:
        return "runs on Fargate, which would only make another node of the same kind for its replacement"
    if _is_daemon(replacement.pod):
        return "its DaemonSet would put its replacement on the same node"
    if term_count(replacement.pod) > MAX_TERMS:
        return f"has more than {MAX_TERMS} affinity terms and spread constraints, which is too many to judge"
    return None


def _suitable(replacement: Replacement, goal: Goal, most: int = NODES_SCORED) -> list[Node]:
    """The emptiest of the other nodes that pass the filters and mend the fault; for `packing`, the fullest."""
    nodes, own = replacement.cluster.with_room(replacement.requirements, replacement.requests), replacement.own_node
    passing = (
        node
        for node in (reversed(nodes) if goal.packing else nodes)
        if not (node is own or goal.fault_remains(replacement, node) or replacement.unfit_reason(node))
    )
    return list(islice(passing, most))


def _takers(replacement: Replacement) -> list[Node]:
    """Nodes that would take the replacement, whether or not that mends anything. Without any, it stays Pending."""
    pod, own = replacement.pod, replacement.own_node
    is_drawn = pod_affinity(pod, anti=False).preferred_during_scheduling_ignored_during_execution
    others = _suitable(replacement, ANYWHERE_ELSE, NODES_SCORED_IF_DRAWN if is_drawn else NODES_SCORED)
    if len(others) >= NODES_SCORED and (terms := preferred_terms(pod)):  # a fuller node may suit it better
        scores = replacement.cluster.preferences(terms)
        best = max(scores[node.name] for node in others)
        others += _suitable(replacement, Goal(lambda _, node: "scores less" if scores[node.name] <= best else None))
    return [*others, own] if own and not replacement.unfit_reason(own) else others


def _displaced(replacement: Replacement) -> Pod | None:
    """A pod that moves earlier in this cycle, and would be left Pending if this replacement were scheduled first."""
    cluster, requests = replacement.cluster, replacement.requests

    def has_other_place(pod: Pod, taken: Node) -> bool:
        other = Replacement(pod, cluster)
        nodes = (node for node in cluster.with_room(other.requirements, other.requests) if node is not taken)
        return any(not (node.spec.unschedulable or shortage(other.requests, cluster.free(node))) for node in nodes)

    for pod, node in cluster.unable_to_return.values():
        is_contested = shortage(requests, cluster.free(node)) and not shortage(requests, cluster.allocations.free(node))
        if not is_contested or cluster.until_next_move(pod.key, partial(has_other_place, pod, node)):
            continue
        if not replacement.requirements.unfit_reason(node):
            return pod
    return None


def _preferred(replacement: Replacement, nodes: list[Node]) -> Node:
    """kube-scheduler breaks a tie at random. Here the first node wins it, so a move that may help is tried."""
    nodes = list({node.name: node for node in nodes}.values())
    return max(zip(score(replacement, nodes), nodes, strict=True), key=itemgetter(0))[1]


def _new_node(replacement: Replacement, goal: Goal) -> Node | None:
    """An empty node like one that suits the pod. If none does, the autoscaler is trusted to know the right kind."""
    requirements, name = replacement.requirements, f"new/{replacement.pod.key}"
    models = replacement.cluster.destinations.allowing(requirements)
    if not (models or requirements.names_nodes or replacement.volume_zone):
        node = Node(Metadata(name))
        return None if goal.fault_remains(replacement, node) else node
    for model in models:
        labels = {key: name if key == HOSTNAME or value == model.name else value for key, value in model.labels.items()}
        node = replace(model, metadata=Metadata(name, labels=labels))
        fits = requirements.match(node) and not shortage(replacement.requests, amounts(model.status.allocatable))
        if fits and not goal.fault_remains(replacement, node) and not replacement.wrong_domain(node):
            return node
    return None
