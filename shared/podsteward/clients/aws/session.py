"""AWS clients with short time-outs, and botocore's errors as ours."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Lock
from typing import Any, Literal

import boto3
import msgspec
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, ConnectionError, HTTPClientError, NoCredentialsError
from botocore.parsers import ResponseParserError

from podsteward.clients import idle
from podsteward.model.errors import ExternalError, TransientError

# botocore waits 60 s by default, which would spend a function's whole time on one unreachable endpoint.
_QUICK = Config(connect_timeout=3, read_timeout=10, retries={"mode": "standard", "total_max_attempts": 3})
# For calls that a request should not wait for, and whose failure is only logged.
_SINGLE_ATTEMPT = Config(connect_timeout=1, read_timeout=2, retries={"total_max_attempts": 1})
EKS_STS = "sts/eks"  # the STS client that signs tokens for EKS, and makes no call
_SPECIAL = {
    EKS_STS: Config(ignore_configured_endpoint_urls=True),  # type: ignore[call-arg]  # EKS accepts only STS's own host
    "dynamodb": Config(parameter_validation=False),  # it is slow, and DynamoDB validates anyway
    "lambda": Config(read_timeout=910, retries={"total_max_attempts": 1}),  # a cycle takes long, and must run once
}
_TRANSIENT_WORDS = ("Throttl", "ThroughputExceeded", "LimitExceeded", "TooManyRequests", "TransactionConflict")


class Aws:
    def __init__(self, profile: str | None = None, region: str | None = None, *, timeout: float | None = None) -> None:
        """With a `timeout`, clients try each call once, and wait at most that many seconds."""
        with aws_errors("open an AWS session"):
            # botocore itself reads only AWS_DEFAULT_REGION; the AWS CLI and SAM put AWS_REGION first.
            self.session = boto3.Session(profile_name=profile, region_name=region or os.environ.get("AWS_REGION"))
        self._timeout = timeout
        self._clients: dict[tuple[str, bool], Any] = {}
        self._lock = Lock()  # clients are safe to share between threads; making them is not

    def client(self, service: str, *, single_attempt: bool = False) -> Any:
        with self._lock, aws_errors(f"reach {service}"):
            if (key := (service, single_attempt)) not in self._clients:
                config = _SINGLE_ATTEMPT if single_attempt else self._config(service)
                client = self.session.client(service.partition("/")[0], config=config)  # type: ignore[call-overload]
                # botocore has no setting for this. Its direct and its proxied pools are all made from this mapping.
                pools = client._endpoint.http_session._pool_classes_by_scheme
                pools.update(idle.expiring(pools))
                self._clients[key] = client
            return self._clients[key]

    def signed(
        self, service: str, region: str, url: str, body: str | bytes, headers: dict[str, str], method: str = "POST"
    ) -> dict[str, str]:
        """A request's headers, with its SigV4 signature."""
        request = AWSRequest(method, url, headers, body)
        with self._lock, aws_errors(f"sign a request to {service}"):
            if not (credentials := self.session.get_credentials()):
                raise NoCredentialsError
            SigV4Auth(credentials.get_frozen_credentials(), service, region).add_auth(request)
        return dict(request.headers.items())

    def _config(self, service: str) -> Config:
        config = _QUICK.merge(_SPECIAL.get(service, Config()))
        if self._timeout is None:
            return config
        once = Config(connect_timeout=self._timeout, read_timeout=self._timeout, retries={"total_max_attempts": 1})
        return config.merge(once)


def error_code(error: ClientError) -> str:
    return error.response.get("Error", {}).get("Code", "")


@contextmanager
def aws_errors(action: str) -> Iterator[None]:
    """Turn botocore's errors into `could not <action>: ...`, as a TransientError where a retry may help."""
    try:
        yield
    except ClientError as error:
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
        transient = status >= 500 or any(word in error_code(error) for word in _TRANSIENT_WORDS)
        raise (TransientError if transient else ExternalError)(f"could not {action}: {error}") from error
    except (ConnectionError, HTTPClientError) as error:
        raise TransientError(f"could not {action}: {error}") from error
    except (BotoCoreError, ResponseParserError) as error:  # the second is for a page from a proxy
        raise ExternalError(f"could not {action}: {error}") from error


def failure_kind(error: Exception) -> Literal["unreachable", "denied", "missing", "other"]:
    """Classify an error that `aws_errors` raised."""
    cause = error.__cause__ or error
    if isinstance(cause, ConnectionError | HTTPClientError | TimeoutError):
        return "unreachable"
    code = error_code(cause) if isinstance(cause, ClientError) else ""
    if "AccessDenied" in code or code == "AuthorizationError":  # the second is SNS's
        return "denied"
    return "missing" if any(word in code for word in ("NotFound", "NonExistent", "NotExist")) else "other"


def with_quick_queries(aws: Aws) -> Aws:
    """Skip botocore's slow parser for a query's items. Ours hold only text and numbers, which it leaves as they are."""
    aws.session.events.register("before-parse.dynamodb.Query", _take_items)
    return aws


def _take_items(response_dict: dict[str, Any], customized_response_dict: dict[str, Any], **_: object) -> None:
    with suppress(msgspec.DecodeError, KeyError):  # an error or a broken reply is left to botocore
        reply = msgspec.json.decode(response_dict["body"], type=dict[str, Any])
        customized_response_dict["Items"] = reply.pop("Items")
        response_dict["body"] = msgspec.json.encode(reply)
