"""Invoking Lambda functions."""

import json
from typing import Any

from podsteward.clients.aws.session import Aws, aws_errors
from podsteward.model.errors import ExternalError


def invoke(aws: Aws, function: str, event: dict[str, Any]) -> dict[str, Any]:
    with aws_errors(f"invoke {function}"):
        reply = aws.client("lambda").invoke(FunctionName=function, Payload=json.dumps(event))
        payload: dict[str, Any] = json.load(reply["Payload"])
    if reply.get("FunctionError"):
        raise ExternalError(f"{function} failed: {payload.get('errorMessage', payload)}")
    return payload
