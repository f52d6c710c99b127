"""Where the API server serves a kind that a pod names as its owner. Every user may ask this, so it needs no right."""

import re
from dataclasses import replace
from threading import Lock

from podsteward.clients.kube.replies import decode
from podsteward.clients.kube.transport import Transport, root_of
from podsteward.model.errors import ExternalError
from podsteward.model.kinds import Kind
from podsteward.model.meta import Data, R
from podsteward.model.text import quote

_API_VERSION = re.compile(r"v1|[a-z0-9][-a-z0-9.]{0,252}/[a-z][a-z0-9]{0,62}")


class _ApiResource(Data, frozen=True):
    name: str
    kind: str = ""
    namespaced: bool = True


class _ApiResourceList(Data, frozen=True):
    resources: tuple[_ApiResource, ...] | None = None


class Discovery:
    """Asks once for each API version. Safe to share between threads."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._locks: dict[str, Lock] = {}  # one for each, so that an API that hangs delays only its own kinds
        self._answers: dict[str, tuple[_ApiResource, ...] | ExternalError] = {}

    def served(self, kind: Kind[R]) -> Kind[R]:
        """The kind with its plural and its scope. Raises ExternalError if the cluster does not serve it."""
        for resource in self._resources(kind.api_version):
            if resource.kind == kind.name and "/" not in resource.name:
                return replace(kind, plural=resource.name, namespaced=resource.namespaced)
        raise ExternalError(f"the cluster serves no kind {quote(kind.name)} in {quote(kind.api_version)}")

    def _resources(self, api_version: str) -> tuple[_ApiResource, ...]:
        if not _API_VERSION.fullmatch(api_version):  # it is a tenant's text, and goes into a URL
            return ()
        with self._locks.setdefault(api_version, Lock()):
            if api_version not in self._answers:
                try:
                    reply = self._transport.call("GET", root_of(api_version))
                    self._answers[api_version] = decode(reply, _ApiResourceList).resources or ()
                except ExternalError as error:
                    self._answers[api_version] = error
        if isinstance(answer := self._answers[api_version], ExternalError):
            raise answer
        return answer
