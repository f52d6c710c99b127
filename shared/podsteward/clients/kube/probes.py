"""The way to an API server, one step at a time and without retries, so that a failure belongs to one step."""

import socket
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

import urllib3

from podsteward.clients.kube.connection import Connection
from podsteward.model.errors import ExternalError
from podsteward.model.text import clip


class Untrusted(ExternalError):
    """The server answered, but TLS failed."""


class Unauthorized(ExternalError):
    """The server does not accept the token."""


@dataclass(frozen=True, order=True)
class Right:
    resource: str  # with its subresource, as in pods/eviction
    verb: str
    group: str = ""

    def __str__(self) -> str:
        return f"{self.verb} {self.resource}{'.' if self.group else ''}{self.group}"


def resolve(endpoint: str) -> list[tuple[str, int]]:
    url = urlsplit(endpoint)
    try:
        found = socket.getaddrinfo(url.hostname, url.port or 443, type=socket.SOCK_STREAM)
    except OSError as error:
        raise ExternalError(f"{url.hostname} does not resolve: {error}") from error
    return sorted({(str(address[0]), int(address[1])) for *_, address in found})


def connect(addresses: list[tuple[str, int]], seconds: float) -> None:
    """One that answers is enough, as it is for a real request."""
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
        self._connection = connection
        self._seconds = seconds

    def shake_hands(self) -> None:
        """Without the token. Any status will do, as it came through TLS."""
        self._request("GET", "/version")

    def groups(self) -> list[str]:
        """Those that the cluster puts the token's owner in."""
        status = self._review("authentication.k8s.io/v1", "SelfSubjectReview")
        return list(status["userInfo"].get("groups", ()))

    def allows(self, right: Right, namespace: str) -> bool:
        """An empty namespace means the whole cluster."""
        resource, _, subresource = right.resource.partition("/")
        asked = {"verb": right.verb, "group": right.group, "resource": resource, "subresource": subresource}
        spec = {"resourceAttributes": asked | {"namespace": namespace}}
        return bool(self._review("authorization.k8s.io/v1", "SelfSubjectAccessReview", spec=spec)["allowed"])

    @cached_property
    def _credentials(self) -> dict[str, str]:
        return {"Authorization": self._connection.authorization() or ""}

    def _review(self, api: str, kind: str, **parts: Any) -> Any:
        """Every user may ask about itself, and the server stores nothing."""
        body = {"apiVersion": api, "kind": kind, **parts}
        reply = self._request("POST", f"/apis/{api}/{kind.lower()}s", json=body, headers=self._credentials)
        if reply.status == 401:
            raise Unauthorized("the cluster answers 401 to the function's token")
        if reply.status >= 300:
            said = clip(reply.data.decode(errors="replace"), 300)
            raise ExternalError(f"Kubernetes answered {reply.status} to a {kind}: {said}")
        return reply.json()["status"]

    def _request(self, method: str, path: str, **options: Any) -> urllib3.BaseHTTPResponse:
        host, pool = self._connection.host, self._connection.pool
        try:
            return pool.request(method, host + path, timeout=self._seconds, retries=False, redirect=False, **options)
        except urllib3.exceptions.SSLError as error:
            raise Untrusted(f"TLS with {host} failed: {error}") from error
        except urllib3.exceptions.ReadTimeoutError as error:
            raise ExternalError(f"{host} takes the connection, but says nothing for {self._seconds:g} s") from error
        except urllib3.exceptions.HTTPError as error:
            raise ExternalError(f"no answer from {host}: {error}") from error
