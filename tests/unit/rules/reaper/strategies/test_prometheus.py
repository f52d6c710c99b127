"""LowNodeUtilization on the answer of a query."""

import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from podsteward.model.errors import BadInput
from tests.support.cli import podsteward
from tests.support.descheduler import load, node, replicas, rows
from tests.support.prometheus import low_utilization, policy_asking

URL = "https://prometheus.example.com"
CLUSTER = [
    node("a1"),
    node("a2"),
    node("b1", unschedulable=True),
    *replicas("a1", 3),
    *replicas("a2", 1),
    *replicas("b1", 1),
]


@pytest.fixture
def plan(tmp_path):
    def plan(loads, policy):
        result = {"kind": "PrometheusResult", "url": URL, "query": "q", "samples": [[k, str(v)] for k, v in loads]}
        (tmp_path / "cluster.json").write_text(json.dumps({"items": [*CLUSTER, *([result] if loads else [])]}))
        (tmp_path / "policy.json").write_text(json.dumps(policy))
        report = podsteward(
            "plan", "-f", tmp_path / "policy.json", "--snapshot", tmp_path / "cluster.json", "-o", "json"
        ).json
        return [one["name"] for one in report["pods"] if one["verdict"] == "remove"], report["policies"][0]["alerts"]

    return plan


@pytest.mark.parametrize(
    ("loads", "arguments", "victims"),
    rows(
        one_from_each_source=((0.9, 0.1, 0.8), {}, ["a1-0", "b1-0"]),
        up_to_the_limit=((0.9, 0.1, 0.5), {"evictionLimits": {"node": 2}}, ["a1-0", "a1-1"]),
        a_limit_of_none=((0.9, 0.1, 0.5), {"evictionLimits": {"node": 0}}, []),
        cut_to_the_target=((0.709, 0.1, 0.5), {}, []),
        cut_to_the_threshold=((0.9, 0.309, 0.5), {}, ["a1-0"]),
        only_a_cordoned_node_has_room=((0.9, 0.5, 0), {}, []),
        from_the_mean=(
            (0.6, 0.1, 0.2),
            {
                "useDeviationThresholds": True,
                "thresholds": {"MetricResource": 10},
                "targetThresholds": {"MetricResource": 10},
            },
            ["a1-0"],
        ),
    ),
)
def test_victims(plan, loads, arguments, victims):
    assert plan(list(zip(("a1", "a2", "b1"), loads, strict=True)), policy_asking("q", arguments, url=URL)) == (
        victims,
        [],
    )


def test_a_snapshot_without_the_answer_evicts_nothing_and_asks_no_server(plan):
    victims, (alert,) = plan([], policy_asking("q", url=URL))
    assert victims == []
    assert "save it with `podsteward snapshot -f POLICY`" in alert


def test_a_reaper_policy_takes_the_same_provider(plan):
    policy = {"kind": "ReaperPolicy", "name": "a", "strategies": {"LowNodeUtilization": low_utilization("q")}}
    with pytest.raises(BadInput, match="needs a provider"):
        load(policy)
    policy |= {"guards": {"workload": False}, "metricsProviders": policy_asking("q", url=URL + "/")["metricsProviders"]}
    assert plan([("a1", 1), ("a2", 0), ("b1", 0.5)], policy) == (["a1-0"], [])


TOKEN = {"secretReference": {"namespace": "monitoring", "name": "token"}}
AMAZON = "https://aps-workspaces.eu-west-1.amazonaws.com/workspaces/ws-1"


@pytest.mark.parametrize(
    ("url", "region"),
    [(AMAZON, "eu-west-1"), ("https://aps-workspaces.eu-west-1.amazonaws.com.example.com", ""), (URL, "")],
)
def test_only_amazon_s_hosts_get_a_signature_unasked(url, region):
    assert [query.server.signing_region for query in load(policy_asking("q", url=url)).queries] == [region]


@pytest.mark.parametrize(
    ("policy", "says"),
    rows(
        no_provider=(
            policy_asking("q", url=URL) | {"metricsProviders": [{"source": "KubernetesMetrics"}]},
            "needs a provider",
        ),
        cpu=(
            policy_asking("q", {"thresholds": {"cpu": 1}, "targetThresholds": {"cpu": 2}}, url=URL),
            "is MetricResource",
        ),
        password=(policy_asking("q", url="https://me:hunter2@example.com"), "without a password"),
        file=(policy_asking("q", url="file:///etc/passwd"), "must be a URL"),
        both=(policy_asking("q", url=AMAZON, authToken=TOKEN), "remove authToken"),
    ),
)
def test_refusals(policy, says):
    with pytest.raises(BadInput, match=says) as refusal:
        load(policy)
    assert "hunter2" not in str(refusal.value)


def test_an_address_inside_the_cluster_gets_a_warning():
    (warning,) = load(policy_asking("q", url="http://prometheus.monitoring.svc:9090")).warnings
    assert "inside the cluster" in warning


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.dictionaries(st.sampled_from(["a1", "a2", "b1"]), st.floats(0, 1) | st.floats(), min_size=1))
def test_only_a_whole_answer_moves_pods_and_only_off_overloaded_nodes(plan, loads):
    victims, alerts = plan(list(loads.items()), policy_asking("q", url=URL))
    is_whole = len(loads) == 3 and all(0 <= load <= 1 for load in loads.values())
    sources = [name.partition("-")[0] for name in victims]
    assert bool(alerts) != is_whole
    assert len(set(sources)) == len(sources)
    assert all(is_whole and loads[source] > 0.7 and min(loads.values()) < 0.31 for source in sources)
