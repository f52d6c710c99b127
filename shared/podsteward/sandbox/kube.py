"""An administrator's Kubernetes client on plain dicts. Only its connection is shared with the code under test."""

import builtins
import json
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import urllib3
from kubernetes.dynamic.client import DynamicClient
from kubernetes.dynamic.exceptions import DynamicApiError

from podsteward.clients.kube.connection import from_endpoint
from podsteward.model.errors import ExternalError

Object = dict[str, Any]
T = TypeVar("T")

_TIMEOUT = (90, 90)


class KubeError(ExternalError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"{status}: {message}")
        self.status = status


def wait_until(condition: Callable[[], T | None], what: str = "a condition", *, timeout: float = 30) -> T:
    """Poll until `condition` gives something true, and return that."""
    deadline, pause = time.monotonic() + timeout, 0.01
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout:g} s for {what}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)
    return result


class Kube:
    """Objects are named as (kind, name, namespace); leave the namespace out for kinds that have none."""

    wait_until = staticmethod(wait_until)

    def __init__(self, url: str, token: str, authority: Path, discovery_cache: Path) -> None:
        self._connection = from_endpoint(url, authority.read_text(), lambda: f"Bearer {token}")
        self._headers = {"Authorization": f"Bearer {token}", "User-Agent": "sandbox"}
        self._connection.api_client.default_headers = self._headers
        self._discovery_cache = discovery_cache
        self._discovery_lock = threading.Lock()
        self._resources: dict[str, Any] = {}

    def is_ready(self) -> bool:
        """Asks without the dynamic client, whose discovery is incomplete until the server is ready."""
        with suppress(urllib3.exceptions.HTTPError):
            return self._connection.request("GET", "/readyz", self._headers, None, _TIMEOUT).data == b"ok"
        return False

    def path(self, kind: str, name: str = "", namespace: str = "", subresource: str = "") -> str:
        return "/".join(filter(None, [self._resource(kind).path(name, namespace), subresource]))

    def request(
        self, method: str, path: str, body: object = None, *, query: Object | None = None, content_type: str = ""
    ) -> Object:
        options = {"query_params": [*(query or {}).items()], "content_type": content_type, "_request_timeout": _TIMEOUT}
        with _api_errors(f"{method} {path}"):
            reply = self._dynamic.request(method, path, body, serialize=False, **options)
        is_json = "json" in reply.headers.get("Content-Type", "")
        return dict(json.loads(reply.data)) if is_json else {"message": reply.data.decode()}

    def create(self, manifest: Object) -> Object:
        namespace = manifest.get("metadata", {}).get("namespace", "")
        return self.request("POST", self.path(manifest["kind"], namespace=namespace), manifest)

    def apply(self, manifest: Object) -> Object:
        """Create or update, as `kubectl apply --server-side --force-conflicts` does."""
        path = self.path(manifest["kind"], manifest["metadata"]["name"], manifest["metadata"].get("namespace", ""))
        query = {"fieldManager": "sandbox", "force": "true"}
        return self.request("PATCH", path, manifest, query=query, content_type="application/apply-patch+yaml")

    def get(self, kind: str, name: str, namespace: str = "") -> Object:
        return self.request("GET", self.path(kind, name, namespace))

    def find(self, kind: str, name: str, namespace: str = "") -> Object | None:
        try:
            return self.get(kind, name, namespace)
        except KubeError as error:
            if error.status == 404:
                return None
            raise

    def list(self, kind: str, namespace: str = "", *, labels: str = "") -> builtins.list[Object]:
        query = {"labelSelector": labels}
        items = self.request("GET", self.path(kind, namespace=namespace), query=query)["items"]
        return [{"apiVersion": self._resource(kind).group_version, "kind": kind} | item for item in items or ()]

    def names(self, kind: str, namespace: str = "", *, labels: str = "") -> builtins.list[str]:
        """Sorted names of the objects that are not being deleted."""
        found = [item["metadata"] for item in self.list(kind, namespace, labels=labels)]
        return sorted(metadata["name"] for metadata in found if "deletionTimestamp" not in metadata)

    def patch(self, kind: str, name: str, namespace: str, changes: Object, *, subresource: str = "") -> Object:
        """A strategic merge, as in `kubectl patch`: None removes a key, and conditions merge by type."""
        path = self.path(kind, name, namespace, subresource)
        return self.request("PATCH", path, changes, content_type="application/strategic-merge-patch+json")

    def set_status(self, kind: str, name: str, namespace: str, status: Object) -> Object:
        return self.patch(kind, name, namespace, {"status": status}, subresource="status")

    def delete(self, kind: str, name: str, namespace: str = "", *, grace: int | None = None) -> None:
        """Delete the object if it is there; with an empty name, all of its kind in the namespace."""
        options = {"gracePeriodSeconds": grace, "propagationPolicy": "Background"}
        try:
            self.request("DELETE", self.path(kind, name, namespace), options)
        except KubeError as error:
            if error.status != 404:
                raise

    def watch(self, kind: str) -> Iterator[tuple[str, Object]]:
        """Each object that exists, as ADDED, and then each change, until the server ends the stream."""
        resource = self._resource(kind)
        with _api_errors(f"watch {kind}"), self._dynamic.get(resource, watch=True, serialize=False) as stream:
            for line in stream:
                event = json.loads(line)
                if event.get("type", "ERROR") == "ERROR":
                    return
                yield event["type"], event["object"]

    def allows(
        self, group: str, verb: str, resource: str, namespace: str = "", *, api_group: str = "", name: str = ""
    ) -> bool:
        resource, _, subresource = resource.partition("/")
        attributes = {"verb": verb, "resource": resource, "subresource": subresource, "group": api_group}
        spec = {"groups": [group], "resourceAttributes": attributes | {"namespace": namespace, "name": name}}
        return bool(self.create({"kind": "SubjectAccessReview", "spec": spec})["status"]["allowed"])

    @cached_property
    def _dynamic(self) -> Any:
        return DynamicClient(self._connection.api_client, str(self._discovery_cache))  # type: ignore[no-untyped-call]

    def _resource(self, kind: str) -> Any:
        """The kind's preferred version. A named group wins over the core group, which also has an Event."""
        with self._discovery_lock, _api_errors(f"discover {kind}"):
            if kind not in self._resources:
                for resource in self._dynamic.resources.search(kind=kind, preferred=True):
                    if resource.group or kind not in self._resources:
                        self._resources[kind] = resource
            return self._resources[kind]


@contextmanager
def _api_errors(request: str) -> Iterator[None]:
    try:
        yield
    except DynamicApiError as error:
        raise KubeError(error.status, f"{request}: {error.summary()}") from error  # type: ignore[no-untyped-call]
