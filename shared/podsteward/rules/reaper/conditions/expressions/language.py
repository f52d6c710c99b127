"""Compiling and evaluating one expression with cel-expr-python, in the dialect of Kubernetes' admission policies."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib.resources import files
from itertools import permutations
from typing import Any

from cel_expr_python import cel

from podsteward.model.durations import parse_duration
from podsteward.model.kinds import CONFIG_MAPS, NAMESPACES, NODES, OWNER, PODS
from podsteward.model.text import quote, suggest
from podsteward.rules.reaper.conditions.expressions import library
from podsteward.rules.reaper.conditions.expressions.analysis import MAX_STEPS, NOW, Analysis, ExpressionError, analyze
from podsteward.rules.reaper.conditions.expressions.library import Function
from podsteward.rules.reaper.conditions.expressions.syntax import Literal, tree_of

MAX_LENGTH = 4096
OBJECTS = (PODS.variable, NAMESPACES.variable, NODES.variable, OWNER, CONFIG_MAPS.variable)

_EXTENSIONS = ("lists", "optional", "sets", "strings")
_NUMBERS = (cel.Type.INT, cel.Type.UINT, cel.Type.DOUBLE)
_STATUS = re.compile(r"^[A-Z_]+: | \[[A-Z_]+\]$")
_PLACE = re.compile(r"ERROR: <input>:(\d+):(\d+): (.*)")
_TIME_PARTS = "FullYear Month Date DayOfMonth DayOfWeek DayOfYear Hours Minutes Seconds Milliseconds"

# For a function and the position of an argument: an expression that fails if that literal, `object`, is wrong.
_PROBES = {
    **{(name, 0): f"{name}(object)" for name in ("timestamp", "duration", "int", "uint", "double", "bool")},
    **{(name, 0): f"{name}(object)" for name in ("quantity", "url", "ip", "cidr")},
    ("semver", 0): "semver(object, true)",
    ("containsIP", 1): "ip(object)",
    ("containsCIDR", 1): "cidr(object)",
    **{(name, 1): "''.matches(object)" for name in ("matches", "find", "findAll")},
    **{(f"get{part}", 1): "timestamp(0).getHours(object)" for part in _TIME_PARTS.split()},
}


@dataclass(frozen=True, eq=False)
class Expression:
    text: str
    analysis: Analysis
    _program: cel.Expression

    def evaluate(self, variables: Mapping[str, Any]) -> bool | str:
        """The result, or why there is none. The library returns most errors, as values that Python takes for true."""
        try:
            result = self._program.eval(data=variables)
            if isinstance(value := result.value(), bool):
                return value
        except RuntimeError as error:
            over_budget = "Iteration budget" in str(error)
            return f"its loops take more than {MAX_STEPS:,} steps" if over_budget else _STATUS.sub("", str(error))
        if result.type() == cel.Type.ERROR:
            return _STATUS.sub("", value)
        return f"it gives a value of the type {result.type().name().lower()}, not true or false"


@lru_cache(maxsize=1024)  # a warm function loads its policies again in every cycle
def compile_expression(text: str) -> Expression:
    """Raises ExpressionError, with the place in the text."""
    if len(text) > MAX_LENGTH:
        raise ExpressionError(f"is longer than {MAX_LENGTH} characters; split it into a list of expressions")
    try:
        serialized = _checker().compile(text).serialize()
    except RuntimeError as error:
        raise _mistake(str(error), text) from None
    tree = tree_of(serialized)
    if tree.type not in ("bool", "dyn"):
        raise not_a_bool(tree.type)
    analysis = analyze(tree, OBJECTS)
    for function, position, literal in analysis.literals:
        if probe := _PROBES.get((function, position)):
            _check_literal(function, probe, literal)
    if analysis.calls_of_matches:
        serialized = _checker().compile(_with_own_matches(text, analysis.calls_of_matches)).serialize()
    return Expression(text, analysis, _runner().deserialize(serialized))


def _with_own_matches(text: str, brackets: Iterable[int]) -> str:
    """CEL's `matches` compiles its pattern at every call, which can take milliseconds, and it cannot be replaced."""
    for start in sorted({text.rindex("matches", 0, bracket) for bracket in brackets}, reverse=True):
        text = text[:start] + library.MATCHES + text[start + len("matches") :]
    return text


def not_a_bool(type_name: str) -> ExpressionError:
    return ExpressionError(f"must give a bool, and its result has the type {type_name}; compare that with something")


def _check_literal(function: str, probe: str, literal: Literal) -> None:
    """The library would find a wrong literal only on the first pod that reaches it."""
    text = str(literal.value)
    if isinstance(problem := compile_expression(f"[{probe}].size() == 1").evaluate({PODS.variable: text}), str):
        fix = _duration_fix(text) if function == "duration" else problem
        fix = "write it like 2027-01-31T18:00:00Z" if function == "timestamp" else fix
        raise ExpressionError(f"{quote(text)} does not suit {function}(): {fix}", literal.offset)


def _duration_fix(text: str) -> str:
    try:
        return f"CEL's largest unit is h, so write {parse_duration(text).total_seconds() / 3600:g}h"
    except ValueError:
        return "write it like 90s, 15m or 1h30m"


def _mistake(error: str, text: str) -> ExpressionError:
    if not (found := _PLACE.search(error)):
        too_deep = "recursion limit" in error
        return ExpressionError("is nested more than 32 levels deep; split it" if too_deep else _STATUS.sub("", error))
    lines_before, message = text.split("\n")[: int(found[1]) - 1], found[3]
    offset = sum(len(line) + 1 for line in lines_before) + int(found[2]) - 1
    if unknown := re.match(r"undeclared reference to '((\w+)[^']*)'", message):
        if text[offset : offset + 1] == "(":
            return ExpressionError(f"there is no function {unknown[1]}; docs/expressions.md lists them", offset)
        start = max(text.rfind(unknown[2], 0, offset + len(unknown[2])), 0)
        return ExpressionError(f"there is no variable {unknown[2]}; {suggest(unknown[2], [*OBJECTS, NOW])}", start)
    if misfit := re.match(r"found no matching overload for '(.+)' applied to '(.+)'", message):
        types = misfit[2]
        for name, value in library.BOXES.items():
            types = types.replace(f"map(bool, {value})", name)
        return ExpressionError(f"{misfit[1].strip('_')} does not take the types {types}; convert one of them", offset)
    return ExpressionError(f"{message[0].lower()}{message[1:]}", offset)


@cache
def _checker() -> cel.Env:
    """Checks types, with those that the library can check and not run. It never evaluates."""
    comparisons = [
        Function(f"_{operator}_", pair, cel.Type.BOOL, bool)
        for operator in ("<", "<=", ">", ">=")
        for pair in permutations(_NUMBERS, 2)
    ]
    return _environment([*_EXTENSIONS, "two-var-comprehensions"], [*library.kubernetes_functions(), *comparisons])


@cache
def _runner() -> cel.Env:
    """Evaluates what the checker has passed."""
    os.environ.setdefault("TZDIR", str(files("tzdata") / "zoneinfo"))  # Lambda may have no time zones of its own

    def plain(kind: cel.Type) -> cel.Type:
        return cel.Type.MAP if any(kind is boxed for boxed in library.BOXED_TYPES) else kind

    functions = {
        (one.name, *(plain(kind).name() for kind in one.parameters)): Function(
            one.name, list(map(plain, one.parameters)), cel.Type.DYN, one.call
        )
        for one in library.kubernetes_functions()
    }
    return _environment(_EXTENSIONS, [*functions.values(), *_map_inserts()])


def _map_inserts() -> Iterator[Function]:
    """`transformMap` and `transformMapEntry` call these, which the library declares and lacks."""

    def merged(old: dict[Any, Any], new: dict[Any, Any]) -> dict[Any, Any]:
        if not old.keys().isdisjoint(new):
            raise ValueError("a key is given twice")
        return old | new

    map_, dyn = cel.Type.MAP, cel.Type.DYN
    yield Function("cel.@mapInsert", [map_, map_], dyn, merged)
    yield Function("cel.@mapInsert", [map_, dyn, dyn], dyn, lambda old, key, value: merged(old, {key: value}))


def _environment(extensions: Iterable[str], functions: Iterable[Function]) -> cel.Env:
    overloads: dict[str, list[cel.Overload]] = {}
    for number, (name, parameters, result, call) in enumerate(functions):
        overload = cel.Overload(f"kubernetes_{number}", result, parameters, name.startswith("."), call)
        overloads.setdefault(name.removeprefix("."), []).append(overload)
    # Extensions that a configuration names are part of the core module, so the layer needs none of the others.
    config = "extensions:\n" + "".join(f"- {{name: {name}, version: latest}}\n" for name in extensions)
    return cel.NewEnv(
        config=cel.NewEnvConfigFromYaml(config),
        variables=dict.fromkeys(OBJECTS, cel.Type.DYN) | {NOW: cel.Type.TIMESTAMP},
        extensions=[cel.CelExtension("kubernetes", [cel.FunctionDecl(*entry) for entry in overloads.items()])],
    )
