"""The output of `kubectl get pods,nodes,... -A`, in JSON or YAML, as a snapshot."""

import json
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from podsteward.documents.files import decode_text, read_bytes, source_name
from podsteward.documents.numbers import resolved
from podsteward.documents.parsing import MANIFESTS, parse_documents
from podsteward.model import projection
from podsteward.model.errors import BadInput
from podsteward.model.kinds import BUDGETS, CONFIG_MAPS, NODES, OWNER, PODS, SNAPSHOT_KINDS, Kind, owner_kind
from podsteward.model.meta import Data, Json
from podsteward.model.projection import LEFT_OUT, NOTHING, Projection
from podsteward.model.prometheus import Query, QueryResult, Server
from podsteward.model.snapshot import Lookup, ObjectRef, Snapshot

MAX_SNAPSHOT_BYTES = 2 * 2**30
SAVED_FIELDS = "podsteward/fields"
# An item that is an empty list of one of these kinds says that the cluster has none.
MAY_BE_NONE = {f"{kind.name}List": kind for kind in (BUDGETS, CONFIG_MAPS, NODES)}
_HOW = "save one with `kubectl get pods,nodes,namespaces,pdb,pvc,priorityclasses -A -o json`"
_UNMARKED_START = '{"apiVersion": "v1", "kind": "List", "items": ['


class _ObjectList(Data, frozen=True):
    api_version: str = ""
    kind: str = ""
    items: list[msgspec.Raw] | None = None
    saved_fields: frozenset[projection.Path] | None = msgspec.field(default=None, name=SAVED_FIELDS)


class Unreadable(Data, frozen=True, tag_field="kind", tag=True):
    """An item that stands for an object that `podsteward snapshot` failed to read."""

    of: str  # the object's kind
    name: str
    namespace: str
    error: str


class MissingOwner(Data, frozen=True, tag_field="kind", tag=True):
    """An item that stands for an owner that an expression needs: with an error it is unreadable, and else gone."""

    of_version: str
    of: str
    name: str
    namespace: str
    error: str = ""


class PrometheusResult(QueryResult, frozen=True, kw_only=True, tag_field="kind", tag=True):
    """An item that holds what Prometheus answered."""

    url: str
    query: str


@dataclass(frozen=True)
class SnapshotFile:
    data: bytes
    source: str

    def saved_fields(self) -> Projection | None:
        """The fields that expressions may rely on, if `podsteward snapshot` wrote the file. kubectl saves them all."""
        if (paths := msgspec.json.decode(self.data, type=_ObjectList).saved_fields) is not None:
            return Projection(paths)
        # Releases that had no expressions name no fields, but start the file in their own way.
        first_line = self.data[:100].decode(errors="replace").partition("\n")[0].strip()
        return NOTHING if first_line == _UNMARKED_START or LEFT_OUT.encode() in self.data else None

    def snapshot(self, wanted: Projection = NOTHING) -> Snapshot:
        """The objects, each with the fields that expressions read."""
        reader, place = _Reader(wanted), "the file"
        try:
            envelope = msgspec.json.decode(self.data, type=_ObjectList)
            if envelope.items is None and envelope.kind not in SNAPSHOT_KINDS:
                raise BadInput(f"{self.source}: has no items, so it is not a snapshot; {_HOW}")
            for index, item in enumerate([msgspec.Raw(self.data)] if envelope.items is None else envelope.items):
                place, head = f"items[{index}]", msgspec.json.decode(item, type=_ObjectList)
                # The API server names the kind once, on the list; kubectl names it on each item.
                if not (name := head.kind or envelope.kind.removesuffix("List")):
                    raise BadInput(f"{self.source}: {place}: has no kind; {_HOW}")
                reader.add(item, head.api_version if head.kind else envelope.api_version, name)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise BadInput(f"{self.source}: {place} is not what Kubernetes writes ({error}); {_HOW}") from error
        listed = {kind: list(items.values()) for kind, items in reader.objects.items()}
        return Snapshot(listed, reader.lookups, results=reader.results)


class _Reader:
    def __init__(self, wanted: Projection) -> None:
        self.objects: dict[Kind[Any], dict[str, Any]] = defaultdict(dict, {PODS: {}})
        self.lookups: dict[ObjectRef, Lookup] = {}
        self.results: dict[Query, QueryResult] = {}
        self._wanted = {variable: wanted.under(variable) for variable in wanted.steps}

    def add(self, item: msgspec.Raw, api_version: str, name: str) -> None:
        if name in MAY_BE_NONE:
            self.objects.setdefault(MAY_BE_NONE[name], {})
        elif name == Unreadable.__name__:
            failed = msgspec.json.decode(item, type=Unreadable)
            if kind := SNAPSHOT_KINDS.get(failed.of):
                self.objects.setdefault(kind, {})
                self.lookups[ObjectRef(kind, failed.name, failed.namespace)] = Lookup(error=failed.error)
        elif name == MissingOwner.__name__:
            owner = msgspec.json.decode(item, type=MissingOwner)
            ref = ObjectRef(owner_kind(owner.of_version, owner.of), owner.name, owner.namespace)
            self.lookups[ref] = Lookup(error=owner.error)
        elif name == PrometheusResult.__name__:
            result = msgspec.json.decode(item, type=PrometheusResult)
            self.results[Query(Server(result.url), result.query)] = result
        elif not name.endswith("List"):
            as_owner = owner_kind(api_version, name) if OWNER in self._wanted else None
            is_needed = name != CONFIG_MAPS.name or CONFIG_MAPS.variable in self._wanted
            for kind in filter(None, (SNAPSHOT_KINDS.get(name) if is_needed else None, as_owner)):
                found = self._wanted.get(kind.variable, NOTHING).decode(item, kind.model)
                self.objects[kind][found.key] = found


def open_snapshot_file(path: str | Path) -> SnapshotFile:
    source = source_name(path)
    data = read_bytes(path, MAX_SNAPSHOT_BYTES, "save it with `podsteward snapshot`, which keeps far less, or with -n")
    if json.detect_encoding(data) != "utf-8":  # the usual file is decoded in place, since it may be hundreds of MB
        data = decode_text(data, source).encode()
    return SnapshotFile(data if re.match(rb"\s*\{", data) else _from_yaml(data, source), source)


def _from_yaml(data: bytes, source: str) -> bytes:
    """The objects and lists of a YAML file, as one list in JSON."""
    if len(data) > MANIFESTS.document_bytes:
        raise BadInput(f"{source}: is too large for YAML; save it with -o json, which may have 2 GiB")
    documents: list[Json] = [
        resolved(raw.data) for raw in parse_documents(decode_text(data, source), source, MANIFESTS)
    ]
    if not documents:
        raise BadInput(f"{source}: is empty; {_HOW}")
    if len(documents) == 1:
        return msgspec.json.encode(documents[0])
    return msgspec.json.encode({"kind": "List", "items": [item for one in documents for item in _items_of(one)]})


def _items_of(document: Json) -> list[Any]:
    if not (isinstance(items := document.get("items"), list) and items):
        return [document]
    implied = {"apiVersion": document.get("apiVersion", ""), "kind": str(document.get("kind", "")).removesuffix("List")}
    return [implied | item if isinstance(item, dict) and "kind" not in item else item for item in items]
