"""A warm container's pods against fresh lists, on the real API server."""

import random
import threading
from contextlib import contextmanager
from datetime import timedelta
from itertools import count

import pytest

from podsteward.clients.kube import pod_cache
from podsteward.clients.kube.client import Kubernetes
from podsteward.clients.kube.connection import from_kubeconfig
from podsteward.clients.kube.transport import Transport
from podsteward.model.kinds import PODS
from podsteward.sandbox.builders import pod

UNSCHEDULED = {"schedulerName": "none"}  # nothing but the test changes such a pod


@pytest.fixture(autouse=True)
def small_lists_are_watched_to_the_end(monkeypatch):
    monkeypatch.setattr(pod_cache, "MIN_PODS", 1)
    monkeypatch.setattr(pod_cache, "MIN_HEAD_START_SECONDS", 60)


class Container:
    def __init__(self, sandbox, namespace):
        connection = from_kubeconfig(str(sandbox.kubeconfig))
        self.transport, self.namespace = Transport(lambda _: connection, lambda: 60), namespace
        self.told = []
        self.cache = pod_cache.PodCache(self.told.append)

    def read(self, labels=""):
        """How the pods were read, once they have been found equal to a fresh list."""
        self.told.clear()
        kubernetes = Kubernetes(self.transport, self.cache)
        self.pods = [pod for page in kubernetes.pod_pages([self.namespace], labels, "") for pod in page]
        assert self.pods == Kubernetes(self.transport).list(PODS, self.namespace, labels)
        return " ".join(self.told) or "listed"


@pytest.fixture
def container(sandbox, kube, namespace):
    for number in range(4):
        kube.create(pod(f"first-{number}", namespace, labels={"app": "web"}, spec=UNSCHEDULED))
    return Container(sandbox, namespace)


@contextmanager
def other_pods_changing(kube):
    """The sandbox's etcd is too old to report progress on request, so only a pod's change moves the watch cache on."""
    done = threading.Event()
    kube.create(pod("busy", "default", spec=UNSCHEDULED))

    def change():
        for number in count():
            if done.wait(0.1):
                return
            kube.patch("Pod", "busy", "default", {"metadata": {"annotations": {"n": str(number)}}})

    thread = threading.Thread(target=change)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def test_random_changes_are_caught_up_with_under_a_selector(container, kube, namespace):
    dice = random.Random(1)
    assert container.read("app=web") == "listed"
    with other_pods_changing(kube):
        for _ in range(3):
            for _ in range(20):
                name, labels = f"p{dice.randrange(6)}", {"app": dice.choice(["web", "web", "db"])}
                if not kube.find("Pod", name, namespace):
                    kube.create(pod(name, namespace, labels=labels, spec=UNSCHEDULED))
                elif dice.random() < 0.4:
                    kube.delete("Pod", name, namespace)
                else:
                    kube.patch("Pod", name, namespace, {"metadata": {"labels": labels | {"n": str(dice.random())}}})
            assert container.read("app=web") == "pods caught up by watch"


def test_without_a_proof_the_pods_are_listed_again(container, sandbox):
    container.read()
    sandbox.namespace()  # the cluster's version moves, and no watch of pods hears of it
    assert "listing pods again: the watch reached version" in container.read()


def test_a_list_overtakes_a_watch_without_a_proof_and_keeps_unchanged_pods(container, sandbox, kube, monkeypatch):
    monkeypatch.setattr(pod_cache, "MIN_HEAD_START_SECONDS", 0)
    container.read()
    before = container.pods
    kube.patch("Pod", "first-0", container.namespace, {"metadata": {"labels": {"app": "db"}}})
    sandbox.namespace()
    assert container.read().startswith("listing pods again")
    assert [new is old for new, old in zip(container.pods, before, strict=True)] == [False, True, True, True]


def test_a_version_that_the_server_has_dropped_is_listed_again(container, kube, namespace):
    container.read()
    ((source, cached),) = container.cache.lists.items()
    container.cache.lists[source] = cached._replace(version=1)
    assert container.read().startswith("listing pods again")


def test_another_query_is_listed_and_takes_the_place_of_the_first(container):
    container.read()
    assert container.read("app=web") == "listed"
    assert [source.labels for source in container.cache.lists] == ["app=web"]


def test_a_warm_reaper_spares_a_pod_that_recovered_and_flags_a_new_one(sandbox, kube, namespace):
    sandbox.configure(MaxUnready="10m", DryRun="true", Namespace=namespace)
    ill = {"behaviour": "unready", "age": timedelta(hours=1)}
    sandbox.run(pod("recovers", namespace, **ill))
    assert [found["name"] for found in sandbox.invoke("reaper")["pods"]] == ["recovers"]

    sandbox.kubelet.become("recovers", namespace, "ready")
    sandbox.run(pod("falls-ill", namespace, **ill))
    sandbox.logs()
    with other_pods_changing(kube):
        assert [found["name"] for found in sandbox.invoke("reaper")["pods"]] == ["falls-ill"]
    assert "pods caught up by watch" in [record["message"] for record in sandbox.logs()]
