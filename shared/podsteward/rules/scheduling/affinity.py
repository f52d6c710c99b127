"""Which nodes a pod allows: its tolerations, node selector and affinities."""

import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

from msgspec.structs import astuple

from podsteward.model.kinds import HOSTNAME, Node, Taint
from podsteward.model.pod import (
    NodeAffinity,
    NodeSelector,
    NodeSelectorTerm,
    Pod,
    PodAffinity,
    PodAffinityTerm,
    PreferredTerm,
    SpreadConstraint,
    Toleration,
)
from podsteward.model.selectors import Requirement, Selector

REPELLING = ("NoSchedule", "NoExecute")  # the effects that keep a new pod off a node
MAX_TERMS = 50  # of one pod, so that it cannot slow down the whole plan
_ANY_TAINT = (Toleration(operator="Exists"),)
_NO_POD_AFFINITY = PodAffinity()
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")


def tolerates(toleration: Toleration, taint: Taint) -> bool:
    if toleration.effect not in ("", taint.effect) or toleration.key not in ("", taint.key):
        return False
    match toleration.operator:
        case "Exists":
            return True
        case "Equal" | "":
            return toleration.value == taint.value
        case "Lt" | "Gt" if _INTEGER.fullmatch(toleration.value) and _INTEGER.fullmatch(taint.value):
            value, bound = int(taint.value), int(toleration.value)
            return value < bound if toleration.operator == "Lt" else value > bound
    return False


def untolerated(
    taints: Iterable[Taint], tolerations: Collection[Toleration], effects: Collection[str] = REPELLING
) -> list[Taint]:
    return [t for t in taints if t.effect in effects and not any(tolerates(one, t) for one in tolerations)]


def show_taints(taints: Iterable[Taint]) -> str:
    return ", ".join(f"{taint.key}{'=' if taint.value else ''}{taint.value}:{taint.effect}" for taint in taints)


class NodeRequirements(NamedTuple):
    """What a pod requires of a node's labels and taints. Replicas have equal ones, so it serves as a cache key."""

    labels: tuple[tuple[str, str], ...] = ()
    required: NodeSelector | None = None
    tolerations: tuple[Toleration, ...] = ()

    def match(self, node: Node) -> bool:
        """Labels only: the node selector and the required node affinity."""
        if any(node.labels.get(key) != value for key, value in self.labels):
            return False
        return self.required is None or any(term_matches(term, node) for term in self.required.node_selector_terms)

    def allow(self, node: Node) -> bool:
        return self.match(node) and not untolerated(node.spec.taints, self.tolerations)

    @property
    def names_nodes(self) -> bool:
        """Whether it may ask for certain nodes, and not for a kind of node."""
        terms = self.required.node_selector_terms if self.required else ()
        keys = {key for key, _ in self.labels} | {part.key for term in terms for part in term.match_expressions}
        return HOSTNAME in keys or any(term.match_fields for term in terms)

    def unfit_reason(self, node: Node) -> str | None:
        if node.spec.unschedulable:
            return "is cordoned"
        if not self.match(node):
            return f"does not match {self}"
        taints = untolerated(node.spec.taints, self.tolerations)
        return f"has the taint {show_taints(taints)}" if taints else None

    def __str__(self) -> str:
        terms = self.required.node_selector_terms if self.required else ()
        either = " or ".join(",".join(map(str, term.match_expressions + term.match_fields)) for term in terms)
        return " and ".join(filter(None, [",".join(map("=".join, self.labels)), either])) or "an empty node affinity"


def node_requirements(pod: Pod) -> NodeRequirements:
    affinity = node_affinity(pod)
    required = affinity.required_during_scheduling_ignored_during_execution if affinity else None
    return NodeRequirements(tuple(sorted((pod.spec.node_selector or {}).items())), required, pod.spec.tolerations)


def node_affinity(pod: Pod) -> NodeAffinity | None:
    return pod.spec.affinity.node_affinity if pod.spec.affinity else None


def preferred_terms(pod: Pod) -> tuple[PreferredTerm, ...]:
    affinity = node_affinity(pod)
    return affinity.preferred_during_scheduling_ignored_during_execution if affinity else ()


def preference_score(terms: Iterable[PreferredTerm], node: Node) -> int:
    return sum(term.weight for term in terms if term_matches(term.preference, node))


def spread_selector(constraint: SpreadConstraint, pod: Pod) -> Selector | None:
    """Its label selector, with the pod's own values for its matchLabelKeys."""
    if (selector := constraint.label_selector) is None:
        return None
    own = (Requirement(key, "In", (pod.labels[key],)) for key in constraint.match_label_keys if key in pod.labels)
    return Selector(selector.match_labels, (*selector.match_expressions, *own))


def spread_requirements(constraint: SpreadConstraint, pod: Pod) -> NodeRequirements:
    """What a node must meet to count for the constraint, by its two inclusion policies."""
    requirements = node_requirements(pod) if constraint.node_affinity_policy == "Honor" else NodeRequirements()
    tolerations = pod.spec.tolerations if constraint.node_taints_policy == "Honor" else _ANY_TAINT
    return requirements._replace(tolerations=tolerations)


def term_matches(term: NodeSelectorTerm, node: Node) -> bool:
    """Unlike an empty label selector, an empty term matches no node."""
    return (
        bool(term.match_expressions or term.match_fields)
        and all(part.matches(node.labels) for part in term.match_expressions)
        and all(part.matches({"metadata.name": node.name}) for part in term.match_fields)
    )


class AntiAffinityTerm(NamedTuple):
    """A required anti-affinity term of one pod. `identity` is equal for terms that mean the same."""

    identity: tuple[str, ...]
    namespaces: tuple[str, ...]
    term: PodAffinityTerm

    def selects(self, other: Pod) -> bool:
        selector = self.term.label_selector
        return selector is not None and other.namespace in self.namespaces and selector.matches(other.labels)


def pod_affinity(pod: Pod, *, anti: bool) -> PodAffinity:
    affinity = pod.spec.affinity
    return (affinity and (affinity.pod_anti_affinity if anti else affinity.pod_affinity)) or _NO_POD_AFFINITY


def required_terms(pod: Pod, *, anti: bool) -> tuple[PodAffinityTerm, ...]:
    return pod_affinity(pod, anti=anti).required_during_scheduling_ignored_during_execution


def term_count(pod: Pod) -> int:
    """Its spread constraints, and the terms of its affinity and anti-affinity to pods and its preferences for nodes."""
    both = (pod_affinity(pod, anti=anti) for anti in (False, True))
    between_pods = sum(len(terms) for one in both for terms in astuple(one))
    return between_pods + len(preferred_terms(pod)) + len(pod.spec.topology_spread_constraints)


def anti_affinity_terms(pod: Pod) -> list[AntiAffinityTerm]:
    """A term's namespaceSelector is not read, as in the descheduler. A term without a selector selects no pod."""
    found = []
    for term in required_terms(pod, anti=True):
        if term.label_selector is not None:
            namespaces = tuple(sorted(set(term.namespaces))) or (pod.namespace,)
            found.append(AntiAffinityTerm((term.topology_key, str(term.label_selector), *namespaces), namespaces, term))
    return found
