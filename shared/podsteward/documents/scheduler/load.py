"""Loading a scheduler document: its settings, and the pod spec that its rooms share."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import timedelta
from fractions import Fraction
from itertools import islice
from typing import Any

from podsteward.documents.document import Document, DocumentKind, ResourceType
from podsteward.documents.parsing import RawDocument, show_path
from podsteward.documents.scheduler import schema
from podsteward.documents.scheduler.pod import Container, Range, Variable, text_fields
from podsteward.documents.scheduler.schema import SchedulerDocument, is_maestro_9
from podsteward.documents.schema import NEEDS_QUOTES, validate
from podsteward.model import room_labels
from podsteward.model.durations import parse_duration
from podsteward.model.errors import BadInput
from podsteward.model.kinds import HOSTNAME, ZONE
from podsteward.model.windows import Window, parse_dates, parse_days, parse_hours, parse_zone
from podsteward.rules.rooms.scheduler import (
    MAX_FORWARDER_TIMEOUT,
    Autoscaler,
    BufferPolicy,
    Canary,
    Forwarder,
    HostPort,
    IntOrPercent,
    LimitSchedule,
    OccupancyPolicy,
    Policy,
    RoomTemplate,
    RoomTimeouts,
    Scheduler,
    ServiceLevelPolicy,
)

ZONE_SKEW = 5
MAX_WARNINGS = 10
_MAESTRO_9 = (
    "is in the format of Maestro 9, and podsteward reads that of Maestro 10; move the containers to spec.containers, "
    "write shutdownTimeout as spec.terminationGracePeriod and the autoscaling triggers as autoscaling.policy, "
    "and add maxSurge"
)


def load_scheduler(document: RawDocument) -> Scheduler:
    return _scheduler_of(_validated(document))


def _load_with_data(raw: RawDocument) -> tuple[Scheduler, dict[str, Any]]:
    """The data has one spelling, with every default filled in. So equal data means an unchanged scheduler."""
    document = _validated(raw)
    data = document.model_dump(mode="json", by_alias=True) | {"namespace": document.namespace or document.name}
    return _scheduler_of(document), data


def at_version(data: dict[str, Any], version: str) -> dict[str, Any]:
    return data | {"spec": data["spec"] | {"version": version}}


def names_namespace(raw: RawDocument) -> bool:
    return bool((raw.data["scheduler"] if _is_reply(raw.data) else raw.data).get("namespace"))


def in_stored_namespace(document: Document[Scheduler], stored: Mapping[str, Any]) -> Document[Scheduler]:
    """A document that names no namespace keeps the stored one. Maestro has no such key, so its clients send none."""
    if names_namespace(document.raw):
        return document
    namespace = stored.get("namespace") or document.settings.name
    settings = replace(document.settings, namespace=namespace)
    return replace(document, settings=settings, data=document.data | {"namespace": namespace})


def _validated(document: RawDocument) -> SchedulerDocument:
    at = ("scheduler",) if _is_reply(document.data) else ()
    data = document.data["scheduler"] if at else document.data
    if is_maestro_9(data):
        raise BadInput(document.problem(at, _MAESTRO_9))
    checked = validate(SchedulerDocument, document, data, at)
    if problems := [document.problem((*at, *path), message) for path, message in _contradictions(checked)]:
        raise BadInput(*problems)
    return checked


def _scheduler_of(document: SchedulerDocument) -> Scheduler:
    return Scheduler(
        name=document.name,
        game=document.game,
        namespace=document.namespace or document.name,
        version=document.spec.version,
        room_template=room_template_of(document),
        max_surge=amount_of(document.max_surge),
        rooms_replicas=document.rooms_replicas,
        autoscaling=_autoscaling(document.autoscaling),
        max_matches=document.match_allocation.max_matches,
        drains=document.occupied_rooms == "drain",
        drain_timeout=parse_duration(document.drain_timeout) if document.drain_timeout else None,
        min_ready=timedelta(seconds=document.min_ready_seconds),
        timeouts=RoomTimeouts(**{name: parse_duration(text) for name, text in document.timeouts}),
        forwarders=tuple(_forwarders(document)),
        document_warnings=tuple(islice(_warnings(document), MAX_WARNINGS)),
        packed=document.placement == "packed",
        canary=_canary(document.canary) if document.canary else None,
    )


def _warnings(document: SchedulerDocument) -> Iterator[str]:
    # Not an error, since a stored scheduler may have such a value, and must load.
    for path, value in text_fields(document.spec.template.spec if document.spec.template else {}):
        if not isinstance(value, str | None):
            yield f"{show_path(('spec', 'template', 'spec', *path))}: {NEEDS_QUOTES}, or Kubernetes refuses each room"


def _forwarders(document: SchedulerDocument) -> Iterator[Forwarder]:
    """Maestro lets a name be empty or repeated. Such a forwarder is told apart by its position."""
    names = set[str]()
    for index, forwarder in enumerate(document.forwarders):
        if forwarder.enable:
            is_unique = forwarder.name and forwarder.name not in names
            options = forwarder.options or schema.ForwarderOptions()
            timeout = min(timedelta(milliseconds=options.timeout) or Forwarder.timeout, MAX_FORWARDER_TIMEOUT)
            name = forwarder.name if is_unique else f"{forwarder.name}[{index}]"
            names.add(name)
            yield Forwarder(name, forwarder.address.strip(), timeout, options.metadata)


def amount_of(text: str) -> IntOrPercent:
    return IntOrPercent(int(text.removesuffix("%")), percent=text.endswith("%"))


def _is_reply(data: Mapping[str, Any]) -> bool:
    """Whether this is a reply of Maestro's API, which wraps the document in `scheduler`."""
    return list(data) == ["scheduler"] and isinstance(data["scheduler"], dict)


def _contradictions(document: SchedulerDocument) -> Iterator[tuple[tuple[str | int, ...], str]]:
    if document.drain_timeout and document.occupied_rooms != "drain":
        yield ("drainTimeout",), "has no effect without occupiedRooms: drain; add that, or remove this"
    if (scaling := document.autoscaling) and scaling.enabled:
        for index, one in enumerate(scaling.schedules):
            limits = scaling.min if one.min is None else one.min, scaling.max if one.max is None else one.max
            if problem := scaling.limits_problem(*limits):
                both = "; a schedule can give both" if one.min is None or one.max is None else ""
                yield ("autoscaling", "schedules", index), problem + both
    for index, container in enumerate(document.spec.containers):
        for position, port in enumerate(container.ports):
            path = ("spec", "containers", index, "ports", position)
            if port.host_port_range and document.port_range:
                yield path, "has a hostPortRange, and the document has a portRange; keep one"
            elif not port.host_port_range and not document.port_range:
                yield path, "has no host ports to choose from; add a portRange, or a hostPortRange here"
    span, ports = document.port_range, len(port_ranges(document))
    if span and span.end - span.start + 1 < ports:
        yield ("portRange",), f"is too small for a room's {ports} ports; widen it"


def _autoscaling(given: schema.Autoscaling | None) -> Autoscaler | None:
    if not given or not given.enabled or not given.policy:
        return None
    return Autoscaler(
        _policy(given.policy),
        given.min,
        None if given.max == -1 else given.max,
        timedelta(seconds=given.cooldown),
        tuple(_schedule(one, index) for index, one in enumerate(given.schedules)),
        amount_of(given.max_scale_down) if given.max_scale_down else None,
    )


def _policy(given: schema.AutoscalingPolicy) -> Policy:
    if given.type == "roomOccupancy" and (occupancy := given.parameters.room_occupancy):
        # The floats go through text, so that 0.2 becomes exactly one fifth.
        return OccupancyPolicy(Fraction(str(occupancy.ready_target)), Fraction(str(occupancy.down_threshold)))
    if given.type == "serviceLevel" and (level := given.parameters.service_level):
        return ServiceLevelPolicy(level.unmet_share)
    assert given.parameters.fixed_buffer
    return BufferPolicy(given.parameters.fixed_buffer.amount)


def _schedule(given: schema.Schedule, index: int) -> LimitSchedule:
    window = Window(
        parse_days(given.days) if given.days else Window.days,
        parse_hours(given.hours) if given.hours else Window.hours,
        parse_dates(given.dates) if given.dates else Window.dates,
    )
    most = math.inf if given.max == -1 else given.max
    return LimitSchedule(given.name or f"schedules[{index}]", window, parse_zone(given.time_zone), given.min, most)


def _canary(given: schema.Canary) -> Canary:
    return Canary(amount_of(given.rooms), parse_duration(given.duration) if given.duration else None)


def room_template_of(document: SchedulerDocument) -> RoomTemplate:
    template = document.spec.template
    own = template.spec if template else {"containers": [_container(one) for one in document.spec.containers]}
    pod_spec = _defaults(document) | own
    return RoomTemplate(
        pod_spec=_packed(pod_spec) if document.placement == "packed" else pod_spec,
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
    pod: dict[str, Any] = {"restartPolicy": spec.restart_policy}
    if document.placement == "spread":
        pod["topologySpreadConstraints"] = [spread]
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


def _packed(pod_spec: dict[str, Any]) -> dict[str, Any]:
    """kube-scheduler then prefers the node with the most rooms. A template's own podAffinity stays as it is."""
    rooms = {"matchExpressions": [{"key": room_labels.SCHEDULER, "operator": "Exists"}]}
    term = {"weight": 100, "podAffinityTerm": {"topologyKey": HOSTNAME, "labelSelector": rooms}}
    packing, own = (
        {"podAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [term]}},
        pod_spec.get("affinity"),
    )
    return pod_spec | {"affinity": packing | (own or {})} if isinstance(own, dict | None) else pod_spec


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


SCHEDULER = DocumentKind(
    "Scheduler",
    ResourceType.SCHEDULER,
    SchedulerDocument,
    _load_with_data,
    matches_without_kind=lambda data: "game" in data or _is_reply(data),
)
