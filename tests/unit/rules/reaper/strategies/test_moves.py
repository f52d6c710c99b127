"""In a ReaperPolicy, a strategy moves a pod only to a place that mends the fault."""

from collections import Counter

import pytest

from podsteward.model.errors import BadInput
from podsteward.model.snapshot import Reach
from podsteward.rules.reaper.decisions import pod_report
from podsteward.rules.reaper.revalidate import for_revalidation
from tests.support.descheduler import (
    HOST,
    PREFERRED,
    REQUIRED,
    ZONE,
    avoids,
    descheduler,
    host_port,
    likes_zone,
    needs_zone,
    node,
    pod,
    replicas,
    rows,
    said,
    spreads,
    taint,
)
from tests.support.pods import ago, budget, codes, explained, holds, plan, plans, policy, removed, unguarded

TAINTS = {"RemovePodsViolatingNodeTaints": {}}
SOFT_TAINTS = {"RemovePodsViolatingNodeTaints": {"includePreferNoSchedule": True}}
NODE_AFFINITY = {"RemovePodsViolatingNodeAffinity": {"nodeAffinityType": [REQUIRED, PREFERRED]}}
ANTI_AFFINITY = {"RemovePodsViolatingInterPodAntiAffinity": {}}
SPREAD = {"RemovePodsViolatingTopologySpreadConstraint": {}}
DUPLICATES = {"RemoveDuplicates": {}}
LOW = {"LowNodeUtilization": {"thresholds": {"cpu": 20}, "targetThresholds": {"cpu": 50}}}
HIGH = {"HighNodeUtilization": {"thresholds": {"cpu": 20}}}
TAINTED = node("a1", taints=[taint()])
SOFT = [taint(effect="PreferNoSchedule")]
FARGATE = {"eks.amazonaws.com/compute-type": "fargate"}
CLAIM = {"name": "data", "persistentVolumeClaim": {"claimName": "data"}}
AUTOSCALER = {"nodeAutoscaler": True}


def ballast(on, cpu, **parts):
    return pod(f"ballast-{on}", on, cpu, owner=None, **parts)


def nodes(names):
    return [node(name) for name in names.split()]


def moves(result):
    return {one.pod.name: pod_report("", one).get("destination") for one in result.removals}


def by_descheduler(strategies, *objects):
    ((plugin, arguments),) = strategies.items()
    return removed(plan(descheduler(plugin, arguments), *objects))


@pytest.mark.parametrize(
    ("strategies", "objects", "obstacle", "why"),
    rows(
        taint=(TAINTS, [pod("p", cpu="2"), TAINTED, node("b1")], ballast("b1", "9"), "would stay Pending"),
        host_port=(TAINTS, [pod("p", **host_port()), TAINTED, node("b1")], ballast("b1", "0", **host_port()), "port"),
        soft_taint=(SOFT_TAINTS, [pod("p"), node("a1", taints=SOFT), node("b1")], node("b1", taints=SOFT), "the taint"),
        required=(
            NODE_AFFINITY,
            [pod("p", **needs_zone("b")), *nodes("a1 b1")],
            ballast("b1", "0", **avoids()),
            "whose anti-affinity",
        ),
        preferred=(
            NODE_AFFINITY,
            [pod("p", cpu="2", **likes_zone("b")), *nodes("a1 b1 c1")],
            ballast("b1", "9"),
            "c1 scores no more",
        ),
        anti_affinity=(
            ANTI_AFFINITY,
            [pod("p", **avoids(key=ZONE)), pod("q"), *nodes("a1 a2 b1")],
            node("b1", unschedulable=True),
            "a2 shares zone=a",
        ),
        spread=(
            SPREAD,
            [pod(name, **spreads(), **host_port(hostPort=n)) for n, name in enumerate("pq", 80)] + nodes("a1 b1"),
            ballast("b1", "0", **host_port()),
            "host port",
        ),
        duplicates=(
            DUPLICATES,
            [pod("p", cpu="1"), pod("q", cpu="1"), pod("r", "c1", "1"), *nodes("a1 b1 c1")],
            ballast("b1", "10"),
            "c1 runs 1 replica already",
        ),
        duplicates_that_the_scheduler_puts_back=(
            DUPLICATES,
            [*(pod(name, cpu="1", **spreads(maxSkew=9)) for name in "pq"), *nodes("a1 b1")],
            ballast("b1", "6"),
            "would go back to a1, and not to a node that mends this: b1 scores lower with kube-scheduler",
        ),
        low=(
            LOW,
            [pod("p", cpu="4"), ballast("a1", "4"), *nodes("a1 b1")],
            ballast("b1", "2"),
            "b1 would go over its target for cpu",
        ),
        high=(
            HIGH,
            [pod("p", cpu="2"), ballast("b1", "5"), *nodes("a1 b1")],
            pod("more", "b1", "4", owner=None),
            "b1 has 1 cpu free",
        ),
    ),
)
def test_a_pod_goes_only_while_it_has_a_place_and_explain_says_why_not(strategies, objects, obstacle, why):
    result = plan(unguarded(strategies=strategies), *objects)
    assert moves(result) == {"p": "b1"}
    assert said(result, "p").count("; its replacement is expected on b1") == 1

    objects = [*(one for one in objects if one["metadata"]["name"] != obstacle["metadata"]["name"]), obstacle]
    assert by_descheduler(strategies, *objects) == ["p"]
    assert removed(plan(unguarded(strategies=strategies), *objects)) == []
    explanation = explained(unguarded(strategies=strategies), *objects)
    assert explanation["verdict"] == "spared"
    assert why in next(rule["message"] for rule in explanation["rules"] if rule["code"] == "no-destination")


def test_earlier_moves_take_their_room_whichever_policy_makes_them():
    objects = *replicas("a1", 3, "4"), TAINTED, node("b1")
    assert moves(plan(unguarded(strategies=TAINTS), *objects)) == {"a1-0": "b1", "a1-1": "b1"}

    first = descheduler("RemovePodsViolatingNodeTaints", {}, maxNoOfPodsToEvictTotal=1)
    assert list(map(removed, plans([first, unguarded("second", strategies=TAINTS)], *objects))) == [["a1-0"], ["a1-1"]]


def test_a_pod_that_a_pdb_holds_takes_no_room():
    objects = pod("p", cpu="8"), pod("q", cpu="8", owner="db"), budget(allowed=0), TAINTED, node("b1")
    result = plan(unguarded(strategies=TAINTS), *objects)
    assert (holds(result), moves(result)) == ({"p": ["pdb"]}, {"q": "b1"})


def test_a_later_strategy_counts_the_moves_of_an_earlier_one():
    objects = *replicas("a1", 4, "2", **spreads()), *nodes("a1 b1")
    assert len(removed(plan(unguarded(strategies=SPREAD | DUPLICATES | LOW), *objects))) == 2


def test_one_set_of_moves_serves_both_constraints_even_when_a_guard_holds_most_of_it():
    both = {"topologySpreadConstraints": [*spreads().popitem()[1], *spreads(HOST).popitem()[1]]}
    sizes = dict(
        zip(
            [zone + n for zone in "abcd" for n in "1234"], [6, 6, 5, 4, 6, 5, 5, 5, 0, 0, 0, 0, 6, 6, 5, 5], strict=True
        )
    )
    objects = *(one for name, size in sizes.items() for one in replicas(name, size, **both)), *map(node, sizes)

    result = plan(unguarded(strategies=SPREAD), *objects)

    assert len(by_descheduler(SPREAD, *objects)) == 26
    after = Counter(sizes) - Counter(name[:2] for name in moves(result)) + Counter(moves(result).values())
    assert (len(moves(result)), set(after.values())) == (16, {4})
    guarded = plan(policy(strategies=SPREAD), *objects)
    assert (len(removed(guarded)), len(holds(guarded))) == (1, 15)


def test_a_pod_without_the_constraint_never_goes_and_another_takes_its_place_only_if_asked():
    jobs = (pod(name, owner="Job/j", labels={"app": "web"}) for name in ("job0", "job1"))
    objects = *jobs, pod("p", **spreads()), pod("q", "b1", **spreads()), *nodes("a1 b1")
    assert by_descheduler(SPREAD, *objects) == ["job0"]

    result = plan(unguarded(strategies=SPREAD), *objects)

    assert removed(result) == []
    assert "no constraint of its own" in said(result, "job0")
    assert "moves.substitute" in said(result, "p")
    assert moves(plan(unguarded(strategies=SPREAD, moves={"substitute": True}), *objects)) == {"p": "b1"}


def test_spread_counts_protected_pods_as_the_scheduler_does():
    bare = replicas("b1", 2, owner=None, labels={"app": "web"})
    objects = *replicas("a1", 2, **spreads()), *bare, *nodes("a1 b1")
    assert by_descheduler(SPREAD, *objects) == ["a1-0"]
    assert removed(plan(unguarded(strategies=SPREAD), *objects)) == []


@pytest.mark.parametrize(
    ("strategies", "objects"),
    rows(
        low=(LOW, [pod("p", cpu="3", **needs_zone("a")), pod("q", cpu="3"), *nodes("a1 b1")]),
        anti_affinity=(
            ANTI_AFFINITY,
            [pod("p", cpu="9", **avoids()), pod("q", cpu="1", **avoids()), ballast("b1", "2"), *nodes("a1 b1")],
        ),
    ),
)
def test_no_pod_that_was_spared_goes_in_place_of_one_without_a_destination_unless_asked(strategies, objects):
    assert by_descheduler(strategies, *objects) == ["p"]
    assert plan(unguarded(strategies=strategies), *objects).flagged == set()
    assert removed(plan(unguarded(strategies=strategies, moves={"substitute": True}), *objects)) == ["q"]


@pytest.mark.parametrize(
    ("strategies", "objects", "by_us"),
    rows(
        frees_no_cpu=(LOW, [pod("idle"), *replicas("a1", 2, "3"), *nodes("a1 b1")], ["a1-0"]),
        load_that_is_terminating=(
            LOW,
            [pod("p", cpu="3"), pod("q", cpu="3", deletionTimestamp=ago("1s")), *nodes("a1 b1")],
            [],
        ),
        conflict_that_is_terminating=(
            ANTI_AFFINITY,
            [pod("p", **avoids()), pod("q", deletionTimestamp=ago("1s")), *nodes("a1 b1")],
            [],
        ),
        fargate_is_full=(LOW, [pod("p", "f1", "4"), node("f1", "5", labels=FARGATE), node("b1")], []),
        fargate_is_empty=(HIGH, [pod("p", "f1", "1"), ballast("b1", "5"), node("f1", labels=FARGATE), node("b1")], []),
        fargate_is_no_destination=(LOW, [*replicas("a1", 2, "3"), node("a1"), node("f1", labels=FARGATE)], []),
        fargates_taint=(TAINTS, [pod("p", "f1"), node("f1", labels=FARGATE, taints=[taint()]), node("b1")], []),
    ),
)
def test_evictions_of_the_descheduler_that_cannot_help(strategies, objects, by_us):
    assert removed(plan(unguarded(strategies=strategies), *objects)) == by_us
    assert len(by_descheduler(strategies, *objects)) == len(by_us) + 1


@pytest.mark.parametrize(
    ("strategies", "objects", "why"),
    rows(
        all_nodes_are_full=(TAINTS, [pod("p", cpu="2"), ballast("b1", "9"), TAINTED, node("b1")], "on a new node"),
        no_node_of_that_kind_yet=(NODE_AFFINITY, [pod("p", **needs_zone("c")), *nodes("a1 b1")], "on a new node"),
        the_empty_zone_is_full=(
            {"RemovePodsViolatingTopologySpreadConstraint": {}},
            [*(pod(name, cpu="1", **spreads()) for name in "pq"), ballast("b1", "10"), *nodes("a1 b1")],
            "on a new node",
        ),
        one_to_a_node=(
            ANTI_AFFINITY,
            [pod("p", **avoids()), pod("q"), pod("r", "b1"), *nodes("a1 b1")],
            "on a new node",
        ),
        one_to_a_zone=(
            ANTI_AFFINITY,
            [pod("p", **avoids(key=ZONE)), pod("q"), pod("r", "b1"), *nodes("a1 b1")],
            "would stay Pending, even with a new node",
        ),
        pinned_to_its_node=(
            TAINTS,
            [pod("p", nodeSelector={"kubernetes.io/hostname": "a1"}), TAINTED],
            "even with a new",
        ),
        no_node_is_that_large=(TAINTS, [pod("p", cpu="9"), TAINTED, node("b1", "4")], "even with a new node"),
        its_volume_is_elsewhere=(
            NODE_AFFINITY,
            [pod("p", volumes=[CLAIM], **needs_zone("c")), node("a1", labels={"topology.kubernetes.io/zone": "a"})],
            "even with a new node",
        ),
        it_would_not_be_pending=(
            DUPLICATES,
            [pod("p", cpu="1"), pod("q", cpu="1"), ballast("b1", "10"), *nodes("a1 b1")],
            "so no node would be added",
        ),
    ),
)
def test_a_node_autoscaler_makes_a_place_only_for_a_pod_that_would_be_pending(strategies, objects, why):
    assert removed(plan(unguarded(strategies=strategies), *objects)) == []

    result = plan(unguarded(strategies=strategies, moves=AUTOSCALER), *objects)

    assert why in said(result, "p")
    assert moves(result) == ({"p": None} if "on a new node" in why else {})


def test_pods_without_a_destination_still_count_towards_a_mass_match():
    pods = [pod(f"p{number}", cpu="1", owner=f"app{number % 10}") for number in range(30)]
    result = plan(policy(strategies=TAINTS), *pods, TAINTED, node("b1", "3"))
    assert (removed(result), [alert.code for alert in result.alerts]) == ([], ["mass-match"])
    assert plan(policy(strategies=TAINTS), *pods, TAINTED).alerts == []


def test_a_pod_waits_if_its_replacement_could_take_the_only_place_of_an_earlier_one():
    objects = pod("p", cpu="8"), pod("q", cpu="2", owner="db"), TAINTED, node("b1", "9"), node("c1", "3")
    result = plan(unguarded(strategies=TAINTS), *objects)
    assert moves(result) == {"p": "b1"}
    assert "the only place for that of ns/p" in said(result, "q")
    assert len(removed(plan(unguarded(strategies=TAINTS), *objects, node("d1", "8")))) == 2


def test_replicas_of_one_size_can_take_each_others_places():
    objects = *replicas("a1", 3, "8"), TAINTED, *nodes("b1 c1")
    assert moves(plan(unguarded(strategies=TAINTS), *objects)) == {"a1-0": "b1", "a1-1": "c1"}


def test_room_that_a_preempting_pod_waits_for_is_taken():
    waiting = pod("vip", "", "6", phase="Pending", status={"nominatedNodeName": "b1"})
    assert removed(plan(unguarded(strategies=TAINTS), pod("p", cpu="6"), waiting, TAINTED, node("b1"))) == []


BESIDE_CACHE = {"podAffinityTerm": {"topologyKey": HOST, "labelSelector": {"matchLabels": {"app": "cache"}}}}
ON_A2 = {"preference": {"matchExpressions": [{"key": HOST, "operator": "In", "values": ["a2"]}]}}


@pytest.mark.parametrize(("kind", "term"), [("podAffinity", BESIDE_CACHE), ("nodeAffinity", ON_A2)])
def test_a_full_node_that_a_pod_is_drawn_to_is_scored_beside_many_empty_ones(kind, term):
    drawn = {"affinity": {kind: {PREFERRED: [{"weight": 100} | term]}}}
    full = pod("p", cpu="2", **drawn), ballast("a1", "6"), ballast("a2", "6", labels={"app": "cache"}), *nodes("a1 a2")
    result = plan(unguarded(strategies=LOW), *full, *(node(f"b{number}") for number in range(30)))
    assert "would go to a2" in said(result, "p")


def test_duplicates_are_evened_out_though_most_nodes_can_take_none():
    cordoned = (node(f"c{number}", unschedulable=True) for number in range(6))
    objects = *replicas("a1", 7), *replicas("b1", 1), *nodes("a1 b1"), *cordoned
    assert list(moves(plan(unguarded(strategies=DUPLICATES), *objects)).values()) == ["b1"] * 3


def test_a_node_without_the_label_attracts_no_pod_with_a_soft_constraint():
    soft, unlabelled = spreads(whenUnsatisfiable="ScheduleAnyway"), node("x1")
    del unlabelled["metadata"]["labels"][ZONE]
    ours = unguarded(strategies={"RemovePodsViolatingTopologySpreadConstraint": {"constraints": ["ScheduleAnyway"]}})
    objects = *replicas("a1", 5, **soft), *replicas("b1", 1, **soft), *nodes("a1 b1"), unlabelled
    assert list(moves(plan(ours, *objects)).values()) == ["b1"] * 2


def test_one_odd_pod_stops_no_other_move():
    many = {"topologySpreadConstraints": spreads().popitem()[1] * 51}
    unknown = avoids(namespaceSelector={"matchLabels": {"team": "none"}})
    objects = pod("odd", owner="odd", **many), pod("tenant", "b1", namespace="other", **unknown), pod("p")
    result = plan(unguarded(strategies=TAINTS), *objects, TAINTED, node("b1"))
    assert removed(result) == ["p"]
    assert "too many to judge" in said(result, "odd")


def test_a_daemon_goes_from_a_node_on_which_it_will_not_be_replaced():
    ours = unguarded(strategies=SOFT_TAINTS, protections={"daemonset": False})
    assert moves(plan(ours, pod("p", owner="DaemonSet/d"), TAINTED)) == {"p": None}
    result = plan(ours, pod("p", owner="DaemonSet/d"), node("a1", taints=SOFT), node("b1"))
    assert codes(result.decisions["ns/p"]) == ["node-taints", "no-destination"]


def test_a_protected_pod_is_called_protected_whether_or_not_it_has_a_place():
    result = plan(unguarded(strategies=TAINTS), pod("p", owner=None), TAINTED)
    assert result.decisions["ns/p"].verdict == "protected"


def test_strategies_that_do_not_move_pods_need_no_place():
    lifetime = unguarded(strategies={"PodLifeTime": {"maxPodLifeTimeSeconds": 60}} | TAINTS)
    assert moves(plan(lifetime, pod("p"), TAINTED)) == {"p": None}


def test_destinations_need_all_pods_but_neither_the_executor_nor_a_namespaced_stack_is_stopped_by_that():
    ours = unguarded(strategies=TAINTS)
    assert (ours.reach, for_revalidation(ours).reach) == (Reach.CLUSTER, Reach.POD)
    assert ours.why_not_granted(("ns",)) is None


def test_moves_without_a_strategy_that_moves_pods_gets_a_warning():
    (warning,) = policy(rules={"maxDuration": "1h"}, moves=AUTOSCALER).warnings
    assert "moves: has no effect" in warning
    assert policy(strategies=TAINTS, moves=AUTOSCALER).warnings == ()
    with pytest.raises(BadInput, match="did you mean nodeAutoscaler"):
        policy(strategies=TAINTS, moves={"autoscaler": True})
