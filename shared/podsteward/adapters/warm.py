"""Reading pods in a warm container: what changed since the last time if that is provably all, and else everything."""

from collections.abc import Callable, Generator, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from podsteward.adapters.kubernetes import Kubernetes, path_of
from podsteward.adapters.mirror import Mirror, Present, caught_up, key_of, version_number
from podsteward.adapters.replies import PROTOBUF, Event, ListHead, decode, events_in
from podsteward.adapters.transport import Transport
from podsteward.model.errors import Fault
from podsteward.model.kinds import PODS
from podsteward.model.pod import Pod

MIN_PODS = 2000  # fewer are listed in less time than a watch may wait for its proof
WATCH_SECONDS = 3  # the server's bookmark is due two seconds before the end, so a shorter watch gets none


class Source(NamedTuple):
    host: str
    namespace: str
    labels: str
    fields: str


Mirrors = dict[Source, Mirror]


class WarmKubernetes(Kubernetes):
    def __init__(self, transport: Transport, mirrors: Mirrors, tell: Callable[[str], object]) -> None:
        """`mirrors` outlives the invocation. It holds the last query only, so its memory is that of one list."""
        super().__init__(transport)
        self._mirrors = mirrors
        self._tell = tell

    def pod_pages(self, namespaces: Sequence[str], labels: str, fields: str) -> Iterator[Sequence[Pod]]:
        sources = [Source(self.transport.host, namespace, labels, fields) for namespace in namespaces]
        for other in self._mirrors.keys() - sources:
            self._mirrors.pop(other, None)
        for source in sources:
            if mirror := self._caught_up(source):
                self._mirrors[source] = mirror
                yield mirror.pods
            else:
                yield from self._listed(source)

    def _caught_up(self, source: Source) -> Mirror | None:
        if not (mirror := self._mirrors.pop(source, None)):
            return None
        try:
            mirror = caught_up(mirror, self._present(source), partial(self._watch, source))
        except Fault as doubt:
            self._tell(f"listing pods again: {doubt}")
            return None
        self._tell("pods caught up by watch")
        return mirror

    def _listed(self, source: Source) -> Iterator[Sequence[Pod]]:
        pods: list[Pod] = []
        versions = set()
        for version, page in self._versioned_pages(PODS, source.namespace, source.labels, source.fields):
            versions.add(version)
            pods += page
            yield page
        if len(pods) >= MIN_PODS and len(versions) == 1 and version.isdecimal():
            self._mirrors[source] = Mirror(int(version), sorted(pods, key=key_of))

    def _present(self, source: Source) -> Present:
        """From a consistent list of one pod. With selectors, the server might search every pod to fill that page."""
        reply = self.transport.call("GET", path_of(PODS, source.namespace), {"limit": 1})
        head = decode(reply, ListHead).metadata
        others = None if source.labels or source.fields else head.remaining_item_count
        return Present(version_number(head.resource_version), None if others is None else others + 1)

    def _watch(self, source: Source, version: int) -> Generator[Event, None, None]:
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
