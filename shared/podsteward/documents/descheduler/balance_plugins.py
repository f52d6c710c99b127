"""The arguments of the four plugins that are enabled under `balance`."""

from typing import Annotated, Any, Literal, Self

import pydantic

from podsteward.documents.descheduler.arguments import (
    Block,
    NamespacedArguments,
    Namespaces,
    ScopedArguments,
    StrategyArguments,
)
from podsteward.documents.schema import Count, Text
from podsteward.rules.reaper.strategies.base import Strategy
from podsteward.rules.reaper.strategies.duplicates import Duplicates
from podsteward.rules.reaper.strategies.topology_spread import TopologySpread
from podsteward.rules.reaper.strategies.utilization import ALWAYS_TRACKED, HighUtilization, LowUtilization

NO_PROMETHEUS = "Prometheus is not supported yet; use the source KubernetesMetrics, or remove it to go by requests"


def _percentage(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= 100:
        raise ValueError("must be a number from 0 to 100, without quotes or a percent sign")
    return float(value)


def _not_prometheus(source: object) -> object:
    if source == "Prometheus":
        raise ValueError(NO_PROMETHEUS)
    return source


Percentage = Annotated[float, pydantic.PlainValidator(_percentage, json_schema_input_type=float)]
Thresholds = Annotated[dict[Text, Percentage], pydantic.Field(min_length=1)]


class MetricsSource(Block):
    source: Annotated[Literal["KubernetesMetrics"] | None, pydantic.BeforeValidator(_not_prometheus)] = None
    prometheus: dict[str, Any] | None = None

    @pydantic.model_validator(mode="after")
    def _no_prometheus_settings(self) -> Self:
        if self.prometheus:
            raise ValueError(NO_PROMETHEUS)
        return self


class MetricsUtilization(MetricsSource):
    metrics_server: bool = False

    @pydantic.model_validator(mode="after")
    def _one_source(self) -> Self:
        if self.metrics_server == bool(self.source):
            raise ValueError("needs exactly one of source and metricsServer; write source: KubernetesMetrics")
        return self


class EvictionLimits(Block):
    node: Count | None = None


class _UtilizationArguments(StrategyArguments):
    point = "balance"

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
        if self.metrics_utilization and (odd := sorted(low.keys() - set(ALWAYS_TRACKED))):
            raise ValueError(f"the metrics API does not measure {', '.join(odd)}; keep to cpu, memory and pods")
        return self

    def build(self) -> Strategy:
        return LowUtilization(
            thresholds=self.thresholds,
            number_of_nodes=self.number_of_nodes,
            excluded_namespaces=self.excluded,
            measured=self.metrics_utilization is not None,
            node_limit=self.eviction_limits.node if self.eviction_limits else None,
            targets=self.target_thresholds,
            from_mean=self.use_deviation_thresholds,
        )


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

    constraints: tuple[Literal["DoNotSchedule", "ScheduleAnyway"], ...] = ()
    topology_balance_node_fit: bool = True

    def build(self) -> Strategy:
        return TopologySpread(self.constraints or TopologySpread.kinds, self.topology_balance_node_fit)
