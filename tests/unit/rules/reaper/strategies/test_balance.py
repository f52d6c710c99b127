"""The four balance plugins."""

import pytest

from tests.support.descheduler import HOST, descheduler, needs_zone, node, pod, replicas, rows, said, spreads, taint
from tests.support.pods import budget, plan, removed

NODES = node("a1"), node("b1"), node("c1")
SPREAD = "RemovePodsViolatingTopologySpreadConstraint"
LOW = {"thresholds": {"cpu": 20}, "targetThresholds": {"cpu": 50}}
MEASURED = LOW | {"metricsUtilization": {"source": "KubernetesMetrics"}}
PROVIDERS = {"metricsProviders": [{"source": "KubernetesMetrics"}]}


@pytest.mark.parametrize(
    ("pods", "arguments", "expected"),
    rows(
        down_to_an_even_share=(replicas("a1", 4), {}, ["a1-0", "a1-1"]),
        other_images=([pod("p", image="one"), pod("q", image="two")], {}, []),
        an_excluded_owner=(replicas("a1", 3), {"excludeOwnerKinds": ["ReplicaSet"]}, []),
        only_one_node_suits=(replicas("a1", 3, **needs_zone("a")), {}, []),
    ),
)
def test_duplicates(pods, arguments, expected):
    assert removed(plan(descheduler("RemoveDuplicates", arguments), *pods, *NODES)) == expected


def test_spread_makes_the_fewest_moves_and_shows_each_zone():
    result = plan(descheduler(SPREAD), *replicas("a1", 5, **spreads()), *replicas("b1", 2, **spreads()), *NODES)
    assert removed(result) == ["a1-0", "a1-1"]
    assert "a skew of 5 over zone (a: 5, b: 2, c: 0), and maxSkew is 1" in said(result, "b1-0")


TAINTED = node("a1"), node("b1", taints=[taint()])


@pytest.mark.parametrize(
    ("arguments", "constraint", "nodes", "expected"),
    rows(
        within_the_skew=({}, {"maxSkew": 2}, NODES, 0),
        soft_unasked=({}, {"whenUnsatisfiable": "ScheduleAnyway"}, NODES, 0),
        soft_asked=({"constraints": ["ScheduleAnyway"]}, {"whenUnsatisfiable": "ScheduleAnyway"}, NODES, 1),
        no_selector=({}, {"labelSelector": None}, NODES, 0),
        nowhere_to_land=({}, {}, TAINTED, 0),
        fit_unasked=({"topologyBalanceNodeFit": False}, {}, TAINTED, 1),
        taints_honoured=({"topologyBalanceNodeFit": False}, {"nodeTaintsPolicy": "Honor"}, TAINTED, 0),
        more_hosts_than_pods=({}, {"topologyKey": HOST}, [node(f"a{n}") for n in range(1, 9)], 1),
    ),
)
def test_spread_of_two_pods_on_one_node(arguments, constraint, nodes, expected):
    result = plan(descheduler(SPREAD, arguments), *replicas("a1", 2, **spreads(**constraint)), *nodes)
    assert len(removed(result)) == expected


def test_spread_says_why_a_pod_cannot_land():
    result = plan(descheduler(SPREAD), *replicas("a1", 2, **spreads()), *TAINTED)
    assert "fits no node in an emptier domain: b1 has the taint dedicated:NoSchedule" in said(result, "a1-0")


def test_spread_counts_each_revision_apart_with_match_label_keys():
    constraint = spreads(matchLabelKeys=["revision"])
    pods = [pod(f"p{revision}", labels={"revision": revision}, **constraint) for revision in "123"]
    assert removed(plan(descheduler(SPREAD), *pods, *NODES)) == []


def test_spread_does_not_count_protected_pods():
    result = plan(descheduler(SPREAD), pod("p", **spreads()), pod("q", volumes=[{"emptyDir": {}}], **spreads()), *NODES)
    assert removed(result) == []
    assert "is not counted, because it is protected (local-storage" in said(result, "q")


@pytest.mark.parametrize(
    ("arguments", "other", "expected"),
    rows(
        down_to_the_target=(LOW, node("b1"), 3),
        until_the_destinations_are_full=(LOW, node("b1", "3"), 2),
        node_limit=(LOW | {"evictionLimits": {"node": 1}}, node("b1"), 1),
        too_few_under_used=(LOW | {"numberOfNodes": 1}, node("b1"), 0),
        excluded=(LOW | {"evictableNamespaces": {"exclude": ["ns"]}}, node("b1"), 0),
        cordoned=(LOW, node("b1", unschedulable=True), 0),
        any_taint_repels=(LOW, node("b1", taints=[taint(effect="PreferNoSchedule")]), 0),
        from_the_mean=({**LOW, "targetThresholds": {"cpu": 20}, "useDeviationThresholds": True}, node("b1"), 2),
    ),
)
def test_low_utilization_of_a_node_at_80_percent(arguments, other, expected):
    result = plan(descheduler("LowNodeUtilization", arguments), *replicas("a1", 8, "1"), node("a1"), other)
    assert len(removed(result)) == expected


def test_low_utilization_passes_over_a_held_pod_and_gives_the_numbers():
    pods = pod("guarded", cpu="3"), pod("p", cpu="3", owner="job"), pod("q", cpu="1", owner="job"), pod("r", "b1", "1")
    result = plan(descheduler("LowNodeUtilization", LOW), *pods, budget(allowed=0), *NODES)

    assert removed(result) == ["p"]
    assert "a1 uses 70% of its cpu (threshold 20%, target 50%), but it is within its targets" in said(result, "q")
    assert "b1 uses 10% of its cpu (threshold 20%, target 50%); it is not over a target" in said(result, "r")


@pytest.mark.parametrize(("modes", "expected"), [([], ["idle", "small"]), (["OnlyThresholdingResources"], ["small"])])
def test_high_utilization_empties_an_under_used_node(modes, expected):
    policy = descheduler("HighNodeUtilization", {"thresholds": {"cpu": 20}, "evictionModes": modes})
    assert removed(plan(policy, pod("small", cpu="2"), pod("idle"), pod("big", "b1", "5"), *NODES)) == expected


def node_metrics(name, cpu):
    return {"kind": "NodeMetrics", "metadata": {"name": name}, "usage": {"cpu": cpu, "memory": "1Gi"}}


def pod_metrics(name, cpu):
    metadata = {"name": name, "namespace": "ns"}
    return {"kind": "PodMetrics", "metadata": metadata, "containers": [{"usage": {"cpu": cpu}}]}


def test_measured_use_replaces_requests_and_an_unmeasured_pod_stays():
    metrics = node_metrics("a1", "8000000000n"), node_metrics("b1", "0"), pod_metrics("a1-1", "4")
    policy = descheduler("LowNodeUtilization", MEASURED, **PROVIDERS)
    result = plan(policy, *replicas("a1", 3), *metrics, pod_metrics("a1-2", "4"), *NODES[:2])

    assert removed(result) == ["a1-1"]
    assert "the pod has no metrics" in said(result, "a1-0")


def test_a_node_without_metrics_stops_the_balance_and_raises_an_alert():
    metrics = node_metrics("a1", "8"), node_metrics("b1", "0"), pod_metrics("p", "8")
    result = plan(descheduler("LowNodeUtilization", MEASURED, **PROVIDERS), pod("p"), *metrics, *NODES)

    assert removed(result) == []
    assert "metrics are missing for 1 node, such as c1" in result.alerts[0].message
