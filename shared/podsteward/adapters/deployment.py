"""A deployed stack from outside: its outputs, and invoking its functions."""

import json
from typing import Any

from botocore.exceptions import ClientError

from podsteward.adapters.aws import Aws, aws_errors, error_code
from podsteward.model.errors import BadInput, Fault


def stack_outputs(aws: Aws, name: str) -> dict[str, str]:
    with aws_errors(f"describe the stack {name}"):
        try:
            stack = aws.client("cloudformation").describe_stacks(StackName=name)["Stacks"][0]
        except ClientError as error:
            if error_code(error) != "ValidationError":
                raise
            where = f"there is no stack {name} in {aws.session.region_name}"
            raise BadInput(f"--stack: {where}; check --stack, --region and --profile") from error
    return {output["OutputKey"]: output["OutputValue"] for output in stack.get("Outputs", [])}


def invoke(aws: Aws, function: str, event: dict[str, Any]) -> dict[str, Any]:
    with aws_errors(f"invoke {function}"):
        reply = aws.client("lambda").invoke(FunctionName=function, Payload=json.dumps(event))
        payload: dict[str, Any] = json.load(reply["Payload"])
    if reply.get("FunctionError"):
        raise Fault(f"{function} failed: {payload.get('errorMessage', payload)}")
    return payload
