"""The rules and the types of their values. Each rule is a function with one entry in `RULES`."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property, lru_cache
from typing import Any, Generic, Literal, TypeVar

import msgspec

from podsteward.model.durations import parse_duration, parse_time, show_duration, show_time
from podsteward.model.meta import is_plausible
from podsteward.model.pod import ContainerStatus, Pod
from podsteward.model.selectors import check_key
from podsteward.model.text import camel_case, count, quote, split_list, suggest
from podsteward.rules.reaper.conditions.results import PodRandom, RuleResult, RuleResults, Vote, reap, reap_if, spare

T = TypeVar("T")
Clock = tuple[datetime | None, str]  # a time to count from, and its name
Words = tuple[str, ...]
PHASE_NAMES = ("Pending", "Running", "Succeeded", "Failed", "Unknown")
MAX_GRACE_SECONDS = 2**63 // 10**9  # Kubernetes adds a grace period in nanoseconds, as a signed 64-bit number
SKEW = timedelta(minutes=1)  # between the clocks of two API servers
_IS_READY = spare("is Ready")  # made once, since nearly every pod gets it


@dataclass(frozen=True)
class ValueType(Generic[T]):
    parse: Callable[[str], T]  # raises ValueError with the fix
    show: Callable[[T], str] = str
    is_list: bool = False  # an annotation adds to a list, and replaces anything else
    lenient_end: Literal["min", "max"] | None = None  # the bound at which fewest pods are flagged


def parse_whole_number(text: str, least: int = 1) -> int:
    if not re.fullmatch(r"[-+]?[0-9]{1,10}", text.strip()) or int(text) < least:
        raise ValueError(f"{quote(text)} is not a whole number of at least {least}; write one such as 5")
    return int(text)


def _chance(text: str) -> float:
    if not re.fullmatch(r"\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?", text.strip()) or float(text) > 1:
        raise ValueError(f"{quote(text)} is not a chance; write a number from 0 to 1, such as 0.01")
    return float(text)


def _phases(text: str) -> tuple[str, ...]:
    for phase in (phases := split_list(text)):
        if phase not in PHASE_NAMES:
            raise ValueError(f"{quote(phase)} is not a phase; {suggest(phase, PHASE_NAMES)}")
    return phases


def _show_list(items: tuple[Any, ...]) -> str:
    return ",".join(map(str, items))


DURATION = ValueType[timedelta](parse_duration, show_duration, lenient_end="max")
CHANCE = ValueType[float](_chance, "{:g}".format, lenient_end="min")
NUMBER = ValueType[int](parse_whole_number, lenient_end="max")
KEY = ValueType[str](check_key)
WORDS = ValueType[tuple[str, ...]](split_list, _show_list, is_list=True)
PHASES = ValueType[tuple[str, ...]](_phases, _show_list, is_list=True)
CODES = ValueType[tuple[int, ...]](
    lambda text: tuple(parse_whole_number(item, least=0) for item in split_list(text)), _show_list, is_list=True
)


@dataclass(frozen=True)
class Setting(Generic[T]):
    """A rule's value for one pod."""

    value: T
    random: PodRandom
    like_pod_reaper: bool = False  # a missing timestamp spares the pod, and finished init containers count


def created(pod: Pod) -> Clock:
    return pod.metadata.creation_timestamp, "its creation"


def started(pod: Pod) -> Clock:
    return (pod.status.start_time, "its start") if pod.status.start_time else ungated(pod)


def ungated(pod: Pod) -> Clock:
    """A time by which the pod was past any scheduling gate. Kubernetes does not record when one is lifted."""
    scheduled = pod.condition("PodScheduled")
    # Lifting a gate changes the spec, and so the generation. Before Kubernetes 1.33, pods have no generation.
    since = scheduled.last_transition_time if scheduled and scheduled.status == "True" else None
    creation = pod.metadata.creation_timestamp
    if since and creation and since > creation and pod.metadata.generation != 1:
        return since, "it was scheduled"
    return created(pod)


def _at_gate(pod: Pod) -> RuleResult | None:
    """Spare a pod whose time so far may all have been spent at a scheduling gate, as in a batch queue."""
    if pod.spec.node_name or pod.finished:
        return None
    scheduled = pod.condition("PodScheduled")
    if pod.spec.scheduling_gates or (scheduled and scheduled.reason == "SchedulingGated"):
        return spare("waits at a scheduling gate, and that time does not count")
    if pod.metadata.generation > 1:
        return spare("has no node yet, and its spec has changed, so it may have only just left a scheduling gate")
    return None


def entered_state(pod: Pod) -> Clock:
    """The time of the pod's latest change. Evicted pods often have no container status, and some have no conditions."""
    ends = [status.state.terminated and status.state.terminated.finished_at for status in pod.status.container_statuses]
    changes = [(end, "the end of its last container") for end in ends if end]
    if not (pod.finished and ends and all(ends)):
        changes += [
            (condition.last_transition_time, f"the last change of its {condition.type} condition")
            for condition in pod.status.conditions
            if condition.last_transition_time
        ]
    # A time that is out of range may be the latest, so it is the one that is given.
    return max(changes, key=lambda change: (not is_plausible(change[0]), change)) if changes else started(pod)


class _Lasted(msgspec.Struct, gc=False):
    """A result's message. It is much smaller than a closure, which counts when a policy flags every pod."""

    state: str
    span: timedelta
    clock: str
    over: bool

    def __call__(self) -> str:
        verdict = "over" if self.over else "within"
        return f"{self.state} for {show_duration(self.span)} since {self.clock}, {verdict} the limit"


def longer_than(limit: timedelta, state: str, clock: Clock, now: datetime) -> RuleResult:
    since, name = clock
    if since is None:
        return spare(f"{state}, with no timestamp to count from")
    if not is_plausible(since):
        return spare(f"{state}, but the timestamp to count from ({name}) is out of range", unreadable=True)
    span = now - since
    over = span > limit
    return reap_if(over, _Lasted(state, span, name, over), since + limit if since.year < 9000 else None)


def chaos(pod: Pod, setting: Setting[float], now: datetime) -> RuleResult:
    roll = setting.random(pod)
    hit = roll < setting.value
    return reap_if(hit, lambda: f"rolled {roll:.3f}, {'below' if hit else 'not below'} the chance")


def container_status(pod: Pod, setting: Setting[Words], now: datetime) -> RuleResult:
    for status in _telling(pod, with_done_init=setting.like_pod_reaper):
        if status.state.reason in setting.value:
            return reap(f"container {status.name} is in {status.state.reason}")
    return spare("no container is in a listed state")


def pod_status(pod: Pod, setting: Setting[Words], now: datetime) -> RuleResult:
    return _listed("status.reason", pod.status.reason, setting.value)


def pod_phase(pod: Pod, setting: Setting[Words], now: datetime) -> RuleResult:
    return _listed("the phase", pod.status.phase, setting.value)


def duration(pod: Pod, setting: Setting[timedelta], now: datetime) -> RuleResult:
    if pod.status.start_time is None and setting.like_pod_reaper:
        return spare("has not started")
    return _at_gate(pod) or longer_than(setting.value, "has existed", started(pod), now)


def unready(pod: Pod, setting: Setting[timedelta], now: datetime) -> RuleResult:
    ready = pod.condition("Ready")
    if ready is None or ready.status == "True":
        return _IS_READY if ready else spare("has no Ready condition")
    clock = ready.last_transition_time, "its Ready condition changed"
    if clock[0] is None and not setting.like_pod_reaper:
        clock = entered_state(pod)
    return longer_than(setting.value, "unready", clock, now)


def restarts(pod: Pod, setting: Setting[int], now: datetime) -> RuleResult:
    total = sum(status.restart_count for status in pod.status.container_statuses + pod.status.init_container_statuses)
    return reap_if(total >= setting.value, lambda: f"restarted {count(total, 'time')}")


def exit_code(pod: Pod, setting: Setting[tuple[int, ...]], now: datetime) -> RuleResult:
    for status in _telling(pod):
        # A crash-looping container spends most of its time waiting, with its exit on record as the last state.
        end = status.last_state.terminated if status.state.waiting else status.state.terminated
        if end and end.exit_code in setting.value:
            return reap(f"container {status.name} exited with {end.exit_code}")
    return spare("no container has exited with a listed code")


def time_in_state(pod: Pod, setting: Setting[timedelta], now: datetime) -> RuleResult:
    state = pod.status.reason or pod.status.phase or "in its state"
    return _at_gate(pod) or longer_than(setting.value, state, entered_state(pod), now)


def pending(pod: Pod, setting: Setting[timedelta], now: datetime) -> RuleResult:
    if pod.status.phase != "Pending":
        return spare("is not Pending")
    return _at_gate(pod) or longer_than(setting.value, "Pending", ungated(pod), now)


def unschedulable(pod: Pod, setting: Setting[timedelta], now: datetime) -> RuleResult:
    scheduled = pod.condition("PodScheduled")
    if scheduled is None or scheduled.status != "False" or scheduled.reason != "Unschedulable":
        return spare("is not unschedulable")
    since = scheduled.last_transition_time
    clock = (since, "its PodScheduled condition changed") if since else created(pod)
    return _at_gate(pod) or longer_than(setting.value, "unschedulable", clock, now)


def stuck_terminating(pod: Pod, setting: Setting[timedelta], now: datetime) -> RuleResult:
    deletion, creation = pod.metadata.deletion_timestamp, pod.metadata.creation_timestamp
    if deletion is None:
        return spare("is not terminating")
    if pod.metadata.deletion_grace_period_seconds > MAX_GRACE_SECONDS or (creation and creation - deletion > SKEW):
        return spare("has so long a grace period that its deletionTimestamp has overflowed", unreadable=True)
    return longer_than(setting.value, "terminating", (deletion, "its deletionTimestamp"), now)


def expired(pod: Pod, setting: Setting[str], now: datetime) -> RuleResult:
    key = setting.value
    text = pod.annotations.get(key, pod.labels.get(key))
    if text is None:
        return spare(f"has no annotation or label {key}")
    try:
        return _past(text, now)
    except ValueError:
        return spare(f"{key} is {quote(text)}; write 2027-01-31 or 2027-01-31T18:00:00Z", unreadable=True)


def _past(text: str, now: datetime) -> RuleResult:
    whole_day = re.fullmatch(r"\d{4}-\d\d-\d\d", text.strip())
    expiry = parse_time(f"{text.strip()}T23:59:59Z" if whole_day else text)
    over = now > expiry
    return reap_if(over, lambda: f"{'expired' if over else 'expires'} at {show_time(expiry)}", expiry)


def outlived(pod: Pod, setting: Setting[str], now: datetime) -> RuleResult:
    key = setting.value
    text = pod.annotations.get(key, pod.labels.get(key))
    if text is None:
        return spare(f"has no annotation or label {key}")
    if text.strip().lower() == "forever":
        return spare(f"{key} is forever")
    try:
        if re.match(r"\s*\d{4}-", text):  # Kyverno's label may hold a date
            return _past(text, now)
        lifetime = _lifetime(text)
    except ValueError:
        return spare(f"{key} is {quote(text)}; write a lifetime such as 90m, 2d or 1w, or forever", unreadable=True)
    return longer_than(lifetime, f"has a lifetime of {show_duration(lifetime)}, and has existed", created(pod), now)


def _lifetime(text: str) -> timedelta:
    """Weeks are read only here. In an override, `1w` is unreadable, and an upgrade must not make it flag a pod."""
    if lifetime := parse_duration(re.sub(r"^\s*([0-9]{1,5})w", lambda weeks: f"{7 * int(weeks[1])}d", text)):
        return lifetime
    raise ValueError("0 could mean at once or never")


def _telling(pod: Pod, *, with_done_init: bool = False) -> Sequence[ContainerStatus]:
    """The containers whose state says how the pod fares. Every healthy pod's init containers have exited with 0."""
    if not (init := pod.init_statuses):
        return pod.status.container_statuses
    failing = (one for one in init if not (one.state.terminated and one.state.terminated.exit_code == 0))
    return (*pod.status.container_statuses, *(init if with_done_init else failing))


@lru_cache(1024)  # most pods get the same few results
def _listed(subject: str, value: str, listed: Words) -> RuleResult:
    found = value in listed
    return reap_if(found, lambda: f"{subject} is {value or 'empty'}{'' if found else ', which is not listed'}")


@dataclass(frozen=True)
class Rule(Generic[T]):
    code: str
    judge: Callable[[Pod, Setting[T], datetime], RuleResult]
    value_type: ValueType[T]
    name: str = ""  # in RULES_ENABLED; only pod-reaper's own rules have a name and a variable
    overridable: bool = True

    def flagged_in(self, results: RuleResults) -> bool:
        return self.code in results and results[self.code].vote is Vote.REAP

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


CHAOS = Rule("chaos-chance", chaos, CHANCE, "Chaos")
PHASE = Rule("pod-status-phases", pod_phase, PHASES, "PodStatusPhase", overridable=False)
STUCK_TERMINATING = Rule("max-terminating", stuck_terminating, DURATION, overridable=False)
EXPIRY = Rule("expiry-key", expired, KEY, overridable=False)
TTL = Rule("ttl-key", outlived, KEY, overridable=False)

# Cheap and selective rules come first, because the first rule that spares a pod ends the check.
RULES: tuple[Rule[Any], ...] = (
    PHASE,
    Rule("pod-statuses", pod_status, WORDS, "PodStatus"),
    STUCK_TERMINATING,
    Rule("max-pending", pending, DURATION),
    Rule("max-unschedulable", unschedulable, DURATION),
    Rule("max-unready", unready, DURATION, "Unready"),
    Rule("container-statuses", container_status, WORDS, "ContainerStatus"),
    Rule("min-restarts", restarts, NUMBER),
    Rule("exit-codes", exit_code, CODES, overridable=False),
    EXPIRY,
    TTL,
    Rule("max-duration", duration, DURATION, "Duration"),
    Rule("max-time-in-state", time_in_state, DURATION),
    CHAOS,
)
