import pytest

from podsteward.rules.reaper.protections import EVICT_ANNOTATION
from tests.support.descheduler import avoids, descheduler, node, pod, replicas, rows, said, taint
from tests.support.pods import codes, env_policy, explained, plan, plans, removed, unguarded

FITTING = descheduler(evictor={"nodeFit": True})
TEN_PODS_AND_ONE_SLOT = *replicas("a1", 10, "8"), node("a1", "80"), node("b1", "8")


def promising(name="test", **document):
    return unguarded(name, rules={"maxDuration": "1h"}, protections={"nodeFit": True}, **document)


@pytest.mark.parametrize(
    ("parts", "others", "cause"),
    rows(
        cordoned=({}, [node("b1", unschedulable=True)], "b1 is cordoned"),
        selector=({"nodeSelector": {"zone": "a"}}, [node("b1")], "b1 does not match zone=a"),
        taint=({}, [node("b1", taints=[taint(effect="NoExecute")])], "b1 has the taint dedicated:NoExecute"),
        anti_affinity=(avoids(), [node("b1"), pod("q", "b1", age="1s")], "b1 runs ns/q"),
        cpu=({"cpu": "2"}, [node("b1"), pod("q", "b1", "8500m", age="1s")], "b1 has 1500m cpu free, and it needs 2"),
        leases=({}, [node("b1", room={"pods": "0"})], "b1 has 0 pods free, and it needs 1"),
        annotated=({"annotations": {EVICT_ANNOTATION: "true"}}, [node("b1", unschedulable=True)], "b1 is cordoned"),
    ),
)
def test_a_pod_that_fits_no_other_node_is_protected(parts, others, cause):
    result = plan(FITTING, pod("p", **parts), node("a1"), *others)
    assert codes(result.decisions["ns/p"]) == ["pod-lifetime", "node-fit"]
    assert cause in said(result, "p")


def test_finished_pods_take_no_room():
    done = pod("done", "b1", "10", phase="Succeeded", age="1s")
    assert removed(plan(FITTING, pod("p", cpu="10"), done, node("a1"), node("b1"))) == ["p"]


@pytest.mark.parametrize(("selector", "expected"), [("zone=b", ["p"]), ("zone=a", [])])
def test_only_the_evictors_own_node_selector_narrows_the_search(selector, expected):
    policy = descheduler(evictor={"nodeFit": True, "nodeSelector": selector}, nodeSelector="zone=a")
    assert removed(plan(policy, pod("p", cpu="5"), node("a1"), node("a2", "1"), node("b1"))) == expected


def test_a_descheduler_policy_gives_one_slot_to_every_pod():
    assert len(removed(plan(FITTING, *TEN_PODS_AND_ONE_SLOT))) == 10


@pytest.mark.parametrize("policy", [promising(), env_policy(MAX_DURATION="1h", PROTECTIONS="node-fit")])
def test_our_own_policies_subtract_the_room_promised_to_earlier_victims(policy):
    result = plan(policy, *TEN_PODS_AND_ONE_SLOT)
    assert removed(result) == ["a1-0"]
    assert "b1 has 0 cpu free, and it needs 8, after the room promised to 1 earlier victim" in said(result, "a1-1")


@pytest.mark.parametrize(("dry_run", "expected"), [(False, []), (True, ["q"])])
def test_room_is_promised_across_policies_but_not_by_a_dry_run(dry_run, expected):
    first = unguarded("first", rules={"maxDuration": "1d"}, dryRun=dry_run)
    second = promising("second", scope={"labels": "app=other"})
    pods = pod("p", cpu="8", age="2d"), pod("q", cpu="8", owner="other")
    assert list(map(removed, plans([first, second], *pods, node("a1", "16"), node("b1")))) == [["p"], expected]


def test_pods_with_anti_affinity_are_not_nominated_to_one_node():
    assert removed(plan(promising(), *replicas("a1", 2, **avoids()), node("a1"), node("b1"))) == ["a1-0"]


def test_explain_names_every_node_where_a_plan_names_a_few():
    objects = pod("p", cpu="5"), node("a1"), *(node(f"b{number}", "1") for number in range(9))
    explanation = explained(FITTING, *objects)

    assert explanation["summary"].count("has 1 cpu free") == 9
    assert "shows 3 more nodes" in said(plan(FITTING, *objects), "p")
