"""AWS calls that only prove a route and a right, for the doctor."""

from enum import Enum, auto

from botocore.config import Config
from botocore.exceptions import ClientError, ConnectionError, HTTPClientError

from podsteward.clients.aws.dynamodb import Table
from podsteward.clients.aws.session import Aws, aws_errors, error_code

_NEVER = "attribute_exists(pk) AND attribute_not_exists(pk)"


class SingleAttemptAws(Aws):
    """Its clients try once, and wait for at most `seconds`."""

    def __init__(self, seconds: float) -> None:
        super().__init__()
        self._seconds = seconds

    def _config(self, service: str) -> Config:
        once = Config(connect_timeout=self._seconds, read_timeout=self._seconds, retries={"total_max_attempts": 1})
        return super()._config(service).merge(once)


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


def try_writing(table: Table, partition: str, key: str) -> None:
    """DynamoDB checks the right before the condition, and this condition never holds."""
    table.update(partition, key, "REMOVE expiresAt", _NEVER)


def try_invoking(aws: Aws, function: str) -> None:
    with aws_errors(f"invoke {function}"):
        aws.client("lambda").invoke(FunctionName=function, InvocationType="DryRun")
