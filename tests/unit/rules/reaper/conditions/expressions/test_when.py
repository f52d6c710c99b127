"""`rules.when` as a rule among the others: its variables, its failures and its explanation."""

import json
from dataclasses import replace

import pytest

from podsteward.model.kinds import owner_kind
from podsteward.model.snapshot import Lookup, ObjectRef
from podsteward.rules.reaper.plan import plan_reaping
from podsteward.rules.reaper.state import PlanInput
from tests.support.expressions import POD
from tests.support.pods import (
    NOW,
    ago,
    codes,
    decision,
    explained,
    plan,
    plans,
    pod,
    policy,
    removed,
    snapshot_for,
    text,
    unguarded,
)

IS_RED = "object.metadata.labels.team == 'red'"


def when(expression, **others):
    return unguarded(rules={"when": expression} | others)


def named(kind, name, namespace="ns", **parts):
    return {"kind": kind, "metadata": {"name": name, "namespace": namespace} | parts.pop("metadata", {})} | parts


def test_it_is_combined_with_other_rules_and_bound_by_protections_and_guards():
    red = {"labels": {"team": "red"}}
    cluster = [pod("a", **red), pod("b", **red), pod("young", age="1m", **red), pod("bare", owner=None, **red)]
    found = plan(policy(rules={"when": IS_RED, "maxDuration": "1h"}), *cluster, pod("blue", labels={"team": "blue"}))
    assert {one.pod.name: (one.verdict, codes(one)[-1]) for one in found.decisions.values()} == {
        "a": ("remove", "when"),
        "b": ("held", "workload"),
        "young": ("spared", "when"),
        "bare": ("protected", "no-owner"),
        "blue": ("spared", "when"),
    }


def test_it_narrows_a_strategy():
    narrowed = unguarded(strategies={"PodLifeTime": {"maxPodLifeTimeSeconds": 60}}, rules={"when": IS_RED})
    node = named("Node", "n", "")
    cluster = [pod(team, labels={"team": team}, nodeName="n") for team in ("red", "blue")]
    assert removed(plan(narrowed, node, *cluster, pod("none", nodeName="n"))) == ["red"]


@pytest.mark.parametrize(
    ("expressions", "verdict", "message"),
    [
        (["true", {"expression": "1 < 2", "message": "it adds up"}], "remove", "true is true; it adds up (rules.when)"),
        (["true", "1 > 2"], "spared", "1 > 2 is false (rules.when[1])"),
        ([IS_RED, "false"], "spared", "false is false (rules.when[1])"),
        (["true", IS_RED], "spared", "the expression fails: there is no key"),
    ],
)
def test_every_expression_of_a_list_must_hold(expressions, verdict, message):
    found = decision(when(expressions), pod())
    assert found.verdict == verdict
    assert text(found).startswith(message)


def test_the_namespace_and_the_node():
    others = [
        named("Namespace", "ns", "", status={"phase": "Active"}),
        named("Node", "old", "", status={"nodeInfo": {"kubeletVersion": "v1.29.0"}}),
        named("Node", "new", "", status={"nodeInfo": {"kubeletVersion": "v1.34.0"}}),
    ]
    cluster = [pod(name, nodeName=name) for name in ("old", "new", "unlisted")] + [pod("waiting", nodeName="")]
    on_old = "namespaceObject.status.phase == 'Active' && node != null && node.status.nodeInfo.kubeletVersion < 'v1.30'"
    assert removed(plan(when(on_old), *cluster, *others)) == ["old"]
    without_node = plan(when("node == null"), *cluster, *others)
    assert removed(without_node) == ["waiting"]
    assert "the Node unlisted was not found" in text(without_node.decisions["ns/unlisted"])


def test_an_owner_is_null_only_if_there_is_none_or_it_is_known_to_be_gone():
    cluster = [pod(name, owner=f"Job/{name}") for name in ("there", "gone", "replaced")]
    cluster += [pod("bare", owner=None), pod("unsaved", owner="Workflow/w")]
    jobs = [named("Job", "there", metadata={"uid": "there"}), named("Job", "replaced", metadata={"uid": "later"})]
    found = plan(unguarded(rules={"when": "owner == null"}, protections={"noOwner": False}), *cluster, *jobs)
    assert removed(found) == ["bare", "gone", "replaced"]
    assert "the Workflow w, could not be read" in text(found.decisions["ns/unsaved"])


def test_a_kind_of_the_same_name_in_another_group_says_nothing_of_an_owner():
    foreign = pod(owner="Job/train")
    foreign["metadata"]["ownerReferences"][0]["apiVersion"] = "batch.volcano.sh/v1alpha1"
    assert decision(when("owner == null"), foreign, named("Job", "other", apiVersion="batch/v1")).verdict == "spared"


def test_a_live_plan_asks_only_for_the_owners_that_can_change_a_verdict():
    checking = when(f"{IS_RED} && owner == null", maxDuration="1h")
    cluster = [pod(team, owner=f"Job/{team}", labels={"team": team}) for team in ("red", "blue")]
    cluster.append(pod("young", age="1m", owner="Job/young", labels={"team": "red"}))
    view, ref = replace(snapshot_for([checking], cluster), live=True), ObjectRef(owner_kind("", "Job"), "red", "ns")

    def planned(lookups):
        return plan_reaping([checking], PlanInput(NOW, snapshot=replace(view, lookups=lookups), trace_all=True))[0]

    assert (planned({}).unread, planned({}).removals, planned({}).alerts) == ([ref], [], [])
    assert removed(planned({ref: Lookup()})) == ["red"]
    denied = planned({ref: Lookup(error="it is forbidden")})
    assert (denied.unread, denied.removals) == ([], [])
    assert "it is forbidden" in denied.decisions["ns/red"].unreadable[0]


USES = {
    "volume": {"volumes": [{"name": "a", "configMap": {"name": "settings"}}]},
    "projected": {"volumes": [{"name": "a", "projected": {"sources": [{"configMap": {"name": "settings"}}]}}]},
    "env-from": {"containers": [{"envFrom": [{"configMapRef": {"name": "settings"}}]}]},
    "init-env": {"initContainers": [{"env": [{"valueFrom": {"configMapKeyRef": {"name": "settings", "key": "k"}}}]}]},
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize(
    ("writers", "changed"),
    [
        ([], "9h"),
        ([("5h", "f:data"), ("3h", "f:binaryData")], "3h"),
        ([("5h", "f:data"), ("1h", "f:metadata")], "5h"),
    ],
)
def test_a_config_map_changed_when_a_writer_of_its_data_last_wrote(use, writers, changed):
    managed = [{"time": ago(age), "fieldsV1": {part: {"f:key": {}}}} for age, part in writers]
    metadata = {"creationTimestamp": ago("9h"), "managedFields": managed}
    maps = [named("ConfigMap", "settings", metadata=metadata), named("ConfigMap", "unused", metadata=metadata)]
    exactly = f"configMaps == [{{'name': 'settings', 'changedAt': '{ago(changed)}'}}]"
    assert decision(when(exactly), pod(**USES[use]), *maps).verdict == "remove"


@pytest.mark.parametrize(
    ("failing", "sound", "alerts"), [(3, 2, True), (2, 2, False), (1, 0, True), (1, 30, False), (0, 3, False)]
)
@pytest.mark.parametrize("traced", [False, True])
def test_failing_on_most_pods_needs_attention(failing, sound, alerts, traced):
    cluster = [pod(f"f{n}") for n in range(failing)] + [pod(f"s{n}", labels={"team": "blue"}) for n in range(sound)]
    view = snapshot_for([checking := when(IS_RED)], cluster)
    (found,) = plan_reaping([checking], PlanInput(NOW, snapshot=view, trace_all=traced))
    assert [alert.code for alert in found.alerts] == ["expression"] * alerts


def test_a_failure_on_a_pod_that_another_rule_spares_is_no_warning():
    found = plan(when(IS_RED, maxDuration="1d"), *(pod(f"p{n}") for n in range(5)))
    assert found.alerts == []
    assert not any(one.unreadable for one in found.decisions.values())


def test_a_huge_pod_costs_only_its_own_verdict_and_only_where_it_is_read():
    loops = "object.spec.containers.all(c, c.env.all(e, object.metadata.annotations.note.lowerAscii() != e.name))"
    huge = pod("huge", annotations={"note": "x" * 250_000}, containers=[{"env": [{"name": "A"}] * 3000}])
    plain = pod("plain", annotations={"note": "x"}, containers=[{"env": [{"name": "A"}]}])
    other = unguarded("z", rules={"when": "object.metadata.name.split('').exists(letter, letter == 'h')"})
    costly, cheap = plans([when(loops), other], huge, plain)
    assert (removed(costly), removed(cheap)) == (["plain"], ["huge"])
    assert "would cost too much" in text(costly.decisions["ns/huge"])


def test_a_pod_with_many_ordinary_variables_is_judged():
    variables = [{"name": f"SETTING_{number}", "value": "x" * 200} for number in range(300)]
    reads = "object.spec.containers.exists(c, c.env.exists(e, e.name == 'SETTING_299' && e.value != ''))"
    assert decision(when(reads), pod(containers=[{"env": variables}])).verdict == "remove"


def test_text_with_a_nul_spares_only_where_it_is_read():
    subject = pod(annotations={"stage": "dev\0prod"})
    reading, other = (
        when("object.metadata.annotations.stage == 'dev'"),
        unguarded("z", rules={"when": "object.kind != ''"}),
    )
    by_stage, by_kind = plans([reading, other], subject)
    assert (removed(by_stage), removed(by_kind)) == ([], ["p"])
    assert "the character NUL" in text(by_stage.decisions["ns/p"])


def test_explain_shows_each_expression_and_what_it_read():
    expressions = ["object.spec.containers.exists(c, c.?ports.hasValue() && c.image != '')", IS_RED, "node == null"]
    assert [(one["key"], one["result"], one["values"]) for one in explained(when(expressions), POD)["expressions"]] == [
        (
            "rules.when[0]",
            "true",
            [
                'object.spec.containers[0].image = "example.com/web:2.4.1"',
                "object.spec.containers[0].ports[0] is present",
                "object.spec.containers[0].ports[1] is present",
                'object.spec.containers[1].image = "example.com/proxy:1"',
                "object.spec.containers[1].ports is absent",
            ],
        ),
        ("rules.when[1]", "error", ["object.metadata.labels.team is absent"]),
        ("rules.when[2]", "true", ["node = null"]),
    ]


VALUE = "object.spec.containers[0].env[0].value"


@pytest.mark.parametrize(
    "expression",
    [
        f"{VALUE} == 'a'",
        f"object.metadata.labels[{VALUE}] == 'a'",
        f"object.metadata.labels[{VALUE}.upperAscii()] == 'a'",
        f"quantity({VALUE}).isInteger()",
        f"ip({VALUE}).family() == 4",
        f"'a'.matches({VALUE} + '(')",
        "object == {}",
        "object.spec.containers.exists(c, c.env.exists(e, e == {}))",
        "object.metadata.annotations.exists(key, value, value == 'a')",
        "owner.spec == {}",
    ],
)
def test_an_environment_variable_s_value_is_never_shown(expression):
    subject = pod(owner="Job/j", **POD["spec"], annotations={"last-applied": json.dumps(POD)})
    job = named("Job", "j", spec={"template": POD, "worker": {"env": {"A": "hunter2"}, "extraEnv": ["A=hunter2"]}})
    shown = json.dumps(explained(when(expression), subject, job))
    assert "(not shown)" in shown
    assert "hunter2" not in shown.lower()
