"""Nodes, pods and DeschedulerPolicies for the strategies' tests."""

import pytest

from podsteward.documents.descheduler.plugins import STRATEGIES
from podsteward.documents.kinds import load_policy
from podsteward.documents.parsing import document_from
from tests.support import pods

ZONE, HOST = "zone", "host"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


def node(name, cpu="10", *, ready=True, labels=None, room=None, **spec):
    """Its zone is the first letter of its name."""
    status = {
        "allocatable": {"cpu": cpu, "memory": "100Gi", "pods": "100"} | (room or {}),
        "conditions": [{"type": "Ready", "status": str(ready)}],
    }
    metadata = {"name": name, "labels": {ZONE: name[0], HOST: name} | (labels or {})}
    return {"kind": "Node", "metadata": metadata, "spec": spec, "status": status}


def pod(name, on="a1", cpu=None, **parts):
    containers = [{"image": parts.pop("image", "app"), "resources": {"requests": {"cpu": cpu} if cpu else {}}}]
    return pods.pod(name, **{"nodeName": on, "containers": containers} | parts)


def replicas(on, number, cpu=None, **parts):
    return [pod(f"{on}-{index}", on, cpu, **parts) for index in range(number)]


def taint(key="dedicated", effect="NoSchedule", value=""):
    return {"key": key, "value": value, "effect": effect}


def in_zone(zone):
    return {"matchExpressions": [{"key": ZONE, "operator": "In", "values": [zone]}]}


def needs_zone(zone):
    return {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [in_zone(zone)]}}}}


def likes_zone(zone):
    return {"affinity": {"nodeAffinity": {PREFERRED: [{"weight": 7, "preference": in_zone(zone)}]}}}


def avoids(app="web", key=HOST, **term):
    term |= {"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}}
    return {"affinity": {"podAntiAffinity": {REQUIRED: [term]}}}


def spreads(key=ZONE, **changes):
    constraint = {"topologyKey": key, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    return {"topologySpreadConstraints": [constraint | {"labelSelector": {"matchLabels": {"app": "web"}}} | changes]}


def host_port(**changes):
    return {"containers": [{"image": "app", "ports": [{"containerPort": 80, "hostPort": 80} | changes]}]}


def profile(plugins, evictor=None, name="main"):
    configs = [{"name": plugin, "args": arguments} for plugin, arguments in plugins.items()]
    points = {}
    for plugin in plugins:
        points.setdefault(STRATEGIES[plugin].point, {"enabled": []})["enabled"].append(plugin)
    return {"name": name, "pluginConfig": [*configs, {"name": "DefaultEvictor", "args": evictor}], "plugins": points}


def document(*profiles, **top):
    return {"apiVersion": "descheduler/v1alpha2", "kind": "DeschedulerPolicy", "profiles": list(profiles), **top}


def load(data):
    return load_policy(document_from(data, "policy.yaml"))


def descheduler(plugin="PodLifeTime", arguments=None, evictor=None, **top):
    if plugin == "PodLifeTime" and arguments is None:
        arguments = {"maxPodLifeTimeSeconds": 60}
    return load(document(profile({plugin: arguments}, evictor), **top))


def said(plan, name):
    return pods.text(plan.decisions[f"ns/{name}"])


def rows(**named):
    return [pytest.param(*row, id=name) for name, row in named.items()]
