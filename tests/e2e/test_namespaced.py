"""The cycles with only the rights of `podsteward rbac -n NAMESPACE`, and WatchNamespaces set to match."""

import pytest
import yaml

from podsteward.sandbox.builders import deployment, pdb, pod
from tests.support.arena import Arena
from tests.support.cli import podsteward
from tests.support.reaping import OLD, cycle, last_codes, named, outcomes, store

TOO_OLD = {"maxDuration": "1h"}
BY_TEAM = {"namespaces": {"labels": {"matchLabels": {"team": "a"}}}}


def grant(sandbox, *options):
    sandbox.set_rbac(list(yaml.safe_load_all(podsteward("rbac", *options).out)))


@pytest.fixture
def granted(sandbox, kube):
    name = sandbox.namespace(labels={"team": "a"})
    sandbox.configure(WatchNamespaces=name)
    grant(sandbox, "-n", name)
    groups = ("podsteward:reaper", "podsteward:remove-executor")
    kube.wait_until(lambda: not any(kube.allows(group, "list", "pods", "") for group in groups))
    return name


@pytest.fixture
def forbidden(sandbox):
    """The requests that RBAC has refused since the test began."""
    start = len(sandbox.audit_events())
    return lambda: [
        event["requestURI"]
        for event in sandbox.audit_events()[start:]
        if event.get("responseStatus", {}).get("code") == 403
    ]


def test_the_environment_policy_reaps_only_where_it_may(sandbox, kube, granted, namespace, forbidden):
    sandbox.configure(MaxDuration="1h")
    sandbox.run(pod("old", granted, **OLD), pod("young", granted), pod("old", namespace, **OLD))

    cycle(sandbox)

    assert (kube.names("Pod", granted), kube.names("Pod", namespace)) == (["young"], ["old"])
    assert [event["regarding"]["name"] for event in removal_events(kube, granted)] == ["old"]
    assert forbidden() == []


def removal_events(kube, namespace):
    events = kube.list("Event", namespace)
    return [event for event in events if "podsteward" in event.get("reportingController", "")]


def test_eviction_keeps_to_pdbs_and_the_workload_guard(sandbox, kube, granted, forbidden):
    store(sandbox, rules=TOO_OLD, guards={"loop": False})
    sandbox.run(
        deployment("web", granted, 3, **OLD), deployment("db", granted, 2, **OLD), pdb("db", granted, min_available=2)
    )
    sandbox.kubelet.hold()

    (first,) = named(cycle(sandbox, settle=False), "remove")
    waiting = cycle(sandbox, settle=False)
    sandbox.kubelet.release()
    sandbox.settle()
    (second,) = named(cycle(sandbox), "remove")

    assert (named(waiting, "remove"), "workload" in last_codes(waiting)) == ([], True)
    assert outcomes(sandbox) == {first: "removed", second: "removed"}
    assert [name[:3] for name in (first, second)] == ["web", "web"]
    assert any(event["requestURI"].endswith(f"{first}/eviction") for event in sandbox.audit_events())
    assert forbidden() == []


def test_the_workload_guard_reads_the_size_of_a_workload_that_has_shrunk(sandbox, kube, granted, forbidden):
    store(sandbox, rules=TOO_OLD, guards={"loop": False})
    sandbox.run(deployment("web", granted, 4, **OLD))
    cycle(sandbox)
    kube.patch("Deployment", "web", granted, {"spec": {"replicas": 3}})
    sandbox.settle()

    cycle(sandbox)

    assert list(outcomes(sandbox).values()) == ["removed", "removed"]
    assert forbidden() == []


def test_a_policy_that_needs_more_is_skipped_and_the_others_run(sandbox, kube, granted, forbidden):
    store(sandbox, "by-team", rules={"podStatusPhases": ["Succeeded"]}, scope=BY_TEAM)
    store(sandbox, "evicted", rules={"podStatuses": ["Evicted"]})
    store(sandbox, "spread", strategies={"RemovePodsViolatingTopologySpreadConstraint": {}})
    sandbox.run(pod("done", granted, behaviour="completed"), pod("ill", granted, behaviour="evicted"))

    reply = cycle(sandbox)

    policies = {policy["name"]: policy for policy in reply["policies"]}
    assert [policy["status"] for policy in policies.values()] == ["skipped", "enqueued", "skipped"]
    assert 'cannot list resource "namespaces"' in str(policies["by-team"])
    assert "WATCH_NAMESPACES" in str(policies["spread"])
    assert "Needs attention: by-team, spread" in reply["summary"]
    assert kube.names("Pod", granted) == ["done"]
    assert [uri.partition("?")[0] for uri in forbidden()] == ["/api/v1/namespaces"]

    grant(sandbox, "-n", granted, "--cluster-reads")
    cycle(sandbox)

    assert kube.names("Pod", granted) == []


def test_a_policy_for_other_namespaces_says_that_it_cannot_run(sandbox, kube, granted, forbidden):
    store(sandbox, "by-name", rules=TOO_OLD, scope={"namespaces": {"include": ["elsewhere"]}})
    store(sandbox, "by-pattern", rules=TOO_OLD, scope={"namespaces": {"include": ["else*"]}})
    store(sandbox, "partly", rules={"podStatuses": ["Evicted"]}, scope={"namespaces": {"include": ["else", granted]}})
    sandbox.run(pod("ill", granted, behaviour="evicted"))

    reply = cycle(sandbox)

    assert [policy["status"] for policy in reply["policies"]] == ["skipped", "skipped", "enqueued"]
    assert "must be one of elsewhere, and this stack reads only WATCH_NAMESPACES" in str(reply["policies"][0])
    assert (kube.names("Pod", granted), forbidden()) == ([], [])


def test_the_health_cycle_adds_rolls_and_removes_rooms(sandbox, granted, monkeypatch, forbidden):
    arena = Arena(sandbox, monkeypatch)
    arena.apply(roomsReplicas=2)
    arena.converge()
    assert len(arena.rooms()) == 2

    arena.apply("game:2", roomsReplicas=1)
    arena.converge()

    assert len(arena.rooms()) == len(arena.rooms("v2.0.0")) == 1
    assert forbidden() == []
