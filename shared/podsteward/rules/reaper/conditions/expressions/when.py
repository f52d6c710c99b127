"""The rule `when`: it flags a pod if each of its expressions is true, and spares it on any other result."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property, reduce
from itertools import islice
from operator import or_
from typing import Any

from podsteward.model.durations import show_time
from podsteward.model.kinds import CONFIG_MAPS, NAMESPACES, NODES
from podsteward.model.meta import MAX_DEPTH, TOO_DEEP
from podsteward.model.pod import Pod
from podsteward.model.projection import LEFT_OUT, Projection, without_env_values
from podsteward.model.snapshot import Needs, ObjectRef, Snapshot
from podsteward.model.text import clip, count
from podsteward.rules.reaper.conditions.expressions.analysis import NOW
from podsteward.rules.reaper.conditions.expressions.language import Expression
from podsteward.rules.reaper.conditions.expressions.variables import (
    Known,
    Unknown,
    Variable,
    Variables,
    fields_to_read,
    show_values,
)
from podsteward.rules.reaper.conditions.results import RuleResult, Vote
from podsteward.rules.reaper.state import PlanInput

MAX_COST = 2**28
_SURELY_CHEAP = 2**14  # bytes; even the square of this is within the cost
VALUES_SHOWN = 40
TEXT_BYTES = 300

_NUL = rb"\u0000"
_STAND_IN = b'"('  # how LEFT_OUT and TOO_DEEP start
_MISSING_KEY = re.compile(r'Key not found in map : "(.*)"', re.DOTALL)
_NO_OVERLOAD = re.compile(r"No matching overloads found : ([^\"]*)")
_UNBOUND = re.compile(r'No value with name "(\w+)"')


@dataclass(frozen=True, eq=False)
class Clause:
    """One expression of the rule."""

    key: str  # `rules.when`, or `rules.when[1]`
    expression: Expression
    message: str = ""  # what it means when the expression is true

    @cached_property
    def reads(self) -> dict[str, Projection]:
        """The variables that it names, each with its paths."""
        projection = self.expression.analysis.projection
        return {name: projection.under(name) for name in projection.steps}

    @cached_property
    def text(self) -> str:
        return clip(" ".join(self.expression.text.split()), TEXT_BYTES)

    def evaluate(self, variables: Mapping[str, Variable], now: datetime, *, live: bool) -> bool | str:
        """The result, or why there is none. A variable that is not known matters only if the expression reaches it."""
        values: dict[str, Any] = {NOW: now} if self.expression.analysis.reads_time else {}
        data = b""
        for name in self.reads:  # this runs for every pod, so it makes one pass
            if isinstance(one := variables[name], Known):
                values[name] = one.value()
                data += one.json
        if (len(data) > _SURELY_CHEAP or _NUL in data or _STAND_IN in data) and (
            problem := self._unfit(variables, live=live)
        ):
            return problem
        result = self.expression.evaluate(values)
        return result if isinstance(result, bool) else self._in_plain_words(result, variables)

    def _unfit(self, variables: Mapping[str, Variable], *, live: bool) -> str | None:
        own = self._own(variables)
        data = b"".join(one.json for one in own)
        if not live and LEFT_OUT.encode() in data:
            return "the snapshot leaves out a value that it reads, such as an environment variable's"
        if _NUL in data:  # the library would end the text there, and take "dev\0prod" for "dev"
            return "a value that it reads holds the character NUL"
        if TOO_DEEP in data:
            return f"a value that it reads is nested more than {MAX_DEPTH} levels deep"
        if len(data) > _SURELY_CHEAP and self.expression.analysis.cost([one.value() for one in own]) > MAX_COST:
            return f"the {len(data) // 1024} KiB that it reads of this pod would cost too much"
        return None

    def _own(self, variables: Mapping[str, Variable]) -> list[Known]:
        """Without the fields that only other expressions read, which must not change this one's result."""
        known = ((one, paths) for name, paths in self.reads.items() if isinstance(one := variables[name], Known))
        return [Known(paths.cut(one.json)) for one, paths in known]

    def _in_plain_words(self, error: str, variables: Mapping[str, Variable]) -> str:
        if (found := _UNBOUND.match(error)) and isinstance(unknown := variables.get(found[1]), Unknown):
            return unknown.why
        if (found := _MISSING_KEY.fullmatch(error)) and any(
            found[1] in path for path in self.expression.analysis.paths
        ):
            return f'there is no key "{found[1]}"; if it may be absent, test it with has() or read it with .?'
        if found := _NO_OVERLOAD.fullmatch(error):
            hint = "; read a time with timestamp()" if "timestamp" in found[1] and "string" in found[1] else ""
            return f"these types do not go together: {found[1].replace('_', '')}{hint}"
        if error.startswith("Applying SELECT"):
            return "it reads a field of null, or of a value that is no object; test for null first"
        values = [one.value() for one in self._own(variables)]
        if without_env_values(values, "") != values:  # the error may quote what it failed on
            return "it fails on a value that is not shown, since that may be an environment variable's"
        return clip(error, TEXT_BYTES)


@dataclass(frozen=True, eq=False)
class When:
    clauses: tuple[Clause, ...]

    @cached_property
    def names(self) -> list[str]:
        return sorted({name for clause in self.clauses for name in clause.reads})

    @cached_property
    def needs(self) -> Needs:
        projection = reduce(or_, (clause.expression.analysis.projection for clause in self.clauses))
        kinds = tuple(kind for kind in (NAMESPACES, NODES, CONFIG_MAPS) if kind.variable in self.names)
        return Needs(kinds, projection=fields_to_read(projection))

    def describe(self) -> list[str]:
        return [f"{clause.key}={clause.text}" for clause in self.clauses]

    def check(self, inputs: PlanInput, unread: dict[ObjectRef, None]) -> "WhenCheck":
        return WhenCheck(self, inputs, unread)

    @cached_property
    def flagged(self) -> RuleResult:
        found = "; ".join(clause.message or f"{clause.text} is true" for clause in self.clauses)
        return RuleResult(Vote.REAP, found, setting="rules.when")


def _results(snapshot: Snapshot) -> dict[tuple[When, datetime], dict[tuple[Variable, ...], RuleResult]]:
    """Replicas give an expression the same values, and a plan may take several passes, so results are kept."""
    return {}


class WhenCheck:
    """Judges the pods of one pass. The owners that it still needs go into `unread`."""

    def __init__(self, when: When, inputs: PlanInput, unread: dict[ObjectRef, None]) -> None:
        self._when, self._inputs, self._unread, self._live = when, inputs, unread, inputs.snapshot.live
        readers = Variables(inputs.snapshot).readers
        self._readers = [readers[name] for name in when.names]
        self._results = inputs.snapshot.derived(_results).setdefault((when, inputs.now), {})
        self._false = {one: RuleResult(Vote.SPARE, f"{one.text} is false", setting=one.key) for one in when.clauses}
        self._judged: set[int] = set()
        self._failures: dict[str, RuleResult] = {}  # by pod

    def is_false(self, pod: Pod) -> bool:
        """A quick test for the common pod, which no other rule spares."""
        result = self._kept_result(self._variables(pod))
        if is_false := result.vote is Vote.SPARE and not result.unreadable:
            self._judged.add(id(pod))
        return is_false

    def judge(self, pod: Pod, *, decides: bool) -> RuleResult:
        """Unless the result `decides` the verdict, it costs no read, and an error in it is no cause for a warning."""
        result = self._kept_result(variables := self._variables(pod))
        if decides:
            self._judged.add(id(pod))
        if not result.unreadable:
            return result
        unread = [one.unread for one in variables if isinstance(one, Unknown) and one.unread]
        if decides or self._inputs.is_explained(pod):
            self._unread |= dict.fromkeys(unread)
        if decides and not unread:
            self._failures[pod.key] = result
            return result
        return RuleResult(Vote.SPARE, result.message, setting=result.setting)

    def trouble(self, in_scope: int) -> str | None:
        """Why the policy needs attention, if it does. One odd pod among sound ones is no reason."""
        if 2 * len(self._failures) <= len(self._judged) or len(self._failures) < min(2, in_scope):
            return None
        pod, result = next(iter(self._failures.items()))
        share = f"{len(self._failures)} of the {count(len(self._judged), 'pod')} that it judged"
        return f"rules.when fails on {share}, which are spared; on {pod}, {result.why()}"

    def trace(self, pod: Pod) -> list[dict[str, Any]]:
        """For `explain`: each expression's result, and the values that it read."""
        variables = dict(zip(self._when.names, self._variables(pod), strict=True))
        traces = []
        for clause in self._when.clauses:
            result, lines = (
                clause.evaluate(variables, self._inputs.now, live=self._live),
                self._values(clause, variables),
            )
            outcome = (
                {"result": str(result).lower()} if isinstance(result, bool) else {"result": "error", "error": result}
            )
            values = [*islice(lines, VALUES_SHOWN), *(["and more"] if any(lines) else [])]
            traces.append({"key": clause.key, "expression": clause.text, **outcome, "values": values})
        return traces

    def _values(self, clause: Clause, variables: Mapping[str, Variable]) -> Iterator[str]:
        if clause.expression.analysis.reads_time:
            yield f"{NOW} = {show_time(self._inputs.now)}"
        for name, projection in clause.reads.items():
            yield from show_values(name, variables[name], projection)

    def _variables(self, pod: Pod) -> tuple[Variable, ...]:
        return tuple([read(pod) for read in self._readers])

    def _kept_result(self, variables: tuple[Variable, ...]) -> RuleResult:
        if (result := self._results.get(variables)) is None:
            result = self._results[variables] = self._result(dict(zip(self._when.names, variables, strict=True)))
        return result

    def _result(self, variables: Mapping[str, Variable]) -> RuleResult:
        """As with `&&`, an expression that is false makes an error in another irrelevant."""
        failed = None
        for clause in self._when.clauses:
            if (result := clause.evaluate(variables, self._inputs.now, live=self._live)) is False:
                return self._false[clause]
            if result is not True and not failed:
                failed = RuleResult(Vote.SPARE, f"the expression fails: {result}", unreadable=True, setting=clause.key)
        return failed or self._when.flagged
