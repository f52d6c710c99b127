"""An administrator's Kubernetes client on plain dicts. It shares no code with the adapters that it helps to test."""

import builtins
import json
import ssl
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlencode

import urllib3

from podsteward.model.errors import ExternalError

Object = dict[str, Any]
T = TypeVar("T")

_KINDS_BY_API = {
    "v1": "Pod Node Namespace ConfigMap Secret Service ServiceAccount PersistentVolumeClaim PersistentVolume "
    "ResourceQuota LimitRange",
    "apps/v1": "Deployment ReplicaSet StatefulSet DaemonSet ControllerRevision",
    "batch/v1": "Job",
    "policy/v1": "PodDisruptionBudget",
    "events.k8s.io/v1": "Event",
    "scheduling.k8s.io/v1": "PriorityClass",
    "storage.k8s.io/v1": "StorageClass",
    "rbac.authorization.k8s.io/v1": "Role RoleBinding ClusterRole ClusterRoleBinding",
    "authorization.k8s.io/v1": "SubjectAccessReview",
    "admissionregistration.k8s.io/v1": "ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding",
}
API_VERSIONS = {kind: api for api, kinds in _KINDS_BY_API.items() for kind in kinds.split()}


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


def path_of(kind: str, name: str = "", namespace: str = "", subresource: str = "") -> str:
    api, singular = API_VERSIONS[kind], kind.lower()
    plural = singular[:-1] + "ies" if singular.endswith("y") else singular + ("es" if singular.endswith("s") else "s")
    parts = ["api" if api == "v1" else "apis", api, namespace and f"namespaces/{namespace}", plural, name, subresource]
    return "/" + "/".join(part for part in parts if part)


class Kube:
    """Objects are named as (kind, name, namespace); leave the namespace out for kinds that have none."""

    wait_until = staticmethod(wait_until)

    def __init__(self, url: str, token: str, authority: Path) -> None:
        self.url = url
        self._headers = {"Authorization": f"Bearer {token}", "User-Agent": "sandbox"}
        context = ssl.create_default_context(cafile=authority)
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        self._pool = urllib3.PoolManager(ssl_context=context, maxsize=32, retries=False, timeout=90)

    def request(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        query: Mapping[str, str] | None = None,
        content_type: str = "application/json",
    ) -> Object:
        reply = self._pool.request(
            method,
            f"{self.url}{path}?{urlencode(query or {})}",
            body=None if body is None else json.dumps(body),
            headers=self._headers | {"Content-Type": content_type},
        )
        is_json = "json" in reply.headers.get("Content-Type", "")
        document: Object = json.loads(reply.data) if is_json else {"message": reply.data.decode()}
        if reply.status >= 400:
            raise KubeError(reply.status, f"{method} {path}: {document.get('message')}")
        return document

    def create(self, manifest: Object) -> Object:
        namespace = manifest.get("metadata", {}).get("namespace", "")
        return self.request("POST", path_of(manifest["kind"], namespace=namespace), manifest)

    def apply(self, manifest: Object) -> Object:
        """Create or update, as `kubectl apply --server-side --force-conflicts` does."""
        path = path_of(manifest["kind"], manifest["metadata"]["name"], manifest["metadata"].get("namespace", ""))
        query = {"fieldManager": "sandbox", "force": "true"}
        return self.request("PATCH", path, manifest, query=query, content_type="application/apply-patch+yaml")

    def get(self, kind: str, name: str, namespace: str = "") -> Object:
        return self.request("GET", path_of(kind, name, namespace))

    def find(self, kind: str, name: str, namespace: str = "") -> Object | None:
        try:
            return self.get(kind, name, namespace)
        except KubeError as error:
            if error.status == 404:
                return None
            raise

    def list(self, kind: str, namespace: str = "", *, labels: str = "", fields: str = "") -> builtins.list[Object]:
        query = {"labelSelector": labels, "fieldSelector": fields}
        items = self.request("GET", path_of(kind, namespace=namespace), query=query)["items"]
        return [{"apiVersion": API_VERSIONS[kind], "kind": kind} | item for item in items or ()]

    def names(self, kind: str, namespace: str = "", *, labels: str = "") -> builtins.list[str]:
        """Sorted names of the objects that are not being deleted."""
        found = [item["metadata"] for item in self.list(kind, namespace, labels=labels)]
        return sorted(metadata["name"] for metadata in found if "deletionTimestamp" not in metadata)

    def patch(self, kind: str, name: str, namespace: str, changes: Object, *, subresource: str = "") -> Object:
        """A strategic merge, as in `kubectl patch`: None removes a key, and conditions merge by type."""
        path = path_of(kind, name, namespace, subresource)
        return self.request("PATCH", path, changes, content_type="application/strategic-merge-patch+json")

    def set_status(self, kind: str, name: str, namespace: str, status: Object) -> Object:
        return self.patch(kind, name, namespace, {"status": status}, subresource="status")

    def delete(self, kind: str, name: str, namespace: str = "", *, grace: int | None = None) -> None:
        """Delete the object if it is there; with an empty name, all of its kind in the namespace."""
        options = {"gracePeriodSeconds": grace, "propagationPolicy": "Background"}
        try:
            self.request("DELETE", path_of(kind, name, namespace), options)
        except KubeError as error:
            if error.status != 404:
                raise

    def watch(self, kind: str) -> Iterator[tuple[str, Object]]:
        """Each object that exists, as ADDED, and then each change, until the server ends the stream."""
        url = f"{self.url}{path_of(kind)}?watch=true"
        with self._pool.request("GET", url, headers=self._headers, preload_content=False, timeout=None) as stream:
            for line in stream:
                event = json.loads(line)
                if event.get("type", "ERROR") == "ERROR":
                    return
                yield event["type"], event["object"]

    def allows(self, group: str, verb: str, resource: str, namespace: str = "", *, api_group: str = "") -> bool:
        resource, _, subresource = resource.partition("/")
        attributes = {"verb": verb, "resource": resource, "subresource": subresource, "group": api_group}
        spec = {"groups": [group], "resourceAttributes": attributes | {"namespace": namespace}}
        return bool(self.create({"kind": "SubjectAccessReview", "spec": spec})["status"]["allowed"])
