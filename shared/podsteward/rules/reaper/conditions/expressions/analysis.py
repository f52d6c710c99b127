"""What an expression reads and what it may cost, worked out from its tree before any pod is seen.

Each node is given the paths that its value may have come from. In `object.spec.containers.exists(c, c.image == 'a')`,
`c` comes from `object.spec.containers[]`, so only that list's images are read. A function that is not known here may
look at all of an argument, so the argument is read whole.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from math import ceil
from typing import Any

from podsteward.model.projection import EACH, VALUES, WHOLE, Path, Projection
from podsteward.rules.reaper.conditions.expressions.syntax import (
    Call,
    Comprehension,
    Identifier,
    ListOf,
    Literal,
    MapOf,
    Node,
    Select,
)

NOW = "now"
MAX_PATHS = 500
MAX_GROWTH = 1000
MAX_STEPS = 10_000  # the library's budget for all loops of one evaluation
_LITERAL_BYTES = 1000  # a literal of this size counts as much as a field
_UNKNOWN_GROWTH = 100  # of a replacement or a separator that is not a literal

_PLAIN_KEY = re.compile(r"[-\w./:]+")
_SAME_VALUE = ("dyn", "optional.of", "or", "orValue", "value")
_OUTSIDE_ONLY = ("hasValue", "type", "@not_strictly_false")
_MAKE_ITEMS = ("split", "findAll", "lists.range")
_REARRANGE = (
    "distinct",
    "reverse",
    "slice",
    "sort",
    "@sortByAssociatedKeys",
)  # their items come from the first argument
_QUADRATIC = ("sets.contains", "sets.equivalent", "sets.intersects")
_PATTERNS = ("matches", "_matches", "find", "findAll")


class ExpressionError(ValueError):
    def __init__(self, message: str, offset: int = 0) -> None:
        super().__init__(message)
        self.offset = offset  # in the expression's text


@dataclass(frozen=True)
class _Value:
    paths: frozenset[Path] = frozenset()
    items: "_Value | None" = None  # of a list that the expression has made
    growth: float = 0  # how many times as large as the data it can be
    length: int = 1  # of a list that the expression spells out

    def __or__(self, other: "_Value") -> "_Value":
        items = self.items | other.items if self.items and other.items else self.items or other.items
        return _Value(self.paths | other.paths, items, max(self.growth, other.growth), max(self.length, other.length))


Scope = Mapping[str, _Value]


@dataclass
class Analysis:
    paths: set[Path] = field(default_factory=set)
    fields: list[tuple[list[Path], int]] = field(default_factory=list)  # each name after a dot, and about where it is
    results: frozenset[Path] = frozenset()  # the fields that may be the expression's result
    literals: list[tuple[str, int, Literal]] = field(default_factory=list)  # a function, a position and its argument
    calls_of_matches: list[int] = field(default_factory=list)  # where the bracket of each is
    loop_depth: int = 0
    growth: float = 1
    makes_items: bool = False  # its loops may be longer than any list in the data
    quadratic: bool = False
    reads_time: bool = False

    @property
    def projection(self) -> Projection:
        return Projection(frozenset(self.paths))

    def cost(self, data: Any) -> float:
        """About the most bytes that an evaluation on these values touches: each step may go through the largest."""
        sizes = list(_sizes(data))
        steps = min((MAX_STEPS if self.makes_items else len(sizes)) ** self.loop_depth, MAX_STEPS)
        return max(sizes) * max(steps, self.growth, max(sizes) if self.quadratic else 1)


def _sizes(value: Any) -> Iterator[int]:
    """The length of each text, and the same for each list or map at 8 bytes an item."""
    if isinstance(value, dict | list):
        yield 8 * len(value)
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from _sizes(item)
    else:
        yield len(value) if isinstance(value, str) else 0


def analyze(tree: Node, variables: Iterable[str]) -> Analysis:
    """Raises ExpressionError for an expression that could cost too much on any pod."""
    walker = _Walker()
    scope = {name: _Value(frozenset({(name,)}), growth=1) for name in variables}
    walker.found.results = walker.visit(tree, scope).paths
    return walker.found


class _Walker:
    def __init__(self) -> None:
        self.found = Analysis()
        self._depth = 0

    def visit(self, node: Node, scope: Scope) -> _Value:
        value = self._value_of(node, scope)
        self.found.paths |= value.paths
        self.found.growth = max(self.found.growth, value.growth)
        if len(self.found.paths) > MAX_PATHS:
            raise ExpressionError(f"reads more than {MAX_PATHS} fields; split it", node.offset)
        if value.growth > MAX_GROWTH:
            raise ExpressionError(
                f"could make text over {MAX_GROWTH} times as long as what it reads; simplify it", node.offset
            )
        return value if node.type not in ("bool", "int", "uint", "double") else _Value()

    def _value_of(self, node: Node, scope: Scope) -> _Value:
        match node:
            case Literal(value=str(text)):
                return _Value(growth=len(text) / _LITERAL_BYTES)
            case Identifier(name=name):
                self.found.reads_time |= name == NOW
                return scope.get(name, _Value())
            case Select(operand=operand, field=key):
                return self._field(self.visit(operand, scope), key, node.offset)
            case ListOf(items=nodes):
                items = [self.visit(item, scope) for item in nodes]
                growth = sum(item.growth for item in items)
                return _Value(items=reduce(_Value.__or__, items, _Value()), growth=growth, length=len(items))
            case MapOf(keys_and_values=nodes):
                return self._whole(*(self.visit(part, scope) for part in nodes))
            case Call():
                return self._call(node, [self.visit(argument, scope) for argument in node.arguments])
            case Comprehension():
                return self._loop(node, scope)
        return _Value()

    def _loop(self, node: Comprehension, scope: Scope) -> _Value:
        over, start = self.visit(node.over, scope), self.visit(node.start, scope)
        item = self._items(over, with_values=len(node.variables) > 1)
        names = {name: _Value(growth=item.growth) for name in node.variables} | {node.variables[-1]: item}
        self._depth += 1
        self.found.loop_depth = max(self.found.loop_depth, self._depth)
        step = self.visit(node.step, {**scope, **names, node.accumulator: start})
        self._depth -= 1
        # A macro's step only adds to the accumulator, so one step shows all that it can hold.
        total = replace(start | step, growth=step.growth * max(over.length, 1), length=max(over.length, start.length))
        return self.visit(node.result, {**scope, node.accumulator: total})

    def _call(self, node: Call, values: list[_Value]) -> _Value:
        literals = [(at, one) for at, one in enumerate(node.arguments) if isinstance(one, Literal)]
        self.found.literals += [(node.function, at, one) for at, one in literals if isinstance(one.value, str)]
        match node.function, node.arguments:
            case "_?._", (_, Literal(value=str(key))):
                return self._field(values[0], key, node.offset)
            case "_[_]" | "_[?_]", (_, Literal(value=str(key))):
                return self._field(values[0], key)
            case "@in", (Literal(value=str(key)), _):
                self.found.paths |= self._field(values[1], key).paths
                return _Value()
            case "@in", _:
                return self._whole(values[0], self._items(values[1]))
            case "_[_]" | "_[?_]" | "first" | "last" | "size" as name, _:
                return self._items(values[0], with_values=name != "size")
            case "_?_:_", _:
                return values[1] | values[2]
            case "_+_", _:
                left, right = values
                return replace(left | right, growth=left.growth + right.growth, length=left.length + right.length)
            case "_==_" | "_!=_", _ if literals:  # no object or list equals a literal, whatever it holds
                return _Value()
            case name, _ if name in _SAME_VALUE:
                return reduce(_Value.__or__, values)
            case name, _ if name in _OUTSIDE_ONLY:
                return _Value()
        return self._function(node, values)

    def _function(self, node: Call, values: list[_Value]) -> _Value:
        if node.function in _REARRANGE:
            self._whole(self._items(values[0]) if node.function == "distinct" else _Value(), *values[1:])
            self.found.quadratic |= node.function == "distinct"
            return values[0]
        result = self._whole(*values)
        name, texts = node.function, [one.value if isinstance(one, Literal) else None for one in node.arguments]
        self.found.calls_of_matches += [node.offset] if name == "matches" else []
        self.found.makes_items |= name in _MAKE_ITEMS
        self.found.quadratic |= name in _QUADRATIC or (name in _PATTERNS and texts[1] is None)
        match name, texts:
            case "replace", [_, old, str(new), *_]:
                factor = ceil(len(new) / len(old)) if isinstance(old, str) and old else len(new) + 1
                return _Value(growth=values[0].growth * max(factor, 1))
            case "join", [_, str(separator)]:
                return _Value(growth=values[0].growth * (len(separator) + 1))
            case "replace" | "join", [_, _, *_]:
                self.found.quadratic = True
                return _Value(growth=result.growth * _UNKNOWN_GROWTH)
            case "format" | "strings.quote" | "getEscapedPath", _:
                return _Value(growth=result.growth * 3)
            case "lists.range", [int(length)] if length <= MAX_STEPS:
                return _Value(length=length)
            case "lists.range", _ if not (isinstance(size := node.arguments[0], Call) and size.function == "size"):
                raise ExpressionError(
                    f"lists.range needs a number up to {MAX_STEPS}, or the size of a list", node.offset
                )
        return replace(result, length=values[0].length) if values else result

    def _field(self, value: _Value, key: str, offset: int | None = None) -> _Value:
        if not _PLAIN_KEY.fullmatch(key):
            return self._items(value, with_values=True)
        paths = frozenset((*path, key) for path in value.paths)
        if paths and offset is not None:
            self.found.fields.append((sorted(paths), offset))
        return _Value(paths, growth=value.growth)

    def _items(self, value: _Value, *, with_values: bool = False) -> _Value:
        """A list's items. Of a map, its keys, or `with_values` its entries."""
        paths = frozenset((*path, EACH) for path in value.paths)
        self.found.paths |= paths | {(*path, VALUES) for path in value.paths if with_values}
        from_data = _Value(paths, growth=value.growth if paths or not value.items else 0)
        return from_data | value.items if value.items else from_data

    def _whole(self, *values: _Value) -> _Value:
        """Read all of each value. What is made from them then needs no more paths."""
        for value in values:
            self.found.paths |= {(*path, WHOLE) for path in value.paths}
            if value.items:
                self._whole(value.items)
        return _Value(growth=sum(value.growth for value in values))
