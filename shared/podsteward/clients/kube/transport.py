"""One HTTP call to the Kubernetes API: credentials, time-outs, retries, and its errors as ours."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from threading import Lock
from typing import Any, NamedTuple
from urllib.parse import urlencode

import msgspec
import urllib3

from podsteward.clients.kube.connection import Connection
from podsteward.clients.kube.replies import JSON, Status, decode
from podsteward.model.errors import ExternalError, TransientError
from podsteward.model.text import clip

ATTEMPTS = 3
CONNECT_SECONDS = 5.0
READ_SECONDS = 30.0
FIRST_PAUSE_SECONDS = 0.2
_HEADERS = {"Accept": JSON, "Accept-Encoding": "gzip", "Content-Type": JSON, "User-Agent": "podsteward"}


class ApiStatusError(ExternalError):
    """The API server understood the request and said no. Sending it again will not help."""

    def __init__(self, status: int, request: str, message: str) -> None:
        super().__init__(f"Kubernetes answered {status} to {request}: {message}")
        self.status = status
        self.message = message


class ResourceExpired(TransientError):
    """The server has dropped the version that a list or watch was reading. Start again from the beginning."""


class _Retryable(TransientError):
    def __init__(self, message: str, *, untouched: bool, retry_after: float = 0) -> None:
        super().__init__(message)
        self.untouched = untouched  # the server certainly did not act, so even a write can be sent again
        self.retry_after = retry_after


class _Request(NamedTuple):
    method: str
    target: str
    body: bytes | None
    headers: Mapping[str, str]
    read_seconds: float
    streamed: bool = False

    def __str__(self) -> str:
        return f"{self.method} {self.target.partition('?')[0]}"


class Transport:
    """Serves one invocation, and so signs one token, however warm the container is. Safe to share between threads."""

    def __init__(self, connect: Callable[[bool], Connection], seconds_left: Callable[[], float]) -> None:
        """`connect(True)` must look the server up anew."""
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
        """The reply's body. Reads are retried; a write only if it certainly had no effect."""
        payload = None if body is None else msgspec.json.encode(body)
        request = _Request(method, _target(path, query or {}), payload, headers or {}, READ_SECONDS)
        attempt = 0
        while True:
            attempt += 1
            try:
                return self._send(request, renew=attempt == 1).data
            except _Retryable as busy:
                pause = max(busy.retry_after, FIRST_PAUSE_SECONDS * 2 ** (attempt - 1))
                if attempt == ATTEMPTS or not (busy.untouched or method == "GET") or pause >= self._seconds_left():
                    raise
                time.sleep(pause)

    @contextmanager
    def stream(self, path: str, query: Mapping[str, str | int], accept: str, seconds: int) -> Iterator[Iterator[bytes]]:
        """The body of a GET that the server ends after `seconds`, as it arrives. It is tried once."""
        request = _Request("GET", _target(path, query), None, {"Accept": accept}, 2 * seconds, streamed=True)
        reply = self._send(request, renew=True)
        try:
            yield reply.stream()
        except urllib3.exceptions.HTTPError as error:
            raise TransientError(f"the reply to {request} was cut short: {error}") from error
        finally:
            reply.close()  # the server may still be sending, so the connection cannot be used again
            reply.release_conn()

    def _open(self, *, renew: bool = False, look_up: bool = False) -> tuple[Connection, str | None]:
        with self._lock:
            if renew or not self._session:
                connection = self._connect(look_up)
                self._session = connection, connection.authorization()
            return self._session

    def _send(self, request: _Request, *, renew: bool) -> urllib3.BaseHTTPResponse:
        try:
            reply = self._exchange(request)
            if reply.status == 401 and renew:  # a token dies early when the credentials that signed it do
                reply.drain_conn()
                self._open(renew=True)
                reply = self._exchange(request)
            if reply.status >= 300:
                raise _failure(reply, str(request))
        except urllib3.exceptions.HTTPError as error:
            if isinstance(error, urllib3.exceptions.SSLError) and renew:  # the CA may have been rotated
                self._open(renew=True, look_up=True)
            untouched = isinstance(error, urllib3.exceptions.ConnectTimeoutError)
            raise _Retryable(f"no answer from Kubernetes to {request}: {error}", untouched=untouched) from error
        return reply

    def _exchange(self, request: _Request) -> urllib3.BaseHTTPResponse:
        connection, authorization = self._open()
        if (left := self._seconds_left()) <= 0:
            raise TransientError("the function ran out of time")
        return connection.pool.request(
            request.method,
            connection.host + request.target,
            body=request.body,
            headers={**_HEADERS, **request.headers, **({"Authorization": authorization} if authorization else {})},
            timeout=urllib3.Timeout(connect=min(CONNECT_SECONDS, left), read=min(request.read_seconds, left)),
            preload_content=not request.streamed,
            retries=False,  # urllib3 would sleep and repeat a DELETE unseen
            redirect=False,
        )


def _target(path: str, query: Mapping[str, str | int]) -> str:
    parameters = urlencode({key: value for key, value in query.items() if value != ""})
    return f"{path}?{parameters}" if parameters else path


def _failure(reply: urllib3.BaseHTTPResponse, request: str) -> ExternalError:
    try:
        status = decode(reply.data, Status)
    except TransientError:
        status = Status(reply.data.decode(errors="replace"))
    budgets = [cause.message for cause in status.details.causes if cause.reason == "DisruptionBudget"]
    message = clip(" ".join([status.message, *budgets]).strip(), 500)
    described = f"Kubernetes answered {reply.status} to {request}: {message}"
    # A PDB's refusal looks like throttling, and overlapping PDBs like a server error.
    if budgets or "more than one PodDisruptionBudget" in message:
        return ApiStatusError(reply.status, request, message)
    if reply.status == 410:
        return ResourceExpired(described)
    if reply.status == 401:
        return TransientError(f"{described}; check the cluster's access entries with `podsteward doctor`")
    if reply.status == 429 or reply.status >= 500:
        wait = reply.headers.get("Retry-After", "")
        return _Retryable(described, untouched=reply.status == 429, retry_after=float(wait) if wait.isdecimal() else 0)
    return ApiStatusError(reply.status, request, message)
