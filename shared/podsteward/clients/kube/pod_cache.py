"""Pods that a warm container keeps between invocations, and brings up to date from a watch.

The guarantee: a read gives exactly what a consistent list would give at a version that the cluster had during that
read. It never gives older pods. If that cannot be shown, the cache is dropped and the pods are listed again.

Why it holds: a watch never says that it has sent everything, so a read first gets the cluster's current version with
a consistent list of one pod. It then watches from the cached version. Events arrive in order, so the first change or
bookmark at or past the current version shows that no earlier change is missing. Later changes are left for next time.
With the cache at 10 and the cluster at 14, events 11, 13 and 15 give the list at 14; events 11 and 13 alone do not.

Where no pod changes, that proof takes seconds or never comes. So the watch only gets a head start. Then the pods are
listed as well, and whichever ends first is used. Either way, a pod that has not changed stays the same object.
"""

import threading
import time
from bisect import bisect_left
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import closing, contextmanager
from functools import partial
from itertools import islice, takewhile
from operator import attrgetter
from typing import NamedTuple

from podsteward.clients.kube.connection import CONCURRENCY
from podsteward.clients.kube.replies import (
    JSON,
    PROTOBUF,
    Event,
    ListHead,
    decode,
    decode_objects,
    events_in,
    json_events_in,
    share_parts,
)
from podsteward.clients.kube.transport import ApiStatusError, Transport, path_of
from podsteward.model.errors import ExternalError, TransientError
from podsteward.model.kinds import PODS
from podsteward.model.pod import Pod
from podsteward.model.projection import NOTHING, Projection

BATCH_SIZE = 500
MAX_WATCHES = 4  # a long backlog may need more than one watch
MIN_PODS = 2000  # in all namespaces together; fewer are listed too quickly for a watch to pay
HEAD_START_SHARE = 0.1  # of the time that the last lists took
MIN_HEAD_START_SECONDS = 0.05  # a catch-up takes two requests
FORBIDDEN_SECONDS = 600  # a role without the `watch` verb only lists for this long, and then tries again
WATCH_SECONDS = 3  # the server sends a bookmark two seconds before the end, so a shorter watch gets none
_KEY = attrgetter("key")

Watch = Callable[[int], Generator[Event, None, None]]  # the events after a version, for a few seconds
ListPages = Callable[[str, str, str], Iterator[tuple[str, Sequence[Pod]]]]  # each page, with its resourceVersion


class CacheStale(TransientError):
    """The cache cannot be shown to be current. List again."""


class ListOptions(NamedTuple):
    host: str
    namespace: str
    labels: str
    fields: str


class ListVersion(NamedTuple):
    version: int
    size: int | None  # the number of pods, if the server reports it


class PodList(NamedTuple):
    version: int
    pods: list[Pod]  # sorted by key; never changed in place, since an earlier snapshot may hold it
    projection: Projection  # what each pod keeps for expressions
    list_seconds: float  # how long it took when it was last listed


class PodCache:
    """Outlives the invocation. It keeps only the lists of the last read, to bound its memory."""

    def __init__(self, log: Callable[[str], object]) -> None:
        self.lists: dict[ListOptions, PodList] = {}
        self._forbidden_until: dict[ListOptions, float] = {}
        self._log = log

    def pages(
        self, transport: Transport, queries: list[ListOptions], list_pages: ListPages, projection: Projection = NOTHING
    ) -> Iterator[Sequence[Pod]]:
        # A list with more fields serves too, so policies on different schedules do not make each other list again.
        kept = {
            query: cached
            for query, cached in self.lists.items()
            if query in queries and not projection.not_in(cached.projection)
        }
        self.lists = {}  # each comes back once it is shown to be current
        with _catching_up(transport, self._worth_watching(kept)) as catch_ups:
            for query in queries:
                listing = self._list(query, list_pages, projection, kept[query].pods if query in kept else ())
                yield from self._first_to_end(query, catch_ups[query], listing) if query in catch_ups else listing

    def _worth_watching(self, kept: Mapping[ListOptions, PodList]) -> dict[ListOptions, PodList]:
        if sum(len(cached.pods) for cached in kept.values()) < MIN_PODS:
            return {}
        now = time.monotonic()
        self._forbidden_until = {query: until for query, until in self._forbidden_until.items() if until > now}
        return {query: cached for query, cached in kept.items() if query not in self._forbidden_until}

    def _first_to_end(
        self, query: ListOptions, catch_up: Future[PodList], listing: Generator[Sequence[Pod], None, None]
    ) -> list[Sequence[Pod]]:
        """List a page at a time, unless or until the watch has caught up. The two are never mixed."""
        pages: list[Sequence[Pod]] = []
        with closing(listing):
            while error := self._why_not_caught_up(query, catch_up):
                if (page := next(listing, None)) is None:
                    self._log(f"listing pods again: {error}")
                    return pages
                pages.append(page)
        self.lists[query] = catch_up.result()
        self._log("pods caught up by watch")
        return [self.lists[query].pods]

    def _why_not_caught_up(self, query: ListOptions, catch_up: Future[PodList]) -> str:
        if not catch_up.done():
            return "the list ended before the watch had caught up"
        try:
            catch_up.result()
        except ExternalError as error:
            if isinstance(error, ApiStatusError) and error.status == 403:
                self._forbidden_until[query] = time.monotonic() + FORBIDDEN_SECONDS
            return str(error) or repr(error)
        return ""

    def _list(
        self, query: ListOptions, list_pages: ListPages, projection: Projection, earlier: Sequence[Pod]
    ) -> Generator[Sequence[Pod], None, None]:
        started, known = time.monotonic(), {pod.metadata.uid: pod for pod in earlier}
        pods: list[Pod] = []
        versions = set()
        for version, listed in list_pages(query.namespace, query.labels, query.fields):
            page = [old if (old := known.get(pod.metadata.uid, pod)) == pod else pod for pod in listed]
            versions.add(version)
            pods += page
            yield page
        if len(versions) == 1 and version.isdecimal():
            self.lists[query] = PodList(int(version), sorted(pods, key=_KEY), projection, time.monotonic() - started)


@contextmanager
def _catching_up(
    transport: Transport, lists: Mapping[ListOptions, PodList]
) -> Iterator[dict[ListOptions, Future[PodList]]]:
    """Catch the lists up side by side, and wait out their head start. Those that are unfinished at the end stop."""
    abandoned = threading.Event()

    def catch_up(query: ListOptions) -> PodList:
        watch = partial(_watch, transport, query, abandoned, in_json=bool(lists[query].projection))
        return _catch_up(lists[query], _current_version(transport, query), watch)

    pool = ThreadPoolExecutor(CONCURRENCY - 1)  # one connection is left for the list
    try:
        catch_ups = {query: pool.submit(catch_up, query) for query in lists}
        list_seconds = sum(cached.list_seconds for cached in lists.values())
        wait(catch_ups.values(), max(HEAD_START_SHARE * list_seconds, MIN_HEAD_START_SECONDS))
        yield catch_ups
    finally:
        abandoned.set()
        pool.shutdown(wait=False, cancel_futures=True)


def _current_version(transport: Transport, query: ListOptions) -> ListVersion:
    """List one pod. The selectors are left out, since the server might search every pod to fill that page."""
    head = decode(transport.call("GET", path_of(PODS, query.namespace), {"limit": 1}), ListHead).metadata
    others = None if query.labels or query.fields else head.remaining_item_count
    return ListVersion(_parse_version(head.resource_version), None if others is None else others + 1)


def _watch(
    transport: Transport, query: ListOptions, abandoned: threading.Event, version: int, *, in_json: bool
) -> Generator[Event, None, None]:
    if abandoned.is_set():
        return
    parameters: dict[str, str | int] = {
        "watch": "true",
        "resourceVersion": version,
        "allowWatchBookmarks": "true",
        "timeoutSeconds": WATCH_SECONDS,
        "labelSelector": query.labels,
        "fieldSelector": query.fields,
    }
    accept, read_events = (JSON, json_events_in) if in_json else (PROTOBUF, events_in)
    with transport.stream(path_of(PODS, query.namespace), parameters, accept, WATCH_SECONDS) as chunks:
        yield from read_events(takewhile(lambda _: not abandoned.is_set(), chunks))


def _parse_version(version: str) -> int:
    if not version.isdecimal():
        raise CacheStale(f"the version {version!r} cannot be compared")
    return int(version)


def _catch_up(cached: PodList, current: ListVersion, watch: Watch) -> PodList:
    if current.version < cached.version:
        raise CacheStale("the cluster's version has gone back")
    pods = cached.pods[:]
    with closing(_changes(cached.version, current.version, watch)) as changes:
        while batch := list(islice(changes, BATCH_SIZE)):
            changed = decode_objects((event.encoded for event in batch), Pod, cached.projection)
            for event, pod in zip(batch, changed, strict=True):
                _apply(event.type, pod, pods)
    if current.size not in (None, len(pods)):
        raise CacheStale(f"the watch leads to {len(pods)} pods, where the server counts {current.size}")
    return cached._replace(version=current.version, pods=pods)


def _changes(reached: int, goal: int, watch: Watch) -> Generator[Event, None, None]:
    """Yield every change after `reached`, up to `goal`. Raises CacheStale unless an event reaches `goal`."""
    if reached == goal:
        return
    for _ in range(MAX_WATCHES):
        seen = 0
        with closing(watch(reached)) as events:
            for event in events:
                version, is_change = _parse_version(event.version), event.type != "BOOKMARK"
                if version < reached + is_change:
                    raise CacheStale("the watch is out of order")
                if is_change and version <= goal:
                    yield event
                if version >= goal:
                    return
                reached, seen = version, seen + 1
        if seen < BATCH_SIZE:
            break
    raise CacheStale(f"the watch reached version {reached}, and the cluster is at {goal}")


def _apply(change: str, pod: Pod, pods: list[Pod]) -> None:
    index = bisect_left(pods, pod.key, key=_KEY)
    cached = pods[index] if index < len(pods) and pods[index].key == pod.key else None
    if change == "ADDED" and not cached:
        pods.insert(index, share_parts(pod, pods[index - 1]) if index else pod)  # the neighbour is often a replica
    elif change == "MODIFIED" and cached and cached.uid == pod.uid:
        pods[index] = share_parts(pod, cached)
    elif change == "DELETED" and cached and cached.uid == pod.uid:
        del pods[index]
    else:
        raise CacheStale(f"the watch has a gap: {change} does not fit what is known of {pod.key}")
