"""A stack's outputs, and answering CloudFormation on behalf of a custom resource."""

import json
from collections.abc import Mapping
from typing import Any

import urllib3
from botocore.exceptions import ClientError

from podsteward.clients.aws.session import Aws, aws_errors, error_code
from podsteward.model.errors import BadInput, ExternalError
from podsteward.model.text import clip

ANSWER_BYTES = 4096  # CloudFormation refuses more
_ECHOED = ("StackId", "RequestId", "LogicalResourceId")
_RETRIES = urllib3.Retry(total=4, backoff_factor=0.3, status_forcelist=(500, 502, 503, 504))


def answer_request(request: Mapping[str, Any], failure: str | None) -> None:
    answer = {key: request[key] for key in _ECHOED} | {
        "Status": "SUCCESS" if failure is None else "FAILED",
        # A new id would make CloudFormation delete the old resource.
        "PhysicalResourceId": request.get("PhysicalResourceId") or request["LogicalResourceId"],
    }
    limit = ANSWER_BYTES
    while (
        len(body := json.dumps(answer | {"Reason": clip(failure or "", limit)}).encode()) > ANSWER_BYTES and limit > 99
    ):
        limit -= 50
    try:
        # Without a Content-Type, since the URL was signed without one.
        status = urllib3.request("PUT", request["ResponseURL"], body=body, retries=_RETRIES, timeout=5).status
    except urllib3.exceptions.HTTPError as error:
        # The error's text holds the signed URL, which must stay out of the log.
        raise ExternalError(f"could not answer CloudFormation: {type(error).__name__}") from None
    if status >= 300:
        raise ExternalError(f"CloudFormation refused the answer with {status}")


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
