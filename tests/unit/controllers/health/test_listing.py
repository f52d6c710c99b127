"""A namespace that cannot be read costs only its own schedulers."""

from concurrent.futures import ThreadPoolExecutor
from threading import Event

import msgspec
import pytest

from podsteward.controllers.health import listing
from podsteward.fleet.rooms import RoomPods
from podsteward.model.errors import TransientError
from tests.support.rooms import room_pod

NAMESPACES = ["first", "empty", "broken", "last"]


class Cluster:
    """Each namespace but the empty one has two pages. The broken one gives only its first."""

    def __init__(self, trouble):
        self.listed_apart, self._trouble = set(), trouble

    def pod_pages(self, namespaces, labels, fields):
        for namespace in namespaces:
            for name in () if namespace == "empty" else "ab":
                if (namespace, name) == ("broken", "b"):
                    self._trouble()
                    raise TransientError("no answer")
                pod = room_pod(name)
                yield [
                    msgspec.structs.replace(pod, metadata=msgspec.structs.replace(pod.metadata, namespace=namespace))
                ]

    def list(self, kind, namespace, labels):
        self.listed_apart.add(namespace)
        return [pod for page in self.pod_pages([namespace], labels, "") for pod in page]


def lists_of(cluster, readers, cached):
    return listing.list_rooms(RoomPods(cluster, "podsteward"), readers, dict.fromkeys(NAMESPACES, ("arena",)), cached)


def sizes(lists):
    return [len(lists[namespace].result().get("arena", ())) for namespace in ("first", "empty", "last")]


@pytest.mark.parametrize(
    ("cached", "apart"), [(NAMESPACES, {"empty", "broken", "last"}), (["first", "empty", "last"], {"broken"})]
)
def test_a_failure_leaves_no_namespace_half_read(cached, apart):
    cluster = Cluster(lambda: None)
    with ThreadPoolExecutor(2) as readers:
        lists = lists_of(cluster, readers, cached)

    assert (sizes(lists), cluster.listed_apart) == ([2, 0, 2], apart)
    assert isinstance(lists["broken"].exception(), TransientError)


def test_the_others_do_not_wait_for_a_namespace_that_hangs(monkeypatch):
    monkeypatch.setattr(listing, "CACHED_READ_SECONDS", 0)
    timed_out = Event()
    with ThreadPoolExecutor(4) as readers:
        try:
            assert sizes(lists_of(Cluster(timed_out.wait), readers, NAMESPACES)) == [2, 0, 2]
        finally:
            timed_out.set()


@pytest.mark.parametrize(
    ("rooms", "cached"),
    [({"a": 1999}, []), ({"a": 1900, "b": 199}, []), ({"a": 1800, "b": 199, "c": 200}, ["a", "c"])],
)
def test_only_large_namespaces_of_a_large_fleet_are_cached(rooms, cached):
    assert listing.worth_caching(rooms) == cached
