"""Reading a DeschedulerPolicy: what is refused, what gets a warning, and its ConfigMap."""

import json
from dataclasses import replace

import pytest

from podsteward.documents.kinds import json_schema, load_files
from podsteward.model.errors import BadInput
from tests.support.cli import podsteward
from tests.support.descheduler import descheduler, document, load, node, pod, profile, rows
from tests.support.pods import CASES, ROOT, budget, codes, plan, removed

AGED = {"PodLifeTime": {"maxPodLifeTimeSeconds": 60}}
LOW = {"thresholds": {"cpu": 20}, "targetThresholds": {"cpu": 50}}
EXAMPLES = sorted((ROOT / "examples" / "descheduler").iterdir())


def top(**keys):
    return document(profile(AGED), **keys)


def evictor(**arguments):
    return document(profile(AGED, arguments))


def plugin(name, **arguments):
    return document(profile({name: arguments}))


def low(**arguments):
    return plugin("LowNodeUtilization", **LOW | arguments)


def points(**plugins):
    return document(profile(AGED) | {"plugins": plugins})


@pytest.mark.parametrize(
    ("data", "message"),
    rows(
        top_level_key=(top(maxNoOfPodsToEvictPerNod=1), "did you mean maxNoOfPodsToEvictPerNode?"),
        profile_key=(document({"plugin": {}}), "profiles[0].plugin: unknown key"),
        point=(points(balanse={}), "did you mean balance?"),
        argument=(plugin("RemoveDuplicates", labelSelector={}), "pluginConfig[0].args.labelSelector: unknown key"),
        old_version=(top(apiVersion="descheduler/v1alpha1"), "`podsteward import -f FILE` turns v1alpha1"),
        plugin_name=(points(balance={"enabled": ["RemoveDuplicate"]}), "did you mean RemoveDuplicates?"),
        wrong_point=(points(balance={"enabled": ["PodLifeTime"]}), "move it to plugins.deschedule.enabled"),
        no_config=(points(balance={"enabled": ["RemoveDuplicates"]}), "has no entry in pluginConfig"),
        no_criterion=(plugin("PodLifeTime"), "would match every pod"),
        state=(plugin("PodLifeTime", states=["Runing"]), "did you mean Running?"),
        empty_condition=(plugin("PodLifeTime", conditions=[{}]), "conditions[0]: is empty"),
        both_lists=(plugin("RemoveFailedPods", namespaces={"include": ["a"], "exclude": ["b"]}), "keep one"),
        a_pattern=(plugin("RemoveFailedPods", namespaces={"exclude": ["kube-*"]}), "is not a valid name"),
        no_threshold=(plugin("RemovePodsHavingTooManyRestarts"), "podRestartThreshold: is required"),
        percentage=(low(thresholds={"cpu": 101}), "from 0 to 100"),
        other_resources=(low(thresholds={"pods": 1}), "give it to both"),
        upside_down=(low(thresholds={"cpu": 60}), "swap them"),
        include=(low(evictableNamespaces={"include": ["a"]}), "takes no include"),
        prometheus=(low(metricsUtilization={"source": "Prometheus"}), "prometheus.query go together"),
        prometheus_provider=(top(metricsProviders=[{"source": "Prometheus"}]), "with its url"),
        no_provider=(low(metricsUtilization={"metricsServer": True}), "needs a provider"),
        two_styles=(evictor(ignorePvcPods=True, podProtections={"extraEnabled": ["PodsWithoutPDB"]}), "does not go"),
        wrong_list=(evictor(podProtections={"defaultDisabled": ["PodsWithPVC"]}), "defaultDisabled[0]: must be"),
        two_thresholds=(evictor(priorityThreshold={"name": "high", "value": 1}), "has both name and value"),
        negative_limit=(top(maxNoOfPodsToEvictTotal=-1), "maxNoOfPodsToEvictTotal: must be"),
        node_selector=(top(nodeSelector="a b"), "is not a label selector"),
        our_key=(top(podsteward={"dryrun": True}), "did you mean dryRun?"),
        another_config_map=({"kind": "ConfigMap", "data": {"a": "b"}}, "holds no documents of kind DeschedulerPolicy"),
    ),
)
def test_refusals(data, message):
    with pytest.raises(BadInput) as refusal:
        load(data)
    assert message in str(refusal.value)


ENABLED = {"enabled": ["PodLifeTime"]}


@pytest.mark.parametrize(
    ("data", "key"),
    rows(
        sort=(points(deschedule=ENABLED, sort={}), "plugins.sort"),
        disabled=(points(deschedule=ENABLED | {"disabled": ["PodLifeTime"]}), "deschedule.disabled"),
        not_enabled=(document(profile(AGED), profile(AGED) | {"plugins": None}), "profiles[1].pluginConfig[0]"),
        events=(top(evictionFailureEventNotification=True), "evictionFailureEventNotification"),
        threshold=(evictor(evictSystemCriticalPods=True, priorityThreshold={"value": 1}), "priorityThreshold"),
        selector=(evictor(nodeSelector="a=b"), "args.nodeSelector"),
        affinity_type=(plugin("RemovePodsViolatingNodeAffinity", nodeAffinityType=["hard"]), "nodeAffinityType[0]"),
        nothing=(document(), "profiles"),
    ),
)
def test_a_key_without_effect_gets_a_warning(data, key):
    (warning,) = load(data).warnings
    assert f"{key}: " in warning


def test_the_problems_of_all_plugins_come_together():
    with pytest.raises(BadInput) as refusal:
        load(document(profile({"PodLifeTime": {}}, {"nodefit": True}), profile({"HighNodeUtilization": {}})))
    assert len(refusal.value.problems) == 3


@pytest.mark.parametrize(
    ("arguments", "parts", "protections"),
    rows(
        no_pdb=({"ignorePodsWithoutPDB": True}, {"owner": "other"}, ["no-pdb"]),
        under_a_pdb=({"ignorePodsWithoutPDB": True}, {}, []),
        claims=(
            {"podProtections": {"extraEnabled": ["PodsWithResourceClaims"]}},
            {"resourceClaims": [{}]},
            ["resource-claims"],
        ),
        threshold_zero=({"priorityThreshold": {"value": 0}}, {"priority": 0}, ["priority"]),
        threshold_off=({"priorityThreshold": {"value": 0}, "evictSystemCriticalPods": True}, {"priority": 5}, []),
        karpenter=({"noEvictionPolicy": "Mandatory"}, {"annotations": {"karpenter.sh/do-not-disrupt": "true"}}, []),
        finished_and_bare=({}, {"owner": None, "phase": "Failed"}, ["no-owner"]),
    ),
)
def test_the_evictor(arguments, parts, protections):
    result = plan(descheduler(evictor=arguments), pod("p", **parts), budget(), node("a1"), node("b1"))
    assert codes(result.decisions["ns/p"]) == ["pod-lifetime", *protections]
    assert removed(result) == ([] if protections else ["p"])


def test_the_podsteward_key_names_schedules_and_guards_the_policy():
    plain = descheduler(gracePeriodSeconds=0)
    ours = descheduler(podsteward={"name": "tidy", "schedule": "@hourly", "dryRun": True, "guards": {"loop": True}})

    assert (plain.name, plain.grace_seconds, plain.guards.loop, plain.guards.caps) == ("descheduler", 0, None, ())
    assert (ours.name, ours.schedule.text, ours.dry_run) == ("tidy", "@hourly", True)
    assert ours.guards.loop
    assert not ours.guards.workload


def test_a_config_map_is_the_same_policy_as_its_content():
    config_map = {"kind": "ConfigMap", "metadata": {"resourceVersion": "7"}, "data": {"policy.yaml": json.dumps(top())}}
    assert replace(load(config_map), warnings=()) == load(top())
    assert (
        "schedule and dry run are not in its ConfigMap, so this policy runs @every 1m, live"
        in load(config_map).warnings[0]
    )


def test_a_problem_in_a_config_map_names_the_key_and_the_line_within_it(tmp_path):
    file = tmp_path / "map.yaml"
    file.write_text((EXAMPLES[0]).read_text().replace("podRestartThreshold: 5", "podRestartThreshold: 0"))
    with pytest.raises(BadInput, match=r"map.yaml\[policy.yaml\]:14: profiles\[0\].pluginConfig\[0\].args.podRestart"):
        load_files([str(file)])


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.name)
def test_each_example_plans_removals_without_a_warning(example):
    cluster = "--snapshot", CASES / "cluster-1.json", "--now", "2026-12-25T12:00:00Z"
    ran = podsteward("plan", "-f", example, *cluster, "-o", "json")
    assert "remove" in {found["verdict"] for found in ran.json["pods"]}
    assert not ran.err


def test_editors_get_a_schema():
    assert "maxNoOfPodsToEvictTotal" in json_schema("DeschedulerPolicy")["properties"]
    assert "LowNodeUtilization" in json_schema("ReaperPolicy")["$defs"]["Strategies"]["properties"]
