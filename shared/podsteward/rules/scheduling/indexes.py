"""Finding nodes, pods and PDBs by labels, so that nothing compares everything with everything."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Generic

from podsteward.model.kinds import Node
from podsteward.model.meta import R, T
from podsteward.model.pod import NodeSelectorTerm, Pod
from podsteward.model.selectors import Requirement, Selector
from podsteward.model.snapshot import group_by
from podsteward.rules.scheduling.affinity import NodeRequirements

_Label = tuple[str, str | None]  # a key and its value; None stands for any value


class _LabelIndex(Generic[R]):
    def __init__(self, items: Sequence[R]) -> None:
        self._items = items

    @cached_property
    def _by_label(self) -> dict[tuple[str, str], list[R]]:
        buckets = defaultdict(list)
        for item in self._items:
            for label in item.metadata.labels.items():
                buckets[label].append(item)
        return dict(buckets)

    def likely(self, labels: Iterable[tuple[str, str]], parts: Iterable[Requirement] = ()) -> Sequence[R]:
        """The smallest group of items that includes every match."""
        choices = [[label] for label in labels]
        choices += [[(part.key, value) for value in set(part.values)] for part in parts if part.operator == "In"]
        if not choices:
            return self._items
        buckets = ([self._by_label.get(label, []) for label in choice] for choice in choices)
        return [item for bucket in min(buckets, key=lambda found: sum(map(len, found))) for item in bucket]


class SelectorIndex(Generic[T]):
    """Objects that have a selector, such as PDBs, found by the labels that they select."""

    def __init__(self, entries: Sequence[tuple[Selector, T]]) -> None:
        self._entries = entries
        choices = [_needed_labels(selector) for selector, _ in entries]
        shared = Counter(label for one in choices for choice in one for label in choice)
        # Each selector goes under the requirement that the fewest others have, or under None if it needs no label.
        self._buckets: dict[_Label | None, list[int]] = defaultdict(list)
        for position, one in enumerate(choices):
            for label in min(one, key=lambda choice: sum(map(shared.__getitem__, choice)), default=[None]):
                self._buckets[label].append(position)
        self._keys = {key for selector, _ in entries for key in selector.match_labels}
        self._keys |= {part.key for selector, _ in entries for part in selector.match_expressions}
        self._found: dict[frozenset[tuple[str, str]], list[T]] = {}

    def selecting(self, labels: Mapping[str, str]) -> Sequence[T]:
        """In the order of the entries. Pods that differ only in labels that no selector reads share one search."""
        read = frozenset(label for label in labels.items() if label[0] in self._keys)
        if read not in self._found:
            buckets = [None, *read, *((key, None) for key, _ in read)]
            likely = sorted({position for bucket in buckets for position in self._buckets.get(bucket, ())})
            entries = map(self._entries.__getitem__, likely)
            self._found[read] = [item for selector, item in entries if selector.matches(labels)]
        return self._found[read]


def _needed_labels(selector: Selector) -> list[list[_Label]]:
    """For each requirement that an object without labels fails, the labels that would meet it."""
    choices: list[list[_Label]] = [[label] for label in selector.match_labels.items()]
    for part in selector.match_expressions:
        if part.operator == "In":
            choices.append([(part.key, value) for value in part.values])
        elif part.operator == "Exists":
            choices.append([(part.key, None)])
    return choices


class PodIndex:
    def __init__(self, pods: Iterable[Pod]) -> None:
        self._index = {name: _LabelIndex(group) for name, group in group_by(pods, lambda pod: pod.namespace).items()}

    def select(self, namespaces: Iterable[str], selector: Selector | None) -> list[Pod]:
        """The matching pods, by name. Without a selector, none matches."""
        if selector is None:
            return []
        indexes = (self._index[name] for name in namespaces if name in self._index)
        labels = selector.match_labels.items()
        likely = (pod for index in indexes for pod in index.likely(labels, selector.match_expressions))
        return sorted((pod for pod in likely if selector.matches(pod.labels)), key=lambda pod: pod.key)


class NodeIndex:
    """Some nodes, in the order of their names."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        self.by_name = {node.name: node for node in sorted(nodes, key=lambda node: node.name)}
        self._index = _LabelIndex(list(self.by_name.values()))
        self._allowing: dict[NodeRequirements, list[Node]] = {}

    def __iter__(self) -> Iterator[Node]:
        return iter(self.by_name.values())

    def __len__(self) -> int:
        return len(self.by_name)

    def node_of(self, pod: Pod) -> Node:
        return self.by_name[pod.spec.node_name]

    def allowing(self, requirements: NodeRequirements) -> list[Node]:
        """The nodes whose labels and taints meet the requirements."""
        if requirements not in self._allowing:
            self._allowing[requirements] = [node for node in self._likely(requirements) if requirements.allow(node)]
        return self._allowing[requirements]

    def _likely(self, requirements: NodeRequirements) -> Sequence[Node]:
        if requirements.required is None:
            return self._index.likely(requirements.labels)
        terms = requirements.required.node_selector_terms
        names = {node.name for term in terms for node in self._likely_for(term, requirements)}
        return [self.by_name[name] for name in sorted(names)]

    def _likely_for(self, term: NodeSelectorTerm, requirements: NodeRequirements) -> Sequence[Node]:
        for part in term.match_fields:  # how each pod of a DaemonSet names its node
            if part.operator == "In":
                return [self.by_name[name] for name in part.values if name in self.by_name]
        return self._index.likely(requirements.labels, term.match_expressions)
