"""Instant queries to Prometheus, with no credentials, a bearer token from a Secret, or SigV4."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from http import HTTPStatus
from typing import TYPE_CHECKING, Any
from urllib.parse import urlencode, urlsplit

import msgspec
import urllib3

from podsteward.clients.deadline import read_all
from podsteward.clients.hosts import LOOPBACK, check_host
from podsteward.clients.kube.client import Kubernetes
from podsteward.clients.kube.transport import ApiStatusError
from podsteward.model.errors import ExternalError
from podsteward.model.meta import Data
from podsteward.model.prometheus import TOKEN_KEY, Query, QueryResult, Server
from podsteward.model.text import clip

if TYPE_CHECKING:
    from podsteward.clients.aws.session import Aws

QUERY_SECONDS = 10.0  # for all of a cycle's queries together
QUERIES_AT_ONCE = 8
MAX_REPLY_BYTES = 8 * 2**20


class _Sample(Data, frozen=True):
    value: tuple[float, str]  # its time, and the number
    metric: dict[str, str] = {}


class _Data(Data, frozen=True):
    result_type: str = ""
    result: Any = None


class _Reply(Data, frozen=True):
    status: str
    data: _Data | None = None
    error: str = ""
    warnings: tuple[str, ...] | None = None  # Thanos reports a store that did not answer here
    is_partial: bool = False  # and VictoriaMetrics here


@dataclass(frozen=True)
class Prometheus:
    kubernetes: Kubernetes
    aws: Callable[[], "Aws"]
    hosts: tuple[str, ...]  # the only ones that may be called; empty means any

    def run(self, queries: Iterable[Query], seconds: float = QUERY_SECONDS) -> dict[Query, QueryResult]:
        """Run each query once, side by side. A failure or a late answer is the error of that one query."""
        return read_all(
            lambda query: self._result(query, seconds),
            queries,
            at_once=QUERIES_AT_ONCE,
            seconds=seconds,
            if_late=lambda query: QueryResult(error=_no_answer(query.server, "it is too slow")),
        )

    def _result(self, query: Query, seconds: float) -> QueryResult:
        try:
            return QueryResult(_samples_in(query.server, *self._post(query, seconds)))
        except ExternalError as error:
            return QueryResult(error=clip(str(error), 500))

    def _post(self, query: Query, seconds: float) -> tuple[int, bytes]:
        server, body = query.server, urlencode({"query": query.text})
        check_host(urlsplit(server.url).hostname, self.hosts, "PrometheusHosts")
        url = f"{server.url}/api/v1/query"
        headers = self._signed_in(server, url, body, {"Content-Type": "application/x-www-form-urlencoded"})
        try:  # without retries, it follows no redirect, which could take the credentials elsewhere
            with urllib3.PoolManager(retries=False, timeout=urllib3.Timeout(total=seconds)) as pool:
                reply = pool.request("POST", url, body=body, headers=headers, preload_content=False)
                data = reply.read(MAX_REPLY_BYTES + 1)
                reply.close()
        except urllib3.exceptions.HTTPError as error:
            raise ExternalError(_no_answer(server, type(error).__name__)) from error
        if len(data) > MAX_REPLY_BYTES:
            raise ExternalError(f"the answer is over {MAX_REPLY_BYTES // 2**20} MiB; aggregate the query by (instance)")
        return reply.status, data

    def _signed_in(self, server: Server, url: str, body: str, headers: dict[str, str]) -> dict[str, str]:
        if not (server.token_secret or server.signing_region):
            return headers
        if urlsplit(url).scheme != "https" and urlsplit(url).hostname != LOOPBACK:
            raise ExternalError(f"credentials are not sent to {server.url}, which is not encrypted; use https")
        if server.signing_region:
            return self.aws().signed("aps", server.signing_region, url, body, headers)
        return headers | {"Authorization": f"Bearer {self._token(server.token_secret)}"}

    def _token(self, secret: str) -> str:
        namespace, _, name = secret.partition("/")
        try:
            token = self.kubernetes.secret_value(name, namespace, TOKEN_KEY).strip()
        except ApiStatusError as error:
            fix = "create it" if error.status == 404 else f"grant it with `podsteward rbac --prometheus-token {secret}`"
            raise ExternalError(f"the Secret {secret} cannot be read ({error.status}); {fix}") from error
        if not re.fullmatch(rb"[!-~]+", token):
            raise ExternalError(
                f"the Secret {secret} has no token under the key {TOKEN_KEY}; put it there, on one line"
            )
        return token.decode()


def _no_answer(server: Server, why: str) -> str:
    return f"no answer from {server.url} ({why}); check that the reaper's network can reach it"


def _samples_in(server: Server, status: int, data: bytes) -> tuple[tuple[str, str], ...]:
    """Of any other server's answer, only the status is quoted."""
    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        fix = "check the stack's PrometheusWorkspaceArn" if server.signing_region else "check authToken, and its Secret"
        raise ExternalError(f"{server.url} answered {status}; {fix}")
    try:
        reply = msgspec.json.decode(data, type=_Reply)
        if reply.status != "success" or status != HTTPStatus.OK:
            raise ExternalError(f"{server.url} answered {status}: {reply.error or 'the query failed'}")
        if reply.warnings or reply.is_partial:
            raise ExternalError(f"the answer may be partial: {next(iter(reply.warnings or ()), 'it says so')}")
        if not reply.data or reply.data.result_type != "vector":
            raise ExternalError("the query must give an instant vector, with one sample for each node")
        samples = msgspec.convert(reply.data.result or [], list[_Sample])
        return tuple((sample.metric.get("instance", ""), sample.value[1]) for sample in samples)
    except (msgspec.MsgspecError, UnicodeError, RecursionError):
        raise ExternalError(f"{server.url} answered {status}, but not as Prometheus does; check the URL") from None
