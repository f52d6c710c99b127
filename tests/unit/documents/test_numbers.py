"""Where text is expected, a value that looks like a number is what the user typed."""

import json
from hashlib import sha256

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from podsteward.documents.kinds import KINDS, json_schema, load_document
from podsteward.documents.parsing import document_from, write_yaml
from podsteward.model.errors import BadInput
from podsteward.store.policies import StoredPolicy
from tests.support.cli import podsteward
from tests.support.pods import plan, pod, removed
from tests.support.rooms import document

SPELLINGS = ("012345670123", "012345678901", "123", "00", "0x1f", "0o17", "1_000", "1e3", "12e03", "1.10", "1.0", "1.")
SPELLINGS += ("12:30", "+1", "-0", ".5", ".inf", "yes", "no", "on", "off", "2027-01-01", "1" * 40)
LABELS = ("012345670123", "1.10", "1e3", "1_000", "no")
NAMES = ("012345670123", "012345678901", "12e03", "0x1f", "123")

REAPER = "kind: ReaperPolicy\nname: a\n"
OLD = REAPER + "rules: {maxDuration: 1h}\n"
DESCHEDULER = """apiVersion: descheduler/v1alpha2
kind: DeschedulerPolicy
profiles:
- plugins: {deschedule: {enabled: [PodLifeTime]}}
  pluginConfig:
  - {name: PodLifeTime, args: {maxPodLifeTimeSeconds: 60, %s}}
"""


def scheduler(container=None, **settings):
    data = document(**settings)
    data["spec"]["containers"][0] |= container or {}
    return json.dumps(data).replace('"@"', "@")


def template(container=None, **spec):
    pod_spec = {"containers": [{"name": "game", "image": "game:1"} | (container or {})]} | spec
    return json.dumps(document() | {"spec": {"template": {"spec": pod_spec}}}).replace('"@"', "@")


def read(given_as):
    return load_document(document_from(given_as, "p.yaml"))


def stored(data):
    return StoredPolicy({"sk": "a", "formatVersion": 1, "body": json.dumps(data)})


PLACES = {
    "excluded namespaces": (OLD + "scope: {namespaces: {exclude: [ci, @]}}", NAMES),
    "one namespace": (OLD + "scope: {namespaces: @}", NAMES),
    "nodes": (OLD + "scope: {nodes: [@]}", (*NAMES, "1.10")),
    "an annotation's value": (OLD + "scope: {annotations: {exclude: {v: [@]}}}", SPELLINGS),
    "an annotation's key": (OLD + "scope: {annotations: {exclude: {@: a}}}", (*LABELS, "True", "null")),
    "a label": (OLD + "scope: {labels: {matchLabels: {@: @}}}", LABELS),
    "a selector's line": (OLD + "scope: {labels: @}", LABELS),
    "an expression": (OLD + "scope: {labels: {matchExpressions: [{key: @, operator: NotIn, values: [@]}]}}", LABELS),
    "storage classes": (OLD + "protections: {pvc: true, pvcStorageClasses: [@]}", LABELS),
    "rules": (REAPER + "rules: {expiryKey: @, podStatuses: [@]}", LABELS),
    "a policy's name": ("kind: ReaperPolicy\nname: @\ndescription: @\nrules: {maxDuration: 1h}", NAMES),
    "a plugin's namespaces": (DESCHEDULER % "namespaces: {exclude: [@]}", NAMES),
    "a plugin's selector": (DESCHEDULER % "labelSelector: {matchLabels: {v: @}}" + "nodeSelector: @", LABELS),
    "a scheduler's labels": (scheduler(labels={"v": "@"}, annotations={"v": "@"}, game="@"), LABELS),
    "a scheduler's namespace": (scheduler(namespace="@"), NAMES),
    "a container": (
        scheduler({"image": "@", "command": ["@"], "environment": [{"name": "V", "value": "@"}]}),
        SPELLINGS,
    ),
    "a template's container": (template({"args": ["@"], "env": [{"name": "V", "value": "@"}]}), SPELLINGS),
    "a template's pod": (template(nodeSelector={"v": "@"}, serviceAccountName="@", serviceAccount="@"), LABELS),
}


@pytest.mark.parametrize(("text", "spellings"), PLACES.values(), ids=PLACES)
def test_a_bare_value_means_and_stores_what_a_quoted_one_does(text, spellings):
    for spelling in spellings:
        bare, quoted = read(text.replace("@", spelling)), read(text.replace("@", f'"{spelling}"'))

        assert bare.settings == quoted.settings
        assert json.dumps([bare.data, bare.raw.data]) == json.dumps([quoted.data, quoted.raw.data])
        assert read(write_yaml(bare.data)).data == yaml.safe_load(write_yaml(bare.data)) == quoted.data


@settings(derandomize=True, max_examples=50)
@given(st.from_regex(r"[0-9]{1,14}(e[0-9]{1,2})?", fullmatch=True))
def test_an_excluded_namespace_keeps_its_pod_once_stored(name):
    policy = stored(
        read(OLD + f"guards: {{workload: false}}\nscope: {{namespaces: {{exclude: [{name}]}}}}").data
    ).load()

    assert removed(plan(policy, pod("kept", name), pod("other", "ci"))) == ["other"]
    assert policy.warnings == ()


def test_one_anchor_may_be_text_here_and_a_number_there():
    data = read(REAPER + "rules: {minRestarts: &n 07}\nscope: {namespaces: [*n]}").data
    assert (data["rules"], data["scope"]) == ({"minRestarts": 7}, {"namespaces": ["07"]})


@pytest.mark.parametrize("word", ["true", "True", "FALSE", "null", "~"])
@pytest.mark.parametrize("place", ["excluded namespaces", "an annotation's value", "an expression", "a container"])
def test_a_switch_or_null_for_text_must_be_quoted(place, word):
    with pytest.raises(BadInput, match="must be text; put the value in quotes"):
        read(PLACES[place][0].replace("@", word))


def test_an_event_has_lost_the_spelling_of_a_fraction_and_not_of_a_whole_number():
    def event(value):
        return {"kind": "ReaperPolicy", "name": "a", "rules": {"expiryKey": value}}

    assert read(event(110)).settings.profiles[0].rules.describe() == ["rules.expiryKey=110"]
    with pytest.raises(BadInput, match=r"rules\.expiryKey: must be text; put the value in quotes"):
        read(event(1.10))


@pytest.mark.parametrize("value", [1.1, True])
def test_a_stored_template_with_a_value_that_is_not_text_loads_with_a_warning(value):
    (warning,) = read(json.loads(template({"env": [{"name": "V", "value": value}]}))).settings.warnings
    assert warning.startswith("spec.template.spec.containers[0].env[0].value: must be text; put the value in quotes")


def test_numbers_stay_numbers_so_that_applying_again_changes_nothing():
    text = REAPER + "rules: {chaosChance: 0.10, exitCodes: [1, +2], minRestarts: 05}\ngracePeriod: 0\n"
    policy = read(text + "protections: {priority: 1000}\nguards: {windows: {deny: [{dates: 20271224}]}}")
    resources = {"cpu": "@", "memory": 1000}
    rooms = read(scheduler({"requests": resources, "limits": resources}, maxSurge=2).replace("@", "0.50"))
    volume = {"name": "keys", "secret": {"secretName": "keys", "defaultMode": "@"}}

    assert json.dumps(policy.data["rules"]) == '{"chaosChance": 0.1, "exitCodes": [1, 2], "minRestarts": 5}'
    assert stored(policy.data).load().warnings == ()
    assert rooms.data["spec"]["containers"][0]["limits"] == {"cpu": "0.5", "memory": "1000"}
    (mounted,) = read(template(volumes=[volume]).replace("@", "0440")).settings.room_template.pod_spec["volumes"]
    assert (mounted["secret"]["defaultMode"], type(mounted["secret"]["defaultMode"])) == (0o440, int)


def test_a_policy_that_was_stored_with_numbers_means_the_same_and_warns():
    def data(namespace, key):
        return {"kind": "ReaperPolicy", "name": "a", "scope": {"namespaces": [namespace]}, "rules": {"expiryKey": key}}

    policy = stored(data(0o12, 1.1)).load()

    assert policy.profiles == read(data("10", "1.1")).settings.profiles
    assert policy.fingerprint == sha256(json.dumps(data(10, 1.1), sort_keys=True).encode()).hexdigest()[:16]
    assert [warning.partition(":")[0] for warning in policy.warnings] == ["scope.namespaces[0]", "rules.expiryKey"]
    assert all(warning.endswith("apply the original file again") for warning in policy.warnings)


MANIFEST = """kind: Deployment
metadata: {name: 007, namespace: 012345670123}
spec:
  template:
    spec:
      containers:
      - name: main
        envFrom: [{configMapRef: {name: more}}]
        env:
        - {name: MAX_DURATION, value: 1h}
        - {name: EVICT, value: true}
        - {name: NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
        - {name: EXCLUDE_LABEL_KEY, value: v}
        - {name: EXCLUDE_LABEL_VALUES, value: @}
---
kind: ConfigMap
metadata: {name: more}
data: {REQUIRE_ANNOTATION_KEY: v, REQUIRE_ANNOTATION_VALUES: @}
"""


@pytest.mark.parametrize("spelling", LABELS)
def test_import_reads_and_prints_text_as_typed(tmp_path, spelling):
    (tmp_path / "m.yaml").write_text(MANIFEST.replace("@", spelling))
    printed = yaml.safe_load(podsteward("import", "-f", tmp_path / "m.yaml").out)

    assert (printed["name"], printed["action"]) == ("007", "evict")
    assert printed["scope"] == {
        "namespaces": ["012345670123"],
        "labels": f"v notin ({spelling})",
        "annotations": {"require": {"v": [spelling]}},
    }


def test_import_refuses_a_switch_as_a_label_value(tmp_path):
    (tmp_path / "m.yaml").write_text(MANIFEST.replace("@", "true"))
    ran = podsteward("import", "-f", tmp_path / "m.yaml")

    assert (ran.status, ran.out) == (2, "")
    assert "EXCLUDE_LABEL_VALUES: must be text; put the value in quotes" in ran.err


@pytest.mark.parametrize("kind", KINDS)
def test_a_schema_states_bounds_in_the_words_of_json_schema(kind):
    text = json.dumps(json_schema(kind))
    assert ('"minimum"' in text, '"ge"' in text, '"le"' in text) == (
        kind not in ("Channel", "PolicyTest"),
        False,
        False,
    )


def test_the_schema_allows_the_zero_that_maestro_writes_for_max_matches():
    assert json_schema("Scheduler")["$defs"]["MatchAllocation"]["properties"]["maxMatches"]["minimum"] == 0
    assert read(document(matchAllocation={"maxMatches": 0})).settings.max_matches == 1


def test_a_template_keeps_a_namespace_as_text_and_an_exit_code_as_a_number():
    rules = [{"action": "Restart", "exitCodes": {"operator": "In", "values": [42]}}]
    term = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [{"namespaces": ["@"]}]}}
    written = template({"restartPolicyRules": rules}, affinity=term).replace("@", "012345670123")
    spec = read(written).settings.room_template.pod_spec
    assert spec["containers"][0]["restartPolicyRules"] == rules
    assert json.dumps(spec["affinity"]) == json.dumps(term).replace("@", "012345670123")
