"""A policy's rules together: each one's value for a pod, the pods that they flag, and the order in which those go."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any

import msgspec

from podsteward.model.meta import Metadata
from podsteward.model.pod import Pod
from podsteward.model.snapshot import Needs
from podsteward.model.text import quote
from podsteward.rules.reaper.conditions.registry import PHASE, Rule
from podsteward.rules.reaper.conditions.results import (
    PodRandom,
    RuleResult,
    RuleResults,
    Setting,
    Vote,
    is_flagged,
    no_opinion,
    spare,
)
from podsteward.rules.reaper.state import PlanInput

DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"
_LAST = float("inf")


def _start(pod: Pod, direction: int) -> float:
    return direction * pod.status.start_time.timestamp() if pod.status.start_time else _LAST


def _deletion_cost(pod: Pod) -> float:
    cost = pod.annotations.get(DELETION_COST, "")
    return int(cost) if re.fullmatch(r"[-+]?[0-9]{1,10}", cost) else 0


ORDERS: dict[str, Callable[[Pod, PodRandom], float]] = {
    "name": lambda pod, random: 0,  # the API server lists by namespace and name too
    "random": lambda pod, random: random(pod) * 2**24 % 1,  # the low digits: chaos has used the high ones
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


@dataclass(frozen=True)
class EffectiveValue:
    """The value that applies to a pod, and where it came from. With no value, `origin` says why."""

    value: Any
    origin: str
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

    def choose(self, pod: Pod) -> EffectiveValue:
        written = {name: pod.annotations[name] for name in self.annotations if name in pod.annotations}
        if not written or not self.override:
            unset = f"{self.origin} is not set, and the pod has no annotation for it"
            return EffectiveValue(self.default, unset if self.default is None else self.origin)
        origin = f"the annotation {next(iter(written))}"
        try:
            value = self._read(written)
        except ValueError as error:
            return self._when_unreadable(f"{origin} is unreadable: {error}")
        if self.rule.value_type.is_list and self.default:
            return EffectiveValue(tuple(dict.fromkeys(self.default + value)), f"{self.origin} and {origin}")
        if (bounded := self.override.clamp(value)) != value:
            return EffectiveValue(bounded, f"the policy's bound; {origin} asks for {self.rule.value_type.show(value)}")
        return EffectiveValue(value, origin)

    def _read(self, written: dict[str, str]) -> Any:
        value, *others = map(self.rule.value_type.parse, written.values())
        if any(other != value for other in others):
            raise ValueError(f"it disagrees with {list(written)[-1]}; keep one")
        if value == timedelta():
            raise ValueError(f"{quote(next(iter(written.values())))} could mean at once or never; write 1s or 3650d")
        return value

    def _when_unreadable(self, problem: str) -> EffectiveValue:
        """The pod gets as much as any annotation could have given it: with no bound, it is spared."""
        end = self.rule.value_type.lenient_end
        if end and (bound := getattr(self.override, end)) is not None:
            return EffectiveValue(bound, f"the policy's bound, since {problem}", unreadable=True)
        if self.rule.value_type.is_list and self.default and self.override != ANYTHING:
            return EffectiveValue(self.default, f"{self.origin}, since {problem}", unreadable=True)
        return EffectiveValue(None, problem, unreadable=True)


@dataclass(frozen=True)
class RuleSet:
    rules: tuple[ActiveRule, ...] = ()
    order: str = "name"
    like_pod_reaper: bool = False

    def __bool__(self) -> bool:
        return bool(self.rules)

    @property
    def needs(self) -> Needs:
        phases = next((active.default for active in self.rules if active.rule is PHASE), None)
        return Needs(phases=frozenset(phases) if phases else None)

    def describe(self) -> list[str]:
        return [
            f"{active.origin}={active.rule.value_type.show(active.default)}"
            for active in self.rules
            if active.default is not None
        ]

    def candidates(self, pods: list[Pod], inputs: PlanInput, random: PodRandom) -> Iterator[tuple[Pod, RuleResults]]:
        """The spared pods that may need a reason, and then the flagged pods in the order in which they should go."""
        surely_spared = self._fast_path(random, inputs.now)
        flagged = []
        for pod in pods:
            if surely_spared(pod) and not inputs.is_traced(pod):
                continue
            results = self.results(pod, random, inputs.now)
            if is_flagged(results):
                flagged.append((pod, results))
            else:
                yield pod, results
        rank = ORDERS[self.order]
        yield from sorted(flagged, key=lambda entry: (rank(entry[0], random), entry[0].key))

    @cached_property
    def _annotations(self) -> frozenset[str]:
        return frozenset(name for active in self.rules for name in active.annotations)

    @cached_property
    def _default_choices(self) -> list[EffectiveValue]:
        return [active.choose(Pod(Metadata("without annotations"))) for active in self.rules]

    def _fast_path(self, random: PodRandom, now: datetime) -> Callable[[Pod], bool]:
        """Settles the common pod, which has no override and which some rule spares, at little cost."""
        judges = [
            (active.rule.judge, Setting(active.default, random, self.like_pod_reaper))
            for active in self.rules
            if active.default is not None
        ]

        def surely_spared(pod: Pod) -> bool:
            if not self._annotations.isdisjoint(pod.metadata.annotations):
                return False
            for judge, setting in judges:
                result = judge(pod, setting, now)
                if result.vote is Vote.SPARE:
                    return not result.unreadable
            return not judges

        return surely_spared

    def results(self, pod: Pod, random: PodRandom, now: datetime) -> RuleResults:
        plain = self._annotations.isdisjoint(pod.metadata.annotations)
        choices = self._default_choices if plain else [active.choose(pod) for active in self.rules]
        return {
            active.rule.code: self._result(active, choice, pod, random, now)
            for active, choice in zip(self.rules, choices, strict=True)
        }

    def _result(
        self, active: ActiveRule, choice: EffectiveValue, pod: Pod, random: PodRandom, now: datetime
    ) -> RuleResult:
        if choice.value is None:
            return spare(choice.origin, unreadable=True) if choice.unreadable else no_opinion(choice.origin)
        result = active.rule.judge(pod, Setting(choice.value, random, self.like_pod_reaper), now)
        return RuleResult(
            result.vote, _WithOrigin(result.why, active, choice), result.due, result.unreadable or choice.unreadable
        )


class _WithOrigin(msgspec.Struct, gc=False):
    why: Callable[[], str]
    active: ActiveRule
    choice: EffectiveValue

    def __call__(self) -> str:
        return f"{self.why()} ({self.active.rule.value_type.show(self.choice.value)} from {self.choice.origin})"
