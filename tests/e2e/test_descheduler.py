"""A DeschedulerPolicy against the real API server and scheduler."""

import json
from collections import Counter

from podsteward.clients.kube.transport import Transport
from podsteward.sandbox.builders import deployment, pdb
from tests.support.cli import podsteward
from tests.support.descheduler import document, profile, spreads, taint

ZONE = "topology.kubernetes.io/zone"
TAINTS = document(profile({"RemovePodsViolatingNodeTaints": {}}))


def saved(tmp_path, data):
    file = tmp_path / "policy.json"
    file.write_text(json.dumps(data))
    return file


def apply(tmp_path, data):
    ran = podsteward("apply", "-f", saved(tmp_path, data), "--no-preview")
    assert ran.status == 0, ran.err


def crowd_node_a(sandbox, *manifests):
    for cordoned in (True, False):
        for name in ("node-b", "node-c"):
            sandbox.kube.patch("Node", name, "", {"spec": {"unschedulable": cordoned}})
        if cordoned:
            sandbox.run(*manifests)


def cycle(sandbox):
    reply = sandbox.invoke("reaper", {})
    sandbox.drain()
    sandbox.settle()
    return reply


def test_a_skewed_deployment_is_spread_by_the_scheduler_and_stays_so(sandbox, kube, namespace, tmp_path):
    # The constraint is soft, as a hard one would not have let the pods crowd onto one node.
    crowd_node_a(sandbox, deployment("web", namespace, 6, spec=spreads(ZONE, whenUnsatisfiable="ScheduleAnyway")))
    policy = document(profile({"RemovePodsViolatingTopologySpreadConstraint": {"constraints": ["ScheduleAnyway"]}}))
    apply(tmp_path, {"apiVersion": "v1", "kind": "ConfigMap", "data": {"policy.yaml": json.dumps(policy)}})

    def placed():
        staying = (pod for pod in kube.list("Pod", namespace) if "deletionTimestamp" not in pod["metadata"])
        return Counter(pod["spec"].get("nodeName") for pod in staying)

    assert placed() == {"node-a": 6}

    reply = cycle(sandbox)

    assert [pod["verdict"] for pod in reply["pods"]] == ["remove"] * 4
    kube.wait_until(lambda: placed() == {"node-a": 2, "node-b": 2, "node-c": 2})
    names = kube.names("Pod", namespace)
    assert [cycle(sandbox)["pods"] for _ in range(2)] == [[], []]
    assert kube.names("Pod", namespace) == names


def test_the_executor_keeps_a_pod_whose_node_has_lost_its_taint(sandbox, kube, namespace, tmp_path):
    sandbox.run(deployment("a", namespace, node="node-a"), deployment("b", namespace, node="node-b"))
    stays, goes = kube.names("Pod", namespace)
    for name in ("node-a", "node-b"):
        kube.patch("Node", name, "", {"spec": {"taints": [taint()]}})
    apply(tmp_path, TAINTS)
    assert len(sandbox.invoke("reaper", {})["pods"]) == 2

    kube.patch("Node", "node-a", "", {"spec": {"taints": None}})
    sandbox.drain()

    assert {stays, goes}.intersection(kube.names("Pod", namespace)) == {stays}


def test_a_dry_run_honours_a_pdb(sandbox, kube, namespace, tmp_path):
    sandbox.run(deployment("web", namespace, 3, node="node-a"), pdb("web", namespace, max_unavailable=1))
    kube.patch("Node", "node-a", "", {"spec": {"taints": [taint()]}})
    names = kube.names("Pod", namespace)
    apply(tmp_path, TAINTS | {"podsteward": {"dryRun": True}})

    assert [pod["verdict"] for pod in cycle(sandbox)["pods"]] == ["remove", "held", "held"]
    assert kube.names("Pod", namespace) == names


def test_measured_use_comes_from_the_metrics_api(sandbox, kube, namespace, tmp_path, monkeypatch):
    sandbox.run(deployment("web", namespace, 3, node="node-a"))
    names = kube.names("Pod", namespace)
    arguments = {
        "thresholds": {"cpu": 20},
        "targetThresholds": {"cpu": 50},
        "metricsUtilization": {"metricsServer": True},
    }
    apply(tmp_path, document(profile({"LowNodeUtilization": arguments}), metricsCollector={"enabled": True}))
    assert "needs attention: descheduler" in cycle(sandbox)["summary"].lower()  # the sandbox has no metrics API

    use = {"node-a": "48", "node-b": "1", "node-c": "1"}
    lists = {
        "/apis/metrics.k8s.io/v1beta1/nodes": [
            {"metadata": {"name": name}, "usage": {"cpu": cpu, "memory": "1Gi"}} for name, cpu in use.items()
        ],
        "/apis/metrics.k8s.io/v1beta1/pods": [
            {"metadata": {"name": name, "namespace": namespace}, "containers": [{"usage": {"cpu": "16000000000n"}}]}
            for name in names
        ],
    }
    real_download = Transport.download

    def with_metrics(self, path, *rest):
        if path in lists:
            return json.dumps({"metadata": {}, "items": lists[path]}).encode()
        return real_download(self, path, *rest)

    monkeypatch.setattr(Transport, "download", with_metrics)
    cycle(sandbox)

    assert set(names) - set(kube.names("Pod", namespace)) == {names[0]}
