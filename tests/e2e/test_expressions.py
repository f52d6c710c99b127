"""`rules.when` against a real API server: in a cycle, the executor and a snapshot, and beside Kubernetes' own CEL."""

import json
import time
from datetime import timedelta

import pytest
import urllib3

from podsteward.clients.kube import pod_cache
from podsteward.clients.kube.transport import Transport
from podsteward.model.durations import show_time
from podsteward.runtime import clock
from podsteward.sandbox import Sandbox
from podsteward.sandbox.builders import deployment, manifest, pod
from podsteward.sandbox.kube import KubeError
from podsteward.stack import rbac
from tests.support.cli import podsteward
from tests.support.expressions import POD, TRUE
from tests.support.reaping import OLD, cycle, named, outcomes, store
from tests.support.rights import OPT_IN

IS_RED = "object.metadata.labels.team == 'red'"
BARE = {"protections": {"noOwner": False, "localStorage": False}, "guards": {"workload": False}}


def owned(name, namespace, owner, /, **reference):
    built = pod(name, namespace)
    about = {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "controller": True}
    built["metadata"]["ownerReferences"] = [
        about | {key: owner["metadata"][key] for key in ("name", "uid")} | reference
    ]
    return built


def job(kube, name, namespace, **labels):
    template = {"spec": pod(name, "")["spec"] | {"restartPolicy": "Never"}}
    idle = manifest("Job", name, namespace, spec={"template": template, "managedBy": "example.com/nobody"})
    idle["metadata"]["labels"] = labels
    return kube.create(idle)


@pytest.fixture
def plan_of(sandbox, tmp_path):
    """Plans one policy on the cluster and on its snapshot, and gives the first plan if the two agree."""

    def plan(**document):
        (file := tmp_path / "p.json").write_text(json.dumps({"kind": "ReaperPolicy", "name": "p", **BARE, **document}))
        (saved := tmp_path / "cluster.json").write_text(podsteward("snapshot", "-f", file).out)
        options = "-f", file, "--now", show_time(clock.now()), "--all", "-o", "json"
        live, offline = podsteward("plan", *options).json, podsteward("plan", *options, "--snapshot", saved).json
        assert offline == live
        return live

    return plan


def test_what_kubernetes_finds_true_in_an_admission_policy_flags_the_pod(sandbox, kube, namespace, plan_of):
    subject = POD | {"metadata": POD["metadata"] | {"namespace": namespace}}
    creation = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}
    here = {"matchLabels": {"kubernetes.io/metadata.name": namespace}}
    # A denial names the first validation that fails, so reaching the last shows that all the others are true.
    validations = [{"expression": expression} for expression in TRUE] + [{"expression": "false", "message": "the end"}]
    spec = {"matchConstraints": {"resourceRules": [creation], "namespaceSelector": here}, "validations": validations}
    binding = {"policyName": namespace, "validationActions": ["Deny"]}
    sandbox.run(subject)
    kube.create(manifest("ValidatingAdmissionPolicy", namespace, spec=spec))
    kube.create(manifest("ValidatingAdmissionPolicyBinding", namespace, spec=binding))

    def denial():
        with pytest.raises(KubeError) as refusal:
            kube.create(subject)
        return refusal.value.status != 409 and str(refusal.value)

    assert "the end" in kube.wait_until(denial)
    for start in range(0, len(TRUE), 16):
        store(sandbox, f"part-{start}", rules={"when": TRUE[start : start + 16]}, dryRun=True, **BARE)
    reply = cycle(sandbox)
    assert named(reply, "remove") == ["web"] * len(reply["policies"]), reply


def test_a_cycle_removes_what_an_expression_flags_and_the_executor_checks_again(sandbox, kube, namespace):
    kube.patch("Namespace", namespace, "", {"metadata": {"annotations": {"reap": "yes"}}})
    sandbox.run(*(pod(name, namespace, labels={"team": "red"}) for name in ("goes", "recovers", "breaks")))
    expression = f"{IS_RED} && namespaceObject.metadata.annotations.reap == 'yes' && has(node.status.capacity.cpu)"
    store(sandbox, rules={"when": expression}, **BARE)

    assert len(named(sandbox.invoke("reaper", {}), "remove")) == 3
    kube.patch("Pod", "recovers", namespace, {"metadata": {"labels": {"team": "blue"}}})
    kube.patch("Pod", "breaks", namespace, {"metadata": {"labels": None}})
    sandbox.drain()

    assert outcomes(sandbox) == {"goes": "removed", "recovers": "skipped", "breaks": "skipped"}
    (explained,) = sandbox.invoke("reaper", {"explain": f"{namespace}/recovers"})["policies"][0]["expressions"]
    assert (explained["result"], 'object.metadata.labels.team = "blue"' in explained["values"]) == ("false", True)


def test_an_expression_that_fails_on_most_pods_needs_attention(sandbox, namespace):
    sandbox.run(pod("a", namespace), pod("b", namespace), pod("c", namespace, labels={"team": "blue"}))
    store(sandbox, rules={"when": IS_RED}, **BARE)
    cycle(sandbox, {"scheduledTime": show_time(clock.now())})

    (note,) = [one for one in podsteward("status", "-o", "json").json["attention"] if one["subject"] == "policy/test"]
    assert "fails on 2 of the 3 pods" in note["message"]
    assert 'there is no key "labels"' in note["message"]


def test_owners_of_other_kinds_need_a_right_of_their_own(sandbox, kube, namespace):
    doomed, sound = job(kube, "doomed", namespace, team="red"), job(kube, "sound", namespace, team="blue")
    sandbox.run(owned("a", namespace, doomed), owned("b", namespace, sound), deployment("web", namespace))
    store(sandbox, rules={"when": "owner == null || owner.metadata.labels[?'team'].orValue('') == 'red'"}, **BARE)

    denied = cycle(sandbox)
    assert named(denied, "remove") == []
    assert "jobs.batch" in denied["policies"][0]["warnings"][0]
    for function in ("reaper", "remove_executor"):
        (finding,) = [one for one in sandbox.invoke(function, {"doctor": True})["findings"] if one["hop"] == "owners"]
        assert (finding["status"], finding["detail"]) == ("failed", "may not get jobs.batch; needed by policy/test")
        assert "podsteward rbac --stack podsteward --owners jobs.batch |" in finding["fix"]

    sandbox.set_rbac(podsteward("rbac", "--owners", "jobs.batch", "-o", "json").json["items"])
    assert sandbox.invoke("reaper", {"doctor": True})["healthy"]
    cycle(sandbox)
    assert outcomes(sandbox) == {"a": "removed"}


def test_an_owner_is_gone_only_if_its_own_api_says_so(sandbox, kube, namespace, plan_of):
    alive = job(kube, "alive", namespace)
    references = {
        "gone": {"name": "deleted"},
        "replaced": {"uid": "an-earlier-one"},
        "there": {},
        "unserved-version": {"apiVersion": "batch/v9"},
        "unserved-kind": {"kind": "Workflow"},
        "odd-version": {"apiVersion": "../version"},
        "odd-name": {"name": "a/../alive"},
    }
    for name, reference in references.items():
        subject = owned(name, namespace, alive, **reference)
        subject["metadata"]["finalizers"] = ["example.com/keep"]  # or the garbage collector would take the first two
        kube.create(subject)
    sandbox.kube.wait_until(lambda: len(kube.names("Pod", namespace)) <= len(references) - 2)
    try:
        verdicts = {one["name"]: one["verdict"] for one in plan_of(rules={"when": "owner == null"})["pods"]}
    finally:
        for name in references:
            kube.patch("Pod", name, namespace, {"metadata": {"finalizers": None}})
    assert {name for name, verdict in verdicts.items() if verdict != "spared"} == {"gone", "replaced"}


def test_only_a_config_map_s_metadata_is_read(sandbox, kube, namespace, plan_of, tmp_path, monkeypatch):
    settings = kube.create(manifest("ConfigMap", "settings", namespace, data={"password": "hunter2"}))
    kube.create(manifest("ConfigMap", "other", namespace, data={"password": "hunter2"}))
    users = {name: {"volumes": [{"name": "a", "configMap": {"name": name}}]} for name in ("settings", "other")}
    sandbox.run(*(pod(name, namespace, spec=spec) for name, spec in users.items()), owned("child", namespace, settings))
    changed = "timestamp(one.changedAt) > timestamp(object.status.startTime)"
    stale = f"configMaps.exists(one, one.name != 'kube-root-ca.crt' && {changed})"
    rules = {"when": f"{stale} || (owner != null && !has(owner.data))"}
    store(sandbox, rules=rules, **BARE)

    assert "configmaps" in cycle(sandbox)["policies"][0]["summary"]
    (missing,) = [one for one in sandbox.invoke("reaper", {"doctor": True})["findings"] if one["status"] == "failed"]
    assert ("may not list configmaps" in missing["detail"], "--config-maps" in missing["fix"]) == (True, True)

    time.sleep(1)  # Kubernetes keeps whole seconds
    kube.patch("ConfigMap", "settings", namespace, {"data": {"password": "hunter2!"}})
    path, merge = kube.path("ConfigMap", "other", namespace), "application/merge-patch+json"
    kube.request(
        "PATCH", path, {"metadata": {"labels": {"a": "b"}}}, query={"fieldManager": "helm"}, content_type=merge
    )
    replies, call = [], Transport.call
    monkeypatch.setattr(Transport, "call", lambda *given, **more: replies.append(call(*given, **more)) or replies[-1])
    assert named(plan_of(rules=rules), "remove") == ["child", "settings"]
    sandbox.set_rbac(rbac.manifests() + OPT_IN)
    cycle(sandbox)

    assert outcomes(sandbox) == {"settings": "removed", "child": "removed"}
    assert b"managedFields" in b"".join(replies)
    assert b"hunter2" not in b"".join(replies) + (tmp_path / "cluster.json").read_bytes()


def test_a_snapshot_keeps_what_the_policy_reads_and_no_variable_s_value(sandbox, namespace, plan_of, tmp_path):
    container = {"name": "main", "image": "app:1", "env": [{"name": "KEY", "value": "hunter2"}], "args": ["-v"]}
    notes = {"note": "keep", "private": "hunter2", "janitor/ttl": "1d"}
    web = deployment("web", namespace, spec={"containers": [container]}, annotations=notes, **OLD)
    sandbox.run(web, pod("plain", namespace, annotations=notes))
    reads = [
        "object.metadata.annotations.note == 'keep' && object.status.containerStatuses[0].restartCount == 0",
        "object.spec.containers[0].?args.orValue([]) == ['-v']",
        "owner.spec.template.spec.containers[0].env[0].name == 'KEY'",
        "object.metadata.annotations.exists(key, key.startsWith('priv'))",
        "!has(node.spec.taints) && namespaceObject.status.phase == 'Active'",
    ]
    assert [one["verdict"] for one in plan_of(rules={"when": reads})["pods"]] == ["remove", "spared"]
    assert "hunter2" not in (tmp_path / "cluster.json").read_text()
    assert not plan_of(rules={"ttlKey": "janitor/ttl"})["policies"][0]["warnings"]

    by_value = {"when": "object.spec.containers.all(c, c.?env.orValue([]).all(e, e.value != 'hunter2'))"}
    (tmp_path / "p.json").write_text(json.dumps({"kind": "ReaperPolicy", "name": "p", "rules": by_value, **BARE}))
    for options, going in ((("-f", tmp_path / "p.json"), ["plain"]), ((), [])):
        (tmp_path / "cluster.json").write_text(saved := podsteward("snapshot", *options).out)
        offline = podsteward("plan", "-f", tmp_path / "p.json", "--snapshot", tmp_path / "cluster.json", "-o", "json")
        assert (named(offline.json, "remove"), "hunter2" in saved) == (going, False)


def test_pods_that_are_nested_very_deeply_cost_only_their_own_verdicts(monkeypatch):
    depths = {"deep": 300, "deeper": 900, "deepest": 5000}
    with Sandbox({"DryRun": "false"}, controllers=False) as sandbox:  # the kubelet stand-in could not read them
        for name, value in sandbox.operator_env.items():
            monkeypatch.setenv(name, value)
        namespace, plane = sandbox.namespace(), sandbox.control_plane
        sandbox.run(*(pod(name, namespace) for name in (*depths, "plain")))
        headers = {"Authorization": f"Bearer {plane.token}", "Content-Type": "application/merge-patch+json"}
        entry = {"manager": "x", "operation": "Update", "apiVersion": "v1", "fieldsType": "FieldsV1", "fieldsV1": "@"}
        with urllib3.PoolManager(ca_certs=str(plane.certificates.authority)) as pool:
            for name, depth in depths.items():
                nested = '{"f:}\\"":' * depth + "{}" + "}" * depth
                patch = json.dumps({"metadata": {"managedFields": [entry]}}).replace('"@"', nested)
                url = plane.url + sandbox.kube.path("Pod", name, namespace)
                assert pool.request("PATCH", url, body=patch, headers=headers).status == 200
        store(sandbox, "a", rules={"when": "object.metadata.managedFields != [{}]"}, dryRun=True, **BARE)
        store(sandbox, "b", rules={"when": "object.metadata.name != ''"}, **BARE)

        reply = cycle(sandbox)

        assert [one["name"] for one in reply["pods"] if one["policy"] == "a"] == ["plain"]
        assert ["nested more than 100 levels" in one for one in reply["policies"][0]["warnings"]] == [True] * 3
        assert outcomes(sandbox) == dict.fromkeys((*depths, "plain"), "removed")


def test_a_warm_container_keeps_an_expression_s_fields_current(sandbox, kube, namespace, monkeypatch):
    monkeypatch.setattr(pod_cache, "MIN_PODS", 0)
    monkeypatch.setattr(pod_cache, "MIN_HEAD_START_SECONDS", 60)
    sandbox.run(*(pod(name, namespace, age=timedelta(hours=1)) for name in "ab"))

    def flagged(policy):
        sandbox.logs()
        kube.patch("Pod", "b", namespace, {"metadata": {"annotations": {"at": str(time.time())}}})  # proves the watch
        reply = sandbox.invoke("reaper", {"policy": policy})
        return named(reply, "remove"), any(log["message"] == "pods caught up by watch" for log in sandbox.logs())

    store(sandbox, "deadline", rules={"when": "has(object.spec.activeDeadlineSeconds)"}, dryRun=True, **BARE)
    store(sandbox, "dns", rules={"when": "object.spec.dnsPolicy == 'ClusterFirst'"}, dryRun=True, **BARE)
    store(sandbox, "plain", rules={"maxDuration": "1d"}, dryRun=True, **BARE)
    assert flagged("deadline") == ([], False)
    kube.patch("Pod", "a", namespace, {"spec": {"activeDeadlineSeconds": 9999}})
    assert flagged("plain") == ([], True)
    assert flagged("deadline") == (["a"], True)
    assert flagged("dns") == (["a", "b"], False)
