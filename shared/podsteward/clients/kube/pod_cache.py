"""A list of pods that a warm container keeps, and brings up to date from a watch.

A watch never says "that is all". So the present version of the cluster is asked for first, with a consistent read.
Events come in order, so the first one at or past that version, be it a change or a bookmark, proves that none up to
it is missing. Changes past it are left for the next time: the result is exactly a list made at that version.
"""

from bisect import bisect_left
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import astuple

from podsteward.clients.kube.client import Kubernetes, path_of
from podsteward.clients.kube.replies import PROTOBUF, Event, ListHead, decode, decode_all, events_in
from podsteward.clients.kube.transport import Transport
from podsteward.model.errors import ExternalError, TransientError
from podsteward.model.kinds import PODS
from podsteward.model.pod import Pod

BATCH_SIZE = 500
MAX_WATCHES = 4  # a long backlog may outlast one watch

Watch = Callable[[int], Generator[Event, None, None]]  # the events after a version, for a few seconds
MIN_PODS = 2000  # fewer are listed in less time than a watch may wait for its proof
WATCH_SECONDS = 3  # the server's bookmark is due two seconds before the end, so a shorter watch gets none


class CacheStale(TransientError):
    """Nothing proves that the mirror is current. List again."""


class ListVersion(NamedTuple):
    version: int
    size: int | None  # the number of pods, if the server tells


class PodCache(NamedTuple):
    version: int
    pods: list[Pod]  # by key, as a list has them; never changed, since an earlier snapshot may hold it


def version_number(version: str) -> int:
    if not version.isdecimal():
        raise CacheStale(f"the version {version!r} cannot be compared")
    return int(version)


def key_of(pod: Pod) -> str:
    return pod.key


def caught_up(cache: PodCache, present: ListVersion, watch: Watch) -> PodCache:
    if present.version < cache.version:
        raise CacheStale("the cluster's version has gone back")
    pods, changes = cache.pods[:], _changes(cache.version, present.version, watch)
    with closing(changes):
        while batch := list(islice(changes, BATCH_SIZE)):
            for event, pod in zip(batch, decode_all((event.encoded for event in batch), Pod), strict=True):
                _apply(event.type, pod, pods)
    if present.size not in (None, len(pods)):
        raise CacheStale(f"the watch leads to {len(pods)} pods, where the server counts {present.size}")
    return PodCache(present.version, pods)


def _changes(reached: int, goal: int, watch: Watch) -> Generator[Event, None, None]:
    """Every change after `reached`, up to `goal`. It ends only with the proof."""
    if reached == goal:
        return
    for _ in range(MAX_WATCHES):
        seen = 0
        with closing(watch(reached)) as events:
            for event in events:
                version, is_change = version_number(event.version), event.type != "BOOKMARK"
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
    place = bisect_left(pods, pod.key, key=key_of)
    held = pods[place] if place < len(pods) and pods[place].key == pod.key else None
    if change == "ADDED" and not held:
        pods.insert(place, _sharing(pod, pods[place - 1]) if place else pod)  # the neighbour is often a replica
    elif change == "MODIFIED" and held and held.uid == pod.uid:
        pods[place] = _sharing(pod, held)
    elif change == "DELETED" and held and held.uid == pod.uid:
        del pods[place]
    else:
        raise CacheStale(f"the watch has a gap: {change} does not fit what is known of {pod.key}")


def _sharing(new: Any, old: Any) -> Any:
    """`new`, made of `old`'s parts where they are equal. Otherwise a mirror would triple in size as its pods change."""
    if new == old:
        return old
    if isinstance(new, Struct) and type(old) is type(new):
        return type(new)(*map(_sharing, astuple(new), astuple(old)))
    if isinstance(new, tuple) and len(new) == len(old):
        return tuple(map(_sharing, new, old))
    return new


class ListOptions(NamedTuple):
    host: str
    namespace: str
    labels: str
    fields: str


PodCaches = dict[ListOptions, PodCache]


class WarmKubernetes(Kubernetes):
    def __init__(self, transport: Transport, caches: PodCaches, tell: Callable[[str], object]) -> None:
        """`caches` outlives the invocation. It holds the last query only, so its memory is that of one list."""
        super().__init__(transport)
        self._caches = caches
        self._tell = tell

    def pod_pages(self, namespaces: Sequence[str], labels: str, fields: str) -> Iterator[Sequence[Pod]]:
        sources = [ListOptions(self.transport.host, namespace, labels, fields) for namespace in namespaces]
        for other in self._caches.keys() - sources:
            self._caches.pop(other, None)
        for source in sources:
            if cache := self._caught_up(source):
                self._caches[source] = cache
                yield cache.pods
            else:
                yield from self._listed(source)

    def _caught_up(self, source: ListOptions) -> PodCache | None:
        if not (cache := self._caches.pop(source, None)):
            return None
        try:
            cache = caught_up(cache, self._present(source), partial(self._watch, source))
        except ExternalError as doubt:
            self._tell(f"listing pods again: {doubt}")
            return None
        self._tell("pods caught up by watch")
        return cache

    def _listed(self, source: ListOptions) -> Iterator[Sequence[Pod]]:
        pods: list[Pod] = []
        versions = set()
        for version, page in self._versioned_pages(PODS, source.namespace, source.labels, source.fields):
            versions.add(version)
            pods += page
            yield page
        if len(pods) >= MIN_PODS and len(versions) == 1 and version.isdecimal():
            self._caches[source] = PodCache(int(version), sorted(pods, key=key_of))

    def _present(self, source: ListOptions) -> ListVersion:
        """From a consistent list of one pod. With selectors, the server might search every pod to fill that page."""
        reply = self.transport.call("GET", path_of(PODS, source.namespace), {"limit": 1})
        head = decode(reply, ListHead).metadata
        others = None if source.labels or source.fields else head.remaining_item_count
        return ListVersion(version_number(head.resource_version), None if others is None else others + 1)

    def _watch(self, source: ListOptions, version: int) -> Generator[Event, None, None]:
        query: dict[str, str | int] = {
            "watch": "true",
            "resourceVersion": version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": WATCH_SECONDS,
            "labelSelector": source.labels,
            "fieldSelector": source.fields,
        }
        with self.transport.stream(path_of(PODS, source.namespace), query, PROTOBUF, WATCH_SECONDS) as chunks:
            yield from events_in(chunks)
