"""What all Kubernetes objects share. Only the fields that podsteward reads are declared; decoding skips the rest."""

import re
from datetime import UTC, datetime
from typing import Annotated, Any, TypeVar

import msgspec

Time = Annotated[datetime, msgspec.Meta(tz=True)]
Labels = dict[str, str]
Json = dict[str, Any]
T = TypeVar("T")

# The API server accepts years that Python has no value for, such as 0 and 10000. Such a time is read as this one.
OUT_OF_RANGE = datetime.min.replace(tzinfo=UTC)
_YEAR_OUT_OF_RANGE = re.compile(rb'"(?:0000|-[0-9]+|[0-9]{5,})-[0-9]{2}-[0-9]{2}T[0-9:.]+Z"')


# The API server also accepts JSON that is nested 10,000 levels deep, in managedFields and in custom kinds.
MAX_DEPTH = 100
TOO_DEEP = b'"(nested too deeply)"'
_STRING_OR_BRACKET = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"|([\[{])|([\]}])')


def decode_json(data: bytes | msgspec.Raw, model: type[T]) -> T:
    """Decode what Kubernetes wrote. One object's odd time or depth does not fail the list that it is in."""
    try:
        return msgspec.json.decode(data, type=model)
    except (msgspec.ValidationError, RecursionError):
        tamed = _YEAR_OUT_OF_RANGE.sub(msgspec.json.encode(OUT_OF_RANGE), without_deep_values(bytes(data)))
        return msgspec.json.decode(tamed, type=model)


def without_deep_values(data: bytes) -> bytes:
    """The JSON, with `TOO_DEEP` in place of each object or list that lies deeper than `MAX_DEPTH`."""
    parts, depth, kept_from = [], 0, 0
    for token in _STRING_OR_BRACKET.finditer(data):
        if token[1] and (depth := depth + 1) == MAX_DEPTH + 1:
            parts += [data[kept_from : token.start()], TOO_DEEP]
            kept_from = len(data)
        elif token[2] and (depth := depth - 1) == MAX_DEPTH:
            kept_from = token.end()
    return b"".join([*parts, data[kept_from:]])


def is_plausible(time: datetime) -> bool:
    """An earlier time comes from an overflow or a typo, and would make anything look old."""
    return time.year >= 1970


class Data(msgspec.Struct, frozen=True, rename="camel", gc=False, omit_defaults=True):
    """An immutable record with camelCase JSON. It never holds a cycle, so the garbage collector can ignore it."""


class OwnerReference(Data, frozen=True):
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False
    api_version: str = ""


class Metadata(Data, frozen=True):
    name: str
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: Time | None = None
    deletion_timestamp: Time | None = None
    deletion_grace_period_seconds: int = 0
    labels: Labels = {}
    annotations: Labels = {}
    owner_references: tuple[OwnerReference, ...] = ()
    finalizers: tuple[str, ...] = ()


class Condition(Data, frozen=True):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: Time | None = None


class Resource(Data, frozen=True):
    metadata: Metadata
    projected: bytes = msgspec.field(default=b"", name="podsteward/projected")  # see `model.projection`

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def namespace(self) -> str:
        return self.metadata.namespace

    @property
    def uid(self) -> str:
        return self.metadata.uid

    @property
    def labels(self) -> Labels:
        return self.metadata.labels

    @property
    def annotations(self) -> Labels:
        return self.metadata.annotations

    @property
    def key(self) -> str:
        return f"{self.metadata.namespace}/{self.metadata.name}"


R = TypeVar("R", bound=Resource)
