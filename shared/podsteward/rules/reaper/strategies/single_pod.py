"""The strategies that judge each pod by itself: its age, its failure, its restarts, its node's taints."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

from podsteward.model.durations import LONGEST, show_duration
from podsteward.model.kinds import Node, Taint
from podsteward.model.meta import Condition, is_plausible
from podsteward.model.pod import ContainerStatus, Pod
from podsteward.model.snapshot import Needs, partition
from podsteward.model.text import count
from podsteward.rules.reaper.conditions.results import (
    VALUE_ERRORS,
    RuleResult,
    Vote,
    cannot_judge,
    reap,
    reap_if,
    spare,
)
from podsteward.rules.reaper.evictor import Evictor
from podsteward.rules.reaper.moves import Goal
from podsteward.rules.reaper.strategies.base import Strategy
from podsteward.rules.scheduling.affinity import show_taints, untolerated
from podsteward.rules.scheduling.filters import Replacement
from podsteward.rules.scheduling.indexes import NodeIndex


class SinglePodStrategy(Strategy):
    def criteria(self, pod: Pod, node: Node, now: datetime) -> Iterator[RuleResult]:
        """The result of each criterion. The pod is flagged if all of them flag it."""
        raise NotImplementedError

    def rank(self, pod: Pod) -> tuple[float | str, ...]:
        return (pod.spec.node_name,)

    def fault_remains(self, replacement: Replacement, node: Node) -> str | None:
        """Why the replacement would be flagged again on this node."""
        return None

    def deschedule(self, pods: list[Pod], nodes: NodeIndex, evictor: Evictor) -> None:
        def may_be_flagged(pod: Pod) -> bool:
            try:
                return all(result.vote is Vote.REAP for result in self.criteria(pod, nodes.node_of(pod), now))
            except VALUE_ERRORS:
                return True  # `judge` reports it

        now = evictor.inputs.now
        flagged, others = partition(pods, may_be_flagged)
        flagged.sort(key=lambda pod: (self.rank(pod), pod.key))
        for pod in (*filter(evictor.inputs.is_traced, others), *flagged):
            evictor.evict(pod, {self.code: self.judge(pod, nodes, now)}, goal=Goal(self.fault_remains))

    def judge(self, pod: Pod, nodes: NodeIndex, now: datetime) -> RuleResult:
        try:
            results = list(self.criteria(pod, nodes.node_of(pod), now))
        except VALUE_ERRORS as error:
            return cannot_judge(error)
        against = [result for result in results if result.vote is Vote.SPARE]
        due = against[0].due if len(against) == 1 else None
        return reap_if(not against, lambda: "; ".join(result.why() for result in against or results), due)


@dataclass(frozen=True)
class ConditionFilter:
    type: str = ""
    status: str = ""
    reason: str = ""
    min_seconds: int | None = None

    def matches(self, condition: Condition, now: datetime) -> bool:
        pairs = ((self.type, condition.type), (self.status, condition.status), (self.reason, condition.reason))
        if any(wanted and wanted != found for wanted, found in pairs):
            return False
        changed = condition.last_transition_time
        if self.min_seconds is None:
            return True
        return changed is not None and is_plausible(changed) and (now - changed).total_seconds() >= self.min_seconds

    def __str__(self) -> str:
        held = "" if self.min_seconds is None else f"for {_show_seconds(self.min_seconds)}"
        return " ".join(filter(None, [self.type, self.status, self.reason, held]))


@dataclass(frozen=True)
class Lifetime(SinglePodStrategy):
    code = "pod-lifetime"
    moves_pods = False
    sees_finished = True

    max_seconds: int | None = None
    states: tuple[str, ...] = ()
    conditions: tuple[ConditionFilter, ...] = ()
    exit_codes: tuple[int, ...] = ()
    owner_kinds: tuple[str, ...] = ()
    excluded_owner_kinds: tuple[str, ...] = ()
    init_containers: bool = False
    ephemeral_containers: bool = False

    def rank(self, pod: Pod) -> tuple[float | str, ...]:
        created = pod.metadata.creation_timestamp
        return (created.timestamp() if created else float("inf"),)

    def criteria(self, pod: Pod, node: Node, now: datetime) -> Iterator[RuleResult]:
        statuses = _statuses(pod, self.init_containers)
        if self.max_seconds is not None:
            yield _aged(pod, now, self.max_seconds + 1, f"the limit is {_show_seconds(self.max_seconds)}")
        if self.states:
            shown = statuses + (pod.status.ephemeral_container_statuses if self.ephemeral_containers else ())
            yield _listed("state", [pod.status.phase, *_reasons(pod, shown)], self.states)
        if self.conditions:
            yield self._in_condition(pod, now)
        if self.exit_codes:
            codes = [status.state.terminated.exit_code for status in statuses if status.state.terminated]
            yield _listed("exit code", codes, self.exit_codes)
        kinds = [owner.kind for owner in pod.metadata.owner_references]
        if self.owner_kinds:
            yield _listed("owner kind", kinds, self.owner_kinds)
        if excluded := [kind for kind in kinds if kind in self.excluded_owner_kinds]:
            yield spare(f"the policy excludes its owner kind {_join(excluded)}")

    def _in_condition(self, pod: Pod, now: datetime) -> RuleResult:
        met = [found for found in pod.status.conditions if any(one.matches(found, now) for one in self.conditions)]

        def show(found: Condition) -> str:
            held = f"for {show_duration(now - found.last_transition_time)}" if found.last_transition_time else ""
            return " ".join(filter(None, [found.type, found.status, found.reason, held]))

        def why() -> str:
            shown = ", ".join(map(show, met or pod.status.conditions)) or "none"
            wanted = " or ".join(map(str, self.conditions))
            return f"its conditions ({shown}) {'match' if met else 'do not match'} {wanted}"

        return reap_if(bool(met), why)


@dataclass(frozen=True)
class FailedPods(Lifetime):
    """Flags failed pods of a minimum age. Exit codes and owner kinds are checked as in Lifetime."""

    code = "failed-pod"
    rank = SinglePodStrategy.rank

    min_seconds: int = 3600
    reasons: tuple[str, ...] = ()

    @property
    def needs(self) -> Needs:
        return super().needs | Needs(phases=frozenset({"Failed"}))

    def criteria(self, pod: Pod, node: Node, now: datetime) -> Iterator[RuleResult]:
        if pod.status.phase != "Failed":
            yield spare(f"its phase is {pod.status.phase or 'not set'}, not Failed")
            return
        yield reap("has failed")
        yield _aged(pod, now, self.min_seconds, f"the minimum is {_show_seconds(self.min_seconds)}")
        if self.reasons:
            yield _listed("reason", _reasons(pod, _statuses(pod, self.init_containers)), self.reasons)
        yield from super().criteria(pod, node, now)


@dataclass(frozen=True)
class TooManyRestarts(SinglePodStrategy):
    code = "too-many-restarts"
    moves_pods = False
    sees_finished = True

    threshold: int
    states: tuple[str, ...] = ()
    init_containers: bool = False

    def rank(self, pod: Pod) -> tuple[float | str, ...]:
        return pod.spec.node_name, -self._restarts(pod)

    def criteria(self, pod: Pod, node: Node, now: datetime) -> Iterator[RuleResult]:
        restarts = self._restarts(pod)
        why = f"restarted {count(restarts, 'time')} (podRestartThreshold: {self.threshold})"
        yield reap_if(restarts >= self.threshold, why)
        if self.states:
            waiting = [one.state.waiting.reason for one in _statuses(pod, self.init_containers) if one.state.waiting]
            yield _listed("state", [pod.status.phase, *waiting], self.states)

    def _restarts(self, pod: Pod) -> int:
        init = pod.status.init_container_statuses if self.init_containers else ()
        return sum(status.restart_count for status in pod.status.container_statuses + init)


@dataclass(frozen=True)
class NodeTaints(SinglePodStrategy):
    """Flags pods that do not tolerate their node's taints. Kubernetes itself evicts for NoExecute."""

    code = "node-taints"

    effects: tuple[str, ...] = ("NoSchedule",)
    included: tuple[str, ...] | None = None  # None is every taint, and an empty list is none
    excluded: tuple[str, ...] = ()

    def criteria(self, pod: Pod, node: Node, now: datetime) -> Iterator[RuleResult]:
        taints = untolerated(node.spec.taints, pod.spec.tolerations, self.effects)
        if violated := list(filter(self._counts, taints)):
            yield reap(f"does not tolerate the taint {show_taints(violated)} of its node {node.name}")
        elif taints:
            yield spare(f"the policy leaves out the taint {show_taints(taints)} of {node.name}")
        else:
            effects = " or ".join(self.effects)
            yield spare(lambda: f"its node {node.name} has no {effects} taint that it does not tolerate")

    def fault_remains(self, replacement: Replacement, node: Node) -> str | None:
        taints = list(
            filter(self._counts, untolerated(node.spec.taints, replacement.pod.spec.tolerations, self.effects))
        )
        return f"has the taint {show_taints(taints)}" if taints else None

    def _counts(self, taint: Taint) -> bool:
        names = {taint.key, f"{taint.key}={taint.value}"} if taint.value else {taint.key}
        return names.isdisjoint(self.excluded) and (self.included is None or not names.isdisjoint(self.included))


def _statuses(pod: Pod, with_init: bool) -> tuple[ContainerStatus, ...]:
    return pod.status.container_statuses + (pod.init_statuses if with_init else ())


def _reasons(pod: Pod, statuses: Iterable[ContainerStatus]) -> list[str]:
    return [pod.status.reason, *(status.state.reason for status in statuses)]


def _listed(noun: str, found: Iterable[str | int], wanted: tuple[str | int, ...]) -> RuleResult:
    present = [value for value in dict.fromkeys(found) if value != ""]
    if hits := [value for value in present if value in wanted]:
        return reap(f"has the {noun} {_join(hits)}")
    return spare(lambda: f"its {noun} ({_join(present) or 'none'}) is not one of {_join(wanted)}")


def _join(values: Iterable[str | int]) -> str:
    return ", ".join(map(str, values))


def _aged(pod: Pod, now: datetime, seconds: int, bound: str) -> RuleResult:
    if (created := pod.metadata.creation_timestamp) is None:
        return spare("has no creation time")
    age = now - created
    due = created + timedelta(seconds=seconds) if seconds <= LONGEST.total_seconds() and created.year < 9000 else None
    return reap_if(age.total_seconds() >= seconds, lambda: f"was created {show_duration(age)} ago, and {bound}", due)


def _show_seconds(seconds: int) -> str:
    return show_duration(timedelta(seconds=seconds))
