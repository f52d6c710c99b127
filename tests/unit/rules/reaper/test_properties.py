from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from podsteward.rules.reaper.decisions import pod_report
from podsteward.rules.reaper.plan import ordered_decisions, plan_reaping
from podsteward.rules.reaper.state import PlanInput
from tests.support.pods import NOW, ago, budget, plans, pod, policy, snapshot

APPS = ("web", "db", "cache")
PROTECTING = [
    {"owner": None},
    {"owner": "DaemonSet/agent"},
    {"priority": 2_000_000_000},
    {"volumes": [{"name": "v", "emptyDir": {}}]},
    {"annotations": {"karpenter.sh/do-not-disrupt": "true"}},
]
ALWAYS_PROTECTING = [{"deletionTimestamp": ago("1m")}, {"labels": {"podsteward/status": "active"}}]

pod_options = st.fixed_dictionaries(
    {
        "namespace": st.sampled_from(["ns", "other"]),
        "owner": st.sampled_from(APPS),
        "nodeName": st.sampled_from(["n1", "n2", "n3"]),
        "age": st.sampled_from(["1m", "2h", "2h", "3d"]),
        "phase": st.sampled_from(["Running"] * 4 + ["Pending", "Failed"]),
        "ready": st.sampled_from([True, True, True, False]),
    }
)
pods = st.lists(st.tuples(pod_options, st.sampled_from([{}] * 14 + PROTECTING + ALWAYS_PROTECTING)), max_size=30)
budgets = st.dictionaries(st.sampled_from(APPS), st.integers(0, 2))
caps = st.fixed_dictionaries(dict.fromkeys(("perCycle", "perNamespace", "perNode", "perOwner"), st.integers(0, 6)))
documents = st.fixed_dictionaries(
    {
        "rules": st.sampled_from([{"maxDuration": "1h"}, {"maxUnready": "1s"}, {"chaosChance": 0.6}]),
        "order": st.sampled_from(["oldest-first", "youngest-first", "random", "name"]),
        "guards": st.fixed_dictionaries({"caps": caps, "workload": st.booleans()}),
    }
)


def build(drawn, allowed, written):
    cluster = [pod(f"p{index}", **options | extra) for index, (options, extra) in enumerate(drawn)]
    cluster += [budget(app, number, healthy=0) for app, number in allowed.items()]
    return [policy(f"policy-{index}", **document) for index, document in enumerate(written)], cluster


def reported(found):
    return [pod_report(*entry) for entry in ordered_decisions(found)]


@settings(max_examples=150)
@given(pods, budgets, st.lists(documents, min_size=1, max_size=3))
def test_a_plan_holds_no_protected_pod_and_passes_no_cap_or_budget(drawn, allowed, written):
    policies, cluster = build(drawn, allowed, written)
    found = plans(policies, *cluster)
    going = [decision.pod for one in found for decision in one.removals]

    assert len({one.key for one in going}) == len(going)
    for one in going:
        extra = drawn[int(one.name[1:])][1]
        assert not extra or (one.finished and extra in PROTECTING)
    charged = Counter(one.labels["app"] for one in going if one.namespace == "ns" and one.status.phase == "Running")
    assert all(charged[app] <= number for app, number in allowed.items())
    for one, document in zip(found, written, strict=True):
        limits, live = document["guards"]["caps"], [r.pod for r in one.removals if not r.pod.finished]
        groups = {
            "perCycle": ["" for _ in one.removals],
            "perNamespace": [p.namespace for p in live],
            "perNode": [p.spec.node_name for p in live],
            "perOwner": [(p.namespace, p.labels["app"]) for p in live],
        }
        assert all(used <= limits[cap] for cap, keys in groups.items() for used in Counter(keys).values())
    if all(document["guards"]["workload"] for document in written):
        taken = Counter((one.namespace, one.labels["app"]) for one in going if one.ready)
        serving = [one for one in snapshot(*cluster).pods if one.ready and not one.terminating]
        ready = Counter((one.namespace, one.labels.get("app")) for one in serving)
        assert all(number == 1 < ready[workload] for workload, number in taken.items())


@settings(max_examples=100)
@given(pods, budgets, st.lists(documents, min_size=1, max_size=3), st.randoms(use_true_random=False))
def test_a_plan_depends_neither_on_the_order_of_the_list_nor_on_tracing(drawn, allowed, written, random):
    policies, cluster = build(drawn, allowed, written)
    traced = plans(policies, *cluster)
    random.shuffle(cluster)
    untraced = plan_reaping(policies[::-1], PlanInput(NOW, snapshot=snapshot(*cluster)))
    assert reported(untraced) == reported(traced)
    assert [one.counts for one in untraced] == [one.counts for one in traced]
