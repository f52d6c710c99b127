"""Loading a scheduler document."""

from collections.abc import Iterator, Mapping
from datetime import timedelta
from fractions import Fraction
from typing import Any

from podsteward.config import scheduler_schema
from podsteward.config.parsing import RawDocument
from podsteward.config.scheduler_blueprint import blueprint_of, port_ranges
from podsteward.config.scheduler_edits import known_keys_only
from podsteward.config.scheduler_schema import SchedulerDocument
from podsteward.config.schema import validate
from podsteward.model.durations import parse_duration
from podsteward.model.errors import BadInput
from podsteward.model.text import quote
from podsteward.rooms.scheduler import Autoscaling, FixedBuffer, RoomOccupancy, Scheduler, Surge, Timeouts

__all__ = ["SchedulerDocument", "is_scheduler", "load_scheduler", "read_document", "scheduler_of", "stored_form"]


def is_scheduler(data: Mapping[str, Any]) -> bool:
    """`kind: Scheduler`, no kind but a game, or Maestro's reply `{"scheduler": {...}}`."""
    return data["kind"] == "Scheduler" if "kind" in data else "game" in data or _is_reply(data)


def load_scheduler(document: RawDocument, *, lenient: bool = False) -> Scheduler:
    return scheduler_of(read_document(document, lenient=lenient))


def read_document(document: RawDocument, *, lenient: bool = False) -> SchedulerDocument:
    """`lenient` drops unknown keys, as Maestro's API does; otherwise they are errors."""
    at = ("scheduler",) if _is_reply(document.data) else ()
    data = document.data["scheduler"] if at else document.data
    checked = validate(SchedulerDocument, document, known_keys_only(data) if lenient else data, at)
    if problems := [document.problem((*at, *path), message) for path, message in _contradictions(checked)]:
        raise BadInput(*problems)
    return checked


def stored_form(document: SchedulerDocument, version: str) -> dict[str, Any]:
    """One spelling of the document, with every default filled in. It loads again, and equal means unchanged."""
    data = document.model_dump(mode="json", by_alias=True)
    return data | {"namespace": document.namespace or document.name, "spec": data["spec"] | {"version": version}}


def scheduler_of(document: SchedulerDocument) -> Scheduler:
    return Scheduler(
        name=document.name,
        game=document.game,
        namespace=document.namespace or document.name,
        version=document.spec.version,
        blueprint=blueprint_of(document),
        max_surge=surge_of(document.max_surge),
        rooms_replicas=document.rooms_replicas,
        autoscaling=_autoscaling(document.autoscaling),
        max_matches=document.match_allocation.max_matches,
        drains=document.occupied_rooms == "drain",
        drain_timeout=parse_duration(document.drain_timeout) if document.drain_timeout else None,
        min_ready=timedelta(seconds=document.min_ready_seconds),
        timeouts=Timeouts(**{name: parse_duration(text) for name, text in document.timeouts}),
        warnings=tuple(
            f"the forwarder {quote(forwarder.name)} gets no events: gRPC forwarders are not supported; "
            "add a rule to the stack's EventBridge bus, which carries room, player and status events"
            for forwarder in document.forwarders[:10]
            if forwarder.enable
        ),
    )


def surge_of(text: str) -> Surge:
    return Surge(int(text.removesuffix("%")), percent=text.endswith("%"))


def _is_reply(data: Mapping[str, Any]) -> bool:
    return list(data) == ["scheduler"] and isinstance(data["scheduler"], dict)


def _contradictions(document: SchedulerDocument) -> Iterator[tuple[tuple[str | int, ...], str]]:
    if document.drain_timeout and document.occupied_rooms != "drain":
        yield ("drainTimeout",), "has no effect without occupiedRooms: drain; add that, or remove this"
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


def _autoscaling(given: scheduler_schema.Autoscaling | None) -> Autoscaling | None:
    if not given or not given.enabled or not given.policy:
        return None
    occupancy, buffer = given.policy.parameters.room_occupancy, given.policy.parameters.fixed_buffer
    policy: RoomOccupancy | FixedBuffer
    if occupancy and given.policy.type == "roomOccupancy":
        # Through text, so that 0.2 is exactly a fifth.
        policy = RoomOccupancy(Fraction(str(occupancy.ready_target)), Fraction(str(occupancy.down_threshold)))
    else:
        assert buffer
        policy = FixedBuffer(buffer.amount)
    return Autoscaling(policy, given.min, None if given.max == -1 else given.max, timedelta(seconds=given.cooldown))
