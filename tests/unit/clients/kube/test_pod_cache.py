"""A warm container's pods equal a fresh list, whatever the cluster and the watch do."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from podsteward.clients.kube import pod_cache
from podsteward.clients.kube.client import Kubernetes
from podsteward.model.errors import TransientError
from podsteward.model.kinds import PODS
from tests.support.pod_server import Server, field, frame

CAUGHT_UP = ["version", "watch"]
LISTED_AGAIN = ["version", "watch", "list"]


@pytest.fixture(autouse=True, scope="module")
def small_lists_are_kept():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pod_cache, "MIN_PODS", 0)
        yield


class Container:
    def __init__(self, server):
        self.server, self.logged = server, []
        self.cache = pod_cache.PodCache(self.logged.append)

    def pages(self, labels=""):
        return Kubernetes(self.server.transport(), self.cache).pod_pages([""], labels, "")

    def read(self, labels=""):
        """Assert that the pods equal a list made just before, and return the requests that reading them took."""
        fresh = Kubernetes(self.server.transport()).list(PODS, labels=labels)
        self.server.requests.clear()
        self.pods = [pod for page in self.pages(labels) for pod in page]
        assert self.pods == fresh
        return self.server.requests


@pytest.fixture
def server():
    server = Server()
    for name in "abc":
        server.put(name, "web")
    return server


@pytest.fixture
def container(server):
    container = Container(server)
    assert container.read() == ["list"]
    return container


writes = st.lists(st.tuples(st.sampled_from(["a", "a-b", "b", "c", "d"]), st.sampled_from(["web", "db", None])))
selectors = st.sampled_from(["", "app=web"])


def write(server, changes):
    for name, app in changes:
        server.put(name, app) if app else server.delete(name)


@given(st.lists(st.tuples(writes, writes), max_size=5), selectors)
def test_a_complete_watch_gives_exactly_the_list_at_the_start_without_listing_again(rounds, labels):
    container = Container(server := Server())
    container.read(labels)
    for before, meanwhile in rounds:
        write(server, before)
        server.during_watch = lambda changes=meanwhile: write(server, changes)
        assert "list" not in container.read(labels)


@given(st.lists(st.tuples(writes, st.integers(0, 3), st.booleans(), st.none() | st.integers(0, 600))), selectors)
def test_a_late_or_broken_watch_never_gives_a_stale_view(rounds, labels):
    container = Container(server := Server())
    for changes, server.lag, server.bookmarks, cut in rounds:
        write(server, changes)
        server.tamper = lambda frames, cut=cut: b"".join(frames)[:cut]
        container.read(labels)


EXPIRED = frame("ERROR", field(3, b"too old resource version"))
BROKEN_WATCHES = {
    "an expired version": (lambda frames: EXPIRED, "too old resource version"),
    "a cut in mid-event": (lambda frames: frames[0] + frames[1][:9], "cut short"),
    "an early end": (lambda frames: frames[0], "the watch reached version 5, and the cluster is at 9"),
    "a lost creation, then a change": (lambda frames: b"".join(frames[1:]), "has a gap"),
    "a lost deletion": (lambda frames: b"".join(frames[:2] + frames[3:]), "4 pods, where the server counts 3"),
    "an event twice": (lambda frames: b"".join(frames[:2] + frames[1:]), "out of order"),
    "JSON from a proxy": (lambda frames: b'{"type": "ADDED"}', "not in protobuf"),
}


@pytest.mark.parametrize(("tamper", "why"), BROKEN_WATCHES.values(), ids=BROKEN_WATCHES)
def test_what_is_listed_again(server, container, tamper, why):
    write(server, [("d", "web"), ("d", "db"), ("a", None), ("b", "db"), ("c", "db")])
    server.tamper = tamper
    assert container.read() == LISTED_AGAIN
    assert why in container.logged[-1]


def test_an_unchanged_cluster_needs_no_watch(container):
    assert container.read() == ["version"]


def test_a_restored_cluster_is_listed_again(server, container):
    server.version -= 1
    assert container.read() == ["version", "list"]


def test_another_cluster_is_listed(server, container):
    server.host = "https://127.0.0.1:2"
    assert container.read() == ["list"]


def test_a_backlog_may_take_several_watches(server, container, monkeypatch):
    monkeypatch.setattr(pod_cache, "BATCH_SIZE", 2)
    write(server, [(name, "db") for name in "abcde"])
    server.tamper = lambda frames: b"".join(frames[:2])
    assert container.read() == ["version", "watch", "watch", "watch"]


def test_a_list_that_was_not_read_to_its_end_is_not_kept(server):
    container = Container(server)
    next(container.pages())
    assert container.read() == ["list"]


def test_when_the_list_fails_too_no_old_pod_is_given(server, container, monkeypatch):
    monkeypatch.setattr(server, "request", lambda *_, **__: (_ for _ in ()).throw(TransientError("down")))
    with pytest.raises(TransientError):
        next(container.pages())


def test_a_small_list_is_not_kept(server, monkeypatch):
    monkeypatch.setattr(pod_cache, "MIN_PODS", 4)
    container = Container(server)
    container.read()
    assert container.read() == ["list"]


def test_replicas_share_their_labels_also_after_changes(server, container):
    write(server, [("b", "web"), ("d", "web")])
    assert container.read() == CAUGHT_UP
    assert len({id(pod.labels) for pod in container.pods}) == 1
