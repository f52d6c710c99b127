"""One view of a cluster: what every decision is made from."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Any, Generic, TypeVar, cast

from podsteward.model.kinds import PODS, Kind, R
from podsteward.model.pod import Pod

T = TypeVar("T")
Fetch = Callable[[str, str], Any]  # by name and namespace


class Reach(IntEnum):
    """Which other pods matter to the verdict on one."""

    POD = 0
    SCOPE = 1
    NAMESPACE = 2
    CLUSTER = 3


@dataclass(frozen=True)
class Needs:
    """What a snapshot must hold for a decision, so that a cycle reads no more than that. Combine them with `|`."""

    kinds: tuple[Kind[Any], ...] = ()  # besides pods
    reach: Reach = Reach.POD
    phases: frozenset[str] | None = None  # only pods in these phases can be flagged

    def __or__(self, other: "Needs") -> "Needs":
        return Needs(self.kinds + other.kinds, max(self.reach, other.reach), self.phases or other.phases)


class Paged(Generic[T]):
    """Items that can be walked while their pages are still arriving, and then walked again."""

    def __init__(self, pages: Iterable[Sequence[T]]) -> None:
        self._coming = iter(pages)
        self._arrived: list[Sequence[T]] = []
        self._failure: BaseException | None = None

    def __iter__(self) -> Iterator[T]:
        position = 0
        while position < len(self._arrived) or self._fetch():
            yield from self._arrived[position]
            position += 1

    def _fetch(self) -> bool:
        if self._failure:  # a broken list must never pass for a short one
            raise self._failure
        try:
            self._arrived.append(next(self._coming))
        except StopIteration:
            return False
        except BaseException as failure:
            self._failure = failure
            raise
        return True


class Snapshot:
    """Objects by kind, with indexes that are built on first use. A kind that was not read is empty."""

    def __init__(
        self, objects: Mapping[Kind[Any], Iterable[Any]], fetched: Mapping[Kind[Any], Fetch] | None = None
    ) -> None:
        """`fetched` kinds are too many to list, and are got one by one when a decision asks."""
        self._objects = objects
        self._fetched = fetched or {}
        self._by_name: dict[Kind[Any], dict[tuple[str, str], Any]] = {}
        self._derived: dict[Callable[[Snapshot], Any], Any] = {}

    def has(self, kind: Kind[Any]) -> bool:
        return kind in self._objects or kind in self._fetched

    def all(self, kind: Kind[R]) -> Iterable[R]:
        return self._objects.get(kind, ())

    def get(self, kind: Kind[R], name: str, namespace: str = "") -> R | None:
        if kind in self._fetched:
            return cast(R | None, self._fetched[kind](name, namespace))
        if kind not in self._by_name:
            self._by_name[kind] = {(item.namespace, item.name): item for item in self.all(kind)}
        return self._by_name[kind].get((namespace, name))

    def derived(self, build: Callable[["Snapshot"], T]) -> T:
        """An index that `build` makes from this snapshot, made once and shared by all policies."""
        if build not in self._derived:
            self._derived[build] = build(self)
        return cast(T, self._derived[build])

    @property
    def pods(self) -> Iterable[Pod]:
        return self.all(PODS)

    @cached_property
    def pods_by_node(self) -> Mapping[str, list[Pod]]:
        return group_by(self.pods, lambda pod: pod.spec.node_name)

    @cached_property
    def pods_by_namespace(self) -> Mapping[str, list[Pod]]:
        return group_by(self.pods, lambda pod: pod.metadata.namespace)


def group_by(items: Iterable[T], key: Callable[[T], str]) -> dict[str, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def partition(items: Iterable[T], test: Callable[[T], object]) -> tuple[list[T], list[T]]:
    """The items that pass the test, and those that do not."""
    passed: list[T] = []
    failed: list[T] = []
    for item in items:
        (passed if test(item) else failed).append(item)
    return passed, failed
