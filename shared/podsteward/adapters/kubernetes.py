"""The Kubernetes verbs that podsteward uses, on raw replies decoded straight into the model."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import Any, Generic, TypeVar
from urllib.parse import quote

import msgspec

from podsteward.adapters.transport import Refusal, Transport
from podsteward.model.errors import PassingFault
from podsteward.model.kinds import PODS, Kind, R
from podsteward.model.meta import Resource
from podsteward.model.pod import Pod

PAGE_SIZE = 500
T = TypeVar("T")


class _ListMetadata(msgspec.Struct):
    next_page: str = msgspec.field(default="", name="continue")


class _ListHead(msgspec.Struct):
    metadata: _ListMetadata


class _Page(msgspec.Struct, Generic[T]):
    items: list[T] | None


class Kubernetes:
    def __init__(self, transport: Transport) -> None:
        self.transport = transport

    def pages(self, kind: Kind[R], namespace: str = "", labels: str = "", fields: str = "") -> Iterator[Sequence[R]]:
        """One consistent list. The next page is on its way while the caller works on this one."""
        query: dict[str, str | int] = {"limit": PAGE_SIZE, "labelSelector": labels, "fieldSelector": fields}

        def fetch(page: str) -> bytes:
            return self.transport.call("GET", path_of(kind, namespace), query | {"continue": page})

        with ThreadPoolExecutor(1) as background:
            data: bytes | None = fetch("")
            while data is not None:
                next_page = _decode(data, _ListHead).metadata.next_page
                coming: Future[bytes] | None = background.submit(fetch, next_page) if next_page else None
                yield _decode(data, _page_type(kind)).items or ()
                data = coming.result() if coming else None

    def list(self, kind: Kind[R], namespace: str = "", labels: str = "", fields: str = "") -> Sequence[R]:
        return [item for page in self.pages(kind, namespace, labels, fields) for item in page]

    def get(self, kind: Kind[R], name: str, namespace: str = "") -> R | None:
        try:
            return _decode(self.transport.call("GET", path_of(kind, namespace, name)), kind.model)
        except Refusal as refusal:
            if refusal.status == 404:
                return None
            raise

    def create(self, kind: Kind[R], namespace: str, manifest: Mapping[str, Any]) -> R:
        return _decode(self.transport.call("POST", path_of(kind, namespace), body=manifest), kind.model)

    def patch(self, kind: Kind[R], item: R, change: Mapping[str, Any]) -> R:
        """A merge patch that applies only if the object is still as it was read; otherwise a 409 Refusal."""
        metadata = {**change.get("metadata", {}), **_as_read(item)}
        reply = self.transport.call(
            "PATCH",
            path_of(kind, item.namespace, item.name),
            body={**change, "metadata": metadata},
            headers={"Content-Type": "application/merge-patch+json"},
        )
        return _decode(reply, kind.model)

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


def path_of(kind: Kind[Any], namespace: str = "", name: str = "") -> str:
    root = "/api/v1" if kind.api_version == "v1" else f"/apis/{kind.api_version}"
    parts = [*(["namespaces", namespace] if namespace and kind.namespaced else []), kind.plural, name]
    if {".", ".."} & set(parts):
        raise Refusal(404, f"a request for {kind.plural}", "no object can have that name")
    return root + "".join(f"/{quote(part, safe='')}" for part in parts if part)


def _as_read(item: Resource) -> dict[str, str]:
    return {"uid": item.uid, "resourceVersion": item.metadata.resource_version}


def _delete_options(item: Resource, grace_seconds: int | None) -> dict[str, Any]:
    return {"preconditions": _as_read(item)} | ({} if grace_seconds is None else {"gracePeriodSeconds": grace_seconds})


@cache
def _page_type(kind: Kind[R]) -> type[_Page[R]]:
    return _Page[kind.model]  # type: ignore[name-defined]


def _decode(data: bytes, model: type[T]) -> T:
    try:
        return msgspec.json.decode(data, type=model)
    except msgspec.DecodeError as error:
        raise PassingFault(f"a reply from Kubernetes is cut short or unreadable: {error}") from error
