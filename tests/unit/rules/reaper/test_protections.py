import pytest

from podsteward.rules.reaper.protections import EVICT_ANNOTATION
from tests.support.pods import ago, budget, codes, decision, env_policy, plan, pod, text, unguarded

OLD = {"maxDuration": "1m"}
CLUSTER = [
    {"kind": "Namespace", "metadata": {"name": "ns", "labels": {"tier": "prod"}}},
    {"kind": "PriorityClass", "metadata": {"name": "high"}, "value": 1000},
    {
        "kind": "PersistentVolumeClaim",
        "metadata": {"name": "db", "namespace": "ns"},
        "spec": {"storageClassName": "io"},
    },
    budget("other"),
]
CLAIM = {"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "db"}}]}

# code, the settings that turn it on, the pod, and the cause that the message names
ROWS = [
    ("mirror", {}, {"annotations": {"kubernetes.io/config.mirror": "x"}}, "mirror"),
    ("static", {}, {"annotations": {"kubernetes.io/config.source": "file"}}, "file"),
    ("critical", {}, {"priority": 2_000_000_000}, "2000000000"),
    ("no-owner", {}, {"owner": None}, "no owner"),
    ("local-storage", {}, {"volumes": [{"name": "scratch", "emptyDir": {}}]}, "scratch (emptyDir)"),
    ("daemonset", {}, {"owner": "DaemonSet/agent"}, "agent"),
    ("no-eviction", {}, {"annotations": {"karpenter.sh/do-not-disrupt": "true"}}, "karpenter"),
    ("no-eviction", {}, {"annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}}, "safe-to-evict"),
    ("priority", {"priority": "high"}, {"priority": 1000}, "threshold of 1000"),
    ("priority", {"priority": 0}, {"priority": 0}, "threshold of 0"),
    ("pvc", {"pvc": True}, CLAIM, "claim db"),
    ("pvc", {"pvc": True, "pvcStorageClasses": ["io"]}, CLAIM, "class io"),
    ("no-pdb", {"noPdb": True}, {}, "no PodDisruptionBudget"),
    ("resource-claims", {"resourceClaims": True}, {"resourceClaims": [{"name": "gpu"}]}, "gpu"),
    ("label-selector", {"labelSelector": "app=db"}, {}, "app in (db)"),
    ("namespace-selector", {"namespaceSelector": {"matchLabels": {"tier": "dev"}}}, {}, "tier=dev"),
    ("min-replicas", {"minReplicas": 2}, {}, "has 1 pod"),
    ("min-pod-age", {"minPodAge": "3h"}, {}, "started 2h ago"),
]


def camel(code):
    first, *others = code.split("-")
    return first + "".join(map(str.title, others))


@pytest.mark.parametrize(("code", "settings", "parts", "cause"), ROWS, ids=[row[0] for row in ROWS])
def test_each_protection_names_its_cause_and_its_switch_and_can_be_off(code, settings, parts, cause):
    found = decision(unguarded(rules=OLD, protections=settings), pod(**parts), *CLUSTER)
    assert (found.verdict, codes(found)) == ("protected", ["max-duration", code])
    assert cause in text(found)
    assert f"protections.{camel(code)}" in text(found)

    off = {} if code.endswith("selector") else {camel(code): False}
    assert decision(unguarded(rules=OLD, protections=off), pod(**parts), *CLUSTER).verdict == "remove"


FORTRESS = {"owner": None, "priority": 2_000_001_000, "volumes": [{"name": "logs", "hostPath": {"path": "/"}}]}


def test_all_checks_run():
    found = decision(env_policy(MAX_DURATION="1m", PROTECTIONS="no-owner, localStorage, priority=5"), pod(**FORTRESS))
    assert codes(found) == ["max-duration", "critical", "priority", "no-owner", "local-storage"]


def test_pod_reapers_users_reap_bare_pods():
    assert decision(env_policy(MAX_DURATION="1m"), pod(**FORTRESS | {"priority": 0})).verdict == "remove"


@pytest.mark.parametrize(("value", "verdict"), [("true", "remove"), ("", "remove"), ("False", "protected")])
def test_the_evict_annotation_lifts_protections_unless_it_is_false(value, verdict):
    assert decision(unguarded(rules=OLD), pod(annotations={EVICT_ANNOTATION: value}, **FORTRESS)).verdict == verdict


@pytest.mark.parametrize(
    ("code", "parts"),
    [("terminating", {"deletionTimestamp": ago("1h")}), ("room-in-use", {"labels": {"podsteward/status": "occupied"}})],
)
@pytest.mark.parametrize("policy", [env_policy(MAX_DURATION="1m"), unguarded(rules=OLD)], ids=["env", "document"])
def test_two_protections_always_hold(policy, code, parts):
    assert codes(decision(policy, pod(annotations={EVICT_ANNOTATION: "true"}, **parts))) == ["max-duration", code]


def test_a_finished_pod_has_no_work_to_protect():
    assert decision(unguarded(rules=OLD), pod(phase="Failed", **FORTRESS)).verdict == "remove"


def test_a_missing_priority_class_skips_the_policy():
    skipped = plan(unguarded(rules=OLD, protections={"priority": "hihg"}), pod(), *CLUSTER)
    assert "hihg" in skipped.skipped
    assert not skipped.removals
