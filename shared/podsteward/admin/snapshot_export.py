"""Saving a cluster for offline use, without its secrets."""

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from podsteward.clients.kube.client import Kubernetes
from podsteward.clients.kube.transport import ApiStatusError
from podsteward.clients.prometheus import Prometheus
from podsteward.documents.snapshot import MAY_BE_NONE, SAVED_FIELDS, MissingOwner, PrometheusResult, Unreadable
from podsteward.model import room_labels
from podsteward.model.errors import ExternalError
from podsteward.model.kinds import LISTED_KINDS, OWNER, PODS, SNAPSHOT_KINDS, Kind, owner_kind
from podsteward.model.meta import Json, Resource
from podsteward.model.pod import DO_NOT_DISRUPT, SAFE_TO_EVICT, SAFE_TO_EVICT_VOLUMES, Pod
from podsteward.model.projection import LEFT_OUT, without_env_values
from podsteward.model.prometheus import Query, QueryResult
from podsteward.model.snapshot import ObjectRef
from podsteward.model.text import count
from podsteward.rules.reaper.conditions.rule_set import DELETION_COST
from podsteward.rules.reaper.guards.workload import DESIRED_REPLICAS, controller_refs
from podsteward.rules.reaper.policy import Policy, projection_for
from podsteward.runtime.snapshots import look_up

_READ_PREFIXES = ("pod-reaper/", "descheduler.alpha.kubernetes.io/", "kubernetes.io/config.", room_labels.PREFIX)
_READ_NAMES = (DELETION_COST, *DESIRED_REPLICAS, DO_NOT_DISRUPT, SAFE_TO_EVICT, SAFE_TO_EVICT_VOLUMES)


def export_snapshot(
    kubernetes: Kubernetes,
    prometheus: Prometheus,
    namespace: str,
    keep: list[str],
    policies: Sequence[Policy],
    warn: Callable[[str], None],
) -> str:
    """A snapshot's text. It has the model's fields and those that the policies read, but no variable's value."""
    projection, keep = projection_for(policies), keep + [key for policy in policies for key in policy.annotation_keys]
    export = _Export(kubernetes.projecting(projection), keep, warn)
    pods = export.add_listed(PODS, namespace)
    for kind in SNAPSHOT_KINDS.values():
        if kind is not PODS and (kind in LISTED_KINDS or projection.under(kind.variable)):
            export.add_listed(kind, namespace)
    export.add_controllers(pods)
    if projection.under(OWNER):
        export.add_owners(pods)
    export.add_results(prometheus.run(query for policy in policies for query in policy.queries))
    items = ",\n".join(map(json.dumps, [*export.objects.values(), *export.notes]))
    fields = f"{json.dumps(SAVED_FIELDS)}: {json.dumps(sorted(projection.paths))}"
    return f'{{"apiVersion": "v1", "kind": "List", {fields}, "items": [\n{items}\n]}}'


class _Export:
    def __init__(self, kubernetes: Kubernetes, keep: Collection[str], warn: Callable[[str], None]) -> None:
        self.objects: dict[tuple[str, str, str], Json] = {}
        self.notes: list[Json] = []  # items that stand for what is not there
        self._kubernetes, self._keep, self._warn = kubernetes, keep, warn

    def add_listed(self, kind: Kind[Any], namespace: str) -> Sequence[Any]:
        try:
            items: Sequence[Any] = self._kubernetes.list(kind, namespace)
        except ExternalError as error:
            if kind is PODS:
                raise
            if not (isinstance(error, ApiStatusError) and error.status == 404):  # many clusters have no metrics API
                self._warn(f"{kind.name} is left out: {error}")
            return []
        for item in items:
            self._add(kind, item)
        if kind in MAY_BE_NONE.values() and not items:  # otherwise a plan takes them for left out
            self.notes.append({"apiVersion": kind.api_version, "kind": f"{kind.name}List", "items": []})
        return items

    def add_controllers(self, pods: Sequence[Pod]) -> None:
        """They are read as a live plan reads them, so both need the same rights and hold the same pods."""
        refs = [ref for pod in pods for ref in controller_refs(pod.metadata.owner_references, pod.namespace)]
        errors = {ref: error for ref, error in self._add_named(refs).items() if error}
        self.notes += msgspec.to_builtins([Unreadable(ref.kind.name, *ref[1:], error) for ref, error in errors.items()])
        self._report(list(errors.values()), "controller", "plans will hold their pods")

    def add_owners(self, pods: Sequence[Pod]) -> None:
        owned = ((owner, pod.namespace) for pod in pods if (owner := pod.controller))
        missing = self._add_named([ObjectRef(owner_kind(it.api_version, it.kind), it.name, at) for it, at in owned])
        notes = [MissingOwner(ref.kind.api_version, ref.kind.name, *ref[1:], error) for ref, error in missing.items()]
        self.notes += msgspec.to_builtins(notes)
        self._report(list(filter(None, missing.values())), "owner", "expressions that need them will fail")

    def add_results(self, results: Mapping[Query, QueryResult]) -> None:
        for query, result in results.items():
            saved = PrometheusResult(result.samples, result.error, url=query.server.url, query=query.text)
            self.notes.append(msgspec.to_builtins(saved))
            if result.error:
                self._warn(f"LowNodeUtilization will evict no pod in plans: {result.error}")

    def _add_named(self, refs: Sequence[ObjectRef]) -> dict[ObjectRef, str]:
        """Returns those that were not added, each with its error. One without an error does not exist."""
        lookups = look_up(self._kubernetes, refs, seconds=None)
        for ref, lookup in lookups.items():
            if lookup.found:
                self._add(ref.kind, lookup.found)
        return {ref: lookup.error for ref, lookup in lookups.items() if not lookup.found}

    def _report(self, errors: Sequence[str], noun: str, consequence: str) -> None:
        if errors:
            self._warn(f"{count(len(errors), noun)} could not be read, so {consequence}: {errors[0]}")

    def _add(self, kind: Kind[Any], item: Resource) -> None:
        """An object may come twice, as a pod's node or controller and as its owner, each time with other fields."""
        key = kind.api_version, kind.name, item.key
        saved = self.objects.get(key) or self._modelled(kind, item)
        read = without_env_values(msgspec.json.decode(item.projected), LEFT_OUT) if item.projected else {}
        self.objects[key] = _merged(saved, read) | {"apiVersion": kind.api_version, "kind": kind.name}

    def _modelled(self, kind: Kind[Any], item: Resource) -> Json:
        saved = {"apiVersion": kind.api_version, "kind": kind.name, **msgspec.to_builtins(replace(item, projected=b""))}
        if "status" in saved:
            saved["status"] = _without_messages(saved["status"])
        if item.annotations:
            saved["metadata"]["annotations"] = {
                key: value if _is_read(key) or key in self._keep else LEFT_OUT
                for key, value in item.annotations.items()
            }
        return saved


def _merged(saved: Any, read: Any) -> Any:
    """Both are parts of one object, so their lists have the same items."""
    if isinstance(saved, dict) and isinstance(read, dict):
        return saved | {key: _merged(saved.get(key), value) for key, value in read.items()}
    if isinstance(saved, list | tuple) and isinstance(read, list) and len(saved) == len(read):
        return list(map(_merged, saved, read))
    return saved if read is None else read  # an annotation of which only the key is read has no value


def _is_read(annotation: str) -> bool:
    """Whether a decision reads its value. Others may hold secrets, as kubectl's last-applied-configuration does."""
    return annotation not in (room_labels.IDEMPOTENCY_KEY, room_labels.ALLOCATIONS) and (
        annotation.startswith(_READ_PREFIXES) or annotation in _READ_NAMES
    )


def _without_messages(value: Any) -> Any:
    """Drop status messages, which can quote a command line or a URL with a password in it."""
    if isinstance(value, dict):
        return {key: _without_messages(item) for key, item in value.items() if key != "message"}
    return list(map(_without_messages, value)) if isinstance(value, list | tuple) else value
