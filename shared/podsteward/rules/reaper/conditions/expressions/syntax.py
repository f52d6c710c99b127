"""A checked expression as a tree. The library gives it only as protobuf: `CheckedExpr` of the CEL specification."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from google.protobuf import empty_pb2, unknown_fields  # type: ignore[import-untyped]

_PRIMITIVES = {1: "bool", 2: "int", 3: "uint", 4: "double", 5: "string", 6: "bytes"}
_OTHER_TYPES = {1: "dyn", 2: "null", 5: "time or duration", 6: "list", 7: "map"}


@dataclass(frozen=True)
class Node:
    offset: int  # in the expression's text
    type: str  # such as `bool`; `dyn` if only the data can tell


@dataclass(frozen=True)
class Literal(Node):
    value: str | int | None  # only strings and whole numbers are needed


@dataclass(frozen=True)
class Identifier(Node):
    name: str


@dataclass(frozen=True)
class Select(Node):
    operand: Node
    field: str


@dataclass(frozen=True)
class Call(Node):
    function: str  # operators have names too, such as `_+_`
    arguments: tuple[Node, ...]  # a receiver comes first


@dataclass(frozen=True)
class ListOf(Node):
    items: tuple[Node, ...]


@dataclass(frozen=True)
class MapOf(Node):
    keys_and_values: tuple[Node, ...]


@dataclass(frozen=True)
class Comprehension(Node):
    """What macros such as `exists` and `map` become: `step` gives the accumulator its next value for each item."""

    variables: tuple[str, ...]  # the item, or else its index and the item
    over: Node
    accumulator: str
    start: Node
    step: Node
    result: Node


class _Message:
    """A protobuf message's fields by number."""

    def __init__(self, data: bytes) -> None:
        self.fields: dict[int, list[Any]] = defaultdict(list)
        for field in unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(data)):
            self.fields[field.field_number].append(field.data)

    def __contains__(self, number: int) -> bool:
        return bool(self.fields[number])

    def number(self, number: int) -> int:
        return int(next(iter(self.fields[number]), 0))

    def text(self, number: int) -> str:
        return b"".join(self.fields[number]).decode()

    def one(self, number: int) -> "_Message":
        return _Message(b"".join(self.fields[number]))

    def all(self, number: int) -> list["_Message"]:
        return list(map(_Message, self.fields[number]))


def _type_name(checked: _Message) -> str:
    other = next((name for number, name in _OTHER_TYPES.items() if number in checked), "value")
    return _PRIMITIVES.get(checked.number(3), other)


def tree_of(serialized: bytes) -> Node:
    checked = _Message(serialized).one(2)  # it is wrapped in an `Any`
    offsets = {entry.number(1): entry.number(2) for entry in checked.one(5).all(4)}
    types = {entry.number(1): _type_name(entry.one(2)) for entry in checked.all(3)}

    def node(expr: _Message) -> Node:
        head = offsets.get(expr.number(2), 0), types.get(expr.number(2), "dyn")
        if 3 in expr:
            constant = expr.one(3)
            return Literal(*head, constant.text(6) if 6 in constant else constant.number(3) if 3 in constant else None)
        if 4 in expr:
            return Identifier(*head, expr.one(4).text(1))
        if 5 in expr:
            select = expr.one(5)
            return Select(*head, node(select.one(1)), select.text(2))
        if 6 in expr:
            call = expr.one(6)
            return Call(*head, call.text(2), tuple(map(node, call.all(1) + call.all(3))))
        if 7 in expr:
            return ListOf(*head, tuple(map(node, expr.one(7).all(1))))
        if 8 in expr:
            return MapOf(
                *head, tuple(node(part) for entry in expr.one(8).all(2) for part in entry.all(3) + entry.all(4))
            )
        loop = expr.one(9)
        variables = tuple(filter(None, [loop.text(1), loop.text(8)]))
        start, step, result = (node(loop.one(number)) for number in (4, 6, 7))
        return Comprehension(*head, variables, node(loop.one(2)), loop.text(3), start, step, result)

    return node(checked.one(4))
