"""The Kubernetes verbs that podsteward uses, on raw replies decoded straight into the model."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from typing import Any

from podsteward.clients.kube.pod_cache import ListOptions, PodCache
from podsteward.clients.kube.replies import ListHead, accepted_for, decode, decode_items
from podsteward.clients.kube.transport import ApiStatusError, Transport, path_of
from podsteward.model.kinds import PODS, Kind, R
from podsteward.model.meta import Resource
from podsteward.model.pod import Pod

PAGE_SIZE = 500
HEAD_START_SECONDS = 0.002


class Kubernetes:
    def __init__(self, transport: Transport, pod_cache: PodCache | None = None) -> None:
        self.transport = transport
        self._pod_cache = pod_cache

    def pod_pages(self, namespaces: Sequence[str], labels: str, fields: str) -> Iterator[Sequence[Pod]]:
        """A consistent list of each namespace's pods, through the pod cache if there is one."""
        if self._pod_cache:
            queries = [ListOptions(self.transport.host, namespace, labels, fields) for namespace in namespaces]
            yield from self._pod_cache.pages(self.transport, queries, partial(self._versioned_pages, PODS))
        else:
            yield from (self.list(PODS, namespace, labels, fields) for namespace in namespaces)

    def list(self, kind: Kind[R], namespace: str = "", labels: str = "", fields: str = "") -> Sequence[R]:
        return [item for _, page in self._versioned_pages(kind, namespace, labels, fields) for item in page]

    def get(self, kind: Kind[R], name: str, namespace: str = "") -> R | None:
        try:
            return decode(self.transport.call("GET", path_of(kind, namespace, name)), kind.model)
        except ApiStatusError as error:
            if error.status == 404:
                return None
            raise

    def create(self, kind: Kind[R], namespace: str, manifest: Mapping[str, Any], *, strict: bool = False) -> Resource:
        """`strict` fails on unknown fields. By default the server drops them, so a misspelt probe would be lost."""
        query = {"fieldValidation": "Strict"} if strict else {}
        return decode(self.transport.call("POST", path_of(kind, namespace), query, manifest), Resource)

    def patch(self, kind: Kind[R], item: R, change: Mapping[str, Any]) -> R:
        """Apply a merge patch. Fails with 409 if the object has changed since it was read."""
        metadata = {**change.get("metadata", {}), **_preconditions(item)}
        reply = self.transport.call(
            "PATCH",
            path_of(kind, item.namespace, item.name),
            body={**change, "metadata": metadata},
            headers={"Content-Type": "application/merge-patch+json"},
        )
        return decode(reply, kind.model)

    def delete(self, kind: Kind[R], item: R, grace_seconds: int | None = None) -> None:
        """Delete the object. Fails with 409 if it has changed since it was read."""
        options = _delete_options(item, grace_seconds)
        self.transport.call("DELETE", path_of(kind, item.namespace, item.name), body=options)

    def evict(self, pod: Pod, grace_seconds: int | None = None) -> None:
        """Like `delete`, but through the Eviction API, so a PDB may block it."""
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
        """The pages of one consistent list, with its version. The next page downloads while this one is decoded."""
        query: dict[str, str | int] = {"limit": PAGE_SIZE, "labelSelector": labels, "fieldSelector": fields}
        headers = {"Accept": accepted_for(kind.model)}

        def fetch(page: str) -> bytes:
            return self.transport.call("GET", path_of(kind, namespace), query | {"continue": page}, headers=headers)

        with ThreadPoolExecutor(1) as background:
            data: bytes | None = fetch("")
            while data is not None:
                head = decode(data, ListHead).metadata
                next_page = background.submit(fetch, head.next_page) if head.next_page else None
                if next_page:  # let the request go out first, since decoding holds the GIL
                    wait([next_page], HEAD_START_SECONDS)
                yield head.resource_version, decode_items(data, kind.model)
                data = next_page.result() if next_page else None


def _preconditions(item: Resource) -> dict[str, str]:
    return {"uid": item.uid, "resourceVersion": item.metadata.resource_version}


def _delete_options(item: Resource, grace_seconds: int | None) -> dict[str, Any]:
    grace = {} if grace_seconds is None else {"gracePeriodSeconds": grace_seconds}
    return {"preconditions": _preconditions(item), **grace}
