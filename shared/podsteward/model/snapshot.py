"""One view of a cluster, from which every decision is made. It is plain data, and never makes a request."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NamedTuple, TypeVar, cast

from podsteward.model.kinds import OWNER, PODS, Kind
from podsteward.model.meta import R
from podsteward.model.pod import Pod
from podsteward.model.projection import NOTHING, Projection
from podsteward.model.prometheus import Query, QueryResult, Server

T = TypeVar("T")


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
    projection: Projection = NOTHING  # the fields that expressions read
    queries: tuple[Query, ...] = ()

    def __or__(self, other: "Needs") -> "Needs":
        reach, projection = max(self.reach, other.reach), self.projection | other.projection
        phases, queries = self.phases or other.phases, self.queries + other.queries
        return Needs(self.kinds + other.kinds, reach, phases, projection, queries)


class ObjectRef(NamedTuple):
    kind: Kind[Any]
    name: str
    namespace: str


class Lookup(NamedTuple):
    """The result of reading one object by name. With neither field, the object does not exist."""

    found: Any = None
    error: str = ""
    transient: bool = False  # another try may succeed


NOT_READ = Lookup(error="it has not been read yet")


@dataclass(frozen=True, eq=False)
class Snapshot:
    """Objects by kind, with indexes that are built on first use. A kind that was not listed is empty."""

    listed: Mapping[Kind[Any], Sequence[Any]] = field(default_factory=dict)
    lookups: Mapping[ObjectRef, Lookup] = field(default_factory=dict)
    live: bool = False  # its reader can add lookups; a file has all that it will ever have
    results: Mapping[Query, QueryResult] = field(default_factory=dict)
    _indexes: dict[object, Any] = field(default_factory=dict)  # of `listed`, so a copy with more lookups shares them

    def has(self, kind: Kind[Any]) -> bool:
        return kind in self.listed

    def all(self, kind: Kind[R]) -> Sequence[R]:
        return self.listed.get(kind, ())

    def get(self, kind: Kind[R], name: str, namespace: str = "") -> R | None:
        if kind not in self._indexes:
            self._indexes[kind] = {(item.namespace, item.name): item for item in self.all(kind)}
        return cast(R | None, self._indexes[kind].get((namespace, name)))

    def look_up(self, ref: ObjectRef) -> Lookup:
        """An object of a kind that a live reader does not list."""
        if (lookup := self.lookups.get(ref, NOT_READ if self.live else None)) is not None:
            return lookup
        if ref.kind.variable == OWNER and not self.has(ref.kind):
            return Lookup(error="the snapshot has no object of that kind; save it with `podsteward snapshot -f POLICY`")
        return Lookup(self.get(*ref) or self.get(ref.kind, ref.name))  # an owner may belong to no namespace

    def result_of(self, query: Query) -> QueryResult:
        """A file names only the server's URL, and not how to sign in there."""
        saved = self.results.get(query) or self.results.get(Query(Server(query.server.url), query.text))
        return saved or QueryResult(
            error="the snapshot lacks the query's result; save it with `podsteward snapshot -f POLICY`"
        )

    def derived(self, build: Callable[["Snapshot"], T]) -> T:
        """An index that `build` makes from the listed objects, made once and shared by all policies."""
        if build not in self._indexes:
            self._indexes[build] = build(self)
        return cast(T, self._indexes[build])

    @property
    def pods(self) -> Sequence[Pod]:
        return self.all(PODS)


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
