"""`podsteward test`, and what `plan` makes of a snapshot that lacks what an expression reads."""

import json
from xml.etree import ElementTree

import pytest
import yaml

from tests.support.cli import podsteward
from tests.support.pods import ago, pod

IS_RED = "object.metadata.labels.team == 'red'"
PODS = [
    {"metadata": {"name": "red", "labels": {"team": "red"}}},
    {"metadata": {"name": "blue", "namespace": "shop", "labels": {"team": "blue"}}},
    {"metadata": {"name": "none"}},
]


@pytest.fixture
def folder(tmp_path):
    def write(*expect, rules=None, **test):
        policy = {"kind": "ReaperPolicy", "name": "p", "rules": rules or {"when": IS_RED}}
        (tmp_path / "p.yaml").write_text(yaml.safe_dump(policy | {"protections": {"noOwner": False}}))
        test = {"kind": "PolicyTest", "now": ago("0"), "pods": PODS, "expect": list(expect)} | test
        (tmp_path / "p.test.yaml").write_text(
            yaml.safe_dump({key: one for key, one in test.items() if one is not None})
        )
        return tmp_path

    return write


@pytest.mark.parametrize(
    ("expected", "failure"),
    [
        ({"pod": "red", "verdict": "remove", "reasons": ["when"]}, None),
        ({"pod": "shop/*", "verdict": "spared", "reasons": "when"}, None),
        ({"pod": "none", "verdict": "spared", "unreadable": True}, None),
        ({"pod": "red", "verdict": "spared"}, "default/red has the verdict remove, not spared"),
        ({"pod": "*", "verdict": "remove"}, "shop/blue has the verdict spared, not remove, and 1 other pod"),
        ({"pod": "red", "verdict": "remove", "reasons": ["notice"]}, "lacks the reason notice; it has when"),
        ({"pod": "none", "verdict": "spared"}, "is spared with a warning: the expression fails"),
        ({"pod": "blue", "verdict": "spared", "unreadable": True}, "has no value that a rule could not read"),
        ({"pod": "green", "verdict": "spared"}, "it matches no pod"),
        ({"pod": "shop/red", "verdict": "out-of-scope"}, "it matches no pod"),
    ],
)
def test_an_expectation(folder, expected, failure):
    ran = podsteward("test", folder(expected))
    assert (ran.status, ran.out.splitlines()[-1]) == (
        (1, "0 passed, 1 failed") if failure else (0, "1 passed, 0 failed")
    )
    assert (failure or "") in ran.out


def test_a_spared_pod_s_reasons_are_only_the_rules_that_spare_it(folder):
    rules = {"when": IS_RED, "podStatusPhases": ["Failed"]}
    assert podsteward("test", folder({"pod": "red", "verdict": "spared", "reasons": ["when"]}, rules=rules)).status == 1


def test_a_failure_is_explained_on_the_screen_and_in_junit(folder, tmp_path):
    odd = [{"metadata": {"name": "odd", "labels": {"team": "<\x1b[2J&"}}}]
    path = folder({"pod": "red", "verdict": "remove"}, {"pod": "odd", "verdict": "remove"}, pods=PODS + odd)
    ran = podsteward("test", path / "p.yaml", "--junit", tmp_path / "out.xml")
    report = ElementTree.parse(tmp_path / "out.xml").getroot()

    assert (ran.status, report.get("tests"), report.get("failures")) == (1, "2", "1")
    assert [(case.get("name"), len(case)) for case in report.iter("testcase")] == [
        ("red: remove", 0),
        ("odd: remove", 1),
    ]
    for shown in (ran.out, report.find(".//failure").text):
        assert 'object.metadata.labels.team = "<\\u001b[2J&"' in shown
    assert "p.test.yaml:4: expect[1]" in ran.out


RED = {"pod": "red", "verdict": "remove"}


@pytest.mark.parametrize(
    ("test", "message"),
    [
        (
            {"pods": [{"metadata": {"name": "red", "lables": {}}}]},
            "pods[0].metadata.lables: unknown field; did you mean",
        ),
        ({"pods": [{"metadata": {"name": "red", "labels": {"a": True}}}]}, "labels.a: must be text"),
        ({"pods": [{"metadata": {"name": "red"}, "status": {"startTime": "noon"}}]}, "$.status.startTime"),
        ({"pods": [{"spec": {}}]}, "pods[0]: needs metadata.name"),
        ({"pods": [{"metadata": {"name": "red"}, "spec": []}]}, "pods[0]: is not what Kubernetes writes"),
        ({"pods": PODS[:1] * 2}, "the Pod default/red is listed twice"),
        ({"objects": [{"metadata": {"name": "a"}}]}, "objects[0]: needs a kind"),
        ({"objects": [{"kind": "Namespce", "metadata": {"name": "a"}}]}, "did you mean Namespace?"),
        ({"pods": [{"metadata": {"name": "red"}, "spec": {"hostPID": "true"}}]}, "has the type bool, not text"),
        ({"policy": "a" * 300}, "cannot be a file's name"),
        ({"pods": None, "snapshot": "a\0b"}, "cannot be a file's name"),
        ({"pods": None}, "either pods"),
        ({"snapshot": "cluster.json"}, "either pods"),
        ({"pods": None, "snapshot": "cluster.json"}, "cluster.json: cannot be read"),
        ({"now": None}, "now: is required"),
        ({"expect": []}, "could not fail"),
        ({"expect": [RED | {"verdict": "removed"}]}, "expect[0].verdict"),
        ({"expect": [RED | {"policy": "q"}]}, "expect[0].policy: must name a policy"),
        ({"policy": "other.yaml"}, "policy: there is no file"),
    ],
)
def test_a_mistake_in_a_test_is_bad_input(folder, test, message):
    ran = podsteward("test", folder(RED, **test))
    assert (ran.status, ran.out) == (2, "")
    assert message in ran.err


def test_text_that_looks_like_a_number_stays_text(folder):
    path = folder(RED, rules={"when": "object.metadata.labels.team == '1.10'"})
    (path / "p.test.yaml").write_text((path / "p.test.yaml").read_text().replace("team: red", "team: 1.10"))
    assert podsteward("test", path).status == 0


def test_a_listed_owner_of_a_custom_kind_and_a_pod_s_node_exist(folder):
    owners = [{"apiVersion": "argoproj.io/v1alpha1", "kind": "Workflow"}, {"apiVersion": "v1", "kind": "Node"}]
    pods = [
        {"metadata": {"name": f"p{at}", "ownerReferences": [one | {"name": "a"}]}, "spec": {"nodeName": "a"}}
        for at, one in enumerate(owners)
    ]
    objects = [{"kind": "Workflow", "metadata": {"name": "a"}}]
    ran = podsteward(
        "test", folder({"pod": "*", "verdict": "spared"}, rules={"when": "owner == null"}, pods=pods, objects=objects)
    )
    assert ran.status == 0, ran.out


def test_a_folder_without_a_test_does_not_pass(folder):
    ((path := folder(RED)) / "p.test.yaml").unlink()
    assert podsteward("test", path).status == 2


def test_other_commands_pass_over_tests(folder):
    path = folder(RED)
    assert podsteward("validate", "-f", path).out == "policy/p is valid\n1 test not run; `podsteward test` does that\n"
    assert "holds only tests" in podsteward("apply", "-f", path / "p.test.yaml").err


KUBECTL = json.dumps({"apiVersion": "v1", "items": [pod("red", labels={"team": "red"})], "kind": "List"})
UNMARKED = '{"apiVersion": "v1", "kind": "List", "items": [\n' + json.dumps(pod("red")) + "\n]}"


def marked(*paths):
    return json.dumps({"kind": "List", "podsteward/fields": [one.split(".") for one in paths], "items": [pod("red")]})


@pytest.mark.parametrize(
    ("saved", "expression", "failure"),
    [
        (KUBECTL, "!has(object.spec.hostNetwork)", None),
        (marked("object.spec.hostNetwork"), "!has(object.spec.hostNetwork)", None),
        (marked("object.spec.**"), "!has(object.spec.hostNetwork)", None),
        (marked("object.spec.hostPID"), "!has(object.spec.hostNetwork)", "was saved without object.spec.hostNetwork"),
        (marked("object.spec.overhead"), "object.spec.?overhead.orValue({}) == {}", "was saved without"),
        (marked(), "!has(object.spec.hostNetwork)", "podsteward snapshot -f POLICY"),
        (UNMARKED, "!has(object.spec.hostNetwork)", "was saved without"),
        (KUBECTL, "!has(object.metadata.managedFields)", "--show-managed-fields"),
        (KUBECTL, "!has(namespaceObject.metadata.labels)", "has no namespaces"),
        (KUBECTL, "size(configMaps) == 0", "the policy is skipped"),
        (KUBECTL, "owner == null", "has the verdict spared"),
    ],
)
def test_what_a_snapshot_lacks_is_not_taken_for_absent(folder, tmp_path, saved, expression, failure):
    (tmp_path / "saved").mkdir()
    (tmp_path / "saved" / "cluster.json").write_text(saved)
    flagged = {"pod": "red", "verdict": "held"}  # as its workload's last replica
    ran = podsteward("test", folder(flagged, rules={"when": expression}, pods=None, snapshot="saved/cluster.json"))
    assert (ran.status, (failure or "") in ran.out) == (1 if failure else 0, True), ran.out
