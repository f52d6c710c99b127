"""One call to the Kubernetes API: its path, credentials, time-outs and retries, and its errors as our own types."""

import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from threading import Lock
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

import urllib3

from podsteward.clients.kube.connection import Connection
from podsteward.clients.kube.replies import Status, decode
from podsteward.model.errors import ExternalError, TransientError
from podsteward.model.kinds import Kind
from podsteward.model.text import clip

ATTEMPTS = 3
CONNECT_SECONDS = 5.0
READ_SECONDS = 30.0
FIRST_PAUSE_SECONDS = 0.2
# The API server's words are the only sign that admission stopped a write.
_DENIED = re.compile(r"""admission webhook "[^"]*" denied the request|ValidatingAdmissionPolicy '""")
_WEBHOOK_DOWN = 'failed calling webhook "'


class ApiStatusError(ExternalError):
    """The API server rejected the request, and would reject it again."""

    def __init__(self, status: int, request: str, message: str) -> None:
        super().__init__(f"Kubernetes answered {status} to {request}: {message}")
        self.status = status
        self.message = message


class AdmissionDenied(ApiStatusError):
    """A webhook or an admission policy refused the write. Its status is always 403 here, whatever the reply's was.

    A webhook picks its own status, so callers would otherwise take its denial for an outage, a conflict or a 404.
    """

    def __init__(self, status: int, request: str, message: str) -> None:
        super().__init__(status, request, message)
        self.status = 403


class BudgetExceeded(ApiStatusError):
    """A PodDisruptionBudget refused an eviction."""


class ObjectExists(ApiStatusError):
    """The name is taken. Another 409, such as a conflict over a quota, means that nothing was created."""


class NamespaceTerminating(ApiStatusError):
    """Nothing can be created in a namespace that is being deleted."""


class ResourceExpired(TransientError):
    """410 Gone: the server has dropped the version that a list or watch was reading. List from the start."""


class _RetryableError(TransientError):
    def __init__(self, message: str, *, had_no_effect: bool, retry_after: float = 0) -> None:
        super().__init__(message)
        self.had_no_effect = had_no_effect  # if so, even a write can be sent again
        self.retry_after = retry_after


class _Request(NamedTuple):
    method: str
    target: str
    body: object
    headers: Mapping[str, str]
    read_seconds: float
    stream: bool = False
    unzip: bool = True

    def __str__(self) -> str:
        return f"{self.method} {self.target.partition('?')[0]}"


class Transport:
    """Made for each invocation, so that each signs a new token. Safe to share between threads."""

    def __init__(self, connect: Callable[[bool], Connection], seconds_left: Callable[[], float]) -> None:
        """`connect(True)` must fetch the server's endpoint and CA again."""
        self._connect = connect
        self._seconds_left = seconds_left
        self._lock = Lock()
        self._session: tuple[Connection, str | None] | None = None

    @property
    def host(self) -> str:
        return self._open()[0].host

    def call(
        self,
        method: str,
        path: str,
        query: Mapping[str, str | int] | None = None,
        body: Any = None,
        headers: Mapping[str, str] | None = None,
    ) -> bytes:
        """Return the reply's body. Reads are retried; a write is retried only if it certainly had no effect."""
        return self._retried(_Request(method, _target(path, query or {}), body, headers or {}, READ_SECONDS))

    def download(self, path: str, query: Mapping[str, str | int], accept: str) -> bytes:
        """As `call` for a GET, but a gzipped body stays gzipped. A page of pods is a fifteenth of its size that way."""
        return self._retried(_Request("GET", _target(path, query), None, {"Accept": accept}, READ_SECONDS, unzip=False))

    def _retried(self, request: _Request) -> bytes:
        method, attempt = request.method, 0
        while True:
            attempt += 1
            try:
                return self._send(request, renew=attempt == 1).data
            except _RetryableError as error:
                pause = max(error.retry_after, FIRST_PAUSE_SECONDS * 2 ** (attempt - 1))
                if attempt == ATTEMPTS or not (error.had_no_effect or method == "GET") or pause >= self._seconds_left():
                    raise
                time.sleep(pause)

    @contextmanager
    def stream(self, path: str, query: Mapping[str, str | int], accept: str, seconds: int) -> Iterator[Iterator[bytes]]:
        """Stream the body of a GET that the server ends after `seconds`. It is not retried."""
        request = _Request("GET", _target(path, query), None, {"Accept": accept}, 2 * seconds, stream=True)
        reply = self._send(request, renew=True)
        try:
            yield reply.stream()
        except urllib3.exceptions.HTTPError as error:
            raise TransientError(f"the reply to {request} was cut short: {error}") from error
        finally:
            reply.close()  # the server may still be sending, so the connection cannot be used again
            reply.release_conn()

    def _open(self, *, renew: bool = False, fresh: bool = False) -> tuple[Connection, str | None]:
        with self._lock:
            if renew or not self._session:
                connection = self._connect(fresh)
                self._session = connection, connection.authorization()
            return self._session

    def _send(self, request: _Request, *, renew: bool) -> urllib3.BaseHTTPResponse:
        try:
            reply = self._exchange(request)
            if reply.status == 401 and renew:  # a token expires early if the credentials that signed it do
                reply.drain_conn()
                self._open(renew=True)
                reply = self._exchange(request)
            if reply.status >= 300:
                raise _error_from(reply, str(request))
        except urllib3.exceptions.HTTPError as error:
            if isinstance(error, urllib3.exceptions.SSLError) and renew:  # the CA may have been rotated
                self._open(renew=True, fresh=True)
            never_sent = isinstance(error, urllib3.exceptions.ConnectTimeoutError)
            message = f"no answer from Kubernetes to {request}: {error}"
            raise _RetryableError(message, had_no_effect=never_sent) from error
        return reply

    def _exchange(self, request: _Request) -> urllib3.BaseHTTPResponse:
        connection, authorization = self._open()
        if (left := self._seconds_left()) <= 0:
            raise TransientError("the function ran out of time")
        headers = {**request.headers, "Authorization": authorization} if authorization else request.headers
        timeout = min(CONNECT_SECONDS, left), min(request.read_seconds, left)
        reply = connection.request(request.method, request.target, headers, request.body, timeout)
        if not request.unzip and reply.status < 300:
            reply.decode_content = False
        if not request.stream:
            _ = reply.data  # read it here, so that a broken body counts as a failed request
        return reply


def root_of(api_version: str) -> str:
    return "/api/v1" if api_version == "v1" else f"/apis/{api_version}"


def path_of(kind: Kind[Any], namespace: str = "", name: str = "") -> str:
    parts = [*(["namespaces", namespace] if namespace and kind.namespaced else []), kind.plural, name]
    if {".", ".."} & set(parts):
        raise ApiStatusError(404, f"a request for {kind.plural}", "no object can have that name")
    return root_of(kind.api_version) + "".join(f"/{quote(part, safe='')}" for part in parts if part)


def _target(path: str, query: Mapping[str, str | int]) -> str:
    parameters = urlencode({key: value for key, value in query.items() if value != ""})
    return f"{path}?{parameters}" if parameters else path


def _error_from(reply: urllib3.BaseHTTPResponse, request: str) -> ExternalError:
    try:
        status = decode(reply.data, Status)
    except TransientError:
        status = Status(reply.data.decode(errors="replace"))
    budgets = [cause.message for cause in status.details.causes if cause.reason == "DisruptionBudget"]
    message = clip(" ".join([status.message, *budgets]).strip(), 500)
    described = f"Kubernetes answered {reply.status} to {request}: {message}"
    # A webhook that is down refuses a removal, so that other pods go first. A new room is not to blame, and waits.
    removes = request.startswith("DELETE ") or request.endswith("/eviction")
    if _DENIED.search(message) or (removes and _WEBHOOK_DOWN in message):
        return AdmissionDenied(reply.status, request, message)
    # An eviction gets 429 when a PDB blocks it, and 500 when several PDBs match. A retry helps with neither.
    if budgets or "more than one PodDisruptionBudget" in message:
        return BudgetExceeded(reply.status, request, message)
    if any(cause.reason == "NamespaceTerminating" for cause in status.details.causes):
        return NamespaceTerminating(reply.status, request, message)
    if status.reason == "AlreadyExists":
        return ObjectExists(reply.status, request, message)
    if reply.status == 410:
        return ResourceExpired(described)
    if reply.status == 401:
        return TransientError(f"{described}; check the credentials, and access entries with `podsteward doctor`")
    if reply.status == 429 or reply.status >= 500:
        header = reply.headers.get("Retry-After", "")
        retry_after = float(header) if header.isdecimal() else 0
        return _RetryableError(described, had_no_effect=reply.status == 429, retry_after=retry_after)
    return ApiStatusError(reply.status, request, message)
