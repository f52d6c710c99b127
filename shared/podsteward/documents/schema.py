"""The base of every document's schema, the field types they share, and pydantic's errors in our words."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar

import pydantic
from pydantic import AfterValidator, BeforeValidator, PlainValidator
from pydantic.alias_generators import to_camel
from pydantic_core import ErrorDetails

from podsteward.documents.parsing import RawDocument
from podsteward.model.durations import parse_duration
from podsteward.model.errors import BadInput
from podsteward.model.selectors import Requirement, Selector, check_dns_label, check_key, check_value, parse_selector
from podsteward.model.text import clip, suggest

MAX_PROBLEMS = 50
T = TypeVar("T")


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

    @pydantic.model_validator(mode="before")
    @classmethod
    def _check_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        aliases = {name: field.alias or name for name, field in cls.model_fields.items()}
        checked: dict[str, Any] = {}
        for written, value in data.items():
            key = str(aliases.get(written, written) if cls.accepts_snake_case else written)
            if key not in aliases.values():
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
    if kind == "string_type" and isinstance(value, int | float):
        return "must be text; put the value in quotes"
    if kind in ("model_type", "dict_type"):
        return f"must be made of `key: value` lines, not {clip(repr(value), 60)}"
    if kind in ("list_type", "tuple_type"):
        return f"must be a list such as [a, b], not {clip(repr(value), 60)}"
    return f"{error['msg'].replace('Input should', 'must', 1)}, not {clip(repr(value), 60)}"


def from_text(parse: Callable[[str], T]) -> PlainValidator:
    """For a field that users write as text and `parse` reads, raising ValueError with the fix."""

    def read(value: object) -> T:
        if isinstance(value, bool) or not isinstance(value, str | int | float):
            raise ValueError("must be a single value written as text")
        return parse(str(value).strip())

    return PlainValidator(read, json_schema_input_type=str | float)


def from_list(parse: Callable[[str], T]) -> PlainValidator:
    """As `from_text`, for a list: `[a, b]` reads like `a, b`."""

    def read(value: object) -> T:
        items = value if isinstance(value, list | tuple) else [value]
        if any(isinstance(item, bool | float) for item in items):
            raise ValueError("must be text; put each value in quotes")
        if not items or any(not isinstance(item, str | int) for item in items):
            raise ValueError("must list at least one value, such as [a, b]")
        return parse(",".join(map(str, items)))

    return PlainValidator(read, json_schema_input_type=list[str | int] | str | int)


def _not_a_switch(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError(f"must be a number, not {str(value).lower()}")
    return value


Text = Annotated[str, pydantic.StringConstraints(strip_whitespace=True, min_length=1)]
Integer = Annotated[int, BeforeValidator(_not_a_switch)]
Count = Annotated[int, pydantic.Field(ge=0, le=2**31), BeforeValidator(_not_a_switch)]
Positive = Annotated[Integer, pydantic.Field(ge=1, le=2**31)]
Duration = Annotated[timedelta, from_text(parse_duration)]
Name = Annotated[Text, AfterValidator(check_dns_label)]
LabelKey = Annotated[Text, AfterValidator(check_key)]
LabelValue = Annotated[str, AfterValidator(lambda value: check_value(value.strip()))]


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
        if not isinstance(data, str):
            return data
        parts = parse_selector(data).match_expressions
        return {"matchExpressions": [{"key": p.key, "operator": p.operator, "values": p.values} for p in parts]}

    def build(self) -> Selector:
        parts = tuple(Requirement(part.key, part.operator, part.values) for part in self.match_expressions)
        return Selector(dict(self.match_labels), parts)
