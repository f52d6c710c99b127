"""The arguments of the descheduler's ten strategies, which a ReaperPolicy can use too."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal, Self

import pydantic

from podsteward.documents.descheduler import moved
from podsteward.documents.descheduler.block import Block, Note
from podsteward.documents.descheduler.metrics import MetricsUtilization
from podsteward.documents.schema import (
    NOT_A_SWITCH,
    Count,
    Integer,
    LabelSelector,
    Name,
    Positive,
    Schema,
    String,
    Text,
)
from podsteward.documents.statuses import CONTAINER_REASONS, POD_REASONS, RULE_KEYS, status_warnings, why_no_match
from podsteward.model.prometheus import Query, Server
from podsteward.model.text import quote, suggest
from podsteward.rules.reaper.evictor import Profile
from podsteward.rules.reaper.scope import Names, Scope
from podsteward.rules.reaper.strategies import single_pod
from podsteward.rules.reaper.strategies.affinity import PREFERRED, REQUIRED, AntiAffinity, NodeAffinityViolation
from podsteward.rules.reaper.strategies.base import NodeFilter, Strategy
from podsteward.rules.reaper.strategies.duplicates import Duplicates
from podsteward.rules.reaper.strategies.topology_spread import TopologySpread
from podsteward.rules.reaper.strategies.utilization import (
    ALWAYS_TRACKED,
    METRIC_RESOURCE,
    HighUtilization,
    LowUtilization,
    LowUtilizationByQuery,
)

Seconds = Annotated[int, pydantic.Field(ge=0, le=2**40), NOT_A_SWITCH]
IGNORED = "has no effect, here or in the descheduler"


class Arguments(Block):
    api_version: str = ""
    kind: str = ""

    def warnings(self) -> Iterator[Note]:
        if self.api_version or self.kind:
            yield ["kind" if self.kind else "apiVersion"], IGNORED


class OwnerKinds(Block):
    include: tuple[Text, ...] = ()
    exclude: tuple[Text, ...] = ()

    @pydantic.model_validator(mode="after")
    def _one_list(self) -> Self:
        if self.include and self.exclude:
            raise ValueError("has both include and exclude; keep one")
        return self


class Namespaces(OwnerKinds):
    include: tuple[Name, ...] = ()
    exclude: tuple[Name, ...] = ()


class StrategyArguments(Arguments):
    point: ClassVar[str] = "deschedule"  # the list under `plugins` that enables it
    moved_keys = moved.FROM_STRATEGY

    def build(self) -> Strategy:
        raise NotImplementedError

    def scope(self) -> Scope:
        return Scope()

    @property
    def metrics(self) -> MetricsUtilization | None:
        return None

    def build_with(self, prometheus: Server | None) -> Strategy:
        return self.build()

    def profile(self, base: Profile, node_filter: NodeFilter, prometheus: Server | None) -> Profile:
        """`base` with this strategy as its source of candidates."""
        shown = f"{type(self).__name__}={self.model_dump_json(by_alias=True, exclude_defaults=True)}"
        return replace(base, source=replace(self.build_with(prometheus), node_filter=node_filter), arguments=(shown,))


class NamespacedArguments(StrategyArguments):
    namespaces: Namespaces | None = None

    def scope(self) -> Scope:
        return Scope(Names(self.namespaces.include, self.namespaces.exclude) if self.namespaces else Names())


class ScopedArguments(NamespacedArguments):
    label_selector: LabelSelector | None = None

    def scope(self) -> Scope:
        return Scope(super().scope().namespaces, labels=self.label_selector.build() if self.label_selector else None)


STATES = (
    *("Running", "Pending", "Succeeded", "Failed", "Unknown"),
    *("NodeAffinity", "NodeLost", "Shutdown", "UnexpectedAdmissionError", "Evicted", "DeadlineExceeded"),
    *("PodInitializing", "ContainerCreating", "ImagePullBackOff", "CrashLoopBackOff", "ErrImagePull"),
    *("CreateContainerConfigError", "CreateContainerError", "InvalidImageName"),
    *("OOMKilled", "Error", "Completed", "ContainerCannotRun", "StartError"),
)


_IN_RULES = {code: f"a ReaperPolicy's {key}" for code, key in RULE_KEYS.items()}
_FOR_INIT = ", with includingInitContainers: true"


def _known_state(state: str) -> str:
    if state not in STATES:
        problem = why_no_match(state, STATES, _IN_RULES, _FOR_INIT)
        raise ValueError(problem or f"{quote(state)} is not a state; {suggest(state, STATES)}")
    return state


class ConditionBlock(Block):
    type: String = ""
    status: String = ""
    reason: String = ""
    min_time_since_last_transition_seconds: Seconds | None = None

    @pydantic.model_validator(mode="after")
    def _says_something(self) -> Self:
        if self.build() == single_pod.ConditionFilter():
            raise ValueError("is empty; give type, status, reason or minTimeSinceLastTransitionSeconds")
        return self

    def build(self) -> single_pod.ConditionFilter:
        seconds = self.min_time_since_last_transition_seconds
        return single_pod.ConditionFilter(self.type, self.status, self.reason, seconds)


class PodLifeTime(ScopedArguments):
    moved_keys = moved.FROM_POD_LIFE_TIME

    max_pod_life_time_seconds: Seconds | None = None
    states: tuple[Annotated[Text, pydantic.AfterValidator(_known_state)], ...] = ()
    conditions: tuple[ConditionBlock, ...] = ()
    exit_codes: tuple[Integer, ...] = ()
    owner_kinds: OwnerKinds | None = None
    including_init_containers: bool = False
    including_ephemeral_containers: bool = False

    @pydantic.model_validator(mode="after")
    def _has_a_criterion(self) -> Self:
        if self.max_pod_life_time_seconds is None and not (self.states or self.conditions or self.exit_codes):
            raise ValueError("would match every pod; give maxPodLifeTimeSeconds, states, conditions or exitCodes")
        return self

    def build(self) -> Strategy:
        owners = self.owner_kinds or OwnerKinds()
        return single_pod.Lifetime(
            max_seconds=self.max_pod_life_time_seconds,
            states=self.states,
            conditions=tuple(condition.build() for condition in self.conditions),
            exit_codes=self.exit_codes,
            owner_kinds=owners.include,
            excluded_owner_kinds=owners.exclude,
            init_containers=self.including_init_containers,
            ephemeral_containers=self.including_ephemeral_containers,
        )


class RemoveFailedPods(ScopedArguments):
    min_pod_lifetime_seconds: Seconds = single_pod.FailedPods.min_seconds
    reasons: tuple[Text, ...] = ()
    exit_codes: tuple[Integer, ...] = ()
    exclude_owner_kinds: tuple[Text, ...] = ()
    including_init_containers: bool = False

    def warnings(self) -> Iterator[Note]:
        yield from super().warnings()
        keys = _IN_RULES | {"pod-status-phases": "the states of PodLifeTime, as this strategy takes only Failed pods"}
        for problem in status_warnings(self.reasons, POD_REASONS + CONTAINER_REASONS, keys, _FOR_INIT):
            yield ["reasons"], problem

    def build(self) -> Strategy:
        return single_pod.FailedPods(
            min_seconds=self.min_pod_lifetime_seconds,
            reasons=self.reasons,
            exit_codes=self.exit_codes,
            excluded_owner_kinds=self.exclude_owner_kinds,
            init_containers=self.including_init_containers,
        )


class RemovePodsHavingTooManyRestarts(ScopedArguments):
    pod_restart_threshold: Positive
    states: tuple[Literal["Running", "CrashLoopBackOff"], ...] = ()
    including_init_containers: bool = False

    def build(self) -> Strategy:
        return single_pod.TooManyRestarts(self.pod_restart_threshold, self.states, self.including_init_containers)


class RemovePodsViolatingNodeTaints(ScopedArguments):
    include_prefer_no_schedule: bool = False
    included_taints: tuple[Text, ...] | None = None
    excluded_taints: tuple[Text, ...] = ()

    @pydantic.model_validator(mode="after")
    def _one_list(self) -> Self:
        if self.included_taints and self.excluded_taints:
            raise ValueError("has both includedTaints and excludedTaints; keep one")
        return self

    def warnings(self) -> Iterator[Note]:
        yield from super().warnings()
        if self.included_taints == ():
            yield ["includedTaints"], "is empty, so no taint counts; remove the key to count them all"

    def build(self) -> Strategy:
        effects = ("NoSchedule", "PreferNoSchedule") if self.include_prefer_no_schedule else ("NoSchedule",)
        return single_pod.NodeTaints(effects, self.included_taints, self.excluded_taints)


class RemovePodsViolatingNodeAffinity(ScopedArguments):
    node_affinity_type: Annotated[tuple[Text, ...], pydantic.Field(min_length=1)]

    def warnings(self) -> Iterator[Note]:
        yield from super().warnings()
        for index, kind in enumerate(self.node_affinity_type):
            if kind not in (REQUIRED, PREFERRED):
                fix = suggest(kind, (REQUIRED, PREFERRED))
                yield ["nodeAffinityType", index], f"{quote(kind)} is not known and has no effect; {fix}"

    def build(self) -> Strategy:
        known = (kind for kind in dict.fromkeys(self.node_affinity_type) if kind in (REQUIRED, PREFERRED))
        return NodeAffinityViolation(tuple(known))


class RemovePodsViolatingInterPodAntiAffinity(ScopedArguments):
    def build(self) -> Strategy:
        return AntiAffinity()


def _percentage(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= 100:
        raise ValueError("must be a number from 0 to 100, without quotes or a percent sign")
    return float(value)


Percentage = Annotated[float, pydantic.PlainValidator(_percentage, json_schema_input_type=float)]
Thresholds = Annotated[dict[Text, Percentage], pydantic.Field(min_length=1)]


class EvictionLimits(Block):
    node: Count | None = None


class _UtilizationArguments(StrategyArguments):
    point = "balance"
    moved_keys = moved.FROM_UTILIZATION

    thresholds: Thresholds
    number_of_nodes: Count = 0
    evictable_namespaces: Namespaces | None = None

    @pydantic.field_validator("evictable_namespaces")
    @classmethod
    def _only_excludes(cls, namespaces: Namespaces) -> Namespaces:
        if namespaces.include:
            raise ValueError("takes no include; list the other namespaces under exclude")
        return namespaces

    @property
    def excluded(self) -> tuple[str, ...]:
        return self.evictable_namespaces.exclude if self.evictable_namespaces else ()


class LowNodeUtilization(_UtilizationArguments):
    target_thresholds: Thresholds
    use_deviation_thresholds: bool = False
    eviction_limits: EvictionLimits | None = None
    metrics_utilization: MetricsUtilization | None = None

    @pydantic.model_validator(mode="after")
    def _thresholds_agree(self) -> Self:
        low, high = self.thresholds, self.target_thresholds
        if odd := sorted(low.keys() ^ high.keys()):
            raise ValueError(f"only one of thresholds and targetThresholds has {', '.join(odd)}; give it to both")
        if not self.use_deviation_thresholds and (odd := [name for name in low if low[name] > high[name]]):
            raise ValueError(f"thresholds is above targetThresholds for {', '.join(odd)}; swap them")
        if self.metrics and self.metrics.prometheus:
            if low.keys() != {METRIC_RESOURCE}:
                raise ValueError(f"with Prometheus, the only key of both thresholds is {METRIC_RESOURCE}; write that")
        elif self.metrics and (odd := sorted(low.keys() - set(ALWAYS_TRACKED))):
            raise ValueError(f"the metrics API does not measure {', '.join(odd)}; keep to cpu, memory and pods")
        return self

    @property
    def metrics(self) -> MetricsUtilization | None:
        return self.metrics_utilization

    def build_with(self, prometheus: Server | None) -> Strategy:
        limit = self.eviction_limits.node if self.eviction_limits else None
        shared: dict[str, Any] = {
            "thresholds": self.thresholds,
            "number_of_nodes": self.number_of_nodes,
            "excluded_namespaces": self.excluded,
            "targets": self.target_thresholds,
            "from_mean": self.use_deviation_thresholds,
        }
        if not (self.metrics and self.metrics.prometheus):
            return LowUtilization(**shared, measured=self.metrics is not None, node_limit=limit)
        assert prometheus  # a policy without the provider does not load
        query = Query(prometheus, self.metrics.prometheus.query)
        return LowUtilizationByQuery(**shared, query=query, node_limit=1 if limit is None else limit)


class HighNodeUtilization(_UtilizationArguments):
    eviction_modes: tuple[Literal["OnlyThresholdingResources"], ...] = ()

    def build(self) -> Strategy:
        narrow = bool(self.eviction_modes)
        return HighUtilization(self.thresholds, self.number_of_nodes, self.excluded, only_thresholded=narrow)


class RemoveDuplicates(NamespacedArguments):
    point = "balance"

    exclude_owner_kinds: tuple[Text, ...] = ()

    def build(self) -> Strategy:
        return Duplicates(self.exclude_owner_kinds)


class RemovePodsViolatingTopologySpreadConstraint(ScopedArguments):
    point = "balance"
    moved_keys = moved.FROM_TOPOLOGY_SPREAD

    constraints: tuple[Literal["DoNotSchedule", "ScheduleAnyway"], ...] = ()
    topology_balance_node_fit: bool = True

    def build(self) -> Strategy:
        return TopologySpread(self.constraints or TopologySpread.kinds, self.topology_balance_node_fit)


STRATEGIES: Mapping[str, type[StrategyArguments]] = {
    arguments.__name__: arguments
    for arguments in (
        RemoveFailedPods,
        RemovePodsHavingTooManyRestarts,
        PodLifeTime,
        RemovePodsViolatingNodeTaints,
        RemovePodsViolatingNodeAffinity,
        RemovePodsViolatingInterPodAntiAffinity,
        RemovePodsViolatingTopologySpreadConstraint,
        RemoveDuplicates,
        LowNodeUtilization,
        HighNodeUtilization,
    )
}


_IN_SCOPE = {
    "namespaces": "namespaces",
    "labelSelector": "labels",
    "ownerKinds": "ownerKinds",
    "excludeOwnerKinds": "ownerKinds",
}


def _emptied(data: Any) -> Iterator[str]:
    for item in data if isinstance(data, list) else [data]:
        for key, value in item.items() if isinstance(item, dict) else ():
            yield from [key] if value in (None, "", [], {}) else _emptied(value)


def _strictly(data: Any) -> Any:
    if key := next((key for key in _IN_SCOPE if isinstance(data, dict) and key in data), None):
        raise ValueError(f"takes no {key} in a ReaperPolicy; use scope.{_IN_SCOPE[key]}")
    # The descheduler reads an empty value as unset, which would drop a condition.
    if (key := next(_emptied(data), None)) is not None:
        raise ValueError(f"{key} has no value; give it one, or remove the key")
    if data is True or data is False:
        raise ValueError("is not a switch; write {} for its defaults, or remove the key")
    return data


_ENTRIES: dict[str, Any] = {
    name.lower(): (Annotated[arguments, pydantic.BeforeValidator(_strictly)], pydantic.Field(None, alias=name))
    for name, arguments in STRATEGIES.items()
}
StrategiesBlock: Any = pydantic.create_model("Strategies", __base__=Schema, **_ENTRIES)


def strategies_in(block: StrategiesBlock | None) -> Iterator[tuple[str, StrategyArguments]]:
    """In the order of STRATEGIES, since a stored document does not keep the order of its keys."""
    return ((name, found) for name in STRATEGIES if (found := getattr(block, name.lower(), None)) is not None)
