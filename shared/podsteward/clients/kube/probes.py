"""The doctor's probes of an API server: DNS, TCP, TLS, the token and RBAC. Each tests one step, without retries."""

import json
import socket
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

import urllib3

from podsteward.clients.kube.connection import Connection
from podsteward.model.errors import ExternalError
from podsteward.model.text import clip


class TlsError(ExternalError):
    """The server answered, but TLS failed."""


class Unauthorized(ExternalError):
    """The server does not accept the token."""


@dataclass(frozen=True, order=True)
class Permission:
    resource: str  # with its subresource, as in pods/eviction
    verb: str
    group: str = ""

    @property
    def qualified(self) -> str:
        return f"{self.resource}.{self.group}" if self.group else self.resource

    def __str__(self) -> str:
        return f"{self.verb} {self.qualified}"


def resolve(endpoint: str) -> list[tuple[str, int]]:
    url = urlsplit(endpoint)
    try:
        found = socket.getaddrinfo(url.hostname, url.port or 443, type=socket.SOCK_STREAM)
    except OSError as error:
        raise ExternalError(f"{url.hostname} does not resolve: {error}") from error
    return sorted({(str(address[0]), int(address[1])) for *_, address in found})


def connect(addresses: list[tuple[str, int]], seconds: float) -> None:
    """Succeeds if any address accepts a connection, as a real request would."""
    problems = []
    for host, port in addresses:
        try:
            socket.create_connection((host, port), seconds / len(addresses)).close()
        except OSError as error:
            problems.append(f"{host} port {port}: {error.strerror or error}")
        else:
            return
    raise ExternalError(f"no connection to {'; '.join(problems)}")


class ApiServer:
    def __init__(self, connection: Connection, seconds: float) -> None:
        self.connection = connection
        self._seconds = seconds

    def check_tls(self) -> None:
        """Send a request without the token. A reply of any status shows that TLS works."""
        self._request("GET", "/version", {})

    def groups(self) -> list[str]:
        """The Kubernetes groups of the token's user."""
        status = self._review("authentication.k8s.io/v1", "SelfSubjectReview")
        return list(status["userInfo"].get("groups", ()))

    def allows(self, permission: Permission, namespace: str) -> bool:
        """Whether the user has this permission in the namespace. An empty namespace means the whole cluster."""
        resource, _, subresource = permission.resource.partition("/")
        attributes = {"group": permission.group, "resource": resource, "subresource": subresource}
        spec = {"resourceAttributes": attributes | {"verb": permission.verb, "namespace": namespace}}
        return bool(self._review("authorization.k8s.io/v1", "SelfSubjectAccessReview", spec=spec)["allowed"])

    @cached_property
    def _credentials(self) -> dict[str, str]:
        return {"Authorization": self.connection.authorization() or ""}

    def _review(self, api: str, kind: str, **parts: Any) -> Any:
        """Create a self review and return its status. Any user may do so, and the server stores nothing."""
        body = {"apiVersion": api, "kind": kind, **parts}
        status, data = self._request("POST", f"/apis/{api}/{kind.lower()}s", self._credentials, body)
        if status == 401:
            raise Unauthorized("the cluster answers 401 to the function's token")
        if status >= 300:
            message = clip(data.decode(errors="replace"), 300)
            raise ExternalError(f"Kubernetes answered {status} to a {kind}: {message}")
        return json.loads(data)["status"]

    def _request(self, method: str, path: str, headers: dict[str, str], body: object = None) -> tuple[int, bytes]:
        host = self.connection.host
        try:
            reply = self.connection.request(method, path, headers, body, (self._seconds, self._seconds))
            return reply.status, reply.data
        except urllib3.exceptions.SSLError as error:
            raise TlsError(f"TLS with {host} failed: {error}") from error
        except urllib3.exceptions.ReadTimeoutError as error:
            raise ExternalError(f"{host} takes the connection, but says nothing for {self._seconds:g} s") from error
        except urllib3.exceptions.HTTPError as error:
            raise ExternalError(f"no answer from {host}: {error}") from error
