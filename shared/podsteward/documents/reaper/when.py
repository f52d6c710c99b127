"""`rules.when` as it is written, and the checks that it gets on loading."""

import re
from collections.abc import Sequence
from difflib import get_close_matches
from typing import TYPE_CHECKING, Annotated, Any

import pydantic

from podsteward.documents.api_fields import ANY, SCALARS, fields_of, type_at
from podsteward.documents.numbers import KeyPath, as_text
from podsteward.documents.parsing import RawDocument, show_path
from podsteward.documents.schema import Schema, String, Text
from podsteward.model.kinds import OWNER
from podsteward.model.projection import Path, show_field
from podsteward.model.text import suggest

if TYPE_CHECKING:
    from podsteward.rules.reaper.conditions.expressions.language import Expression
    from podsteward.rules.reaper.conditions.expressions.when import When

MAX_EXPRESSIONS = 16


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("is empty; write an expression, or remove the key")
    return text


class ClauseBlock(Schema):
    """A CEL expression. Text alone stands for `expression`."""

    model_config = pydantic.ConfigDict(json_schema_extra={"type": ["object", "string"]})

    expression: Annotated[String, pydantic.AfterValidator(_not_blank)]
    message: Annotated[Text, pydantic.Field(max_length=200)] = ""

    @pydantic.model_validator(mode="before")
    @classmethod
    def _from_text(cls, data: Any) -> Any:
        data = {"expression": data} if isinstance(data, str | int | float) else data
        if isinstance(data, dict) and isinstance(constant := data.get("expression"), bool):
            return data | {"expression": str(constant).lower()}
        return data


def _as_list(data: object) -> object:
    if isinstance(text := as_text(data), str):
        return [_not_blank(text)]
    if isinstance(data, list) and not 0 < len(data) <= MAX_EXPRESSIONS:
        raise ValueError(f"has {len(data)} expressions; give from 1 to {MAX_EXPRESSIONS}")
    return [data] if isinstance(data, bool | dict) else data


_Written = list[ClauseBlock] | ClauseBlock
WhenBlock = Annotated[tuple[ClauseBlock, ...], pydantic.BeforeValidator(_as_list, json_schema_input_type=_Written)]


def load_when(blocks: Sequence[ClauseBlock], raw: RawDocument) -> tuple["When | None", list[str]]:
    """The rule, and a problem for each expression that is wrong."""
    if not blocks:
        return None, []
    # These load CEL's native library, which a stack without expressions should not wait for.
    from podsteward.rules.reaper.conditions.expressions.analysis import ExpressionError
    from podsteward.rules.reaper.conditions.expressions.language import compile_expression
    from podsteward.rules.reaper.conditions.expressions.when import Clause, When

    clauses, problems, written = [], [], raw.data["rules"]["when"]
    for index, block in enumerate(blocks):
        path: KeyPath = ("rules", "when", index) if isinstance(written, list) else ("rules", "when")
        try:
            expression = compile_expression(block.expression)
            _check_fields(expression)
            clauses.append(Clause(show_path(path), expression, block.message))
        except ExpressionError as mistake:
            path += (
                ("expression",) if isinstance(written[index] if isinstance(written, list) else written, dict) else ()
            )
            problems.append(raw.problem_in_text(path, block.expression, mistake.offset, str(mistake)))
    return When(tuple(clauses)), problems


def _check_fields(expression: "Expression") -> None:
    """The variables have no type in CEL, so a misspelt field would compile, and count as absent."""
    from podsteward.rules.reaper.conditions.expressions.analysis import ExpressionError
    from podsteward.rules.reaper.conditions.expressions.language import not_a_bool

    for paths, offset in expression.analysis.fields:
        problems = list(map(_field_problem, paths))
        if all(problems):  # a loop over two lists may name a field that only one has
            name = re.compile(rf"\b{re.escape(paths[0][-1])}\b").search(expression.text, offset)
            # has() is given the place of its bracket, which comes before the field.
            raise ExpressionError(str(problems[0]), name.start() if name else offset)
    kinds = [type_at(path) for path in sorted(expression.analysis.results)]
    if wrong := next((kind for kind in kinds if kind not in ("bool", ANY)), None):
        raise not_a_bool("list" if wrong.startswith("[") else wrong if wrong in SCALARS else "map")


def _field_problem(path: Path) -> str | None:
    *parent, name = path
    kind, place = type_at(tuple(parent)), show_field(tuple(parent))
    if kind in SCALARS:
        return f"{place} has the type {kind}, and so no field {name}"
    if kind.startswith("["):
        return f"{place} is a list, and has no field {name}; pick an item with [0], or test each with exists() or all()"
    fields = fields_of(kind)
    if fields is None or name in fields:
        return None
    # An owner may be of any kind, so there only a near miss of a usual field counts as a typo.
    is_open = path[0] == OWNER and path[1:2] != ("metadata",)
    if is_open and not get_close_matches(name.lower(), map(str.lower, fields), cutoff=0.86):
        return None
    fix = suggest(name, fields)
    return f"{place} has no field {name}; {fix} (write ['{name}'] for a field that podsteward does not know)"
