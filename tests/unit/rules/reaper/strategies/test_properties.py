"""What holds for every strategy on any cluster."""

from collections import Counter
from dataclasses import replace

from hypothesis import given, settings
from hypothesis import strategies as st

from podsteward.rules.reaper.decisions import pod_report
from podsteward.rules.reaper.plan import ordered_decisions, plan_reaping
from podsteward.rules.reaper.state import PlanInput
from tests.support import descheduler as build
from tests.support.pods import NOW, budget, container, plan, removed, snapshot, unguarded
from tests.support.pods import policy as guarded

PLUGINS = {
    "PodLifeTime": {"maxPodLifeTimeSeconds": 3600},
    "RemoveFailedPods": {},
    "RemovePodsHavingTooManyRestarts": {"podRestartThreshold": 2},
    "RemovePodsViolatingNodeTaints": {},
    "RemovePodsViolatingNodeAffinity": {"nodeAffinityType": [build.REQUIRED, build.PREFERRED]},
    "RemovePodsViolatingInterPodAntiAffinity": {},
    "RemovePodsViolatingTopologySpreadConstraint": {},
    "RemoveDuplicates": {},
    "LowNodeUtilization": {"thresholds": {"cpu": 20}, "targetThresholds": {"cpu": 40}},
    "HighNodeUtilization": {"thresholds": {"cpu": 30}},
}
POLICIES = [
    build.descheduler(name, arguments, {"nodeFit": True}, maxNoOfPodsToEvictPerNode=2)
    for name, arguments in PLUGINS.items()
]
WITH_AND_WITHOUT_A_RULE = [
    (unguarded(strategies={name: arguments}), unguarded(strategies={name: arguments}, rules={"maxDuration": "1h"}))
    for name, arguments in PLUGINS.items()
]
NODE_NAMES = "a1", "a2", "b1", "c1"
PLACEMENTS = (
    {},
    build.needs_zone("b"),
    build.likes_zone("c"),
    build.avoids(),
    build.spreads(),
    build.spreads(build.HOST),
)


@st.composite
def clusters(draw):
    rng = draw(st.randoms(use_true_random=True))
    oddities = {}, {}, {}, {"taints": [build.taint()]}, {"unschedulable": True}, {"ready": False}
    nodes = [build.node(name, **(rng.choice(oddities) if name > "a2" else {})) for name in NODE_NAMES]
    pods = [
        build.pod(
            f"p{number}",
            rng.choice([*NODE_NAMES, "a1", "a1", ""]),
            rng.choice(["0", "1", "2"]),
            age=rng.choice(["5m", "2h"]),
            owner=rng.choice(["web", "web", "web", "db", None]),
            phase=rng.choice(["Running"] * 5 + ["Failed"]),
            status={"containerStatuses": [container(restarts=rng.randrange(3))]},
            **rng.choice(PLACEMENTS),
        )
        for number in range(rng.randrange(5, 25))
    ]
    return [*nodes, *pods]


def report(policy, objects):
    return [pod_report(*entry) for entry in ordered_decisions([plan(policy, *objects)], spared=True)]


@settings(max_examples=25)
@given(clusters(), st.randoms(use_true_random=True))
def test_victims_and_reasons_do_not_depend_on_the_order_of_the_snapshot(objects, rng):
    objects = [*objects, budget(allowed=3)]
    for policy in POLICIES:
        assert report(policy, rng.sample(objects, len(objects))) == report(policy, objects)


@settings(max_examples=25)
@given(clusters())
def test_every_pod_is_explained_and_explaining_changes_no_victim(objects):
    shared = PlanInput(NOW, snapshot=(view := snapshot(*objects)))  # so that one strategy's indexes meet the next
    for policy in POLICIES:
        traced = plan(policy, *objects)
        assert traced.decisions.keys() == {pod.key for pod in view.pods}
        assert removed(plan_reaping([policy], shared)[0]) == removed(traced)
        assert all(decision.pod.controller for decision in traced.removals)
        assert set(Counter(decision.pod.spec.node_name for decision in traced.removals).values()) <= {1, 2}


@settings(max_examples=25)
@given(clusters())
def test_a_rule_never_widens_a_strategy(objects):
    for alone, with_rule in WITH_AND_WITHOUT_A_RULE:
        assert set(removed(plan(with_rule, *objects))) <= set(removed(plan(replace(alone, moves=None), *objects)))


@settings(max_examples=60)
@given(clusters(), st.randoms(use_true_random=True))
def test_checking_destinations_flags_no_further_pod_and_every_move_fits(objects, rng):
    strategies = dict(rng.sample(sorted(PLUGINS.items()), rng.randint(1, 6)))
    options = {"protections": {"nodeFit": rng.random() < 0.3}, "moves": {"nodeAutoscaler": rng.random() < 0.2}}
    ours = rng.choice([unguarded, guarded])(strategies=strategies, **options)
    objects = [*objects, budget(allowed=rng.randrange(5))]

    result = plan(ours, *objects)

    if not options["moves"]["nodeAutoscaler"]:
        assert result.flagged <= plan(replace(ours, moves=None), *objects).flagged
    assert result.decisions.keys() == {pod.key for pod in snapshot(*objects).pods}
    assert removed(plan_reaping([ours], PlanInput(NOW, snapshot=snapshot(*objects)))[0]) == removed(result)
    assert report(ours, rng.sample(objects, len(objects))) == report(ours, objects)
    arrivals = [(one.pod, one.deciding.destination) for one in result.removals if one.deciding.destination]
    residents = [(pod, pod.spec.node_name) for pod in snapshot(*objects).pods if not pod.finished]
    for pod, name in arrivals:
        node = next(one for one in objects if one["kind"] == "Node" and one["metadata"]["name"] == name)
        beside = [other for other, on in residents + arrivals if on == name]
        assert name != pod.spec.node_name
        assert (node["spec"], node["status"]["conditions"][0]["status"]) == ({}, "True")
        assert cpu(pod) == 0 or sum(map(cpu, beside)) <= 10
        assert not avoids_web(pod) or all(other is pod or other.labels.get("app") != "web" for other in beside)
        assert pod.labels["app"] != "web" or all(other is pod or not avoids_web(other) for other in beside)


def cpu(pod):
    return int(pod.spec.containers[0].resources.requests["cpu"])


def avoids_web(pod):
    return pod.spec.affinity and pod.spec.affinity.pod_anti_affinity


@settings(max_examples=40)
@given(st.lists(st.integers(0, 9), min_size=2, max_size=5), st.integers(1, 3))
def test_spread_evicts_nothing_within_the_skew_and_never_from_the_emptiest_zone(sizes, max_skew):
    zones = dict(zip("abcde", sizes, strict=False))
    pods = [p for zone, size in zones.items() for p in build.replicas(zone, size, **build.spreads(maxSkew=max_skew))]
    policy = build.descheduler("RemovePodsViolatingTopologySpreadConstraint")

    victims = removed(plan(policy, *pods, *map(build.node, zones)))

    assert bool(victims) == (max(sizes) - min(sizes) > max_skew)
    assert all(zones[name[0]] > sum(sizes) / len(sizes) for name in victims)
