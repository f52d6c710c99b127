"""Every rule, with its names. One line here makes a rule a document key, a reason code and a part of the schema."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any, Generic, TypeVar

from podsteward.model.pod import Pod
from podsteward.model.text import camel_case
from podsteward.rules import pod_rules
from podsteward.rules.answers import Answer, Setting
from podsteward.rules.value_types import CHANCE, CODES, DURATION, KEY, NUMBER, PHASES, WORDS, ValueType

T = TypeVar("T")


@dataclass(frozen=True)
class Rule(Generic[T]):
    code: str
    judge: Callable[[Pod, Setting[T], datetime], Answer]
    value_type: ValueType[T]
    name: str = ""  # in RULES_ENABLED; only pod-reaper's rules have one, and a variable
    overridable: bool = True

    @property
    def key(self) -> str:
        """In a document: `maxDuration`."""
        return camel_case(self.code)

    @property
    def variable(self) -> str:
        return self.code.upper().replace("-", "_")

    @cached_property
    def annotations(self) -> tuple[str, ...]:
        """`pod-reaper/max-duration`, then the other spellings in use."""
        spellings = dict.fromkeys(self.code.replace("-", joiner) for joiner in ("-", "", "_"))
        return tuple(f"pod-reaper/{spelling}" for spelling in spellings) if self.overridable else ()


CHAOS = Rule("chaos-chance", pod_rules.chaos, CHANCE, "Chaos")
PHASE = Rule("pod-status-phases", pod_rules.pod_phase, PHASES, "PodStatusPhase", overridable=False)
STUCK_TERMINATING = Rule("max-terminating", pod_rules.stuck_terminating, DURATION, overridable=False)

# Cheap and selective rules come first, since a pod's first spare settles it.
RULES: tuple[Rule[Any], ...] = (
    PHASE,
    Rule("pod-statuses", pod_rules.pod_status, WORDS, "PodStatus"),
    STUCK_TERMINATING,
    Rule("max-pending", pod_rules.pending, DURATION),
    Rule("max-unschedulable", pod_rules.unschedulable, DURATION),
    Rule("max-unready", pod_rules.unready, DURATION, "Unready"),
    Rule("container-statuses", pod_rules.container_status, WORDS, "ContainerStatus"),
    Rule("min-restarts", pod_rules.restarts, NUMBER),
    Rule("exit-codes", pod_rules.exit_code, CODES, overridable=False),
    Rule("expiry-key", pod_rules.expired, KEY, overridable=False),
    Rule("max-duration", pod_rules.duration, DURATION, "Duration"),
    Rule("max-time-in-state", pod_rules.time_in_state, DURATION),
    CHAOS,
)
