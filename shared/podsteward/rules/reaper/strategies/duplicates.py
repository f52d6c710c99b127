"""RemoveDuplicates: more replicas of one workload on a node than an even spread would put there."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from math import ceil
from typing import NamedTuple

from podsteward.model.kinds import Node
from podsteward.model.pod import Pod
from podsteward.model.snapshot import Reach, group_by
from podsteward.model.text import count
from podsteward.rules.reaper.conditions.results import reap
from podsteward.rules.reaper.evictor import Evictor
from podsteward.rules.reaper.moves import Goal
from podsteward.rules.reaper.strategies.base import Strategy, only_evictable
from podsteward.rules.scheduling.affinity import NodeRequirements, node_requirements
from podsteward.rules.scheduling.filters import Replacement
from podsteward.rules.scheduling.indexes import NodeIndex


class _Group(NamedTuple):
    namespace: str
    kind: str
    owner: str
    images: tuple[str, ...]


@dataclass(frozen=True)
class Duplicates(Strategy):
    code = "duplicates"
    reach = Reach.SCOPE

    excluded_owner_kinds: tuple[str, ...] = ()

    def deschedule(self, pods: list[Pod], nodes: NodeIndex, evictor: Evictor) -> None:
        @cache
        def targets(all_requirements: frozenset[NodeRequirements]) -> int:
            choices = map(nodes.allowing, all_requirements)
            return len({node.name for allowed in choices if len(allowed) > 1 for node in allowed})

        sizes: Counter[_Group] = Counter()
        copies: dict[_Group, list[Pod]] = defaultdict(list)
        originals: dict[tuple[str, tuple[_Group, ...]], Pod] = {}
        for pod in reversed(only_evictable(self._owned(pods, evictor), evictor)):  # the last name on each node stays
            sizes.update(groups := _groups(pod))
            if originals.setdefault((pod.spec.node_name, groups), pod) is pod:
                evictor.spare([pod], f"is the one pod of its owner that always stays on {pod.spec.node_name}")
                continue
            for group in groups:
                copies[group].append(pod)
        for group, members in sorted(copies.items()):
            node_count = targets(frozenset(map(node_requirements, members)))
            _evict_excess(evictor, group, members[::-1], sizes[group], node_count)

    def _owned(self, pods: list[Pod], evictor: Evictor) -> Iterable[Pod]:
        for pod in pods:
            kinds = {owner.kind for owner in pod.metadata.owner_references}
            if excluded := sorted(kinds.intersection(self.excluded_owner_kinds)):
                evictor.spare([pod], f"the policy excludes its owner kind {', '.join(excluded)}")
            elif kinds:
                yield pod
            else:
                evictor.spare([pod], "has no owner, so it duplicates nothing")


def _groups(pod: Pod) -> tuple[_Group, ...]:
    images = tuple(sorted(container.image for container in pod.spec.containers))
    return tuple(sorted(_Group(pod.namespace, one.kind, one.name, images) for one in pod.metadata.owner_references))


def _evict_excess(evictor: Evictor, group: _Group, copies: list[Pod], size: int, targets: int) -> None:
    """Evict the pods above each node's even share. `copies` leaves out the one pod that stays on each node."""
    owner = f"{group.kind} {group.owner}"
    if targets < 2:
        evictor.spare(copies, f"is a duplicate, but fewer than 2 nodes suit the pods of {owner}")
        return
    share = ceil(size / targets)
    for node, pods in group_by(copies, lambda pod: pod.spec.node_name).items():
        why = (
            f"{node} runs {len(pods) + 1} of the {count(size, 'evictable pod')} of {owner}, "
            f"and an even share over {targets} nodes is {share}"
        )
        excess = max(0, len(pods) + 1 - share)
        evictor.spare(pods[excess:], f"{why}; this one is within the share")
        for pod in pods[:excess]:
            if (
                evictor.moves
                and not evictor.moves.is_leaving(pod)
                and evictor.moves.cluster.replicas(pod)[node] <= share
            ):
                evictor.spare([pod], f"{why}; the pods that already leave it are enough")
            else:
                evictor.evict(pod, {Duplicates.code: reap(why)}, goal=Goal(_is_no_emptier))


def _is_no_emptier(replacement: Replacement, node: Node) -> str | None:
    """The share is no test of a destination, since it is also divided over nodes that are full or cordoned."""
    replicas = replacement.cluster.replicas(replacement.pod)
    is_emptier = replicas[node.name] + 1 < replicas[replacement.pod.spec.node_name]
    return None if is_emptier else f"runs {count(replicas[node.name], 'replica')} already"
