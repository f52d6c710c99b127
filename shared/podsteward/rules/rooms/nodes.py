"""The nodes whose rooms are given out last: those about to be drained, and with packed placement the emptiest."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from podsteward.model.kinds import Node, Taint
from podsteward.model.pod import Pod
from podsteward.rules.rooms.observe import Room
from podsteward.rules.scheduling.affinity import untolerated

_CORDON = Taint("node.kubernetes.io/unschedulable", effect="NoSchedule")
_DISRUPTION_KEYS = (
    _CORDON.key,
    "node.kubernetes.io/out-of-service",
    "karpenter.sh/disrupted",
    "karpenter.sh/disruption",  # before Karpenter 1.0
    "ToBeDeletedByClusterAutoscaler",
    "eks.amazonaws.com/nodegroup",  # a managed node group that is being updated
)
_TERMINATION_HANDLER = "aws-node-termination-handler/"

DisruptedNodes = Mapping[str, tuple[Taint, ...]]  # by name, with the taints that say so


def disruption_taints(node: Node) -> tuple[Taint, ...]:
    """A cordon counts as its taint, which Kubernetes adds a moment later."""
    taints = (*([_CORDON] if node.spec.unschedulable else []), *node.spec.taints)
    return tuple(one for one in taints if one.key in _DISRUPTION_KEYS or one.key.startswith(_TERMINATION_HANDLER))


def disrupted_nodes(nodes: Iterable[Node]) -> DisruptedNodes:
    return {node.name: taints for node in nodes if (taints := disruption_taints(node))}


def should_move(pod: Pod, nodes: DisruptedNodes) -> bool:
    """Not if the pod tolerates the taints: its replacement could land on the same node, again and again."""
    return bool(untolerated(nodes.get(pod.spec.node_name, ()), pod.spec.tolerations))


def emptiest_first(rooms: Sequence[Room]) -> list[str]:
    """The rooms' nodes, by their rooms in use and then by all their rooms."""
    total = Counter(room.node for room in rooms if room.node)
    in_use = Counter(room.node for room in rooms if room.in_use)
    return sorted(total, key=lambda node: (in_use[node], total[node], node))
