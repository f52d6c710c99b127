"""Maestro's leniency, and its way of merging a partial document into a whole one."""

from collections.abc import Iterator
from itertools import zip_longest
from typing import Any, get_args

from podsteward.config.scheduler_pod import RESTART_POLICIES, Part
from podsteward.config.scheduler_schema import SchedulerDocument

_REPLACED_WHOLE = ("labels", "annotations", "policy", "template")
# Maestro's keys keep its reading of null, which is "not given".
_CLEARED_BY_NULL = (
    *("readiness", "occupiedRooms", "drainTimeout", "minReadySeconds", "template"),
    *("timeouts", "startup", "heartbeat", "deletion", "allocation"),
)


def known_keys_only(data: Any, schema: type[Part] = SchedulerDocument, *, patch: bool = False) -> Any:
    """In camelCase, without the keys that the schema lacks. Values of the wrong shape stay, to be reported.

    In a `patch`, so does a null that clears a key.
    """
    if isinstance(data, list):
        return [known_keys_only(item, schema) for item in data]
    if not isinstance(data, dict):
        return data
    kept = {}
    for name, field in schema.model_fields.items():
        key = field.alias or name
        if (value := data.get(key, data.get(name))) is not None:
            inner = next(_parts_in(field.annotation), None)
            kept[key] = known_keys_only(value, inner, patch=patch) if inner else value
        elif patch and key in _CLEARED_BY_NULL and (key in data or name in data):
            kept[key] = None
    if kept.get("restartPolicy", "Never") not in RESTART_POLICIES:
        del kept["restartPolicy"]
    return kept


def _parts_in(annotation: Any) -> Iterator[type[Part]]:
    if arguments := get_args(annotation):
        for argument in arguments:
            yield from _parts_in(argument)
    elif isinstance(annotation, type) and issubclass(annotation, Part):
        yield annotation


def merged(whole: Any, partial: Any, key: str = "") -> Any:
    """Containers merge by position; other lists, the maps, the policy and the template are replaced."""
    if partial is None:
        return whole
    if key == "containers" and isinstance(whole, list) and isinstance(partial, list):
        return [merged(*pair) for pair in zip_longest(whole, partial)]
    if key in _REPLACED_WHOLE or not (isinstance(whole, dict) and isinstance(partial, dict)):
        return partial
    cleared = {name for name, value in partial.items() if value is None}
    return {name: merged(whole.get(name), partial.get(name), name) for name in whole | partial if name not in cleared}
