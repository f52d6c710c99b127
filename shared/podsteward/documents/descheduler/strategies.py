"""The ten strategies by their plugins' names, and the `strategies` block of a ReaperPolicy."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Annotated, Any

import pydantic

from podsteward.documents.descheduler import balance_plugins, deschedule_plugins
from podsteward.documents.descheduler.arguments import StrategyArguments
from podsteward.documents.schema import Schema
from podsteward.rules.reaper.conditions.rule_set import RuleSet
from podsteward.rules.reaper.strategies.base import NodeFilter, StrategySource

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


def source_for(arguments: StrategyArguments, node_filter: NodeFilter, rules: RuleSet | None = None) -> StrategySource:
    settings = f"{type(arguments).__name__}={arguments.model_dump_json(by_alias=True, exclude_defaults=True)}"
    return StrategySource(arguments.build(), node_filter, settings, rules)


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
    for key in (key for key in _IN_SCOPE if isinstance(data, dict) and key in data):
        raise ValueError(f"takes no {key} in a ReaperPolicy; use scope.{_IN_SCOPE[key]}")
    for key in _emptied(data):  # the descheduler reads these as unset, which drops a condition
        raise ValueError(f"{key} has no value; give it one, or remove the key")
    if data is True or data is False:
        raise ValueError("is not a switch; write {} for its defaults, or remove the key")
    return data


def _entry(name: str) -> Any:
    return Annotated[STRATEGIES[name], pydantic.BeforeValidator(_strictly)], pydantic.Field(None, alias=name)


if TYPE_CHECKING:
    StrategiesBlock = Schema
else:
    StrategiesBlock = pydantic.create_model("Strategies", __base__=Schema, **{n.lower(): _entry(n) for n in STRATEGIES})


def strategies_in(block: StrategiesBlock | None) -> Iterator[tuple[str, StrategyArguments]]:
    """In the order of STRATEGIES, since a stored document does not keep the order of its keys."""
    return ((name, found) for name in STRATEGIES if (found := getattr(block, name.lower(), None)) is not None)
