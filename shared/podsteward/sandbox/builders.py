"""Manifests for tests and the demo."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from podsteward.sandbox.kube import API_VERSIONS, Object
from podsteward.sandbox.pod_status import AGE_ANNOTATION, BEHAVIOUR_ANNOTATION, Behaviour


def manifest(kind: str, name: str, namespace: str = "", **parts: Any) -> Object:
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": API_VERSIONS[kind], "kind": kind, "metadata": metadata, **parts}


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
    notes = dict(annotations or {})
    if behaviour:
        notes[BEHAVIOUR_ANNOTATION] = Behaviour(behaviour).value
    if age:
        notes[AGE_ANNOTATION] = str(int(age.total_seconds()))
    placement = {"nodeName": node} if node else {}
    containers = [{"name": "main", "image": image}]
    built = manifest("Pod", name, namespace, spec={"containers": containers, **placement, **(spec or {})})
    built["metadata"] |= {"labels": dict(labels or {}), "annotations": notes}
    return built


def deployment(name: str, namespace: str, replicas: int = 1, **pod_options: Any) -> Object:
    """Takes the options of `pod`. Its pods have the label app=NAME."""
    return manifest("Deployment", name, namespace, spec={"replicas": replicas, **_pods_of(name, pod_options)})


def stateful_set(name: str, namespace: str, replicas: int = 1, **pod_options: Any) -> Object:
    spec = {"replicas": replicas, "podManagementPolicy": "Parallel", **_pods_of(name, pod_options)}
    return manifest("StatefulSet", name, namespace, spec=spec)


def daemon_set(name: str, namespace: str, **pod_options: Any) -> Object:
    return manifest("DaemonSet", name, namespace, spec=_pods_of(name, pod_options))


def pdb(
    app: str, namespace: str, *, min_available: int | str | None = None, max_unavailable: int | str | None = None
) -> Object:
    """A PodDisruptionBudget over the pods labelled app=APP."""
    spec = {"selector": {"matchLabels": {"app": app}}, "minAvailable": min_available, "maxUnavailable": max_unavailable}
    return manifest("PodDisruptionBudget", app, namespace, spec=spec)


def node(name: str, *, zone: str = "us-east-1a", number: int = 1, labels: Mapping[str, str] | None = None) -> Object:
    """A Ready node. `number` (1 to 254) ends its addresses, of which the external one is from a documentation range."""
    room = {"cpu": "64", "memory": "256Gi", "ephemeral-storage": "500Gi", "pods": "500"}
    status = {
        "capacity": room,
        "allocatable": room,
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


def _pods_of(app: str, options: dict[str, Any]) -> Object:
    model = pod(app, "", **options)
    model["metadata"]["labels"]["app"] = app
    del model["metadata"]["name"]
    return {"selector": {"matchLabels": {"app": app}}, "template": {key: model[key] for key in ("metadata", "spec")}}
