"""The rooms of a cycle's namespaces, each as soon as it has been read.

A cycle over all schedulers reads the large namespaces through the pod cache, in one call. That call stops at the first
that fails or hangs, so each that it has not given is then listed apart, as the small ones are from the start.
"""

from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import Executor, Future, wait
from time import monotonic

from podsteward.clients.kube import pod_cache
from podsteward.fleet.rooms import RoomPods
from podsteward.model import room_labels
from podsteward.model.errors import ExternalError
from podsteward.model.pod import Pod
from podsteward.model.snapshot import group_by
from podsteward.runtime.logging import log

MIN_ROOMS = 200  # in one namespace; the cache lists namespaces in turn, and small ones are quicker side by side
CACHED_READ_SECONDS = 15  # after this, namespaces stop waiting for the ones before them

RoomList = Future[dict[str, list[Pod]]]  # by scheduler


def worth_caching(rooms: Mapping[str, int]) -> list[str]:
    """`rooms` has the size of each namespace."""
    large = [namespace for namespace, size in rooms.items() if size >= MIN_ROOMS]
    return large if sum(map(rooms.__getitem__, large)) >= pod_cache.MIN_PODS else []


def list_rooms(
    rooms: RoomPods, readers: Executor, schedulers: Mapping[str, Collection[str]], cached: Sequence[str]
) -> dict[str, RoomList]:
    """`schedulers` are by namespace. The namespaces in `cached` are read through the pod cache."""
    from_cache = {namespace: Future[Sequence[Pod] | None]() for namespace in cached}
    deadline = monotonic() + CACHED_READ_SECONDS

    def read_cached() -> None:
        try:
            for namespace, pods in rooms.list_cached(cached):
                from_cache[namespace].set_result(pods)
        except Exception as error:
            log.warning("listing each namespace apart", error=str(error), exc_info=not isinstance(error, ExternalError))
        finally:
            for unread in (one for one in from_cache.values() if not one.done()):
                unread.set_result(None)

    def read(namespace: str) -> dict[str, list[Pod]]:
        pods = None
        if (waiting := from_cache.get(namespace)) and wait([waiting], max(0, deadline - monotonic())).done:
            pods = waiting.result()
        if pods is None:
            pods = rooms.list(namespace, schedulers[namespace])
        return group_by(pods, lambda pod: pod.labels[room_labels.SCHEDULER])

    if cached:  # an empty read would empty the cache
        readers.submit(read_cached)
    return {namespace: readers.submit(read, namespace) for namespace in schedulers}
