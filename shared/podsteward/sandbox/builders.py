"""Manifests for tests and the demo."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from podsteward.sandbox.kube import Object
from podsteward.sandbox.kubelet import AGE_ANNOTATION, BEHAVIOUR_ANNOTATION, Behaviour

# Manifests are built without a server, so their apiVersion cannot come from discovery.
_KINDS = {
    "v1": "Pod Node Namespace ConfigMap Secret Service ServiceAccount PersistentVolumeClaim PersistentVolume "
    "ResourceQuota LimitRange",
    "apps/v1": "Deployment ReplicaSet StatefulSet DaemonSet ControllerRevision",
    "batch/v1": "Job",
    "policy/v1": "PodDisruptionBudget",
    "events.k8s.io/v1": "Event",
    "scheduling.k8s.io/v1": "PriorityClass",
    "storage.k8s.io/v1": "StorageClass",
    "rbac.authorization.k8s.io/v1": "Role RoleBinding ClusterRole ClusterRoleBinding",
    "authorization.k8s.io/v1": "SubjectAccessReview",
    "admissionregistration.k8s.io/v1": "ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding",
}
_API_VERSIONS = {kind: api for api, kinds in _KINDS.items() for kind in kinds.split()}


def manifest(kind: str, name: str, namespace: str = "", **parts: Any) -> Object:
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": _API_VERSIONS[kind], "kind": kind, "metadata": metadata, **parts}


def pod(
    name: str,
    namespace: str,
    *,
    behaviour: str | None = None,
    age: timedelta | None = None,
    image: str = "app:1",
    labels: Mapping[str, str] | None = None,
    annotations: Mapping[str, str] | None = None,
    node: str | None = None,
    spec: Mapping[str, Any] | None = None,
) -> Object:
    """`age` backdates the start time and the conditions. Nothing can backdate the creation time."""
    all_annotations = dict(annotations or {})
    if behaviour:
        all_annotations[BEHAVIOUR_ANNOTATION] = Behaviour(behaviour).value
    if age:
        all_annotations[AGE_ANNOTATION] = str(int(age.total_seconds()))
    placement = {"nodeName": node} if node else {}
    containers = [{"name": "main", "image": image}]
    built = manifest("Pod", name, namespace, spec={"containers": containers, **placement, **(spec or {})})
    built["metadata"] |= {"labels": dict(labels or {}), "annotations": all_annotations}
    return built


def deployment(name: str, namespace: str, replicas: int = 1, **pod_options: Any) -> Object:
    """Takes the options of `pod`. Its pods have the label app=NAME."""
    spec = {"replicas": replicas, **_selector_and_template(name, pod_options)}
    return manifest("Deployment", name, namespace, spec=spec)


def stateful_set(name: str, namespace: str, replicas: int = 1, **pod_options: Any) -> Object:
    spec = {"replicas": replicas, "podManagementPolicy": "Parallel", **_selector_and_template(name, pod_options)}
    return manifest("StatefulSet", name, namespace, spec=spec)


def daemon_set(name: str, namespace: str, **pod_options: Any) -> Object:
    return manifest("DaemonSet", name, namespace, spec=_selector_and_template(name, pod_options))


def pdb(
    app: str, namespace: str, *, min_available: int | str | None = None, max_unavailable: int | str | None = None
) -> Object:
    """A PodDisruptionBudget over the pods labelled app=APP."""
    spec = {"selector": {"matchLabels": {"app": app}}, "minAvailable": min_available, "maxUnavailable": max_unavailable}
    return manifest("PodDisruptionBudget", app, namespace, spec=spec)


def node(name: str, *, zone: str = "us-east-1a", number: int = 1, labels: Mapping[str, str] | None = None) -> Object:
    """A Ready node. `number` (1 to 254) is the last byte of its IP addresses. The external one is not routable."""
    capacity = {"cpu": "64", "memory": "256Gi", "ephemeral-storage": "500Gi", "pods": "500"}
    status = {
        "capacity": capacity,
        "allocatable": capacity,
        "conditions": [{"type": "Ready", "status": "True", "reason": "KubeletReady"}],
        "addresses": [
            {"type": "InternalIP", "address": f"10.0.0.{number}"},
            {"type": "ExternalIP", "address": f"203.0.113.{number}"},
            {"type": "Hostname", "address": name},
        ],
    }
    built = manifest("Node", name, status=status)
    built["metadata"]["labels"] = {
        "kubernetes.io/hostname": name,
        "kubernetes.io/os": "linux",
        "topology.kubernetes.io/zone": zone,
        **(labels or {}),
    }
    return built


def _selector_and_template(app: str, options: dict[str, Any]) -> Object:
    template = pod(app, "", **options)
    template["metadata"]["labels"]["app"] = app
    del template["metadata"]["name"]
    return {"selector": {"matchLabels": {"app": app}}, "template": {key: template[key] for key in ("metadata", "spec")}}
