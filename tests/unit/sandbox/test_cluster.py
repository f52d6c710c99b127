"""The control plane, the kubelet stand-in and the reset between tests."""

from datetime import UTC, datetime, timedelta

import pytest

from podsteward.sandbox import builders
from podsteward.sandbox.builders import daemon_set, deployment, pdb, pod, stateful_set
from podsteward.sandbox.kube import KubeError


def state(found):
    status = found["status"]
    [details] = status["containerStatuses"][0]["state"].values()
    return status["phase"], status["containerStatuses"][0]["ready"], status.get("reason") or details.get("reason")


def test_pods_behave_as_their_annotation_or_image_says(sandbox, kube, namespace):
    expected = {
        "ready": ("Running", True, None),
        "unready": ("Running", False, None),
        "pending": ("Pending", False, "ContainerCreating"),
        "crash-loop": ("Running", False, "CrashLoopBackOff"),
        "image-pull-error": ("Pending", False, "ImagePullBackOff"),
        "evicted": ("Failed", False, "Evicted"),
        "completed": ("Succeeded", False, "Completed"),
        "failed": ("Failed", False, "Error"),
    }
    sandbox.run(
        *(pod(name, namespace, behaviour=name) for name in expected),
        pod("by-image", namespace, image="game:v2-crash-loop", age=timedelta(days=2)),
    )

    found = {one["metadata"]["name"]: one for one in kube.list("Pod", namespace)}
    assert {name: state(one) for name, one in found.items()} == expected | {"by-image": expected["crash-loop"]}
    assert (datetime.now(UTC) - datetime.fromisoformat(found["by-image"]["status"]["startTime"])).days == 2
    assert found["ready"]["status"]["hostIP"].startswith("10.0.0.")


def test_deleted_pods_end_unless_they_are_stuck(sandbox, kube, namespace):
    sandbox.run(pod("stuck", namespace, behaviour="stuck-terminating"), pod("plain", namespace))

    kube.delete("Pod", "stuck", namespace)
    kube.delete("Pod", "plain", namespace)

    kube.wait_until(lambda: not kube.find("Pod", "plain", namespace))
    assert "deletionTimestamp" in kube.get("Pod", "stuck", namespace)["metadata"]


def test_held_pods_start_on_release_and_keep_a_status_that_a_test_set(sandbox, kube, namespace):
    sandbox.kubelet.hold()
    for name in "abc":
        kube.create(pod(name, namespace, node="node-a"))
    kube.set_status("Pod", "c", namespace, {"reason": "Mine"})

    assert sandbox.kubelet.release(1) == ["a"]
    assert [one["status"]["phase"] for one in kube.list("Pod", namespace)] == ["Running", "Pending", "Pending"]
    sandbox.kubelet.release()
    sandbox.settle()
    assert [one["status"]["phase"] for one in kube.list("Pod", namespace)] == ["Running", "Running", "Pending"]

    sandbox.kubelet.become("a", namespace, "crash-loop")
    assert state(kube.get("Pod", "a", namespace)) == ("Running", False, "CrashLoopBackOff")


def test_a_pdb_blocks_an_eviction(sandbox, kube, namespace):
    sandbox.run(deployment("web", namespace, 2), pdb("web", namespace, min_available=2))
    name = kube.names("Pod", namespace)[0]
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}

    with pytest.raises(KubeError, match=r"429.*disruption budget"):
        kube.request("POST", kube.path("Pod", name, namespace, "eviction"), eviction)


def test_kinds_come_from_discovery_and_its_cache_ends_with_the_sandbox(sandbox, kube, namespace):
    kube.create({"kind": "Lease", "metadata": {"name": "leader", "namespace": namespace}})

    assert [lease["apiVersion"] for lease in kube.list("Lease", namespace)] == ["coordination.k8s.io/v1"]
    assert kube.path("Event", namespace="a") == "/apis/events.k8s.io/v1/namespaces/a/events"
    assert (sandbox.processes.folder / "discovery").is_file()
    with pytest.raises(KeyError, match="Misspelt"):
        kube.find("Misspelt", "leader", namespace)
    kube.delete("Lease", "leader", namespace)


def test_a_reply_that_is_not_json_becomes_a_message(kube):
    assert "apiserver_request_total" in kube.request("GET", "/metrics")["message"]


def test_a_reset_leaves_nothing_behind(sandbox, kube):
    sandbox.grant_rooms("arena")
    kept = pod("kept", "kube-system", behaviour="stuck-terminating")
    kept["metadata"]["finalizers"] = ["example.com/keep"]
    sandbox.run(deployment("web", "arena", 3), stateful_set("db", "default", 2), daemon_set("agent", "arena"), kept)
    kube.create(builders.node("extra"))
    kube.patch("Node", "node-a", "", {"spec": {"unschedulable": True}})
    sandbox.configure(DryRun="true")
    table = sandbox.stack.outputs["TableName"]
    sandbox.client("dynamodb").put_item(TableName=table, Item={"pk": {"S": "a"}, "sk": {"S": "b"}})
    assert len(kube.list("Pod")) >= 9

    sandbox.reset()

    assert kube.list("Pod") == []
    assert kube.find("Namespace", "arena") is None
    assert [(node["metadata"]["name"], node["spec"]) for node in kube.list("Node")] == [
        (f"node-{zone}", {}) for zone in "abc"
    ]
    assert sandbox.client("dynamodb").scan(TableName=table)["Items"] == []
    assert sandbox.stack.outputs["DryRun"] == "false"
    sandbox.run(pod("again", sandbox.namespace("arena")))
    assert not kube.allows("podsteward:add-executor", "create", "pods", "arena")
