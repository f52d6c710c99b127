"""What the API server wraps objects in: pages, watch events and errors, as JSON or as protobuf."""

import gzip
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from io import BufferedReader, BytesIO
from itertools import islice
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec
from msgspec.structs import astuple

from podsteward.clients.kube.field_numbers import FIELD_NUMBERS, Numbers
from podsteward.model.errors import TransientError
from podsteward.model.kinds import Kind
from podsteward.model.meta import Data, R, decode_json
from podsteward.model.projection import NOTHING, Projection

T = TypeVar("T")

JSON = "application/json"
PROTOBUF = "application/vnd.kubernetes.protobuf"
METADATA = f"{JSON};as=PartialObjectMetadata;g=meta.k8s.io;v=v1"
METADATA_LIST = METADATA.replace("Metadata", "MetadataList")
PROTOBUF_PREFIX = b"k8s\0"
_LENGTH_BYTES = 4  # before each event of a watch
_MAX_EVENT_BYTES = 16 * 2**20
_GZIP_PREFIX = b"\x1f\x8b"
_UNZIP_BYTES = 2**17  # at a time
_METADATA_TAG, _CONTENT_TAG = b"\x0a", b"\x12"  # of the fields 1 and 2, in an envelope and in a list
DECODED_TOGETHER = 250  # more would share more of their parts, but take more memory while they are decoded


class ListMetadata(Data, frozen=True):
    resource_version: str = ""
    next_page: str = msgspec.field(default="", name="continue")
    remaining_item_count: int | None = None


class ListHead(Data, frozen=True):
    metadata: ListMetadata


class Page(Data, Generic[T], frozen=True):
    items: tuple[T, ...] | None


class Cause(Data, frozen=True):
    reason: str = ""
    message: str = ""


class Details(Data, frozen=True):
    causes: tuple[Cause, ...] = ()


class Status(Data, frozen=True):
    message: str = ""
    details: Details = Details()
    reason: str = ""


class Event(NamedTuple):
    type: str  # ADDED, MODIFIED, DELETED or BOOKMARK
    version: str
    encoded: bytes  # the object; `decode_objects` decodes a batch much faster than one at a time


class _Envelope(Data, Generic[T], frozen=True):
    content: T


class _Frame(Data, frozen=True):
    type: str
    encoded: bytes


class _Versioned(Data, frozen=True):
    version: str


class _JsonEvent(Data, frozen=True):
    type: str
    object: msgspec.Raw


_NUMBERS: dict[type, Numbers] = FIELD_NUMBERS | {
    ListMetadata: {"resource_version": 2, "next_page": 3, "remaining_item_count": 4},
    ListHead: {"metadata": 1},
    Page: {"items": 2},
    Cause: {"reason": 1, "message": 2},
    Details: {"causes": 4},
    Status: {"message": 3, "reason": 4, "details": 5},
    _Envelope: {"content": 2},
    _Frame: {"type": 1, "encoded": (2, 1)},
    _Versioned: {"version": (1, 6)},
}


def accepted_for(kind: Kind[Any], projection: Projection) -> str:
    """The format for a list. Protobuf is quicker, but only JSON has the shape that expressions see."""
    if kind.metadata_only:
        return METADATA_LIST
    return f"{PROTOBUF}, {JSON}" if kind.model in FIELD_NUMBERS and not projection else JSON


def decode(data: bytes, model: type[T]) -> T:
    """Decode JSON or protobuf, whichever the server sent."""
    if data.startswith(PROTOBUF_PREFIX):
        return decode_all([data], model)[0]
    with _decode_errors():
        return decode_json(data, model)


def decode_items(data: bytes, model: type[R], projection: Projection = NOTHING) -> Sequence[R]:
    if not projection:
        return decode(data, Page[model]).items or ()  # type: ignore[valid-type]
    items: list[R] = []
    for item in decode_objects(decode(data, Page[msgspec.Raw]).items or (), model, projection):
        items.append(share_parts(item, items[-1]) if items else item)  # the one before is often a replica
    return items


def read_page(
    data: bytes, model: type[R], projection: Projection = NOTHING
) -> tuple[ListMetadata, Iterator[Sequence[R]]]:
    """A page's metadata, and at least one batch of its items. The page may be gzipped.

    Protobuf is unzipped and decoded only as the batches are taken, so a large page needs little memory.
    """
    with _decode_errors():
        source: Any = gzip.GzipFile(fileobj=BytesIO(data)) if data.startswith(_GZIP_PREFIX) else BytesIO(data)
        body = BufferedReader(source, _UNZIP_BYTES)
        if (prefix := body.read(len(PROTOBUF_PREFIX))) != PROTOBUF_PREFIX:
            data = prefix + body.read()
            return decode(data, ListHead).metadata, (decode_items(page, model, projection) for page in [data])
        fields = _list_fields(body)
        (metadata,) = _decoder(ListMetadata).decode([next(fields)])
    return metadata, _batches(fields, model)


def _batches(items: Iterator[bytes], model: type[R]) -> Iterator[Sequence[R]]:
    while True:
        with _decode_errors():
            batch = _decoder(model).decode(islice(items, DECODED_TOGETHER))
        yield batch
        if len(batch) < DECODED_TOGETHER:
            return


def _list_fields(body: BufferedReader) -> Iterator[bytes]:
    """The encoded metadata of the list in an envelope, and then each item. Kubernetes writes fields in order."""
    if body.peek(1).startswith(_METADATA_TAG):  # the envelope's kind
        body.read(_field_head(body, _METADATA_TAG)[1])
    left, tag = _field_head(body, _CONTENT_TAG)[1], _METADATA_TAG
    while left or tag == _METADATA_TAG:
        head, length = _field_head(body, tag)
        left, tag = left - head - length, _CONTENT_TAG
        if left < 0 or len(content := body.read(length)) != length:
            raise msgspec.DecodeError("the list ends within an item")
        yield content
    body.read()  # gzip's checksum is at the end


def _field_head(body: BufferedReader, tag: bytes) -> tuple[int, int]:
    """Read a field's tag and length. Returns how many bytes those took, and the length."""
    if body.read(1) == tag:
        length = 0
        for index in range(5):  # seven bits in each byte, the lowest first
            if not (byte := body.read(1)):
                break
            length |= (byte[0] & 127) << 7 * index
            if byte[0] < 128:
                return index + 2, length
    raise msgspec.DecodeError("a field of the list is missing")


def decode_objects(encoded: Iterable[Any], model: type[R], projection: Projection) -> list[R]:
    """Objects of a watch, in the format that was asked for: JSON with a projection, and protobuf without."""
    if not projection:
        return decode_all(encoded, model)
    with _decode_errors():
        return [projection.decode(data, model) for data in encoded]


def decode_all(encoded: Iterable[bytes], model: type[T]) -> list[T]:
    contents = (memoryview(data)[len(PROTOBUF_PREFIX) :] for data in encoded)
    with _decode_errors():
        return [envelope.content for envelope in _decoder(_Envelope[model]).decode(contents)]  # type: ignore[valid-type]


def events_in(chunks: Iterable[bytes]) -> Iterator[Event]:
    """Yield the events of a protobuf watch as they arrive. An error event or a truncated one raises TransientError."""
    buffer = bytearray()
    for chunk in chunks:
        buffer += chunk
        while len(buffer) >= _LENGTH_BYTES:
            end = _LENGTH_BYTES + int.from_bytes(buffer[:_LENGTH_BYTES])
            if end > _MAX_EVENT_BYTES:
                raise TransientError("the watch is not in protobuf")
            if end > len(buffer):
                break
            yield _event(bytes(buffer[_LENGTH_BYTES:end]))
            del buffer[:end]
    if buffer:
        raise TransientError("the watch was cut short")


def json_events_in(chunks: Iterable[bytes]) -> Iterator[Event]:
    """As `events_in`, for a JSON watch, which has one event on each line."""
    unfinished = b""
    for chunk in chunks:
        *lines, unfinished = (unfinished + chunk).split(b"\n")
        for event in (decode(line, _JsonEvent) for line in lines):
            encoded = _unless_error(event.type, bytes(event.object))
            yield Event(event.type, decode(encoded, ListHead).metadata.resource_version, encoded)
        if len(unfinished) > _MAX_EVENT_BYTES:
            break
    if unfinished:
        raise TransientError("the watch was cut short")


def share_parts(new: Any, old: Any) -> Any:
    """Rebuild `new` to reuse the equal parts of `old`. Without this, many pods would take three times the memory."""
    if new == old:
        return old
    if isinstance(new, msgspec.Struct) and type(old) is type(new):
        return type(new)(*map(share_parts, astuple(new), astuple(old)))
    if isinstance(new, tuple) and len(new) == len(old):
        return tuple(map(share_parts, new, old))
    return new


def _event(data: bytes) -> Event:
    with _decode_errors():
        (frame,) = _decoder(_Frame).decode([data])
    return Event(frame.type, decode(_unless_error(frame.type, frame.encoded), _Versioned).version, frame.encoded)


def _unless_error(event_type: str, encoded: bytes) -> bytes:
    if event_type == "ERROR":
        raise TransientError(f"Kubernetes ended the watch: {decode(encoded, Status).message}")
    return encoded


@cache
def _decoder(model: Any) -> Any:
    from podsteward.clients.kube.protobuf import Decoder  # slow to import, and only lists of pods need it

    return Decoder(model, _NUMBERS)


@contextmanager
def _decode_errors() -> Iterator[None]:
    try:
        yield
    except (msgspec.DecodeError, zlib.error, gzip.BadGzipFile, EOFError) as error:
        raise TransientError(f"a reply from Kubernetes is cut short or unreadable: {error}") from error
