"""A rule as one policy has set it, and how a pod's annotation may change its value."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from podsteward.model.pod import Pod
from podsteward.model.text import quote
from podsteward.rules.registry import Rule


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
class Choice:
    """The value that applies to a pod, and where it came from. With no value, `origin` says why."""

    value: Any
    origin: str
    doubt: bool = False


@dataclass(frozen=True)
class ActiveRule:
    rule: Rule[Any]
    default: Any  # None: the rule applies only to annotated pods
    origin: str  # the variable or key that sets the default
    override: Bounds | None = None  # None: annotations are ignored

    @property
    def annotations(self) -> tuple[str, ...]:
        return self.rule.annotations if self.override else ()

    def choose(self, pod: Pod) -> Choice:
        written = {name: pod.annotations[name] for name in self.annotations if name in pod.annotations}
        if not written or not self.override:
            unset = f"{self.origin} is not set, and the pod has no annotation for it"
            return Choice(self.default, unset if self.default is None else self.origin)
        origin = f"the annotation {next(iter(written))}"
        try:
            value = self._read(written)
        except ValueError as error:
            return self._in_doubt(f"{origin} is unreadable: {error}")
        if self.rule.value_type.is_list and self.default:
            return Choice(tuple(dict.fromkeys(self.default + value)), f"{self.origin} and {origin}")
        if (bounded := self.override.clamp(value)) != value:
            return Choice(bounded, f"the policy's bound; {origin} asks for {self.rule.value_type.show(value)}")
        return Choice(value, origin)

    def _read(self, written: dict[str, str]) -> Any:
        value, *others = map(self.rule.value_type.parse, written.values())
        if any(other != value for other in others):
            raise ValueError(f"it disagrees with {list(written)[-1]}; keep one")
        if value == timedelta():
            raise ValueError(f"{quote(next(iter(written.values())))} could mean at once or never; write 1s or 3650d")
        return value

    def _in_doubt(self, problem: str) -> Choice:
        """The pod gets as much as any annotation could have given it: with no bound, it is spared."""
        end = self.rule.value_type.lenient_end
        if end and (bound := getattr(self.override, end)) is not None:
            return Choice(bound, f"the policy's bound, since {problem}", doubt=True)
        if self.rule.value_type.is_list and self.default and self.override != ANYTHING:
            return Choice(self.default, f"{self.origin}, since {problem}", doubt=True)
        return Choice(None, problem, doubt=True)
