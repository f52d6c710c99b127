"""A `descheduler/v1alpha1` policy, converted as the descheduler converts it: a profile for each enabled strategy."""

from collections.abc import Callable, Sequence
from typing import Any

import pydantic

from podsteward.documents.descheduler.block import Block
from podsteward.documents.descheduler.default_evictor import DefaultEvictor
from podsteward.documents.descheduler.plugins import STRATEGIES
from podsteward.documents.descheduler.policy import API_VERSION, EVICTOR
from podsteward.documents.importers.manifests import part
from podsteward.documents.parsing import RawDocument
from podsteward.documents.schema import Integer, validate
from podsteward.model.errors import BadInput
from podsteward.model.meta import Json
from podsteward.model.text import quote, suggest

OLD_VERSION = "descheduler/v1alpha1"
Warn = Callable[[RawDocument, Sequence[str | int], str], None]

_SWITCHES = (
    "evictFailedBarePods",
    "evictLocalStoragePods",
    "evictSystemCriticalPods",
    "evictDaemonSetPods",
    "ignorePvcPods",
)
_PRIORITY = {"thresholdPriority": "value", "thresholdPriorityClassName": "name"}
_SCOPED = ("namespaces", "labelSelector")
_THRESHOLDS = "nodeResourceUtilizationThresholds"
# The keys of `params` that each strategy reads, besides those of its evictor.
_PARAMS = {
    "PodLifeTime": (*_SCOPED, "podLifeTime", "maxPodLifeTimeSeconds"),
    "RemoveFailedPods": (*_SCOPED, "failedPods"),
    "RemovePodsHavingTooManyRestarts": (*_SCOPED, "podsHavingTooManyRestarts"),
    "RemovePodsViolatingNodeTaints": (*_SCOPED, "includePreferNoSchedule", "excludedTaints", "includedTaints"),
    "RemovePodsViolatingNodeAffinity": (*_SCOPED, "nodeAffinityType"),
    "RemovePodsViolatingInterPodAntiAffinity": _SCOPED,
    "RemovePodsViolatingTopologySpreadConstraint": (*_SCOPED, "includeSoftConstraints"),
    "RemoveDuplicates": ("namespaces", "removeDuplicates"),
    "LowNodeUtilization": ("namespaces", _THRESHOLDS),
    "HighNodeUtilization": ("namespaces", _THRESHOLDS),
}
_WRAPPERS = ("podLifeTime", "failedPods", "podsHavingTooManyRestarts", "removeDuplicates", _THRESHOLDS)
_TYPES: dict[str, Any] = {
    **{key: Any for keys in (*_PARAMS.values(), _PRIORITY) for key in keys},
    **dict.fromkeys(_WRAPPERS, Json),
    **dict.fromkeys(("nodeFit", "includeSoftConstraints"), bool),
}
_FIELDS: dict[str, Any] = {key.lower(): (kind, pydantic.Field(None, alias=key)) for key, kind in _TYPES.items()}
Params: Any = pydantic.create_model("Params", __base__=Block, **_FIELDS)


class Strategy(Block):
    enabled: bool = False
    weight: Integer = 0  # the descheduler never read it
    params: Json = {}


class _Switch(Block):
    ignores_unknown_keys = True  # they matter only if the strategy is enabled

    enabled: bool = False


class _Strategies(Block):
    ignores_unknown_keys = True  # they are checked once they are in the new policy

    strategies: dict[str, _Switch | None] = {}


def convert(raw: RawDocument, warn: Warn) -> Json:
    switches = {key: raw.data[key] for key in _SWITCHES if raw.data.get(key) is not None}
    validate(DefaultEvictor, raw, switches)
    if raw.data.get("profiles"):
        warn(raw, ["profiles"], f"is left out, since the descheduler ignores it in {OLD_VERSION}")
    profiles = []
    for name in [name for name, one in validate(_Strategies, raw).strategies.items() if one and one.enabled]:
        strategy = part(raw, "strategies", name)
        if name not in _PARAMS:
            raise BadInput(strategy.problem([], f"{quote(name)} is not a strategy; {suggest(name, _PARAMS)}"))
        profiles.append(_profile(name, strategy.part(("params",), validate(Strategy, strategy).params), switches, warn))
    kept = {key: value for key, value in raw.data.items() if key not in (*_SWITCHES, "strategies", "profiles")}
    return kept | {"apiVersion": API_VERSION, "profiles": profiles}


def _profile(name: str, raw: RawDocument, switches: Json, warn: Warn) -> Json:
    written = validate(Params, raw).model_dump(by_alias=True, exclude_unset=True)
    params = {key: written[key] if _TYPES[key] is bool else raw.data[key] for key in written}
    of_evictor = (*_PRIORITY, *(() if name == "PodLifeTime" else ["nodeFit"]))
    for key in [key for key in params if key not in (*_PARAMS[name], *of_evictor)]:
        if params.pop(key):
            warn(raw, [key], f"is left out, since {name} ignores it")
    for wrapper in params.keys() & set(_WRAPPERS):
        for key in params[wrapper].keys() & {*_PRIORITY, "nodeFit"}:
            warn(
                raw,
                [wrapper, key],
                "is left out, since the descheduler ignores it there; it belongs right under params",
            )
            params[wrapper] = {other: value for other, value in params[wrapper].items() if other != key}
    evictor = dict(switches)
    if threshold := {new: params.pop(old) for old, new in _PRIORITY.items() if old in params}:
        evictor["priorityThreshold"] = threshold
    if params.pop("nodeFit", False):
        evictor["nodeFit"] = True
    arguments = _arguments(name, params)
    validate(DefaultEvictor, raw, evictor)
    validate(STRATEGIES[name], raw, arguments)
    configs = [*([(EVICTOR, evictor)] if evictor else []), (name, arguments)]
    return {
        "name": name,
        "pluginConfig": [{"name": plugin} | ({"args": args} if args else {}) for plugin, args in configs],
        "plugins": {STRATEGIES[name].point: {"enabled": [name]}},
    }


def _arguments(name: str, params: Json) -> Json:
    arguments: Json = {}
    for key, value in params.items():
        arguments |= value if key in _WRAPPERS else {key: value}
    if _THRESHOLDS in _PARAMS[name] and "namespaces" in arguments:
        arguments["evictableNamespaces"] = arguments.pop("namespaces")
    if arguments.pop("includeSoftConstraints", False):
        arguments["constraints"] = ["DoNotSchedule", "ScheduleAnyway"]
    phases, states = arguments.get("podStatusPhases") or [], arguments.get("states") or []
    if name == "PodLifeTime" and isinstance(phases, list) and isinstance(states, list):  # the schema refuses others
        arguments.pop("podStatusPhases", None)
        arguments |= {"states": phases + states} if phases else {}
    return arguments
