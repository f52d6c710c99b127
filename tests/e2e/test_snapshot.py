import json

import pytest
import yaml

from podsteward.model.durations import show_time
from podsteward.runtime import clock
from podsteward.sandbox.builders import deployment, manifest, pdb, pod, stateful_set
from tests.support.cli import podsteward
from tests.support.reaping import OLD

POLICY = {"kind": "ReaperPolicy", "name": "old", "rules": {"maxDuration": "1h"}, "overrides": {"maxDuration": {}}}


def test_a_snapshot_plans_like_the_cluster_and_holds_no_secret(sandbox, kube, namespace, tmp_path):
    container = {"name": "main", "image": "app:1", "args": ["hunter2"], "env": [{"name": "KEY", "value": "hunter2"}]}
    notes = {
        "kubectl.kubernetes.io/last-applied-configuration": "hunter2",
        "team": "red",
        "pod-reaper/max-duration": "9h",
    }
    leaky = pod("leaky", namespace, annotations=notes, spec={"containers": [container]}, **OLD)
    sandbox.run(leaky, deployment("web", namespace, 3, **OLD), pdb("web", namespace, min_available=3))
    kube.set_status(
        "Pod", "leaky", namespace, {"conditions": [{"type": "Custom", "status": "False", "message": "hunter2"}]}
    )
    live = ["--kubeconfig", sandbox.kubeconfig]

    def plan(policy, *cluster):
        (tmp_path / "p.json").write_text(json.dumps(policy))
        return podsteward("plan", "-f", tmp_path / "p.json", *cluster, "--now", now, "--all", "-o", "json").json

    def saved(*options):
        (tmp_path / "cluster.json").write_text(podsteward("snapshot", *live, *options).out)
        return "--snapshot", tmp_path / "cluster.json"

    now, by_team = show_time(clock.now()), POLICY | {"scope": {"annotations": {"exclude": {"team": "red"}}}}
    assert plan(POLICY, *saved()) == plan(POLICY, *live)
    assert "hunter2" not in (tmp_path / "cluster.json").read_text()
    assert "--keep-annotation team" in plan(by_team, *saved())["policies"][0]["summary"]
    assert plan(by_team, *saved("--keep-annotation", "team")) == plan(by_team, *live)
    assert len(plan(by_team, *live)["pods"]) == 3


@pytest.fixture
def short_of_replicas(sandbox, kube, namespace):
    """`web` and `db` each want a replica that a quota blocks, which only their controllers show. `whole` does not."""
    secret = {"annotations": {"kubectl.kubernetes.io/last-applied-configuration": "hunter2"}}
    sandbox.run(deployment("web", namespace, 2, **OLD), stateful_set("db", namespace, 2, **OLD))
    sandbox.run(deployment("whole", namespace, 2, **OLD), deployment("elsewhere", sandbox.namespace()))
    kube.create(manifest("ResourceQuota", "none", namespace, spec={"hard": {"pods": "0"}}))
    kube.wait_until(lambda: kube.get("ResourceQuota", "none", namespace)["status"].get("hard"))
    for kind, name in (("Deployment", "web"), ("StatefulSet", "db")):
        kube.patch(kind, name, namespace, {"metadata": secret, "spec": {"replicas": 3}})
    kube.wait_until(lambda: kube.list("ReplicaSet", namespace, labels="app=web")[0]["spec"]["replicas"] == 3)


@pytest.fixture
def plan_of(namespace, tmp_path):
    (tmp_path / "p.json").write_text(json.dumps(POLICY | {"scope": {"namespaces": [namespace]}}))
    options = "-f", tmp_path / "p.json", "--now", "2099-01-01T00:00:00Z", "--all", "-o", "json"

    def plan(*cluster, saved=None):
        if saved:
            (tmp_path / "cluster.json").write_text(saved)
        return podsteward("plan", *options, *(cluster or ("--snapshot", tmp_path / "cluster.json"))).json

    return plan


def going(plan):
    return sorted(one["name"].partition("-")[0] for one in plan["pods"] if one["verdict"] == "remove")


@pytest.mark.usefixtures("short_of_replicas")
def test_a_snapshot_knows_the_replicas_that_have_no_pod(sandbox, namespace, plan_of):
    live = ["--kubeconfig", sandbox.kubeconfig]
    everything, one_namespace = (podsteward("snapshot", *live, *only).out for only in ([], ["-n", namespace]))

    assert going(plan_of(*live)) == ["whole"]
    assert plan_of(saved=everything) == plan_of(saved=one_namespace) == plan_of(*live)
    assert ("hunter2" in everything, "elsewhere" in everything, "elsewhere" in one_namespace) == (False, True, False)
    older = [item for item in json.loads(everything)["items"] if item["kind"] not in ("ReplicaSet", "StatefulSet")]
    assert going(plan_of(saved=json.dumps({"items": older}))) == ["db", "web", "whole"]


def kubeconfig_of_reader(sandbox, namespace, path, controller_verbs):
    """For a user who may list pods and PDBs in one namespace."""
    rules = [{"apiGroups": ["", "policy"], "resources": ["pods", "poddisruptionbudgets"], "verbs": ["list"]}]
    rules += [{"apiGroups": ["apps"], "resources": ["*"], "verbs": [verb]} for verb in controller_verbs]
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "reader"}
    subjects = [{"kind": "ServiceAccount", "name": "reader", "namespace": namespace}]
    sandbox.kube.create(manifest("ServiceAccount", "reader", namespace))
    sandbox.kube.create(manifest("Role", "reader", namespace, rules=rules))
    sandbox.kube.create(manifest("RoleBinding", "reader", namespace, roleRef=role, subjects=subjects))
    issued = sandbox.kube.request("POST", f"/api/v1/namespaces/{namespace}/serviceaccounts/reader/token", {"spec": {}})
    config = yaml.safe_load(sandbox.kubeconfig.read_text())
    config["users"][0]["user"] = {"token": issued["status"]["token"]}
    path.write_text(json.dumps(config))
    sandbox.kube.wait_until(lambda: podsteward("snapshot", "--kubeconfig", path, "-n", namespace).status == 0)
    return path


@pytest.mark.usefixtures("short_of_replicas")
@pytest.mark.parametrize(("verbs", "expected"), [(["get"], ["whole"]), ([], [])], ids=["may get", "may not read"])
def test_a_user_who_may_not_list_controllers_gets_the_live_plan(sandbox, namespace, plan_of, tmp_path, verbs, expected):
    live = ["--kubeconfig", kubeconfig_of_reader(sandbox, namespace, tmp_path / "kubeconfig", verbs)]

    saved = podsteward("snapshot", *live, "-n", namespace)

    assert plan_of(saved=saved.out) == plan_of(*live)
    assert going(plan_of(*live)) == expected
    assert ("3 controllers could not be read" in saved.err) is (verbs == [])
