"""Finding nodes and pods by their labels, so that no strategy compares everything with everything."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Generic

from podsteward.model.cluster import Node
from podsteward.model.kinds import R
from podsteward.model.placement import NodeSelectorTerm
from podsteward.model.pod import Pod
from podsteward.model.selectors import Requirement, Selector
from podsteward.model.snapshot import group_by
from podsteward.rules.scheduling.affinity import NodeRequirements


class _LabelIndex(Generic[R]):
    def __init__(self, items: Sequence[R]) -> None:
        self._items = items

    @cached_property
    def _by_label(self) -> dict[tuple[str, str], list[R]]:
        shelves = defaultdict(list)
        for item in self._items:
            for label in item.metadata.labels.items():
                shelves[label].append(item)
        return dict(shelves)

    def likely(self, labels: Iterable[tuple[str, str]], parts: Iterable[Requirement] = ()) -> Sequence[R]:
        """The fewest items among which all matches must be."""
        choices = [[label] for label in labels]
        choices += [[(part.key, value) for value in set(part.values)] for part in parts if part.operator == "In"]
        if not choices:
            return self._items
        shelves = ([self._by_label.get(label, []) for label in choice] for choice in choices)
        return [item for shelf in min(shelves, key=lambda found: sum(map(len, found))) for item in shelf]


class PodIndex:
    def __init__(self, pods: Iterable[Pod]) -> None:
        self._shelves = {name: _LabelIndex(group) for name, group in group_by(pods, lambda pod: pod.namespace).items()}

    def select(self, namespaces: Iterable[str], selector: Selector | None) -> list[Pod]:
        """By name. No selector selects no pod."""
        if selector is None:
            return []
        shelves = (self._shelves[name] for name in namespaces if name in self._shelves)
        likely = (
            pod for one in shelves for pod in one.likely(selector.match_labels.items(), selector.match_expressions)
        )
        return sorted((pod for pod in likely if selector.matches(pod.labels)), key=lambda pod: pod.key)


class NodeIndex:
    """Some nodes, in the order of their names."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        self.by_name = {node.name: node for node in sorted(nodes, key=lambda node: node.name)}
        self._shelves = _LabelIndex(list(self.by_name.values()))
        self._allowing: dict[NodeRequirements, list[Node]] = {}

    def __iter__(self) -> Iterator[Node]:
        return iter(self.by_name.values())

    def __len__(self) -> int:
        return len(self.by_name)

    def allowing(self, demands: NodeRequirements) -> list[Node]:
        """Those whose labels and taints suit."""
        if demands not in self._allowing:
            self._allowing[demands] = [node for node in self._likely(demands) if demands.allow(node)]
        return self._allowing[demands]

    def _likely(self, demands: NodeRequirements) -> Sequence[Node]:
        if demands.required is None:
            return self._shelves.likely(demands.labels)
        terms = demands.required.node_selector_terms
        names = {node.name for term in terms for node in self._likely_for(term, demands)}
        return [self.by_name[name] for name in sorted(names)]

    def _likely_for(self, term: NodeSelectorTerm, demands: NodeRequirements) -> Sequence[Node]:
        for part in term.match_fields:  # how each pod of a DaemonSet names its node
            if part.operator == "In":
                return [self.by_name[name] for name in part.values if name in self.by_name]
        return self._shelves.likely(demands.labels, term.match_expressions)
