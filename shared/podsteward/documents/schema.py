"""The base of every document's schema, the field types they share, and pydantic's errors in our words."""

import json
import re
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar

import pydantic
from pydantic import AfterValidator, BeforeValidator, PlainValidator
from pydantic.alias_generators import to_camel
from pydantic_core import ErrorDetails

from podsteward.documents.numbers import Number, as_text
from podsteward.documents.parsing import RawDocument
from podsteward.model.durations import parse_duration
from podsteward.model.errors import BadInput
from podsteward.model.selectors import Requirement, Selector, check_dns_label, check_key, check_value, parse_selector
from podsteward.model.text import clip, quote, suggest

MAX_PROBLEMS = 50
NEEDS_QUOTES = "must be text; put the value in quotes"
T = TypeVar("T")
_BUILDING = threading.RLock()  # a schema is built at its first use, and two threads must not do that at once


@dataclass(frozen=True)
class _Refused:
    """Stands in for a value, so that pydantic reports it in its place, with our message."""

    message: str
    unknown_key: bool = False


class Schema(pydantic.BaseModel):
    """camelCase keys; an unknown key is an error that names the nearest right one."""

    model_config = pydantic.ConfigDict(alias_generator=to_camel, extra="forbid", frozen=True, defer_build=True)

    accepts_snake_case: ClassVar[bool] = False
    null_means_default: ClassVar[bool] = False  # otherwise an error, since an emptied filter must not widen a policy
    ignores_unknown_keys: ClassVar[bool] = False  # for another tool's object, of which only a part is read
    moved_keys: ClassVar[Mapping[str, str]] = {}  # keys of an older format, each with its fix; VALUE is the user's

    @pydantic.model_validator(mode="before")
    @classmethod
    def _check_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        aliases = {name: field.alias or name for name, field in cls.model_fields.items()}
        checked: dict[str, Any] = {}
        for written, value in data.items():
            key = str(aliases.get(written, written) if cls.accepts_snake_case else written)
            if cls.ignores_unknown_keys and key not in aliases.values():
                continue
            if key in cls.moved_keys and key not in aliases.values():
                typed = value.text if isinstance(value, Number) else json.dumps(value)
                fix = cls.moved_keys[key].replace("VALUE", clip(typed, 120))
                checked[key] = _Refused(fix, unknown_key=True)
            elif key not in aliases.values():
                checked[key] = _Refused(f"unknown key; {suggest(key, aliases.values())}", unknown_key=True)
            elif key in checked:
                checked[key] = _Refused("is given twice, in two spellings; keep one")
            elif value is not None:
                checked[key] = value
            elif not cls.null_means_default:
                checked[key] = _Refused("has no value; give it one, or remove the key")
        return checked


S = TypeVar("S", bound=pydantic.BaseModel)


def validate(schema: type[S], document: RawDocument, data: Any = None, at: tuple[str | int, ...] = ()) -> S:
    """The document, or `data` found under the keys `at`, as `schema`. Raises BadInput with all problems at once."""
    try:
        with _BUILDING:
            return schema.model_validate(document.data if data is None else data)
    except pydantic.ValidationError as failure:
        raise BadInput(*_problems(failure.errors(), document, at)) from None


def unknown_keys(schema: type[Schema], document: RawDocument) -> list[str]:
    """A problem for each key that the schema lacks, whatever else is wrong with the document."""
    try:
        schema.model_validate(document.data)
    except pydantic.ValidationError as failure:
        unknown = [one for one in failure.errors() if isinstance(one["input"], _Refused) and one["input"].unknown_key]
        return _problems(unknown, document, ())
    return []


def _problems(errors: list[ErrorDetails], document: RawDocument, at: tuple[str | int, ...]) -> list[str]:
    return [
        document.problem([*at, *(part for part in error["loc"] if part != "[key]")], _explain(error))
        for error in errors[:MAX_PROBLEMS]
    ]


def _explain(error: ErrorDetails) -> str:
    value, kind = error["input"], error["type"]
    if isinstance(value, _Refused):
        return value.message
    if kind == "value_error":
        return str(error["ctx"]["error"])
    if kind == "missing":
        return "is required; add it"
    if kind in ("too_short", "string_too_short") and not value:
        return "is empty; give it a value, or remove the key"
    if kind in ("too_long", "string_too_long") and isinstance(value, str):
        return (
            f"must be at most {error['ctx']['max_length']} characters, and {quote(value)} has {len(value)}; shorten it"
        )
    if kind == "string_type" and isinstance(value, int | float | None):
        return NEEDS_QUOTES
    if kind in ("model_type", "dict_type"):
        return f"must be made of `key: value` lines, not {clip(repr(value), 60)}"
    if kind in ("list_type", "tuple_type"):
        return f"must be a list such as [a, b], not {clip(repr(value), 60)}"
    return f"{error['msg'].replace('Input should', 'must', 1)}, not {clip(repr(value), 60)}"


def _scalar_text(value: object, numeric: bool) -> str:
    if not isinstance(value, str | int | float | None):
        raise ValueError("must be a single value written as text")
    if numeric:
        return value if isinstance(value, str) else json.dumps(value)
    if not isinstance(text := as_text(value), str):
        raise ValueError(NEEDS_QUOTES)
    return text


def from_text(parse: Callable[[str], T], *, numeric: bool = False) -> PlainValidator:
    """For a field that users write as text and `parse` reads, raising ValueError with the fix.

    In a `numeric` field a number stands for its value, so 0.50 is 0.5. In any other it is text, as it was typed.
    """

    def read(value: object) -> T:
        return parse(_scalar_text(value, numeric).strip())

    return PlainValidator(read, json_schema_input_type=str | float)


def from_list(parse: Callable[[str], T], *, numeric: bool = False) -> PlainValidator:
    """As `from_text`, for a list: `[a, b]` reads like `a, b`."""

    def read(value: object) -> T:
        items = value if isinstance(value, list | tuple) else [value]
        if not items or any(isinstance(item, dict | list) for item in items):
            raise ValueError("must list at least one value, such as [a, b]")
        return parse(",".join(_scalar_text(item, numeric) for item in items))

    return PlainValidator(read, json_schema_input_type=list[str | float] | str | float)


def matching(pattern: str, form: str) -> AfterValidator:
    """For text of a fixed form. The message does not quote the value, which may be a secret."""

    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"must be {form}")
        return text

    return AfterValidator(check)


def _not_a_switch(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError(f"must be a number, not {str(value).lower()}")
    return value


String = Annotated[str, BeforeValidator(as_text)]
Text = Annotated[str, pydantic.StringConstraints(strip_whitespace=True, min_length=1), BeforeValidator(as_text)]
# Bounds go before this validator. After it, pydantic would write them as ge and le, which JSON Schema does not know.
NOT_A_SWITCH = BeforeValidator(_not_a_switch)
Integer = Annotated[int, NOT_A_SWITCH]
Count = Annotated[int, pydantic.Field(ge=0, le=2**31), NOT_A_SWITCH]
Positive = Annotated[int, pydantic.Field(ge=1, le=2**31), NOT_A_SWITCH]
Duration = Annotated[timedelta, from_text(parse_duration, numeric=True)]
Name = Annotated[Text, AfterValidator(check_dns_label)]
LabelKey = Annotated[Text, AfterValidator(check_key)]
LabelValue = Annotated[String, AfterValidator(lambda value: check_value(value.strip()))]


class Expression(Schema):
    null_means_default = True

    key: LabelKey
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    values: tuple[LabelValue, ...] = ()

    @pydantic.model_validator(mode="after")
    def _values_suit_operator(self) -> Self:
        if bool(self.values) != (self.operator in ("In", "NotIn")):
            raise ValueError(f"{self.operator} {'takes no' if self.values else 'needs'} values")
        return self


class LabelSelector(Schema):
    """Kubernetes' selector object, or kubectl's one-line form."""

    model_config = pydantic.ConfigDict(json_schema_extra={"type": ["object", "string"]})

    match_labels: dict[LabelKey, LabelValue] = {}
    match_expressions: tuple[Expression, ...] = ()

    @pydantic.model_validator(mode="before")
    @classmethod
    def _from_one_line(cls, data: Any) -> Any:
        if not isinstance(text := as_text(data), str):
            return data
        parts = parse_selector(text).match_expressions
        return {"matchExpressions": [{"key": p.key, "operator": p.operator, "values": p.values} for p in parts]}

    def build(self) -> Selector:
        parts = tuple(Requirement(part.key, part.operator, part.values) for part in self.match_expressions)
        return Selector(dict(self.match_labels), parts)
