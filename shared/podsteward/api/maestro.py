"""What differs under /maestro, for clients that refuse a field that they do not know, and can send none of ours."""

import re
from collections.abc import Mapping
from typing import Any

from aws_lambda_powertools.event_handler import Request

from podsteward.model.meta import Json

BASE_PATH = "/maestro"
_UNDER_BASE_PATH = re.compile(rf"(/token/[^/]+)?{BASE_PATH}/")
_OUR_KEYS = ("readiness", "occupiedRooms", "drainTimeout", "minReadySeconds", "timeouts", "canary", "placement")
_OUR_AUTOSCALING_KEYS = ("schedules", "maxScaleDown")

# The fields of one of Maestro's messages. Each has the fields of its own message, or None for a value that is kept.
Fields = Mapping[str, "Fields | None"]


def _fields(names: str = "", **messages: Fields) -> Fields:
    return dict.fromkeys(names.split()) | messages


_RANGE, _RESOURCES, _MATCHES = _fields("start end"), _fields("cpu memory"), _fields("maxMatches")
_SOURCE = _fields(fieldRef=_fields("fieldPath"), secretKeyRef=_fields("name key"))
_CONTAINER = _fields(
    "name image imagePullPolicy command",
    environment=_fields("name value", valueFrom=_SOURCE),
    requests=_RESOURCES,
    limits=_RESOURCES,
    ports=_fields("name protocol port hostPort", hostPortRange=_RANGE),
)
_PARAMETERS = _fields(roomOccupancy=_fields("readyTarget downThreshold"), fixedBuffer=_fields("amount"))
_DOCUMENT = _fields(
    "name game state createdAt maxSurge roomsReplicas labels annotations",
    portRange=_RANGE,
    matchAllocation=_MATCHES,
    spec=_fields("version terminationGracePeriod toleration affinity restartPolicy", containers=_CONTAINER),
    autoscaling=_fields("enabled min max cooldown", policy=_fields("type", parameters=_PARAMETERS)),
    forwarders=_fields("name enable type address", options=_fields("timeout metadata")),
)
_INFO = "name game state roomsReplicas roomsReady roomsOccupied roomsPending roomsTerminating"
_EMPTY = {"hostPort": 0}  # each room gets its own, so a document stores none

# Only the replies to which we have added fields.
SUCCESS = _fields("success")
ALLOCATION = _fields("roomId success message host ports")
ONE_SCHEDULER = _fields(scheduler=_DOCUMENT)
SCHEDULERS_INFO = _fields(schedulers=_fields(_INFO, autoscaling=_fields("enabled min max cooldown")))
OPERATION_ID = _fields("operationId")


def is_maestro(request: Request) -> bool:
    return _UNDER_BASE_PATH.match(request.resolved_event.raw_event["rawPath"]) is not None


def only(fields: Fields | None, value: Any) -> Any:
    """The value with exactly these fields."""
    if fields is None or value is None:
        return value
    if isinstance(value, list | tuple):
        return [only(fields, item) for item in value]
    return {name: only(inner, value.get(name, _EMPTY.get(name))) for name, inner in fields.items()}


def with_our_keys(sent: Json, stored: Json) -> Json:
    """A client that reads a document and sends it back must not reset what it never saw, such as `occupiedRooms`."""
    spec, template = sent.get("spec"), stored["spec"].get("template")
    if template and isinstance(spec, dict) and not spec.get("containers"):
        sent = sent | {"spec": {"template": template} | spec}
    if isinstance(autoscaling := sent.get("autoscaling"), dict) and stored.get("autoscaling"):
        sent = sent | {"autoscaling": _with_our_autoscaling(autoscaling, stored["autoscaling"])}
    kept = {key: stored[key] for key in _OUR_KEYS if stored.get(key) is not None}
    if sent.get("occupiedRooms", "drain") != "drain":
        kept.pop("drainTimeout", None)
    return kept | sent


def _with_our_autoscaling(sent: Json, stored: Json) -> Json:
    policy = sent.get("policy")
    if isinstance(policy, dict) and isinstance(parameters := policy.get("parameters", {}), dict):
        level = (stored.get("policy") or {}).get("parameters", {}).get("serviceLevel")
        sent = sent | {"policy": policy | {"parameters": {"serviceLevel": level} | parameters}} if level else sent
    return {key: stored[key] for key in _OUR_AUTOSCALING_KEYS if stored.get(key)} | sent


def without_empty(patch: Any) -> Any:
    """On Maestro's wire an empty list or map is one that was not given, and its clients write them all out."""
    if isinstance(patch, list):
        return list(map(without_empty, patch))
    if not isinstance(patch, dict):
        return patch
    # What is under these keys is the user's own, where an empty value has a meaning.
    given = {key: value if key in ("template", "metadata") else without_empty(value) for key, value in patch.items()}
    return {key: value for key, value in given.items() if value not in ([], {})}
