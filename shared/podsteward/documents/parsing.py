"""YAML or JSON text into plain data that remembers its lines, within fixed limits."""

import json
import math
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import yaml

from podsteward.documents.numbers import KeyPath, typed_as
from podsteward.model.errors import BadInput

MAX_DOCUMENT_BYTES = 128 * 1024  # as JSON; a stored document must fit a DynamoDB item

# A JSON string may hold these unescaped. YAML would refuse them, or take them for line breaks.
_RAW_ONLY_IN_JSON = re.compile(r"[\x7f-\x9f\u2028\u2029\ufffe\uffff]")


@dataclass(frozen=True)
class Limits:
    depth: int
    values: int  # in one file, counted after aliases are expanded
    document_bytes: int

    @property
    def too_deep(self) -> str:
        return f"is nested more than {self.depth} levels deep; flatten it"

    @property
    def too_many(self) -> str:
        return f"holds more than {self.values} values, with aliases expanded; split the file or use fewer aliases"

    @property
    def too_large(self) -> str:
        return f"the document is larger than {self.document_bytes // 1024} KiB; split it"


DOCUMENTS = Limits(40, 20_000, MAX_DOCUMENT_BYTES)
MANIFESTS = Limits(120, 2_000_000, 64 * 2**20)  # for what kubectl and Helm print, of which little is kept


@dataclass(frozen=True)
class RawDocument:
    source: str
    data: dict[str, Any]
    lines: dict[KeyPath, int] = field(default_factory=dict)
    scalars: dict[KeyPath, yaml.ScalarNode] = field(default_factory=dict, compare=False, repr=False)
    root: KeyPath = ()  # where `data` lies in the document that `lines` describes

    def part(self, path: KeyPath, data: dict[str, Any]) -> "RawDocument":
        """`data`, as a document whose problems are placed under the keys `path` of this one."""
        return replace(self, data=data, root=(*self.root, *path), scalars={})

    def problem(self, path: Sequence[str | int], message: str) -> str:
        """`file:line: key.path: message`, with the line of the nearest key that the file has."""
        path = (*self.root, *path)
        written = {tuple(map(_plain, known)): line for known, line in self.lines.items()}
        wanted = tuple(map(_plain, path))
        line = next((written[wanted[:end]] for end in range(len(path), -1, -1) if wanted[:end] in written), None)
        return ": ".join(filter(None, [f"{self.source}:{line}" if line else self.source, show_path(path), message]))

    def problem_in_text(self, path: KeyPath, text: str, offset: int, message: str) -> str:
        """As `problem`, for one place in the value `text`: `file:line:column: key.path: message`."""
        if not (node := self.scalars.get(path)):
            line, column = _line_and_column(text, offset)
            return self.problem(path, f"at line {line}, column {column}: {message}")
        line, column = _line_and_column(str(node.start_mark.buffer), _offset_in_file(node, text, offset))
        return f"{self.source}:{line}:{column}: {show_path(path)}: {message}"


def _line_and_column(text: str, offset: int) -> tuple[int, int]:
    return text.count("\n", 0, offset) + 1, offset - text.rfind("\n", 0, offset)


def _offset_in_file(node: yaml.ScalarNode, text: str, offset: int) -> int:
    """Folding changes only white space, and quoting only adds characters, so the value's others come in order."""
    start, end = node.start_mark.pointer, node.end_mark.pointer
    written = str(node.start_mark.buffer)[start:end]
    if node.style == '"':
        written = re.sub(r"\\.", lambda escape: "  " if escape[0][1] in "nrt" else escape[0], written)
    position = written.find("\n") if node.style in ("|", ">") else 0 if node.style else -1
    for character in "".join(text[: offset + 1].split()):
        position = max(position, written.find(character, position + 1))
    return int(start + position + (not text[offset : offset + 1].strip()))


def show_path(path: Sequence[str | int]) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path).lstrip(".")


def _plain(part: str | int) -> str:
    return str(part).replace("_", "").lower()  # so that a snake_case key is found by its camelCase name


def parse_documents(text: str, source: str, limits: Limits = DOCUMENTS) -> list[RawDocument]:
    """Every document in the text. Empty ones are dropped, and a top-level list holds several."""
    if like_json := text.lstrip().startswith(("{", "[")):
        text = text.replace("\t", " ")  # JSON may be indented with tabs; YAML may not
        with suppress(ValueError, RecursionError):
            json.loads(text)  # YAML may start in the same way, and must stay as it is
            text = _RAW_ONLY_IN_JSON.sub(lambda found: f"\\u{ord(found[0]):04x}", text)
    reader = _Reader(source, limits)
    loader: Any = partial(_Loader if like_json or limits is DOCUMENTS else _QuickLoader, limits=limits)
    try:
        roots = list(yaml.compose_all(text, Loader=loader))
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        hint = "indent with spaces, not tabs" if "\\t" in str(error.problem) else "check the indentation and quotes"
        raise BadInput(f"{source}:{mark.line + 1 if mark else 1}: not YAML or JSON: {error.problem}; {hint}") from error
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        raise BadInput(f"{source}: holds a character that is not text; save the file as UTF-8") from error
    except _TooBig as error:
        raise BadInput(f"{source}:{error}") from error
    nodes = [node for root in roots for node in (root.value if isinstance(root, yaml.SequenceNode) else [root])]
    documents = [reader.document(node) for node in nodes if node.tag != _TAG + "null"]
    if reader.problems:
        raise BadInput(*reader.problems)
    return documents


def document_from(value: object, source: str) -> RawDocument:
    """One document that came inside an event or a request: an object, or the text of one."""
    if isinstance(value, str):
        documents = parse_documents(value, source)
    else:
        items = value if isinstance(value, list) else [value]
        documents = [RawDocument(source, _checked(item, source)) for item in items if item is not None]
    if len(documents) != 1:
        raise BadInput(f"{source}: holds {len(documents)} documents; give exactly one")
    return documents[0]


def _checked(data: object, source: str) -> dict[str, Any]:
    """A copy of an object that is already data. It must keep the same limits as a file."""
    if not isinstance(data, dict):
        raise BadInput(f"{source}: is not a document; give a JSON object")
    level, values = [data], 0
    for _ in range(DOCUMENTS.depth):
        values += len(level)
        lists = (item.values() if isinstance(item, dict) else item for item in level if isinstance(item, dict | list))
        level = [child for children in lists for child in children]
    if level or values > DOCUMENTS.values:
        raise BadInput(f"{source}: {DOCUMENTS.too_deep if level else DOCUMENTS.too_many}")
    try:
        text = json.dumps(data, ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode()
    except ValueError:
        raise BadInput(f"{source}: holds half of a surrogate pair, or a number that is not finite; remove it") from None
    if len(json.dumps(data, separators=(",", ":"))) > MAX_DOCUMENT_BYTES:
        raise BadInput(f"{source}: {DOCUMENTS.too_large}")
    return dict(json.loads(text))


def write_yaml(data: Any, *, sort_keys: bool = False) -> str:
    """Text that `parse_documents`, and any YAML 1.1 reader, reads back as the same data."""
    return yaml.dump(data, Dumper=_Dumper, sort_keys=sort_keys, width=120)


_TAG = "tag:yaml.org,2002:"


class _TooBig(Exception):
    pass


class _Loader(yaml.BaseLoader):
    """Types plain values much as YAML 1.2 does, so that `17:30`, `no` and `2027-01-01` stay text."""

    def __init__(self, text: str, limits: Limits) -> None:
        super().__init__(text)
        self.limits, self.depth, self.values = limits, 0, 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.peek_event()  # type: ignore[no-untyped-call]
        if isinstance(event, yaml.ScalarEvent) and event.tag == "!" and not event.style:
            event.tag = "! "  # YAML drops a lone !, which would turn the expression `! a` into `a`
        self.depth += 1
        self.values += 1
        if self.depth > self.limits.depth or self.values > 2 * self.limits.values:  # keys are nodes too
            why = self.limits.too_deep if self.depth > self.limits.depth else self.limits.too_many
            raise _TooBig(f"{event.start_mark.line + 1}: {why}")
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node


class _QuickLoader(_Loader):
    """Scans with libyaml. That is much quicker, but it keeps no text for messages and refuses some JSON escapes."""

    def __init__(self, text: str, limits: Limits) -> None:
        super().__init__("", limits)
        parser = yaml.CBaseLoader(text)
        for method in ("check_event", "peek_event", "get_event"):
            setattr(self, method, getattr(parser, method))


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


_PLAIN_TYPES = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?[0-9]{1,30}",
    "float": r"[-+]?(?:\.[0-9]+|[0-9]{1,30}(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]{1,2})?",
    "merge": r"<<",
}
for _name, _pattern in _PLAIN_TYPES.items():
    for _resolver in (_Loader, _Dumper):
        _resolver.add_implicit_resolver(_TAG + _name, re.compile(rf"(?:{_pattern})\Z"), None)


class _Reader:
    def __init__(self, source: str, limits: Limits) -> None:
        self.source, self._limits = source, limits
        self.problems: list[str] = []
        self._lines: dict[KeyPath, int] = {}
        self._scalars: dict[KeyPath, yaml.ScalarNode] = {}
        self._values = self._characters = 0

    def document(self, root: yaml.Node) -> RawDocument:
        if not isinstance(root, yaml.MappingNode):
            raise BadInput(self._at(root, "is not a document; a document is made of `key: value` lines"))
        self._lines, self._scalars, self._characters = {(): root.start_mark.line + 1}, {}, 0
        return RawDocument(self.source, self._value(root, (), 0), self._lines, self._scalars)

    def _at(self, node: yaml.Node, message: str) -> str:
        return f"{self.source}:{node.start_mark.line + 1}: {message}"

    def _value(self, node: yaml.Node, path: KeyPath, depth: int) -> Any:
        self._values += 1
        limits = self._limits
        if depth > limits.depth or self._values > limits.values:
            raise BadInput(self._at(node, limits.too_deep if depth > limits.depth else limits.too_many))
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, path, depth)
        if isinstance(node, yaml.SequenceNode):
            self._lines |= {(*path, index): item.start_mark.line + 1 for index, item in enumerate(node.value)}
            return [self._value(item, (*path, index), depth + 1) for index, item in enumerate(node.value)]
        assert isinstance(node, yaml.ScalarNode)
        self._scalars[path] = node
        return self._scalar(node)

    def _mapping(self, node: yaml.MappingNode, path: KeyPath, depth: int) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key_node, value_node in node.value:
            if key_node.tag == _TAG + "merge":
                for parent in value_node.value if isinstance(value_node, yaml.SequenceNode) else [value_node]:
                    if not isinstance(parent, yaml.MappingNode):
                        raise BadInput(self._at(parent, "<< can merge only a mapping"))
                    merged = self._value(parent, path, depth + 1) | merged
                continue
            if not isinstance(key_node, yaml.ScalarNode):
                raise BadInput(self._at(key_node, "a key must be plain text; if this is a template, render it first"))
            key = self._text(key_node)
            if key in own:
                first = self._lines[(*path, key)]
                self.problems.append(self._at(key_node, f"{key}: is given twice (first on line {first}); keep one"))
            self._lines[(*path, key)] = key_node.start_mark.line + 1
            own[key] = self._value(value_node, (*path, key), depth + 1)
        return merged | own

    def _text(self, node: yaml.Node) -> str:
        # JSON writes a character beyond U+FFFF as two escapes, which YAML leaves apart.
        text: str = node.value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        self._characters += len(json.dumps(text)) + 1
        if self._characters > self._limits.document_bytes:
            raise BadInput(self._at(node, self._limits.too_large))
        return text

    def _scalar(self, node: yaml.Node) -> Any:
        text, kind = self._text(node), node.tag.removeprefix(_TAG)
        if kind in ("str", "merge"):
            return text
        if kind not in _PLAIN_TYPES or not re.fullmatch(_PLAIN_TYPES[kind], text):
            raise BadInput(self._at(node, f"the tag {node.tag.strip()} is not supported here; put the value in quotes"))
        if kind == "int":
            base = 8 if re.fullmatch("0[0-7]+", text) else 10  # as kubectl reads a file mode
            return typed_as(text, int(text, base))
        if kind == "float":
            return typed_as(text, number) if math.isfinite(number := float(text)) else text
        return text.lower() == "true" if kind == "bool" else None
