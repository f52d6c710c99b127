"""A file of `NAME=value` lines, as a shell, Docker or an editor would have it."""

from io import StringIO
from pathlib import Path

from dotenv.parser import parse_stream

from podsteward.config.environment_policy import KNOWN_VARIABLES, likely_meant
from podsteward.config.files import read_text, source_name
from podsteward.model.errors import BadInput
from podsteward.model.text import quote


def read_env_file(path: str | Path) -> tuple[dict[str, str], list[str]]:
    """The variables, and a warning for each that is not ours. One that looks like a misspelling is an error."""
    values: dict[str, str] = {}
    problems, warnings = [], []
    for binding in parse_stream(StringIO(read_text(path))):
        text, name = binding.original.string, binding.key
        line = binding.original.line + text[: len(text) - len(text.lstrip())].count("\n")
        place = f"{source_name(path)}:{line}"
        if binding.error or (name and binding.value is None):
            problems.append(f"{place}: {quote(text.strip())} is not a setting; write NAME=value, and close any quote")
        elif name in values:
            problems.append(f"{place}: {name}: is set twice; keep one")
        elif name in KNOWN_VARIABLES:
            values[name] = binding.value or ""
        elif name and (meant := likely_meant(name)):
            problems.append(f"{place}: {name}: unknown variable; did you mean {meant}?")
        elif name:
            warnings.append(f"{place}: {name} is not one of the reaper's variables, and is ignored")
    if problems:
        raise BadInput(*problems)
    return values, warnings
