"""From a scheduler document to the Kubernetes pod spec that its rooms share."""

from typing import Any

from podsteward.config.scheduler_pod import Container, Range, Variable
from podsteward.config.scheduler_schema import SchedulerDocument
from podsteward.model import room_labels
from podsteward.rooms.scheduler import Blueprint, HostPort

ZONE = "topology.kubernetes.io/zone"
ZONE_SKEW = 5


def blueprint_of(document: SchedulerDocument) -> Blueprint:
    template = document.spec.template
    own = template.spec if template else {"containers": [_container(one) for one in document.spec.containers]}
    return Blueprint(
        pod_spec=_defaults(document) | own,
        labels=document.labels | (template.metadata.labels if template else {}),
        annotations=document.annotations | (template.metadata.annotations if template else {}),
        host_ports=tuple(HostPort(*at, span.start, span.end) for at, span in port_ranges(document).items() if span),
        readiness=document.readiness,
    )


def port_ranges(document: SchedulerDocument) -> dict[tuple[int, int], Range | None]:
    """The range of each port that is to get a host port, by the positions of its container and itself."""
    if template := document.spec.template:
        return {
            (index, position): document.port_range
            for index, container in enumerate(template.spec["containers"])
            for position, port in enumerate(container.get("ports") or ())
            if document.port_range and not port.get("hostPort") and not template.spec.get("hostNetwork")
        }
    return {
        (index, position): port.host_port_range or document.port_range
        for index, container in enumerate(document.spec.containers)
        for position, port in enumerate(container.ports)
    }


def _defaults(document: SchedulerDocument) -> dict[str, Any]:
    spec = document.spec
    spread = {
        "maxSkew": ZONE_SKEW,
        "topologyKey": ZONE,
        "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": {"matchLabels": {room_labels.SCHEDULER: document.name}},
    }
    pod: dict[str, Any] = {"restartPolicy": spec.restart_policy, "topologySpreadConstraints": [spread]}
    if spec.termination_grace_period:
        pod["terminationGracePeriodSeconds"] = int(spec.termination_grace_period.removesuffix("s"))
    if spec.toleration:
        pod["tolerations"] = [
            {"key": "dedicated", "operator": "Equal", "value": spec.toleration, "effect": "NoSchedule"}
        ]
    if spec.affinity:
        terms = [{"matchExpressions": [{"key": spec.affinity, "operator": "In", "values": ["true"]}]}]
        required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
        pod["affinity"] = {"nodeAffinity": required}
    return pod


def _container(container: Container) -> dict[str, Any]:
    return {
        "name": container.name,
        "image": container.image,
        "imagePullPolicy": container.image_pull_policy,
        "command": list(container.command),
        "env": [_variable(variable) for variable in container.environment],
        "resources": {"requests": container.requests.model_dump(), "limits": container.limits.model_dump()},
        "ports": [
            {"name": port.name, "protocol": port.protocol.upper(), "containerPort": port.port}
            for port in container.ports
        ],
    }


def _variable(variable: Variable) -> dict[str, Any]:
    sources = variable.value_from.model_dump(by_alias=True, exclude_none=True) if variable.value_from else {}
    if variable.value or not sources:
        return {"name": variable.name, "value": variable.value}
    first = next(iter(sources))  # a secret comes before a field
    return {"name": variable.name, "valueFrom": {first: sources[first]}}
