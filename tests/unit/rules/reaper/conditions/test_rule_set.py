import pytest

from tests.support.pods import decision, env_policy, pod, text, unguarded


def annotated(**notes):
    annotations = {f"pod-reaper/{name.replace('__', '-')}": value for name, value in notes.items()}
    return pod(age="5h", ready=False, annotations=annotations, status={"reason": "Shutdown"})


HOUR = {"MAX_DURATION": "1h"}
ENVIRONMENT = {
    "asks for more": (HOUR, annotated(max__duration="1d"), "spared", "the annotation pod-reaper/max-duration: 1d"),
    "asks for less": ({"MAX_DURATION": "9h"}, annotated(maxduration="1h"), "remove", "pod-reaper/maxduration"),
    "third spelling": (HOUR, annotated(max_duration="6h"), "spared", "pod-reaper/max_duration"),
    "default": (HOUR, annotated(), "remove", "MAX_DURATION: 1h"),
    "rule with no default": ({"RULES_ENABLED": "Duration"}, annotated(max__duration="1h"), "remove", "annotation"),
    "no default, no annotation": ({"RULES_ENABLED": "Duration"}, annotated(), "spared", "no rule applies"),
    "rule not enabled": (HOUR | {"RULES": "duration"}, annotated(max__unready="9d"), "remove", "MAX_DURATION"),
    "overrides off": (HOUR | {"HONOR_ANNOTATIONS": "false"}, annotated(max__duration="1d"), "remove", "MAX_DURATION"),
    "a list is added to": ({"POD_STATUSES": "Evicted"}, annotated(pod__statuses="A, Shutdown"), "remove", "Evicted,A,"),
    "no chance": ({"CHAOS_CHANCE": "1"}, annotated(chaos__chance="0"), "spared", "chaos-chance: 0)"),
}


@pytest.mark.parametrize(("variables", "subject", "verdict", "says"), ENVIRONMENT.values(), ids=ENVIRONMENT)
def test_annotations_in_the_environment_policy(variables, subject, verdict, says):
    found = decision(env_policy(**variables), subject)
    assert (found.verdict, found.unreadable) == (verdict, [])
    assert says in text(found)


@pytest.mark.parametrize(
    "notes",
    [
        {"max__duration": "forever"},
        {"max__duration": "0"},
        {"max__unready": "0s"},
        {"chaos__chance": "7"},
        {"chaos__chance": "nan"},
        {"pod__statuses": " , "},
        {"max__duration": "1m", "maxduration": "9d"},
    ],
    ids=str,
)
def test_an_unreadable_annotation_spares_with_a_warning(notes):
    found = decision(env_policy(MAX_DURATION="1h"), annotated(**notes))
    assert found.verdict == "spared"
    assert "unreadable" in found.unreadable[0]


BOUNDED = {"maxDuration": {"min": "2h", "max": "4h"}}
DOCUMENTS = {
    "not allowed": ({}, "9d", "5h", "remove", "rules.maxDuration: 1h"),
    "within bounds": (BOUNDED, "4h", "3h", "spared", "max-duration: 4h"),
    "over the bound": (BOUNDED, "9d", "5h", "remove", "the policy's bound: 4h"),
    "under the bound": (BOUNDED, "1m", "90m", "spared", "the policy's bound: 2h"),
    "nonsense buys no more than the bound": (BOUNDED, "never", "5h", "remove", "unreadable"),
    "nonsense costs no time either": (BOUNDED, "never", "3h", "spared", "unreadable"),
    "unbounded": ({"maxDuration": {}}, "never", "5h", "spared", "unreadable"),
}


@pytest.mark.parametrize(("overrides", "asked", "age", "verdict", "says"), DOCUMENTS.values(), ids=DOCUMENTS)
def test_a_tenant_cannot_annotate_its_way_out(overrides, asked, age, verdict, says):
    clean_up = unguarded(rules={"maxDuration": "1h"}, overrides=overrides)
    found = decision(clean_up, pod(age=age, annotations={"pod-reaper/max-duration": asked}))
    assert found.verdict == verdict
    assert says in text(found)


def test_an_unreadable_list_leaves_a_documents_own_list_in_force():
    clean_up = unguarded(rules={"podStatuses": ["Shutdown"]}, overrides={"podStatuses": {}})
    assert decision(clean_up, annotated(pod__statuses=",")).verdict == "remove"
