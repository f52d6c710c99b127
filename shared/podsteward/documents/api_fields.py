"""The fields that Kubernetes' objects have, for finding a misspelt one in an expression or in a test's pod.

`python -m tests.support.api_fields` writes the table from the `kubernetes` package's models, which no layer holds.
In it, `[T]` is a list and `{T}` a map. Any other type is a scalar, is `any`, or has its fields in the table.
"""

import json
from functools import cache
from importlib.resources import files

from podsteward.model.projection import EACH, Path

SCALARS = ("string", "int", "bool", "double")
ANY = "any"


@cache
def _table() -> dict[str, dict[str, str]]:
    return dict(json.loads(files(__package__).joinpath("api_fields.json").read_bytes()))


def fields_of(type_name: str) -> dict[str, str] | None:
    return _table().get(type_name)


def type_of_step(type_name: str, step: str) -> str:
    if type_name.startswith("{") or (type_name.startswith("[") and step == EACH):
        return type_name[1:-1]
    return _table().get(type_name, {}).get(step, ANY)


def type_at(path: Path) -> str:
    """The path starts with the name of an expression's variable."""
    type_name = "variables"
    for step in path:
        type_name = type_of_step(type_name, step)
    return type_name
