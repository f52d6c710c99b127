"""The Kubernetes verbs that podsteward uses, on raw replies decoded straight into the model."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any
from urllib.parse import quote

import msgspec

from podsteward.clients.kube.replies import ListHead, accepted_for, decode, decode_items
from podsteward.clients.kube.transport import ApiStatusError, Transport
from podsteward.model.errors import TransientError
from podsteward.model.kinds import PODS, Kind, R
from podsteward.model.meta import Resource
from podsteward.model.pod import Pod

PAGE_SIZE = 500
HEAD_START_SECONDS = 0.002


class Kubernetes:
    def __init__(self, transport: Transport) -> None:
        self.transport = transport

    def pages(self, kind: Kind[R], namespace: str = "", labels: str = "", fields: str = "") -> Iterator[Sequence[R]]:
        """One consistent list. The next page is on its way while the caller works on this one."""
        return (items for _, items in self._versioned_pages(kind, namespace, labels, fields))

    def pod_pages(self, namespaces: Sequence[str], labels: str, fields: str) -> Iterator[Sequence[Pod]]:
        """The pods that a reaper cycle decides on: a consistent list of each namespace."""
        for namespace in namespaces:
            yield from self.pages(PODS, namespace, labels, fields)

    def list(self, kind: Kind[R], namespace: str = "", labels: str = "", fields: str = "") -> Sequence[R]:
        return [item for page in self.pages(kind, namespace, labels, fields) for item in page]

    def get(self, kind: Kind[R], name: str, namespace: str = "") -> R | None:
        try:
            return decode(self.transport.call("GET", path_of(kind, namespace, name)), kind.model)
        except ApiStatusError as refusal:
            if refusal.status == 404:
                return None
            raise

    def create(self, kind: Kind[R], namespace: str, manifest: Mapping[str, Any]) -> R:
        return decode(self.transport.call("POST", path_of(kind, namespace), body=manifest), kind.model)

    def patch(self, kind: Kind[R], item: R, change: Mapping[str, Any]) -> R:
        """A merge patch that applies only if the object is still as it was read; otherwise a 409 Refusal."""
        metadata = {**change.get("metadata", {}), **_as_read(item)}
        reply = self.transport.call(
            "PATCH",
            path_of(kind, item.namespace, item.name),
            body={**change, "metadata": metadata},
            headers={"Content-Type": "application/merge-patch+json"},
        )
        return decode(reply, kind.model)

    def delete(self, kind: Kind[R], item: R, grace_seconds: int | None = None) -> None:
        """Only if the object is still as it was read; otherwise a 409 Refusal."""
        options = _delete_options(item, grace_seconds)
        self.transport.call("DELETE", path_of(kind, item.namespace, item.name), body=options)

    def evict(self, pod: Pod, grace_seconds: int | None = None) -> None:
        """As `delete`, but a PDB may refuse."""
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.name, "namespace": pod.namespace},
            "deleteOptions": _delete_options(pod, grace_seconds),
        }
        self.transport.call("POST", path_of(PODS, pod.namespace, pod.name) + "/eviction", body=eviction)

    def _versioned_pages(
        self, kind: Kind[R], namespace: str, labels: str, fields: str
    ) -> Iterator[tuple[str, Sequence[R]]]:
        query: dict[str, str | int] = {"limit": PAGE_SIZE, "labelSelector": labels, "fieldSelector": fields}
        headers = {"Accept": accepted_for(kind.model)}

        def fetch(page: str) -> bytes:
            return self.transport.call("GET", path_of(kind, namespace), query | {"continue": page}, headers=headers)

        with ThreadPoolExecutor(1) as background:
            data: bytes | None = fetch("")
            while data is not None:
                head = decode(data, ListHead).metadata
                coming = background.submit(fetch, head.next_page) if head.next_page else None
                if coming:  # decoding holds the interpreter, and would keep that request from being sent
                    wait([coming], HEAD_START_SECONDS)
                yield head.resource_version, decode_items(data, kind.model)
                data = coming.result() if coming else None


def path_of(kind: Kind[Any], namespace: str = "", name: str = "") -> str:
    root = "/api/v1" if kind.api_version == "v1" else f"/apis/{kind.api_version}"
    parts = [*(["namespaces", namespace] if namespace and kind.namespaced else []), kind.plural, name]
    if {".", ".."} & set(parts):
        raise ApiStatusError(404, f"a request for {kind.plural}", "no object can have that name")
    return root + "".join(f"/{quote(part, safe='')}" for part in parts if part)


def _as_read(item: Resource) -> dict[str, str]:
    return {"uid": item.uid, "resourceVersion": item.metadata.resource_version}


def _delete_options(item: Resource, grace_seconds: int | None) -> dict[str, Any]:
    return {"preconditions": _as_read(item)} | ({} if grace_seconds is None else {"gracePeriodSeconds": grace_seconds})


def create_strictly(kubernetes: Kubernetes, namespace: str, manifest: Mapping[str, Any]) -> Resource:
    """A misspelt key is a Refusal. By default the API server drops it, and a room would run without its probe."""
    reply = kubernetes.transport.call("POST", path_of(PODS, namespace), {"fieldValidation": "Strict"}, manifest)
    try:
        return msgspec.json.decode(reply, type=Resource)
    except msgspec.DecodeError as error:
        raise TransientError(f"the reply to creating a room is cut short or unreadable: {error}") from error
