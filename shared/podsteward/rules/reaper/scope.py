"""Which pods a policy looks at. A pod outside the scope gets no verdict."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache

from podsteward.model.kinds import NAMESPACES, NODES, Kind
from podsteward.model.meta import R
from podsteward.model.pod import Pod
from podsteward.model.selectors import Selector
from podsteward.model.snapshot import Needs, Snapshot


@dataclass(frozen=True)
class Names:
    """Names or shell-style patterns. With no `include`, everything that is not excluded."""

    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.include or self.exclude)

    def admit(self, *names: str) -> bool:
        def listed(patterns: tuple[str, ...]) -> bool:
            return any(fnmatchcase(name, pattern) for name in names if name for pattern in patterns)

        return (not self.include or listed(self.include)) and not listed(self.exclude)

    @property
    def literal(self) -> tuple[str, ...] | None:
        """The names that are admitted, or None if there is a pattern or no `include`."""
        if not self.include or any(set(name) & set("*?[") for name in self.include):
            return None
        return tuple(name for name in self.include if self.admit(name))

    def __str__(self) -> str:
        parts = [("one of", self.include), ("none of", self.exclude)]
        return " and ".join(f"{word} {', '.join(names)}" for word, names in parts if names)


Filter = tuple[Callable[[Pod], bool], str]  # a test, and what it requires


@dataclass(frozen=True)
class Scope:
    namespaces: Names = Names()
    namespace_labels: Selector | None = None
    labels: Selector | None = None
    annotations: Selector | None = None
    owner_kinds: Names = Names()
    nodes: Names = Names()
    node_labels: Selector | None = None

    @property
    def needs(self) -> Needs:
        return Needs((NAMESPACES,) if self.namespace_labels else ()) | Needs((NODES,) if self.node_labels else ())

    def select(self, snapshot: Snapshot) -> list[Pod]:
        pods: Iterable[Pod] = snapshot.pods
        for passes, _ in self._filters(snapshot):
            pods = filter(passes, pods)
        return list(pods)

    def misses(self, pod: Pod, snapshot: Snapshot) -> list[str]:
        """Each requirement that the pod fails; none if it is in scope."""
        return [requirement for passes, requirement in self._filters(snapshot) if not passes(pod)]

    def _filters(self, snapshot: Snapshot) -> Iterator[Filter]:
        if self.namespaces:
            namespace_fits = cache(self.namespaces.admit)
            yield lambda pod: namespace_fits(pod.metadata.namespace), f"the namespace must be {self.namespaces}"
        if self.namespace_labels:
            labels_fit = _labelled(snapshot, NAMESPACES, self.namespace_labels)
            yield lambda pod: labels_fit(pod.metadata.namespace), f"the namespace must have {self.namespace_labels}"
        if labels := self.labels:
            yield lambda pod: labels.matches(pod.metadata.labels), f"the labels must match {labels}"
        if annotations := self.annotations:
            yield lambda pod: annotations.matches(pod.annotations), f"the annotations must match {annotations}"
        if self.owner_kinds:
            kinds_fit = cache(self.owner_kinds.admit)
            yield lambda pod: kinds_fit(*owner_kinds(pod)), f"the owner's kind must be {self.owner_kinds}"
        if self.nodes:
            node_fits = cache(self.nodes.admit)
            yield lambda pod: node_fits(pod.spec.node_name), f"the node must be {self.nodes}"
        if self.node_labels:
            node_labels_fit = _labelled(snapshot, NODES, self.node_labels)
            yield lambda pod: node_labels_fit(pod.spec.node_name), f"the node must have {self.node_labels}"


def owner_kinds(pod: Pod) -> list[str]:
    """The kinds of the pod's owners. A Deployment's pods also have `Deployment`, and bare pods have `None`."""
    kinds = [owner.kind for owner in pod.metadata.owner_references] or ["None"]
    return [*kinds, "Deployment"] if "ReplicaSet" in kinds and "pod-template-hash" in pod.labels else kinds


def _labelled(snapshot: Snapshot, kind: Kind[R], selector: Selector) -> Callable[[str], bool]:
    return {item.name for item in snapshot.all(kind) if selector.matches(item.labels)}.__contains__
