"""Checks AWS signatures: EKS tokens as EKS does, and requests as API Gateway does. It never asks STS."""

import base64
import hashlib
import hmac
import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any
from urllib.parse import parse_qsl, quote, urlsplit

from werkzeug import Request

from podsteward.stack.template import Stack

_PREFIX = "k8s-aws-v1."
_MAX_BYTES = 4096
_LIFETIME = timedelta(minutes=15)
_CLOCK_SKEW = timedelta(minutes=5)
_FIXED = {"Action": "GetCallerIdentity", "Version": "2011-06-15", "X-Amz-Algorithm": "AWS4-HMAC-SHA256"}
_SIGNING = ("Credential", "Date", "Expires", "SignedHeaders", "Security-Token", "Signature")
_KEYS = {*_FIXED, *(f"X-Amz-{key}" for key in _SIGNING)}
_SERVICE = "execute-api"
_SIGV4 = re.compile(r"AWS4-HMAC-SHA256 Credential=([^/]+)/(\S+), ?SignedHeaders=(\S+), ?Signature=([0-9a-f]{64})")


class AuthenticationError(Exception):
    """A token or a signature is not accepted. The message says why."""


@dataclass(frozen=True)
class Credentials:
    """Dummy credentials that name their owner, so that each call can be traced to its function."""

    owner: str

    @classmethod
    def of_key(cls, access_key: str) -> "Credentials":
        return cls(access_key.removeprefix("SANDBOX_").lower())

    @property
    def access_key(self) -> str:
        return f"SANDBOX_{self.owner.upper()}"

    @property
    def secret(self) -> str:
        return f"dummy-secret-of-{self.owner}"

    @property
    def session_token(self) -> str:
        return f"dummy/session+of={self.owner}"  # real ones also hold characters that need escaping


class Authenticator:
    def __init__(self, stack: Callable[[], Stack]) -> None:
        self._stack = stack
        self.revoked: set[str] = set()  # functions whose access entry is to count as missing
        self.refusals: list[str] = []  # the API server only says 401; the reasons are here

    def review(self, request: dict[str, Any]) -> dict[str, Any]:
        """Answer the API server's TokenReview."""
        try:
            status = {"authenticated": True, "user": self.identify(request["spec"]["token"], datetime.now(UTC))}
        except AuthenticationError as error:
            self.refusals.append(str(error))
            status = {"authenticated": False}
        return {"apiVersion": request["apiVersion"], "kind": "TokenReview", "status": status}

    def identify(self, token: str, now: datetime) -> dict[str, Any]:
        stack = self._stack()
        host = f"sts.{stack.region}.amazonaws.com"
        query = _query_of(token, host)
        _check_times(query, now)
        signer = Credentials.of_key(query["X-Amz-Credential"].partition("/")[0])
        _require(query["X-Amz-SignedHeaders"] == "host;x-k8s-aws-id", "it must sign the host and x-k8s-aws-id")
        _require(query["X-Amz-Security-Token"] == signer.session_token, "its session token is wrong")
        expected = _signature(query, host, stack.region, stack.parameters["ClusterName"], signer.secret)
        _require(query["X-Amz-Signature"] == expected, "its signature is not for a GET, this cluster and this key")
        function = stack.functions.get(signer.owner)
        if function is None or function.role not in stack.groups or function.key in self.revoked:
            raise AuthenticationError(f"{signer.owner} has no access entry")
        return {"username": function.key, "uid": function.role, "groups": stack.groups[function.role]}


def _require(condition: bool, reason: str) -> None:
    if not condition:
        raise AuthenticationError(reason)


def _query_of(token: str, host: str) -> dict[str, str]:
    _require(token.startswith(_PREFIX), f"it does not start with {_PREFIX}")
    _require(len(token) <= _MAX_BYTES, f"it is over {_MAX_BYTES} bytes")
    encoded = token.removeprefix(_PREFIX)
    _require(not set(encoded) & set("=+/"), "it is not base64url without padding")
    try:
        url = urlsplit(base64.urlsafe_b64decode(encoded + "==").decode())
    except ValueError as error:
        raise AuthenticationError("it does not hold a URL") from error
    _require((url.scheme, url.netloc, url.path) == ("https", host, "/"), f"its URL is not https://{host}/")
    pairs = parse_qsl(url.query, keep_blank_values=True)
    _require(sorted(key for key, _ in pairs) == sorted(_KEYS), "its query has a missing, unknown or repeated key")
    query = dict(pairs)
    _require(_FIXED.items() <= query.items(), "it is not a SigV4 GetCallerIdentity request")
    return query


def _check_times(query: dict[str, str], now: datetime) -> None:
    try:
        expires, signed = int(query["X-Amz-Expires"]), datetime.strptime(query["X-Amz-Date"], "%Y%m%dT%H%M%S%z")
    except ValueError as error:
        raise AuthenticationError("its date or expiry is unreadable") from error
    _require(0 <= expires <= _LIFETIME.total_seconds(), "its expiry is outside 0..900")
    _require(signed - _CLOCK_SKEW <= now <= signed + _LIFETIME, "it has expired, or is from the future")


def _signature(query: dict[str, str], host: str, region: str, cluster: str, secret: str) -> str:
    signed = "&".join(f"{key}={quote(query[key], safe='')}" for key in sorted(query) if key != "X-Amz-Signature")
    headers = f"host:{host}\nx-k8s-aws-id:{cluster}\n"
    request = "\n".join(["GET", "/", signed, headers, query["X-Amz-SignedHeaders"], hashlib.sha256().hexdigest()])
    return _sign(request, query["X-Amz-Date"], region, "sts", secret)


def _sign(canonical_request: str, date: str, region: str, service: str, secret: str) -> str:
    scope = [date[:8], region, service, "aws4_request"]
    digest = hashlib.sha256(canonical_request.encode()).hexdigest()
    key = f"AWS4{secret}".encode()
    for part in (*scope, "\n".join([_FIXED["X-Amz-Algorithm"], date, "/".join(scope), digest])):
        key = hmac.digest(key, part.encode(), "sha256")
    return key.hex()


def signer_of(request: Request, region: str, service: str = _SERVICE) -> str:
    """The owner of the credentials that signed a request to the API. Raises AuthenticationError."""
    if not (header := _SIGV4.fullmatch(request.headers.get("Authorization", ""))):
        advice = f"give curl --aws-sigv4 aws:amz:{region}:{service} and --user KEY:SECRET"
        raise AuthenticationError(f"it is not signed; {advice}")
    key, scope, signed_headers, signature = header.groups()
    date = request.headers.get("X-Amz-Date", "")
    try:
        late = abs(datetime.now(UTC) - datetime.strptime(date, "%Y%m%dT%H%M%S%z")) > _CLOCK_SKEW
    except ValueError:
        late = True
    in_scope = scope == f"{date[:8]}/{region}/{service}/aws4_request"
    _require(in_scope and not late, f"it must be signed now, for the region {region} and the service {service}")
    signer, target = Credentials.of_key(key), urlsplit(request.environ["RAW_URI"])
    headers = "".join(
        f"{name}:{' '.join(request.headers.get(name, '').split())}\n" for name in signed_headers.split(";")
    )
    pairs = sorted((quote(name, safe=""), quote(value, safe="")) for name, value in parse_qsl(target.query, True))
    # Before version 8, curl signs the path and the query as they were typed.
    for path, query in ((quote(target.path), "&".join(map("=".join, pairs))), (target.path, target.query)):
        parts = [request.method, path, query, headers, signed_headers, hashlib.sha256(request.get_data()).hexdigest()]
        if hmac.compare_digest(signature, _sign("\n".join(parts), date, region, service, signer.secret)):
            return signer.owner
    raise AuthenticationError("its signature does not match the request and the key")
