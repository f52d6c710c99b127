"""A policy's rules together: each one's value for a pod, the pods that they flag, and the order in which those go."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from podsteward.model.pod import Pod
from podsteward.model.snapshot import Needs, ObjectRef
from podsteward.model.text import quote
from podsteward.rules.reaper.conditions.registry import EXPIRY, PHASE, TTL, Rule, Setting
from podsteward.rules.reaper.conditions.results import (
    VALUE_ERRORS,
    PodRandom,
    RuleResult,
    RuleResults,
    Vote,
    cannot_judge,
    is_flagged,
    spare,
)
from podsteward.rules.reaper.state import PlanInput

if TYPE_CHECKING:
    from podsteward.rules.reaper.conditions.expressions.when import When

WHEN = "when"
DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"
_LAST = float("inf")


def _start(pod: Pod, direction: int) -> float:
    return direction * pod.status.start_time.timestamp() if pod.status.start_time else _LAST


def _deletion_cost(pod: Pod) -> float:
    cost = pod.annotations.get(DELETION_COST, "")
    return int(cost) if re.fullmatch(r"[-+]?[0-9]{1,10}", cost) else 0


ORDERS: dict[str, Callable[[Pod, PodRandom], float]] = {
    "name": lambda pod, random: 0,  # the API server lists by namespace and name too
    "random": lambda pod, random: random(pod) * 2**24 % 1,  # the low digits, so that it is independent of chaos
    "oldest-first": lambda pod, random: _start(pod, 1),
    "youngest-first": lambda pod, random: _start(pod, -1),
    "pod-deletion-cost": lambda pod, random: _deletion_cost(pod),
}


@dataclass(frozen=True)
class Bounds:
    min: Any = None
    max: Any = None
    set_by_operator: bool = True

    def clamp(self, value: Any) -> Any:
        value = value if self.min is None else max(value, self.min)
        return value if self.max is None else min(value, self.max)


ANYTHING = Bounds(set_by_operator=False)  # as in pod-reaper, where a pod may opt out altogether


class EffectiveValue(NamedTuple):
    value: Any
    text: str  # the value and where it came from; with no value, why there is none
    unreadable: bool = False


@dataclass(frozen=True)
class ActiveRule:
    rule: Rule[Any]
    default: Any  # None: the rule applies only to annotated pods
    origin: str  # the variable or key that sets the default
    override: Bounds | None = None  # None: annotations are ignored

    @property
    def annotations(self) -> tuple[str, ...]:
        return self.rule.annotations if self.override else ()

    def judge(self, pod: Pod, random: PodRandom, now: datetime, like_pod_reaper: bool) -> RuleResult:
        value, text, unreadable = self._choose(pod)
        if value is None:
            return spare(text, unreadable=True) if unreadable else RuleResult(Vote.NO_OPINION, text)
        try:
            result = self.rule.judge(pod, Setting(value, random, like_pod_reaper), now)
        except VALUE_ERRORS as error:
            result = cannot_judge(error)
        return RuleResult(result.vote, result.message, result.due, result.unreadable or unreadable, text)

    @cached_property
    def _default(self) -> EffectiveValue:
        unset = EffectiveValue(None, f"{self.origin} is not set, and the pod has no annotation for it")
        return unset if self.default is None else self._value(self.default, self.origin)

    def _value(self, value: Any, origin: str, note: str = "", *, unreadable: bool = False) -> EffectiveValue:
        return EffectiveValue(value, f"{origin}: {self.rule.value_type.show(value)}{note}", unreadable)

    def _choose(self, pod: Pod) -> EffectiveValue:
        if not self.override or pod.metadata.annotations.keys().isdisjoint(self.rule.annotations):
            return self._default
        written = {name: pod.annotations[name] for name in self.annotations if name in pod.annotations}
        origin = f"the annotation {next(iter(written))}"
        try:
            value = self._read(written)
        except ValueError as error:
            return self._when_unreadable(f"{origin} is unreadable: {error}")
        if self.rule.value_type.is_list and self.default:
            return self._value(tuple(dict.fromkeys(self.default + value)), f"{self.origin} and {origin}")
        if (bounded := self.override.clamp(value)) != value:
            return self._value(bounded, "the policy's bound", f"; {origin} asks for {self.rule.value_type.show(value)}")
        return self._value(value, origin)

    def _read(self, written: dict[str, str]) -> Any:
        value, *others = map(self.rule.value_type.parse, written.values())
        if any(other != value for other in others):
            raise ValueError(f"it disagrees with {list(written)[-1]}; keep one")
        if value == timedelta():
            raise ValueError(f"{quote(next(iter(written.values())))} could mean at once or never; write 1s or 3650d")
        return value

    def _when_unreadable(self, problem: str) -> EffectiveValue:
        """Use the most lenient value that an annotation could have set. If there is no bound, the pod is spared."""
        end = self.rule.value_type.lenient_end
        if end and (bound := getattr(self.override, end)) is not None:
            return self._value(bound, "the policy's bound", f", since {problem}", unreadable=True)
        if self.rule.value_type.is_list and self.default and self.override != ANYTHING:
            return self._value(self.default, self.origin, f", since {problem}", unreadable=True)
        return EffectiveValue(None, problem, unreadable=True)


@dataclass(frozen=True)
class RuleSet:
    active: tuple[ActiveRule, ...] = ()
    order: str = "name"
    like_pod_reaper: bool = False
    when: "When | None" = None

    def __bool__(self) -> bool:
        return bool(self.active or self.when)

    @property
    def needs(self) -> Needs:
        phases = next((active.default for active in self.active if active.rule is PHASE), None)
        return Needs(phases=frozenset(phases) if phases else None) | (self.when.needs if self.when else Needs())

    @property
    def annotation_keys(self) -> list[str]:
        """The annotations that the policy's author has named."""
        return [active.default for active in self.active if active.rule in (EXPIRY, TTL)]

    def describe(self) -> list[str]:
        defaults = (active for active in self.active if active.default is not None)
        described = [f"{active.origin}={active.rule.value_type.show(active.default)}" for active in defaults]
        return described + (self.when.describe() if self.when else [])


class RuleCheck:
    """A rule set at work in one pass. The objects that its expressions still need go into `unread`."""

    def __init__(self, rules: RuleSet, inputs: PlanInput, unread: dict[ObjectRef, None]) -> None:
        self._rules, self._inputs = rules, inputs
        self.when = rules.when.check(inputs, unread) if rules.when else None

    def candidates(self, pods: list[Pod], random: PodRandom) -> Iterator[tuple[Pod, RuleResults]]:
        """The spared pods that may need a reason, and then the flagged pods in the order in which they should go."""
        surely_spared = self._fast_path(random)
        flagged, any_traced = [], self._inputs.trace_all or self._inputs.explained
        for pod in pods:
            if surely_spared(pod) and not (any_traced and self._inputs.is_traced(pod)):
                continue
            results = self.results(pod, random)
            if is_flagged(results):
                flagged.append((pod, results))
            else:
                yield pod, results
        rank = ORDERS[self._rules.order]
        yield from sorted(flagged, key=lambda entry: (rank(entry[0], random), entry[0].key))

    def results(self, pod: Pod, random: PodRandom) -> RuleResults:
        now, like_pod_reaper = self._inputs.now, self._rules.like_pod_reaper
        results = {active.rule.code: active.judge(pod, random, now, like_pod_reaper) for active in self._rules.active}
        if self.when:
            results[WHEN] = self.when.judge(pod, decides=all(one.vote is not Vote.SPARE for one in results.values()))
        return results

    def _fast_path(self, random: PodRandom) -> Callable[[Pod], bool]:
        """A cheap test for the common pod: it has no override, and some rule spares it."""
        rules, now, when = self._rules, self._inputs.now, self.when
        annotations = {name for active in rules.active for name in active.annotations}
        spares = Vote.SPARE  # looking up an enum's member costs as much as a rule
        judges = [
            (active.rule.judge, Setting(active.default, random, rules.like_pod_reaper))
            for active in rules.active
            if active.default is not None
        ]

        def surely_spared(pod: Pod) -> bool:
            if not annotations.isdisjoint(pod.metadata.annotations):
                return False
            for judge, setting in judges:
                try:
                    result = judge(pod, setting, now)
                except VALUE_ERRORS:
                    return False
                if result.vote is spares:
                    return not result.unreadable
            return when.is_false(pod) if when else not judges

        return surely_spared
