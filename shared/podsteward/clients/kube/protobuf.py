"""Decoding protobuf into the same structs that JSON is decoded into, with equal parts shared.

A struct's schema is made from its annotations and its field numbers. The bytes are first parsed whole, to drop the
fields that the model lacks. Then they are decoded a level at a time, and by columns: all the containers of a page at
once, say. That keeps the loops in C, and each distinct value is decoded once, so replicas share most of their parts.
"""

import secrets
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import chain, count, repeat
from operator import methodcaller
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec
from google.protobuf import descriptor_pb2, descriptor_pool, message, message_factory  # type: ignore[import-untyped]
from msgspec import NODEFAULT, inspect

from podsteward.clients.kube.field_numbers import Numbers

T = TypeVar("T")
Column = Sequence[Any]
Read = Callable[[Column], Iterable[Any]]

_Type = descriptor_pb2.FieldDescriptorProto
_END_MARKS = {_Type.TYPE_BYTES: secrets.token_bytes(16), _Type.TYPE_INT64: -(2**63)}  # values that no field holds
_POOL = descriptor_pool.DescriptorPool()
_serials = count()


@dataclass(frozen=True)
class _Shape:
    """How values of one type travel."""

    wire_type: int
    read: Read
    whole: Any = None  # for a message, the class that parses all its levels
    collect: Callable[[Any], Any] | None = None  # for a repeated field, `tuple` or `dict`


class _Field(NamedTuple):
    number: int
    shape: _Shape
    default: object


class Decoder(Generic[T]):
    def __init__(self, model: type[T], numbers: Mapping[type, Numbers]) -> None:
        self._shape = _Schema(numbers).shape(inspect.type_info(model))

    def decode(self, encoded: Iterable[bytes | memoryview]) -> list[T]:
        """Raises msgspec.DecodeError, as JSON does."""
        try:
            return list(self._shape.read(list(map(self._pruned, encoded))))
        except (message.DecodeError, ValueError, OverflowError) as error:
            raise msgspec.DecodeError(str(error)) from error

    def _pruned(self, data: bytes | memoryview) -> Any:
        whole = self._shape.whole.FromString(data)
        whole.DiscardUnknownFields()
        return whole.SerializeToString()


class _Schema:
    def __init__(self, numbers: Mapping[type, Numbers]) -> None:
        self._numbers = numbers
        self._structs: dict[type, _Shape] = {}

    def shape(self, kind: inspect.Type) -> _Shape:
        match kind:
            case inspect.IntType():
                return _INTEGER
            case inspect.BoolType():
                return replace(_INTEGER, read=lambda column: map(bool, column))
            case inspect.StrType():
                return _TEXT
            case inspect.BytesType():
                return _Shape(_Type.TYPE_BYTES, iter)
            case inspect.DateTimeType():
                return _TIME
            case inspect.UnionType(types=(inspect.StrType(), inspect.IntType(), inspect.FloatType())):
                return _QUANTITY
            case inspect.UnionType(types=(present, inspect.NoneType())):
                return self.shape(present)
            case inspect.VarTupleType(item_type=item):
                return replace(self.shape(item), collect=tuple)
            case inspect.DictType(value_type=value):
                return replace(_message(_row, [_Field(1, _TEXT, ""), _Field(2, self.shape(value), "")]), collect=dict)
            case inspect.StructType(cls=model):
                if model not in self._structs:
                    self._structs[model] = self._struct(kind)
                return self._structs[model]
        raise NotImplementedError(f"no protobuf form is known for {kind}")

    def _struct(self, kind: inspect.StructType) -> _Shape:
        numbers = self._numbers.get(getattr(kind.cls, "__origin__", kind.cls), {})
        own: dict[str, _Field] = {}
        embedded: dict[int, dict[str, _Field]] = {}
        for field in kind.fields:
            shape = self.shape(field.type)
            default = field.default if field.default_factory is NODEFAULT else field.default_factory()
            if shape.collect and default is NODEFAULT:  # protobuf cannot tell empty from absent
                default = shape.collect(())
            if shape is _TEXT and isinstance(default, str) and default:
                shape = _text_or(default)
            match numbers.get(field.name):
                case int(number):
                    own[field.name] = _Field(number, shape, default)
                case (outer, number):
                    embedded.setdefault(outer, {})[field.name] = _Field(number, shape, default)
                case _:
                    raise NotImplementedError(f"{kind.cls.__name__}.{field.name} has no number in field_numbers.py")
        if not embedded:
            return _message(kind.cls, list(own.values()))
        names = list(chain(own, *embedded.values()))
        parts = [_Field(number, _message(_row, list(inner.values())), NODEFAULT) for number, inner in embedded.items()]

        def flattened(*row: Any) -> Any:
            return kind.cls(**dict(zip(names, chain(row[: len(own)], *row[len(own) :]), strict=True)))

        return _message(flattened, [*own.values(), *parts])


def _message(make: Callable[..., Any], fields: Sequence[_Field]) -> _Shape:
    """Messages that are joined end to end parse as one. If its fields are all repeated, they are the columns."""
    columns_class = _message_class(fields, whole=False)
    names = [field.name for field in columns_class.DESCRIPTOR.fields]
    marks = {name: [_END_MARKS[field.shape.wire_type]] for name, field in zip(names, fields, strict=True)}
    end_of_row = columns_class(**marks).SerializeToString()

    def read(rows: Column) -> Iterable[Any]:
        columns = columns_class.FromString(end_of_row.join([*rows, b""]))
        parts = [_values(getattr(columns, name), len(rows), field) for name, field in zip(names, fields, strict=True)]
        return map(make, *parts) if parts else [make() for _ in rows]

    return _Shape(_Type.TYPE_BYTES, _once_each(read), _message_class(fields, whole=True))


def _values(marked: Column, rows: int, field: _Field) -> Iterable[Any]:
    """One value for each row. In `marked`, each row has its raw values, if any, and then an end mark."""
    shape = field.shape
    if len(marked) == 2 * rows and not shape.collect:
        return shape.read(marked[::2])
    if field.default is NODEFAULT:
        raise ValueError(f"the required field {field.number} is missing")
    if len(marked) == rows:
        return repeat(field.default, rows)
    take, end = iter(marked[:]).__next__, _END_MARKS[shape.wire_type]
    groups = list(map(tuple, map(iter, repeat(take, rows), repeat(end))))
    distinct = set(groups)
    items = list(chain.from_iterable(distinct))
    decoded, collect = dict(zip(items, shape.read(items), strict=True)).__getitem__, shape.collect or next
    values = {group: collect(map(decoded, group)) if group else field.default for group in distinct}
    return map(values.__getitem__, groups)


def _once_each(read: Read) -> Read:
    def shared(column: Column) -> Iterable[Any]:
        distinct = list(dict.fromkeys(column))
        if len(distinct) == len(column):
            return read(column)
        return map(dict(zip(distinct, read(distinct), strict=True)).__getitem__, column)

    return shared


def _message_class(fields: Sequence[_Field], *, whole: bool) -> Any:
    name = f"Message{next(_serials)}"
    file = descriptor_pb2.FileDescriptorProto(name=name)
    declared = file.message_type.add(name=name).field
    for number, shape, _ in fields:
        label = _Type.LABEL_OPTIONAL if whole and not shape.collect else _Type.LABEL_REPEATED
        field = declared.add(name=f"field_{number}", number=number, type=shape.wire_type, label=label)
        if whole and shape.whole:
            field.type, field.type_name = _Type.TYPE_MESSAGE, shape.whole.DESCRIPTOR.name
            if field.type_name not in file.dependency:
                file.dependency.append(field.type_name)
    _POOL.Add(file)
    return message_factory.GetMessageClass(_POOL.FindMessageTypeByName(name))


def _row(*values: object) -> tuple[object, ...]:
    return values


def _time(seconds: int | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)


def _text_or(default: str) -> _Shape:
    """Kubernetes sends an empty string where its JSON leaves the key out."""
    return replace(_TEXT, read=lambda column: [text or default for text in _TEXT.read(column)])


_as_text = methodcaller("decode", "utf-8", "replace")  # a kubelet may cut a message in mid-character
_TEXT = _Shape(_Type.TYPE_BYTES, _once_each(lambda column: map(_as_text, column)))
_INTEGER = _Shape(_Type.TYPE_INT64, iter)
_TIME = _message(_time, [_Field(1, _INTEGER, None)])
_QUANTITY = _message(str, [_Field(1, _TEXT, "0")])
