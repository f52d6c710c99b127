"""The Kubernetes verbs that podsteward uses, on raw replies decoded straight into the model."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from typing import Any

from podsteward.clients.kube.discovery import Discovery
from podsteward.clients.kube.pod_cache import ListOptions, PodCache
from podsteward.clients.kube.replies import (
    JSON,
    METADATA,
    ListHead,
    accepted_for,
    decode,
    decode_items,
    decode_objects,
    read_page,
)
from podsteward.clients.kube.transport import ApiStatusError, Transport, path_of
from podsteward.model.kinds import PODS, SECRETS, Kind
from podsteward.model.meta import Data, R, Resource
from podsteward.model.pod import Pod
from podsteward.model.projection import NOTHING, Projection

PAGE_SIZE = 2000  # these cost the API server less than pages of 500, and larger ones save little more
MAX_JSON_PAGE_SIZE = 500  # JSON is decoded a whole page at a time
HEAD_START_SECONDS = 0.002


class _Secret(Data, frozen=True):
    data: dict[str, bytes] = {}


class Kubernetes:
    def __init__(
        self, transport: Transport, pod_cache: PodCache | None = None, projection: Projection = NOTHING
    ) -> None:
        self.transport = transport
        self.discovery = Discovery(transport)
        self._pod_cache = pod_cache
        self._projection = projection

    def projecting(self, projection: Projection) -> "Kubernetes":
        """A client whose objects also keep the fields that expressions read."""
        return Kubernetes(self.transport, self._pod_cache, projection)

    def pod_pages(self, namespaces: Sequence[str], labels: str, fields: str) -> Iterator[Sequence[Pod]]:
        """A consistent list of each namespace's pods in turn, through the pod cache if there is one."""
        if self._pod_cache:
            queries = [ListOptions(self.transport.host, namespace, labels, fields) for namespace in namespaces]
            list_pages, projection = partial(self._versioned_pages, PODS), self._projection.under(PODS.variable)
            yield from self._pod_cache.pages(self.transport, queries, list_pages, projection)
        else:
            for namespace in namespaces:
                yield from (page for _, page in self._versioned_pages(PODS, namespace, labels, fields))

    def list(self, kind: Kind[R], namespace: str = "", labels: str = "", fields: str = "") -> Sequence[R]:
        return [item for _, page in self._versioned_pages(kind, namespace, labels, fields) for item in page]

    def page(self, kind: Kind[R], namespace: str, labels: str, limit: int, after: str = "") -> tuple[Sequence[R], str]:
        """One page of a consistent list, and the token to pass as `after` for the next. The last page has none."""
        query: dict[str, str | int] = {"limit": limit, "labelSelector": labels, "continue": after}
        headers = {"Accept": accepted_for(kind, NOTHING)}
        data = self.transport.call("GET", path_of(kind, namespace), query, headers=headers)
        return decode_items(data, kind.model), decode(data, ListHead).metadata.next_page

    def get(self, kind: Kind[R], name: str, namespace: str = "") -> R | None:
        """None if the object does not exist."""
        path = path_of(kind if kind.plural else self.discovery.served(kind), namespace, name)
        try:
            data = self.transport.call("GET", path, headers={"Accept": METADATA if kind.metadata_only else JSON})
        except ApiStatusError as error:
            # An API that has just been removed, or a proxy before it, also answers 404, but names no object.
            if error.status == 404 and (kind.plural or f'"{name}" not found' in error.message):
                return None
            raise
        if projection := self._projection.under(kind.variable):
            return decode_objects([data], kind.model, projection)[0]
        return decode(data, kind.model)

    def secret_value(self, name: str, namespace: str, key: str) -> bytes:
        """Empty if the Secret lacks the key. Everything else sees only a Secret's metadata."""
        data = self.transport.call("GET", path_of(SECRETS, namespace, name), headers={"Accept": JSON})
        return decode(data, _Secret).data.get(key, b"")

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
        """One consistent list in batches, each with its version. The next page downloads while this one is decoded."""
        projection = self._projection.under(kind.variable)
        accept = accepted_for(kind, projection)
        limit = min(PAGE_SIZE, MAX_JSON_PAGE_SIZE) if accept.startswith(JSON) else PAGE_SIZE
        query: dict[str, str | int] = {"limit": limit, "labelSelector": labels, "fieldSelector": fields}

        def fetch(page: str) -> bytes:
            return self.transport.download(path_of(kind, namespace), query | {"continue": page}, accept)

        with ThreadPoolExecutor(1) as background:
            data: bytes | None = fetch("")
            while data is not None:
                head, batches = read_page(data, kind.model, projection)
                next_page = background.submit(fetch, head.next_page) if head.next_page else None
                if next_page:  # let the request go out first, since decoding holds the GIL
                    wait([next_page], HEAD_START_SECONDS)
                yield from ((head.resource_version, batch) for batch in batches)
                data = next_page.result() if next_page else None


def _preconditions(item: Resource) -> dict[str, str]:
    return {"uid": item.uid, "resourceVersion": item.metadata.resource_version}


def _delete_options(item: Resource, grace_seconds: int | None) -> dict[str, Any]:
    grace = {} if grace_seconds is None else {"gracePeriodSeconds": grace_seconds}
    return {"preconditions": _preconditions(item), **grace}
