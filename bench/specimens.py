"""One pod of each shape that a production cluster holds, as its controller and its kubelet would write it.

Whatever differs between workloads or replicas is a placeholder, which `population` overwrites in each copy.
"""

from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from podsteward.model import room_labels

Object = dict[str, Any]

NAMESPACE = "team-nnn"
APP = "wwwww"
TEMPLATE_HASH = "hhhhhhhhhh"
OWNER_UID = "00000000-0000-4000-8000-oooooooooooo"
SUFFIX = "sssss"
TOKEN_SUFFIX = "kkkkk"
EDIT = "edit#"
NODE = "ip-10-100-199-199.ec2.internal"
ADDRESS = "10.222.222.222"
CONTAINER_IDS = [letter * 64 for letter in "wxyz"]
MOMENTS = [datetime(2020, 1, 1, tzinfo=UTC) + timedelta(seconds=second) for second in range(4)]
SCHEDULED, INITIALIZED, STARTED, READY = (moment.strftime("%Y-%m-%dT%H:%M:%SZ") for moment in MOMENTS)


class Shape(NamedTuple):
    name: str
    owner: str
    share: int  # of a hundred workloads
    containers: int = 1
    variables: int = 12
    initialized: bool = False
    spread: bool = False


SHAPES = (
    Shape("api", "ReplicaSet", 35, containers=2, variables=24, spread=True),
    Shape("web", "ReplicaSet", 20, containers=2, variables=16, initialized=True),
    Shape("worker", "ReplicaSet", 20, variables=40),
    Shape("mesh", "ReplicaSet", 5, containers=3, variables=10, initialized=True, spread=True),
    Shape("store", "StatefulSet", 8, containers=2, variables=10),
    Shape("agent", "DaemonSet", 4, variables=8),
    Shape("batch", "Job", 8, variables=28),
)
STATES = {"ready": 970, "unready": 10, "crashing": 10, "evicted": 10}  # of a thousand pods

_RESOURCES = {"requests": {"cpu": "250m", "memory": "256Mi"}, "limits": {"memory": "512Mi"}}
_MOUNTS = [
    {"name": "config", "mountPath": "/etc/app"},
    {"name": f"kube-api-access-{TOKEN_SUFFIX}", "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount"},
]


def manifest(shape: Shape, state: str) -> Object:
    app = f"{shape.name}-{APP}"
    owner = f"{app}-{TEMPLATE_HASH}" if shape.owner == "ReplicaSet" else app
    labels = {f"app.kubernetes.io/{key}": app for key in ("name", "instance")} | {"app": app, "team": NAMESPACE}
    if shape.owner == "ReplicaSet":
        labels["pod-template-hash"] = TEMPLATE_HASH
    if shape.owner == "StatefulSet":
        labels["statefulset.kubernetes.io/pod-name"] = f"{owner}-{SUFFIX}"
    reference = {"apiVersion": "batch/v1" if shape.owner == "Job" else "apps/v1", "kind": shape.owner, "name": owner}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": f"{owner}-{SUFFIX}",
            "namespace": NAMESPACE,
            "labels": labels,
            "annotations": {
                "prometheus.io/scrape": "true",
                "checksum/config": TEMPLATE_HASH * 6,
                "edit": EDIT + "0" * 8,
            },
            "ownerReferences": [reference | {"uid": OWNER_UID, "controller": True, "blockOwnerDeletion": True}],
        },
        "spec": _spec(shape, app),
        "status": _status(shape, state),
    }


def room() -> Object:
    pod = manifest(Shape("room", "", 0), "ready")
    labels = {room_labels.SCHEDULER: APP, room_labels.VERSION: "v1.0.0", room_labels.STATUS: "ready"}
    metadata = {"name": f"{APP}-{SUFFIX}", "namespace": NAMESPACE, "labels": labels | {room_labels.STACK: "podsteward"}}
    annotations = {room_labels.OWN_LABELS: f'{{"host":"{NODE}"}}', "edit": EDIT + "0" * 8}
    return pod | {"metadata": metadata | {"annotations": annotations}}


def _spec(shape: Shape, app: str) -> Object:
    token = [{"serviceAccountToken": {"path": "token"}}, {"configMap": {"name": "kube-root-ca.crt"}}]
    volumes: list[Object] = [
        {"name": "config", "configMap": {"name": app}},
        {"name": f"kube-api-access-{TOKEN_SUFFIX}", "projected": {"sources": token}},
    ]
    if shape.owner == "StatefulSet":
        volumes.append({"name": "data", "persistentVolumeClaim": {"claimName": f"data-{app}-{SUFFIX}"}})
    if shape.initialized:
        volumes.append({"name": "scratch", "emptyDir": {}})
    spec = {
        "nodeName": NODE,
        "serviceAccountName": app,
        "nodeSelector": {"kubernetes.io/os": "linux"},
        "containers": [_container(shape, app, position) for position in range(shape.containers)],
        "initContainers": [{"name": "setup", "image": "example.com/setup:1.4"}] if shape.initialized else [],
        "volumes": volumes,
    }
    if shape.spread:
        siblings = {"labelSelector": {"matchLabels": {"app": app}}}
        zones = {"maxSkew": 1, "topologyKey": "topology.kubernetes.io/zone", "whenUnsatisfiable": "ScheduleAnyway"}
        spec["topologySpreadConstraints"] = [zones | siblings]
    return spec


def _container(shape: Shape, app: str, position: int) -> Object:
    variables = range(shape.variables if position == 0 else 3)
    probe = {"httpGet": {"path": "/healthz", "port": 8080 + position}}
    return {
        "name": f"part-{position}",
        "image": f"example.com/{app}/part-{position}:{TEMPLATE_HASH}",
        "env": [{"name": f"SETTING_{number}", "value": f"https://{app}-{number}.example.com"} for number in variables],
        "ports": [{"name": f"http-{position}", "containerPort": 8080 + position}],
        "resources": _RESOURCES,
        "securityContext": {"runAsNonRoot": True, "readOnlyRootFilesystem": True, "capabilities": {"drop": ["ALL"]}},
        "volumeMounts": _MOUNTS,
    } | ({"readinessProbe": probe, "livenessProbe": probe} if position == 0 else {})


def _status(shape: Shape, state: str) -> Object:
    if state == "evicted":
        message = "The node was low on resource: memory."
        return {"phase": "Failed", "reason": "Evicted", "message": message, "startTime": SCHEDULED}
    ready = {"status": "True"} if state == "ready" else {"status": "False", "reason": "ContainersNotReady"}
    ended = {"terminated": {"exitCode": 0, "reason": "Completed", "startedAt": SCHEDULED, "finishedAt": INITIALIZED}}
    setup = _container_status("setup", CONTAINER_IDS[-1], "ready") | {"state": ended}
    return {
        "phase": "Running",
        "podIP": ADDRESS,
        "hostIP": "10.100.199.199",
        "startTime": SCHEDULED,
        "conditions": [
            {"type": "PodReadyToStartContainers", "status": "True", "lastTransitionTime": INITIALIZED},
            {"type": "Initialized", "status": "True", "lastTransitionTime": INITIALIZED},
            {"type": "Ready", "lastTransitionTime": READY} | ready,
            {"type": "ContainersReady", "lastTransitionTime": READY} | ready,
            {"type": "PodScheduled", "status": "True", "lastTransitionTime": SCHEDULED},
        ],
        "containerStatuses": [_container_status(f"part-{n}", CONTAINER_IDS[n], state) for n in range(shape.containers)],
        "initContainerStatuses": [setup] if shape.initialized else [],
    }


def _container_status(name: str, container_id: str, state: str) -> Object:
    status = {
        "name": name,
        "image": f"example.com/{APP}/{name}:{TEMPLATE_HASH}",
        "imageID": f"example.com/{APP}/{name}@sha256:{TEMPLATE_HASH * 6}",
        "containerID": f"containerd://{container_id}",
        "ready": state == "ready",
        "restartCount": 0,
        "resources": _RESOURCES,
        "volumeMounts": _MOUNTS,
        "state": {"running": {"startedAt": STARTED}},
    }
    if state != "crashing":
        return status
    return status | {
        "restartCount": 9,
        "state": {"waiting": {"reason": "CrashLoopBackOff", "message": "back-off 5m0s restarting failed container"}},
        "lastState": {"terminated": {"exitCode": 1, "reason": "Error", "startedAt": STARTED, "finishedAt": READY}},
    }
