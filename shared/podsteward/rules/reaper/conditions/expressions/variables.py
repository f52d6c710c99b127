"""The values of an expression's variables for one pod, and how `explain` shows them."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import msgspec

from podsteward.model.kinds import CONFIG_MAPS, NAMESPACES, NODES, OWNER, PODS, Kind, owner_kind
from podsteward.model.meta import Data, Resource, Time
from podsteward.model.pod import Pod
from podsteward.model.projection import EACH, VALUES, WHOLE, Projection, paths_of, show_step, without_env_values
from podsteward.model.snapshot import NOT_READ, ObjectRef, Snapshot
from podsteward.model.text import clip

VALUE_BYTES = 200
NULL = b"null"
_decode = msgspec.json.Decoder().decode

_CONTAINERS = ("containers", "initContainers", "ephemeralContainers")
_CONFIG_MAP_NAMES = paths_of(
    "object.spec.volumes.[].configMap.name",
    "object.spec.volumes.[].projected.sources.[].configMap.name",
    *(f"object.spec.{containers}.[].envFrom.[].configMapRef.name" for containers in _CONTAINERS),
    *(f"object.spec.{containers}.[].env.[].valueFrom.configMapKeyRef.name" for containers in _CONTAINERS),
)
_CONFIG_MAP_TIMES = paths_of(
    *(f"configMaps.metadata.managedFields.[].{key}" for key in ("time", "fieldsV1.f:data", "fieldsV1.f:binaryData"))
)


class Known(Data, frozen=True):
    json: bytes
    api_version: str = ""  # the items of a list lack these two
    kind: str = ""

    def value(self) -> Any:
        value = _decode(self.json)
        if self.kind:
            value["apiVersion"], value["kind"] = self.api_version, self.kind
        return value


class Unknown(Data, frozen=True):
    why: str
    unread: ObjectRef | None = None  # a live plan can still read it


Variable = Known | Unknown


def fields_to_read(projection: Projection) -> Projection:
    """The fields of the cluster's objects from which these paths of the variables are made."""
    if not projection.under(CONFIG_MAPS.variable):
        return projection
    others = frozenset(path for path in projection.paths if path[0] != CONFIG_MAPS.variable)
    return Projection(others) | _CONFIG_MAP_NAMES | _CONFIG_MAP_TIMES


class _Managed(Data, frozen=True):
    time: Time | None = None
    fields: dict[str, Any] | None = msgspec.field(default=None, name="fieldsV1")


class _ManagedMetadata(Data, frozen=True):
    managed_fields: tuple[_Managed, ...] | None = None


class _ManagedObject(Data, frozen=True):
    metadata: _ManagedMetadata


@dataclass
class Variables:
    """Serves one snapshot."""

    snapshot: Snapshot

    def __post_init__(self) -> None:
        self._config_maps: dict[tuple[str, bytes], Variable] = {}  # replicas use the same ones
        self.readers = {
            PODS.variable: lambda pod: Known(pod.projected, "v1", "Pod"),
            NAMESPACES.variable: lambda pod: self._listed(NAMESPACES, pod.metadata.namespace),
            NODES.variable: lambda pod: self._listed(NODES, name) if (name := pod.spec.node_name) else Known(NULL),
            OWNER: self._owner,
            CONFIG_MAPS.variable: self._config_maps_of,
        }

    def _listed(self, kind: Kind[Any], name: str) -> Variable:
        # It may have been made after its kind was listed, so it is not known to be gone.
        found = self.snapshot.get(kind, name)
        return Known(found.projected, "v1", kind.name) if found else Unknown(f"the {kind.name} {name} was not found")

    def _owner(self, pod: Pod) -> Variable:
        if not (reference := pod.controller):
            return Known(NULL)
        kind = owner_kind(reference.api_version, reference.kind)
        lookup = self.snapshot.look_up(ref := ObjectRef(kind, reference.name, pod.metadata.namespace))
        if lookup.error:
            why = f"its owner, the {clip(f'{kind.name} {ref.name}', 200)}, could not be read: {lookup.error}"
            return Unknown(why, ref if lookup is NOT_READ else None)
        # Another object of the same name is not this pod's owner.
        if not lookup.found or (reference.uid and lookup.found.uid not in ("", reference.uid)):
            return Known(NULL)
        return Known(lookup.found.projected, kind.api_version, kind.name)

    def _config_maps_of(self, pod: Pod) -> Variable:
        if (key := (pod.namespace, pod.projected)) not in self._config_maps:
            spec = msgspec.json.decode(_CONFIG_MAP_NAMES.under(PODS.variable).cut(pod.projected))
            used = [(name, self.snapshot.get(CONFIG_MAPS, name, pod.namespace)) for name in sorted(set(_texts(spec)))]
            try:
                entries = [{"name": name} | (_last_change(found) if found else {}) for name, found in used]
                self._config_maps[key] = Known(msgspec.json.encode(entries))
            except msgspec.ValidationError as error:
                self._config_maps[key] = Unknown(f"a ConfigMap's time of change is unreadable: {error}")
        return self._config_maps[key]


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)


def _last_change(config_map: Resource) -> dict[str, datetime]:
    """Kubernetes notes when each writer last changed an object. A writer that owns only labels changed no data."""
    writers = msgspec.json.decode(config_map.projected, type=_ManagedObject).metadata.managed_fields or ()
    times = [config_map.metadata.creation_timestamp, *(writer.time for writer in writers if writer.fields != {})]
    return {"changedAt": max(filter(None, times))} if any(times) else {}


def show_values(name: str, variable: Variable, projection: Projection) -> Iterator[str]:
    """A line for each value of the variable that these paths lead to."""
    if isinstance(variable, Unknown):
        yield f"{name} is not known: {variable.why}"
    else:
        yield from _lines(name, without_env_values(variable.value(), "(not shown)"), projection)


def _lines(place: str, value: Any, projection: Projection) -> Iterator[str]:
    steps = [step for step in projection.steps if step != VALUES]
    every = projection if WHOLE in steps else projection.under(EACH)
    if not isinstance(value, dict | list) or value == [] or (every and not value):
        yield f"{place} = {clip(msgspec.json.encode(value).decode(), VALUE_BYTES)}"
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _lines(f"{place}[{index}]", item, every)
    elif not steps:
        yield f"{place} is present"
    else:
        for key in value if every else steps:
            if key in value and key not in steps and {VALUES, WHOLE}.isdisjoint(projection.steps):
                yield f"{place}{show_step(clip(key, VALUE_BYTES))} is present"
            elif key in value:
                yield from _lines(place + show_step(clip(key, VALUE_BYTES)), value[key], projection.under(key) | every)
            else:
                yield f"{place}{show_step(key)} is absent"
