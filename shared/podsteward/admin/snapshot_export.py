"""Saving a cluster for offline use, without its secrets."""

from collections.abc import Callable, Collection, Iterator
from typing import Any

import msgspec

from podsteward.clients.kube.client import Kubernetes
from podsteward.clients.kube.transport import ApiStatusError
from podsteward.documents.snapshot import LEFT_OUT
from podsteward.model import room_labels
from podsteward.model.errors import ExternalError
from podsteward.model.kinds import PODS, SNAPSHOT_KINDS
from podsteward.rules.reaper.conditions.rule_set import DELETION_COST
from podsteward.rules.reaper.guards.workload import SCALABLE
from podsteward.rules.reaper.protections import DO_NOT_DISRUPT, SAFE_TO_EVICT

Json = dict[str, Any]
_READ_PREFIXES = ("pod-reaper/", "descheduler.alpha.kubernetes.io/", "kubernetes.io/config.", room_labels.PREFIX)
_READ_NAMES = (DELETION_COST, DO_NOT_DISRUPT, SAFE_TO_EVICT)


def saved_objects(
    kubernetes: Kubernetes, namespace: str, keep: Collection[str], warn: Callable[[str], None]
) -> Iterator[Json]:
    """Only the fields of the model are saved, and it has no environment, command or secret name."""
    for kind in (kind for kind in SNAPSHOT_KINDS.values() if kind.name not in SCALABLE):
        try:
            items = kubernetes.list(kind, namespace)
        except ExternalError as error:
            if kind is PODS:
                raise
            if not (isinstance(error, ApiStatusError) and error.status == 404):  # many clusters have no metrics API
                warn(f"{kind.name} is left out: {error}")
            continue
        for item in items:
            saved = {"apiVersion": kind.api_version, "kind": kind.name, **_without_messages(msgspec.to_builtins(item))}
            if item.annotations:
                notes = item.annotations.items()
                saved["metadata"]["annotations"] = {
                    key: value if _is_read(key) or key in keep else LEFT_OUT for key, value in notes
                }
            yield saved


def _is_read(annotation: str) -> bool:
    """Any other may hold anything: kubectl's last-applied-configuration has the whole environment."""
    return annotation != room_labels.IDEMPOTENCY_KEY and (
        annotation.startswith(_READ_PREFIXES) or annotation in _READ_NAMES
    )


def _without_messages(saved: Json) -> Json:
    """A status message can quote a command line or a URL with a password in it."""

    def scrub(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: scrub(item) for key, item in value.items() if key != "message"}
        return list(map(scrub, value)) if isinstance(value, list | tuple) else value

    return saved | ({"status": scrub(saved["status"])} if "status" in saved else {})
