"""A scheduler document: Maestro's fields and our additions, with Maestro's leniency and its merging of a patch."""

import re
from collections.abc import Callable, Iterator, Mapping
from itertools import zip_longest
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, BeforeValidator, Field, model_validator
from pydantic.alias_generators import to_snake

from podsteward.documents.scheduler.pod import Annotations, Labels, Part, PortRange, RestartPolicy, Seconds, Spec
from podsteward.documents.schema import NOT_A_SWITCH, Count, Name, Positive, String, Text, from_list, from_text
from podsteward.model.text import quote
from podsteward.model.windows import parse_dates, parse_days, parse_hours, parse_zone
from podsteward.rules.rooms.scheduler import MAX_MATCHES

DEFAULT_DOWN_THRESHOLD = 0.99
MAX_SCHEDULES = 50
SHARE_DIGITS = 6  # Maestro keeps 32-bit floats, whose further digits are noise
_REPLACED_WHOLE = ("labels", "annotations", "policy", "template")
# In a patch, null clears only our own keys. For Maestro's keys it means that the key is not given.
_CLEARED_BY_NULL = (
    *("readiness", "occupiedRooms", "drainTimeout", "minReadySeconds", "template"),
    *("timeouts", "startup", "heartbeat", "deletion", "allocation"),
    *("placement", "canary", "duration", "schedules", "maxScaleDown"),
)


def check_surge(text: str) -> str:
    text = text.replace(" ", "")
    if not re.fullmatch(r"-?[0-9]{1,9}%|0*[1-9][0-9]{0,8}", text):
        raise ValueError(f"{quote(text)} is not a surge; write a number of rooms such as 5, or a share such as 25%")
    return text


def _check_amount(text: str) -> str:
    text = text.replace(" ", "")
    if not re.fullmatch(r"(100|[1-9][0-9]?)%|[1-9][0-9]{0,8}", text):
        raise ValueError(f"{quote(text)} is not an amount; write a number of rooms such as 5, or 1% to 100%")
    return text


def _check_unmet_share(value: float) -> float:
    if not 1e-6 <= value <= 0.5:
        raise ValueError(f"must be from 0.000001 to 0.5, such as 0.001 for one match in a thousand, not {value:g}")
    return value


def _kept_as_text(parse: Callable[[str], object]) -> Callable[[str], str]:
    """A scheduler is stored as JSON, so a value is checked, but stays as it was written."""

    def check(text: str) -> str:
        parse(text)
        return text

    return check


def check_share(value: float) -> float:
    if not 0 < round(value, SHARE_DIGITS) < 1:
        raise ValueError(f"must be between 0 and 1, such as 0.5 for half, not {value:g}")
    return round(value, SHARE_DIGITS)


def _stored_if_given(default: Any, description: str | None = None) -> Any:
    """A key that is left out of the stored document at its default, so that an earlier release can still load that."""
    return Field(default, description=description, exclude_if=lambda value: value == default)


def _zero_means(default: object) -> BeforeValidator:
    """Maestro's replies write a field that was never set as 0."""
    return BeforeValidator(lambda value: default if value in (0, "0") and value is not False else value)


Share = Annotated[float, AfterValidator(check_share)]
Amount = Annotated[str, from_text(_check_amount, numeric=True)]
Most = Annotated[int, Field(ge=-1, le=2**31, description="-1 means no limit."), NOT_A_SWITCH]


class RoomOccupancy(Part):
    ready_target: Share = Field(description="The share of match slots to keep free.")
    down_threshold: Annotated[Share, _zero_means(DEFAULT_DOWN_THRESHOLD)] = DEFAULT_DOWN_THRESHOLD


class FixedBuffer(Part):
    amount: Annotated[Positive, Field(description="The number of rooms to keep free.")]


class ServiceLevel(Part):
    unmet_share: Annotated[float, AfterValidator(_check_unmet_share), NOT_A_SWITCH] = Field(
        description="The share of match time that may find no room, such as 0.001."
    )


class Parameters(Part):
    room_occupancy: RoomOccupancy | None = None
    fixed_buffer: FixedBuffer | None = None
    service_level: ServiceLevel | None = _stored_if_given(None)


class AutoscalingPolicy(Part):
    type: Literal["roomOccupancy", "fixedBuffer", "serviceLevel"]
    parameters: Parameters

    @model_validator(mode="after")
    def _has_its_parameters(self) -> Self:
        if not getattr(self.parameters, to_snake(self.type)):
            raise ValueError(f"the type is {self.type}; add parameters.{self.type}")
        return self


class Schedule(Part):
    """Limits for a time window, which is written as those of a policy's guards."""

    name: Annotated[Text, Field(max_length=63)] | None = None
    time_zone: Annotated[str, from_text(_kept_as_text(parse_zone))] = "UTC"
    days: Annotated[str, from_list(_kept_as_text(parse_days))] | None = None
    hours: Annotated[str, from_text(_kept_as_text(parse_hours))] | None = None
    dates: Annotated[str, from_list(_kept_as_text(parse_dates), numeric=True)] | None = None
    min: Count | None = None
    max: Most | None = None

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if not (self.days or self.hours or self.dates):
            raise ValueError("has no window; give days, hours or dates")
        if self.min is None and self.max is None:
            raise ValueError("has no limit; give min, max or both")
        return self


class Autoscaling(Part):
    enabled: bool = False
    min: Count = 0
    max: Most = 0
    cooldown: Annotated[Count, Field(description="Seconds between two scale-downs.")] = 0
    max_scale_down: Amount | None = _stored_if_given(None, "The most rooms that one scale-down removes: 5, or 10%.")
    schedules: Annotated[tuple[Schedule, ...], Field(max_length=MAX_SCHEDULES)] = _stored_if_given(())
    policy: AutoscalingPolicy | None = None

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if self.enabled and (problem := self.limits_problem(self.min, self.max)):
            raise ValueError(problem)
        if self.enabled and self.max == 0:
            raise ValueError("max is 0 or absent, so no room could start; give the most rooms, or -1 for no limit")
        if self.enabled and not self.policy:
            raise ValueError("is enabled without a policy; add one of type serviceLevel, roomOccupancy or fixedBuffer")
        return self

    def limits_problem(self, least: int, most: int) -> str:
        if least < 1 and not (self.policy and self.policy.type == "serviceLevel"):
            return "min must be at least 1, since a fleet without rooms sees no demand; only serviceLevel allows 0"
        if most != -1 and most < least:
            return f"max ({most}) is below min ({least}); raise it, or write -1 for no limit"
        return ""


class Canary(Part):
    rooms: Amount = Field(description="How many rooms a new major version gets at first: 2, or 10%.")
    duration: Seconds | None = Field(None, description="It is promoted after this. Without it, by hand.")


class MatchAllocation(Part):
    max_matches: Annotated[int, Field(ge=0, le=MAX_MATCHES), NOT_A_SWITCH, _zero_means(1)] = 1


class ForwarderOptions(Part):
    timeout: Count = 1000
    metadata: dict[str, Any] = {}


class Forwarder(Part):
    name: String = ""
    enable: bool = False
    type: str = "gRPC"
    address: String = ""
    options: ForwarderOptions | None = None


class Timeouts(Part):
    startup: Seconds = Field("120s", description="For a new room to become ready.")
    heartbeat: Seconds = Field("240s", description="Without a ping, or unready after having served.")
    deletion: Seconds = Field("120s", description="For a room that reported terminating to exit.")
    allocation: Seconds = Field("300s", description="For an allocation to be confirmed.")


class SchedulerDocument(Part):
    """A fleet of game rooms."""

    kind: Literal["Scheduler"] | None = Field(None, exclude=True)
    api_version: str | None = Field(None, exclude=True)
    name: Name
    game: Annotated[Text, Field(max_length=200)]
    namespace: Name | None = Field(None, description="Where the rooms run; by default the scheduler's name.")
    max_surge: Annotated[str, from_text(check_surge, numeric=True)] = Field(
        description="Extra rooms in a rollout: 5, or 25%."
    )
    rooms_replicas: Count = Field(0, description="The number of rooms when autoscaling is off.")
    autoscaling: Autoscaling | None = None
    match_allocation: MatchAllocation = Field(default_factory=lambda: MatchAllocation())
    readiness: Literal["ping", "probe"] = Field("ping", description="With probe, a Ready pod is a ready room.")
    occupied_rooms: Literal["replace", "drain"] = Field("replace", description="With drain, no match is ended.")
    drain_timeout: Seconds | None = Field(None, description="How long after a switch old rooms may stay in use.")
    min_ready_seconds: Count = Field(0, description="How long a new room must serve before an old one goes for it.")
    canary: Canary | None = _stored_if_given(None, "A new major version first gets only a few rooms.")
    placement: Literal["spread", "packed"] = _stored_if_given("spread", "With packed, whole nodes are emptied.")
    timeouts: Timeouts = Field(default_factory=lambda: Timeouts())
    port_range: PortRange = None
    labels: Labels = {}
    annotations: Annotations = {}
    forwarders: tuple[Forwarder, ...] = ()
    spec: Spec
    # Maestro's server sets these, and its replies carry them.
    state: str | None = Field(None, exclude=True)
    created_at: str | None = Field(None, exclude=True)


def is_maestro_9(data: Mapping[str, Any]) -> bool:
    """Maestro 9 had neither `spec` nor `maxSurge`, and described the pod at the top level."""
    has_old_keys = data.keys() & {"image", "containers", "shutdownTimeout", "occupiedTimeout"}
    return bool(has_old_keys) and not data.keys() & {"spec", "maxSurge", "max_surge"}


def known_keys_only(data: Any, schema: type[Part] = SchedulerDocument, *, patch: bool = False) -> Any:
    """The data in camelCase, without the keys that the schema lacks.

    Values of the wrong type stay, so that validation reports them, and so does a document of Maestro 9.
    In a `patch`, a null that clears a key stays too.
    """
    if isinstance(data, list):
        return [known_keys_only(item, schema) for item in data]
    if not isinstance(data, dict) or (schema is SchedulerDocument and not patch and is_maestro_9(data)):
        return data
    kept = {}
    for name, field in schema.model_fields.items():
        key = field.alias or name
        if (value := data.get(key, data.get(name))) is not None:
            inner = next(_parts_in(field.annotation), None)
            kept[key] = known_keys_only(value, inner, patch=patch) if inner else value
        elif patch and key in _CLEARED_BY_NULL and (key in data or name in data):
            kept[key] = None
    if kept.get("restartPolicy", "Never") not in get_args(RestartPolicy):
        del kept["restartPolicy"]
    return kept


def _parts_in(annotation: Any) -> Iterator[type[Part]]:
    if arguments := get_args(annotation):
        for argument in arguments:
            yield from _parts_in(argument)
    elif isinstance(annotation, type) and issubclass(annotation, Part):
        yield annotation


def merged(whole: Any, partial: Any, key: str = "") -> Any:
    """Containers merge by position; other lists, the maps, the policy and the template are replaced."""
    if partial is None:
        return whole
    if key == "containers" and isinstance(whole, list) and isinstance(partial, list):
        return [merged(*pair) for pair in zip_longest(whole, partial)]
    if key in _REPLACED_WHOLE or not (isinstance(whole, dict) and isinstance(partial, dict)):
        return partial
    cleared = {name for name, value in partial.items() if value is None}
    return {name: merged(whole.get(name), partial.get(name), name) for name in whole | partial if name not in cleared}
