import pytest

from podsteward.runtime.snapshots import PodQuery, pod_query
from tests.support.pods import env_policy, plan, pod, policy, removed, unguarded

OLD = {"maxDuration": "1m"}
CLUSTER = [
    {"kind": "Namespace", "metadata": {"name": "ci-1", "labels": {"tier": "dev"}}},
    {"kind": "Namespace", "metadata": {"name": "shop"}},
    {"kind": "Node", "metadata": {"name": "spot-1", "labels": {"pool": "spot"}}},
    pod("a", "ci-1", owner="Job/build", nodeName="spot-1", annotations={"team": "red"}),
    pod("b", "shop", labels={"canary": "yes"}),
    pod("c", "shop", owner=None, nodeName="", annotations={"team": "blue"}),
]


@pytest.mark.parametrize(
    ("scope", "names"),
    [
        ({"namespaces": "*"}, "abc"),
        ({"namespaces": ["ci-*"]}, "a"),
        ({"namespaces": {"exclude": "ci-?"}}, "bc"),
        ({"namespaces": {"labels": "tier=dev"}}, "a"),
        ({"labels": {"matchExpressions": [{"key": "canary", "operator": "DoesNotExist"}]}}, "ac"),
        ({"annotations": {"require": {"team": "*"}, "exclude": {"team": ["red"]}}}, "c"),
        ({"ownerKinds": ["Deployment", "None"]}, "bc"),
        ({"ownerKinds": {"exclude": ["ReplicaSet"]}}, "ac"),
        ({"nodes": ["*"]}, "ab"),
        ({"nodes": {"exclude": ["spot-*"]}}, "bc"),
        ({"nodes": {"labels": "pool=spot"}}, "a"),
    ],
    ids=str,
)
def test_scope(scope, names):
    found = plan(unguarded(rules=OLD, scope=scope, protections={"noOwner": False}), *CLUSTER)
    assert ("".join(removed(found)), found.in_scope) == (names, len(names))


LIVE = ",".join(f"status.phase!={phase}" for phase in ("Pending", "Running", "Succeeded", "Unknown"))
WEB = {"namespaces": ["shop"], "labels": "app=web"}
QUERIES = {
    "all pushed down": (
        [env_policy(NAMESPACE="ci", REQUIRE_LABEL_KEY="a", REQUIRE_LABEL_VALUES="x, y", POD_STATUS_PHASES="Failed")],
        PodQuery(("ci",), "a in (x,y)", LIVE),
    ),
    "the workload guard must see siblings": ([policy(rules=OLD, scope=WEB)], PodQuery(("shop",))),
    "guards ignore finished pods": (
        [policy(rules={"podStatusPhases": "Failed"}, scope=WEB)],
        PodQuery(("shop",), "app in (web)", LIVE),
    ),
    "mass match must see every phase": (
        [unguarded(rules={"podStatusPhases": "Pending"}, guards={"massMatch": True})],
        PodQuery(),
    ),
    "one list serves all": (
        [unguarded(rules=OLD, scope=WEB), env_policy(NAMESPACE="ci", POD_STATUS_PHASES="Failed")],
        PodQuery(("ci", "shop")),
    ),
    "a pattern needs every namespace": ([unguarded(rules=OLD, scope={"namespaces": "ci-*"})], PodQuery()),
}


@pytest.mark.parametrize(("policies", "query"), QUERIES.values(), ids=QUERIES)
def test_the_server_is_asked_for_no_more_and_no_less_than_is_needed(policies, query):
    assert pod_query(policies) == query


def test_only_granted_namespaces_are_read():
    assert pod_query([unguarded(rules=OLD, scope={"namespaces": "a, b"})], ("b", "c")).namespaces == ("b",)
    assert pod_query([unguarded(rules=OLD)], ("b", "c")).namespaces == ("b", "c")


def test_only_needed_kinds_are_read():
    assert not env_policy(MAX_DURATION="1h").kinds
    assert [kind.name for kind in env_policy(MAX_DURATION="1h", EVICT="t").kinds] == ["PodDisruptionBudget"]
