"""Invoking a Lambda function."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from podsteward.clients.aws.session import Aws, aws_errors
from podsteward.model.errors import ExternalError


@dataclass(frozen=True)
class LambdaFunction:
    aws: Aws
    name: str

    def invoke(self, event: Mapping[str, Any]) -> dict[str, Any]:
        with aws_errors(f"invoke {self.name}"):
            reply = self.aws.client("lambda").invoke(FunctionName=self.name, Payload=json.dumps(event))
            payload: dict[str, Any] = json.load(reply["Payload"])
        if reply.get("FunctionError"):
            raise ExternalError(f"{self.name} failed: {payload.get('errorMessage', payload)}")
        return payload

    def invoke_async(self, event: Mapping[str, Any]) -> None:
        with aws_errors(f"invoke {self.name}"):
            client = self.aws.client("lambda", single_attempt=True)
            client.invoke(FunctionName=self.name, InvocationType="Event", Payload=json.dumps(event))

    def check_invocable(self) -> None:
        """Raise unless the caller may invoke the function. The function does not run."""
        with aws_errors(f"invoke {self.name}"):
            self.aws.client("lambda").invoke(FunctionName=self.name, InvocationType="DryRun")
