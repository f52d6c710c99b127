"""A warm container's pods equal a fresh list, whatever the cluster and the watch do."""

import threading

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
LONG = 60  # seconds that only a failing test waits


@pytest.fixture(autouse=True, scope="module")
def small_lists_are_watched_to_the_end():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pod_cache, "MIN_PODS", 0)
        patch.setattr(pod_cache, "MIN_HEAD_START_SECONDS", LONG)
        yield


class Container:
    def __init__(self, server, namespaces=("",)):
        self.server, self.namespaces, self.logged, self.pods = server, namespaces, [], []
        self.cache = pod_cache.PodCache(self.logged.append)

    def pages(self, labels=""):
        return Kubernetes(self.server.transport(), self.cache).pod_pages(self.namespaces, labels, "")

    def read(self, labels=""):
        """Assert that the pods equal a list made just before, and that unchanged ones are the same objects.

        Returns the requests that reading them took.
        """
        plain = Kubernetes(self.server.transport())
        fresh = [pod for namespace in self.namespaces for pod in plain.list(PODS, namespace, labels)]
        before = {pod.uid: pod for pod in self.pods}
        self.server.requests.clear()
        self.pods = [pod for page in self.pages(labels) for pod in page]
        assert self.pods == fresh
        assert all(pod is before[pod.uid] for pod in self.pods if pod == before.get(pod.uid))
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
    server.host, container.pods = "https://127.0.0.1:2", []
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


def test_a_small_list_is_not_watched(server, monkeypatch):
    monkeypatch.setattr(pod_cache, "MIN_PODS", 4)
    container = Container(server)
    container.read()
    assert container.read() == ["list"]


def test_replicas_share_their_labels_also_after_changes(server, container):
    write(server, [("b", "web"), ("d", "web")])
    assert container.read() == CAUGHT_UP
    assert len({id(pod.labels) for pod in container.pods}) == 1


def test_small_namespaces_count_together_and_are_watched_side_by_side(server, monkeypatch):
    monkeypatch.setattr(pod_cache, "MIN_PODS", 5)
    write(server, [("bar/a", "web"), ("baz/a", "web")])
    container = Container(server, ["bar", "baz", "shop"])
    assert container.read() == ["list"] * 3
    write(server, [("bar/a", "db"), ("baz/b", "web"), ("c", None)])
    server.during_watch = threading.Barrier(3, timeout=LONG).wait
    assert sorted(container.read()) == ["version"] * 3 + ["watch"] * 3


def test_only_the_namespace_without_a_proof_is_listed_again(server):
    server.put("bar/a", "web")
    container = Container(server, ["bar", "shop"])
    container.read()
    server.bookmarks = False
    server.put("a", "db")
    assert container.read().count("list") == 1
    assert [line.partition(":")[0] for line in container.logged] == ["listing pods again", "pods caught up by watch"]


def test_a_role_without_the_watch_verb_only_lists_for_a_while(server, container, monkeypatch):
    server.may_watch = False
    server.put("a", "db")
    assert container.read() == LISTED_AGAIN
    server.put("b", "db")
    assert container.read() == ["list"]

    server.may_watch = True
    server.put("c", "db")
    later = pod_cache.time.monotonic() + pod_cache.FORBIDDEN_SECONDS
    monkeypatch.setattr(pod_cache.time, "monotonic", lambda: later)
    assert container.read() == CAUGHT_UP


@pytest.fixture
def no_head_start(monkeypatch):
    monkeypatch.setattr(pod_cache, "MIN_HEAD_START_SECONDS", 0)
    monkeypatch.setattr(pod_cache, "HEAD_START_SHARE", 0)


@pytest.mark.usefixtures("no_head_start")
def test_a_silent_watch_does_not_hold_up_the_list_and_its_late_end_changes_nothing(server, container):
    ended = threading.Event()
    server.during_watch = lambda: ended.wait(LONG)
    server.put("a", "db")
    container.read()
    assert container.logged == ["listing pods again: the list ended before the watch had caught up"]
    ended.set()
    server.delete("b")
    container.read()


@pytest.mark.usefixtures("no_head_start")
def test_a_watch_that_catches_up_during_the_list_ends_it(server, container, monkeypatch):
    listing, caught_up, catch_ups = threading.Event(), threading.Event(), []
    monkeypatch.setattr(pod_cache, "wait", lambda futures, _: catch_ups.extend(futures))

    def let_the_watch_end():
        catch_ups[0].add_done_callback(lambda _: caught_up.set())
        listing.set()
        caught_up.wait(LONG)

    write(server, [(name, "db") for name in "adefg"])
    fresh = Kubernetes(server.transport()).list(PODS)
    server.page_size, server.during_list, server.during_watch = 1, let_the_watch_end, lambda: listing.wait(LONG)
    server.requests.clear()
    assert [pod for page in container.pages() for pod in page] == fresh
    assert container.logged == ["pods caught up by watch"]
    assert server.requests.count("list") < len(fresh)


places = st.sampled_from(["a", "b", "c", "bar/a", "bar/b"])
rounds_of_writes = st.lists(st.lists(st.tuples(places, st.sampled_from(["web", "db", None]))), max_size=5)


@given(rounds_of_writes, st.booleans(), selectors)
def test_whichever_of_watch_and_list_ends_first_gives_the_list(rounds, bookmarks, labels):
    container = Container(server := Server(), ["bar", "shop"])
    server.page_size, server.bookmarks = 1, bookmarks
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pod_cache, "MIN_HEAD_START_SECONDS", 0)
        for changes in rounds:
            write(server, changes)
            container.read(labels)
