"""One HTTP call to the Kubernetes API: credentials, time-outs, retries, and its errors as ours."""

import time
from collections.abc import Callable, Mapping
from threading import Lock
from typing import Any
from urllib.parse import urlencode

import msgspec
import urllib3

from podsteward.adapters.connection import Connection
from podsteward.model.errors import Fault, PassingFault
from podsteward.model.text import clip

ATTEMPTS = 3
CONNECT_SECONDS = 5.0
READ_SECONDS = 30.0
FIRST_PAUSE_SECONDS = 0.2
JSON = "application/json"


class Refusal(Fault):
    """The API server understood the request and said no. Sending it again will not help."""

    def __init__(self, status: int, request: str, message: str) -> None:
        super().__init__(f"Kubernetes answered {status} to {request}: {message}")
        self.status = status
        self.message = message


class ViewExpired(PassingFault):
    """The server has dropped the version that a list or watch was reading. Start again from the beginning."""


class _Busy(PassingFault):
    def __init__(self, message: str, *, untouched: bool, retry_after: float = 0) -> None:
        super().__init__(message)
        self.untouched = untouched  # the server certainly did not act, so even a write can be sent again
        self.retry_after = retry_after


class _Cause(msgspec.Struct):
    reason: str = ""
    message: str = ""


class _Details(msgspec.Struct):
    causes: list[_Cause] = []


class _Status(msgspec.Struct):
    message: str = ""
    details: _Details = msgspec.field(default_factory=_Details)


class Transport:
    """Serves one invocation, and so signs one token, however warm the container is. Safe to share between threads."""

    def __init__(self, connect: Callable[[bool], Connection], seconds_left: Callable[[], float]) -> None:
        """`connect(True)` must look the server up anew."""
        self._connect = connect
        self._seconds_left = seconds_left
        self._lock = Lock()
        self._session: tuple[Connection, str | None] | None = None

    def call(
        self,
        method: str,
        path: str,
        query: Mapping[str, str | int] | None = None,
        body: Any = None,
        headers: Mapping[str, str] | None = None,
    ) -> bytes:
        """The reply's body. Reads are retried; a write only if it certainly had no effect."""
        parameters = urlencode({key: value for key, value in (query or {}).items() if value != ""})
        target = f"{path}?{parameters}" if parameters else path
        payload = None if body is None else msgspec.json.encode(body)
        attempt = 0
        while True:
            attempt += 1
            try:
                return self._send(method, target, payload, headers or {}, renew=attempt == 1)
            except _Busy as busy:
                pause = max(busy.retry_after, FIRST_PAUSE_SECONDS * 2 ** (attempt - 1))
                if attempt == ATTEMPTS or not (busy.untouched or method == "GET") or pause >= self._seconds_left():
                    raise
                time.sleep(pause)

    def _open(self, *, renew: bool = False, look_up: bool = False) -> tuple[Connection, str | None]:
        with self._lock:
            if renew or not self._session:
                connection = self._connect(look_up)
                self._session = connection, connection.authorization()
            return self._session

    def _send(self, method: str, target: str, body: bytes | None, headers: Mapping[str, str], *, renew: bool) -> bytes:
        request = f"{method} {target.partition('?')[0]}"
        try:
            reply = self._exchange(method, target, body, headers)
            if reply.status == 401 and renew:  # a token dies early when the credentials that signed it do
                self._open(renew=True)
                reply = self._exchange(method, target, body, headers)
        except urllib3.exceptions.HTTPError as error:
            if isinstance(error, urllib3.exceptions.SSLError) and renew:  # the CA may have been rotated
                self._open(renew=True, look_up=True)
            untouched = isinstance(error, urllib3.exceptions.ConnectTimeoutError)
            raise _Busy(f"no answer from Kubernetes to {request}: {error}", untouched=untouched) from error
        if reply.status >= 300:
            raise _failure(reply, request)
        return reply.data

    def _exchange(
        self, method: str, target: str, body: bytes | None, headers: Mapping[str, str]
    ) -> urllib3.BaseHTTPResponse:
        connection, authorization = self._open()
        if (left := self._seconds_left()) <= 0:
            raise PassingFault("the function ran out of time")
        sent = {"Accept": JSON, "Accept-Encoding": "gzip", "Content-Type": JSON, "User-Agent": "podsteward", **headers}
        return connection.pool.request(
            method,
            connection.host + target,
            body=body,
            headers=sent | ({"Authorization": authorization} if authorization else {}),
            timeout=urllib3.Timeout(connect=min(CONNECT_SECONDS, left), read=min(READ_SECONDS, left)),
            retries=False,  # urllib3 would sleep and repeat a DELETE unseen
            redirect=False,
        )


def _failure(reply: urllib3.BaseHTTPResponse, request: str) -> Fault:
    try:
        status = msgspec.json.decode(reply.data, type=_Status)
    except msgspec.DecodeError:
        status = _Status(reply.data.decode(errors="replace"))
    budgets = [cause.message for cause in status.details.causes if cause.reason == "DisruptionBudget"]
    message = clip(" ".join([status.message, *budgets]).strip(), 500)
    described = f"Kubernetes answered {reply.status} to {request}: {message}"
    # A PDB's refusal looks like throttling, and overlapping PDBs like a server error.
    if budgets or "more than one PodDisruptionBudget" in message:
        return Refusal(reply.status, request, message)
    if reply.status == 410:
        return ViewExpired(described)
    if reply.status == 401:
        return PassingFault(f"{described}; check the cluster's access entries with `podsteward doctor`")
    if reply.status == 429 or reply.status >= 500:
        wait = reply.headers.get("Retry-After", "")
        return _Busy(described, untouched=reply.status == 429, retry_after=float(wait) if wait.isdecimal() else 0)
    return Refusal(reply.status, request, message)
