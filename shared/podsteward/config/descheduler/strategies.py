"""The ten strategies by their plugins' names, and the `strategies` block of a ReaperPolicy."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Annotated, Any

import pydantic

from podsteward.config.descheduler import balance_plugins, deschedule_plugins
from podsteward.config.descheduler.arguments import StrategyArguments
from podsteward.config.schema import Schema
from podsteward.rules.rule_set import RuleSet
from podsteward.rules.strategies.survey import NodePool, StrategyFinder

STRATEGIES: Mapping[str, type[StrategyArguments]] = {
    arguments.__name__: arguments
    for arguments in (
        deschedule_plugins.RemoveFailedPods,
        deschedule_plugins.RemovePodsHavingTooManyRestarts,
        deschedule_plugins.PodLifeTime,
        deschedule_plugins.RemovePodsViolatingNodeTaints,
        deschedule_plugins.RemovePodsViolatingNodeAffinity,
        deschedule_plugins.RemovePodsViolatingInterPodAntiAffinity,
        balance_plugins.RemovePodsViolatingTopologySpreadConstraint,
        balance_plugins.RemoveDuplicates,
        balance_plugins.LowNodeUtilization,
        balance_plugins.HighNodeUtilization,
    )
}


def finder_for(arguments: StrategyArguments, pool: NodePool, rules: RuleSet | None = None) -> StrategyFinder:
    settings = f"{type(arguments).__name__}={arguments.model_dump_json(by_alias=True, exclude_defaults=True)}"
    return StrategyFinder(arguments.build(), pool, settings, rules)


def _without_own_scope(data: Any) -> Any:
    if isinstance(data, dict) and (keys := [key for key in ("namespaces", "labelSelector") if key in data]):
        raise ValueError(f"takes no {keys[0]} in a ReaperPolicy; use scope.namespaces and scope.labels")
    if data is True or data is False:
        raise ValueError("is not a switch; write {} for its defaults, or remove the key")
    return data


def _entry(name: str) -> Any:
    return Annotated[STRATEGIES[name], pydantic.BeforeValidator(_without_own_scope)], pydantic.Field(None, alias=name)


if TYPE_CHECKING:
    StrategiesBlock = Schema
else:
    StrategiesBlock = pydantic.create_model("Strategies", __base__=Schema, **{n.lower(): _entry(n) for n in STRATEGIES})


def strategies_in(block: StrategiesBlock | None) -> Iterator[tuple[str, StrategyArguments]]:
    """In the order of STRATEGIES, since a stored document does not keep the order of its keys."""
    return ((name, found) for name in STRATEGIES if (found := getattr(block, name.lower(), None)) is not None)
