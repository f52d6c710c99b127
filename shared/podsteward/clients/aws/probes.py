"""AWS calls that only prove a route and a right, for the doctor."""

from enum import Enum, auto
from typing import Any

from botocore.config import Config
from botocore.exceptions import ClientError, ConnectionError, HTTPClientError

from podsteward.clients.aws.dynamodb import Table
from podsteward.clients.aws.session import Aws, aws_errors, error_code

PROBE_KEY = "_doctor"
_NEVER = "attribute_exists(pk) AND attribute_not_exists(pk)"


class SingleAttemptAws(Aws):
    """Its clients try once, and wait only so long."""

    def __init__(self, seconds: float) -> None:
        super().__init__()
        self._hasty = Config(connect_timeout=seconds, read_timeout=seconds, retries={"total_max_attempts": 1})

    def client(self, service: str) -> Any:
        with self._lock, aws_errors(f"reach {service}"):
            if service not in self._clients and service != "sts":  # STS only signs, and has settings of its own
                self._clients[service] = self.session.client(service, config=self._hasty)  # type: ignore[call-overload]
        return super().client(service)


class FailureKind(Enum):
    UNREACHABLE = auto()
    DENIED = auto()
    MISSING = auto()
    OTHER = auto()


def failure_kind(error: Exception) -> FailureKind:
    """What went wrong in a call that `aws_errors` watched."""
    cause = error.__cause__ or error
    if isinstance(cause, ConnectionError | HTTPClientError | TimeoutError):
        return FailureKind.UNREACHABLE
    code = error_code(cause) if isinstance(cause, ClientError) else ""
    if "AccessDenied" in code:
        return FailureKind.DENIED
    return (
        FailureKind.MISSING
        if any(word in code for word in ("NotFound", "NonExistent", "NotExist"))
        else FailureKind.OTHER
    )


def try_writing(table: Table, partition: str) -> None:
    """DynamoDB checks the right before the condition, and this condition never holds."""
    table.update(partition, PROBE_KEY, "REMOVE expiresAt", _NEVER)


def try_invoking(aws: Aws, function: str) -> None:
    with aws_errors(f"invoke {function}"):
        aws.client("lambda").invoke(FunctionName=function, InvocationType="DryRun")


def waiting_messages(aws: Aws, url: str) -> int:
    depth = "ApproximateNumberOfMessages"
    with aws_errors(f"read the queue {url.rpartition('/')[2]}"):
        return int(aws.client("sqs").get_queue_attributes(QueueUrl=url, AttributeNames=[depth])["Attributes"][depth])
