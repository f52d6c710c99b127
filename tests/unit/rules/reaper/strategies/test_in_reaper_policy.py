"""Strategies in a ReaperPolicy."""

import pytest

from podsteward.model.errors import BadInput
from tests.support.descheduler import node, pod, replicas, rows, said, taint
from tests.support.pods import codes, holds, plan, policy, removed, unguarded

TAINTS = {"RemovePodsViolatingNodeTaints": {}}
LOW = {"LowNodeUtilization": {"thresholds": {"cpu": 20}, "targetThresholds": {"cpu": 50}}}


def test_a_pod_must_be_flagged_by_the_rules_and_proposed_by_a_strategy():
    pods = pod("both"), pod("young", age="5m"), pod("untainted", "b1")
    nodes = node("a1", taints=[taint()]), node("b1")
    result = plan(unguarded(strategies=TAINTS, rules={"maxDuration": "1h"}), *pods, *nodes)

    assert removed(result) == ["both"]
    assert codes(result.decisions["ns/both"]) == ["node-taints", "max-duration"]


def test_no_other_pod_goes_in_place_of_one_that_a_rule_spares():
    objects = pod("p", cpu="4", age="5m"), pod("q", cpu="4"), node("a1"), node("b1")
    assert removed(plan(unguarded(strategies=LOW), *objects)) == ["p"]
    assert removed(plan(unguarded(strategies=LOW, rules={"maxDuration": "1h"}), *objects)) == []


def test_the_guards_are_on_and_pods_tried_in_passing_are_no_mass_match():
    result = plan(policy(strategies=LOW), *replicas("a1", 20, "450m"), node("a1"), node("b1"))
    assert removed(result) == ["a1-0"]
    assert holds(result)["a1-1"] == ["workload"]


def test_nodes_outside_the_scope_are_no_destination():
    objects = *replicas("a1", 8, "1"), node("a1"), node("b1")
    result = plan(unguarded(strategies=LOW, scope={"nodes": {"labels": "zone=a"}}), *objects)
    assert removed(result) == []
    assert "no schedulable node is under-used" in said(result, "a1-0")


@pytest.mark.parametrize(
    ("document", "message"),
    rows(
        neither=({}, "has no rule"),
        empty=({"strategies": {}, "rules": {"maxDuration": "1h"}}, "strategies: is empty"),
        misspelt=({"strategies": {"RemoveDuplicate": {}}}, "did you mean RemoveDuplicates?"),
        a_switch=({"strategies": {"RemoveDuplicates": False}}, "write {} for its defaults"),
        own_scope=({"strategies": {"RemoveDuplicates": {"namespaces": {}}}}, "use scope.namespaces"),
    ),
)
def test_refusals(document, message):
    with pytest.raises(BadInput) as refusal:
        policy(**document)
    assert message in str(refusal.value)
