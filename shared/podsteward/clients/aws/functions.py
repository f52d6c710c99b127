"""Invoking Lambda functions."""

import json
from collections.abc import Mapping
from typing import Any

from podsteward.clients.aws.session import Aws, aws_errors
from podsteward.model.errors import ExternalError


def invoke(aws: Aws, function: str, event: Mapping[str, Any]) -> dict[str, Any]:
    with aws_errors(f"invoke {function}"):
        reply = aws.client("lambda").invoke(FunctionName=function, Payload=json.dumps(event))
        payload: dict[str, Any] = json.load(reply["Payload"])
    if reply.get("FunctionError"):
        raise ExternalError(f"{function} failed: {payload.get('errorMessage', payload)}")
    return payload


def check_invocable(aws: Aws, function: str) -> None:
    """Raise unless the caller may invoke the function. The function does not run."""
    with aws_errors(f"invoke {function}"):
        aws.client("lambda").invoke(FunctionName=function, InvocationType="DryRun")


class AsyncFunction:
    """A function that is invoked without waiting for its reply."""

    def __init__(self, aws: Aws, name: str) -> None:
        self._aws = aws
        self._name = name

    def invoke(self, event: Mapping[str, Any]) -> None:
        with aws_errors(f"invoke {self._name}"):
            client = self._aws.client("lambda", single_attempt=True)
            client.invoke(FunctionName=self._name, InvocationType="Event", Payload=json.dumps(event))
