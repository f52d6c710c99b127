"""Which of the nodes that pass the filters kube-scheduler would prefer, by its default profile.

Left out are the images that a node already has, and the preferences of the pods that already run there.
"""

from collections import Counter
from collections.abc import Sequence
from math import log

from podsteward.model.kinds import ZONE, Node
from podsteward.model.quantities import thousandths
from podsteward.rules.scheduling import affinity
from podsteward.rules.scheduling.cluster import Topology
from podsteward.rules.scheduling.filters import HARD, Replacement

Scores = Sequence[float]  # one for each node, from 0 to 100
_SPREAD_BY_DEFAULT = ("ReplicaSet", "ReplicationController", "StatefulSet")
_DEFAULT_NODE_SKEW, _DEFAULT_ZONE_SKEW = 3, 5


def score(replacement: Replacement, nodes: Sequence[Node]) -> list[int]:
    totals = [0] * len(nodes)
    for weight, plugin in ((3, _taints), (2, _node_affinity), (2, _pod_affinity), (2, _spread), (1, _resources)):
        for position, value in enumerate(plugin(replacement, nodes)):
            totals[position] += weight * int(value)
    return totals


def _percent_of_highest(values: Sequence[int]) -> Scores:
    highest = max(values, default=0)
    return [100 * value / highest for value in values] if highest else ()


def _taints(replacement: Replacement, nodes: Sequence[Node]) -> Scores:
    tolerations = replacement.pod.spec.tolerations
    counts = [len(affinity.untolerated(node.spec.taints, tolerations, ("PreferNoSchedule",))) for node in nodes]
    return [100 - share for share in _percent_of_highest(counts)]


def _node_affinity(replacement: Replacement, nodes: Sequence[Node]) -> Scores:
    terms = affinity.preferred_terms(replacement.pod)
    scores = replacement.cluster.preferences(terms) if terms else {}
    return _percent_of_highest([scores.get(node.name, 0) for node in nodes])


def _pod_affinity(replacement: Replacement, nodes: Sequence[Node]) -> Scores:
    pod, cluster, sums = replacement.pod, replacement.cluster, [0] * len(nodes)
    for anti in (False, True):
        for one in affinity.pod_affinity(pod, anti=anti).preferred_during_scheduling_ignored_during_execution:
            term, weight = one.pod_affinity_term, -one.weight if anti else one.weight
            counts = cluster.count(
                cluster.selection(term, pod, if_unknown=anti), Topology(term.topology_key), without=pod
            )
            for position, node in enumerate(nodes):
                sums[position] += weight * counts[node.labels.get(term.topology_key, "")]
    lowest = min(sums)
    return _percent_of_highest([value - lowest for value in sums])


def _spread(replacement: Replacement, nodes: Sequence[Node]) -> Scores:
    """A pod without any constraint is spread over nodes and zones with its controller's other pods."""
    pod = replacement.pod
    constraints: list[tuple[Counter[str], list[str | None], int]] = [
        (one.counts, [node.labels.get(one.topology.key) for node in nodes], one.constraint.max_skew)
        for one in replacement.spreads
        if one.constraint.when_unsatisfiable != HARD
    ]
    if not replacement.spreads and pod.controller and pod.controller.kind in _SPREAD_BY_DEFAULT:
        by_node, by_zone = replacement.cluster.replicas(pod) - Counter([pod.spec.node_name]), Counter[str]()
        for name, replicas in by_node.items():
            if node := replacement.cluster.nodes.by_name.get(name):
                by_zone[node.labels.get(ZONE, "")] += replicas
        constraints = [
            (by_node, [node.name for node in nodes], _DEFAULT_NODE_SKEW),
            (by_zone, [node.labels.get(ZONE) for node in nodes], _DEFAULT_ZONE_SKEW),
        ]
    # A node without the label of one of the pod's own constraints scores nothing. The default ones overlook that.
    scored = [
        n for n in range(len(nodes)) if not replacement.spreads or all(one[1][n] is not None for one in constraints)
    ]
    sums = dict.fromkeys(scored, 0.0)
    for counts, domains, max_skew in constraints:
        weight = log(len({domains[n] for n in scored}) + 2)
        for n in scored:
            sums[n] += 0 if (domain := domains[n]) is None else counts[domain] * weight + max_skew - 1
    lowest, highest = round(min(sums.values(), default=0)), round(max(sums.values(), default=0))
    scores = {n: 100 * (highest + lowest - round(value)) / highest if highest else 100 for n, value in sums.items()}
    return [scores.get(n, 0) for n in range(len(nodes))]


def _resources(replacement: Replacement, nodes: Sequence[Node]) -> Scores:
    """Two plugins: one prefers the least allocated node, the other an even use of CPU and memory.

    Evicted pods are taken to have gone already, since their nodes are then the likeliest to get a replacement back.
    """

    def scores(node: Node) -> int:
        free, is_own = replacement.cluster.free_after_departures(node), node is replacement.own_node
        shares = [
            max(0, free[name] - (0 if is_own else replacement.requests.get(name, 0))) / size
            for name in ("cpu", "memory")
            if (size := thousandths(node.status.allocatable.get(name, 0))) > 0
        ] or [0]
        return int(100 * sum(shares) / len(shares)) + int(100 - 50 * (max(shares) - min(shares)))

    return list(map(scores, nodes))
