"""A deployed stack, as the command line sees it."""

from functools import cached_property
from typing import Any

from podsteward.clients.aws.cloudformation import stack_outputs
from podsteward.clients.aws.dynamodb import Table
from podsteward.clients.aws.functions import LambdaFunction
from podsteward.clients.aws.session import Aws
from podsteward.model.errors import BadInput


class Deployment:
    """AWS is first asked when something of the stack is needed, so that a command can check its own input before."""

    def __init__(self, name: str, profile: str | None = None, region: str | None = None) -> None:
        self.name = name
        self._profile, self._region = profile, region

    @cached_property
    def aws(self) -> Aws:
        aws = Aws(self._profile, self._region)
        if not aws.session.region_name:
            raise BadInput("--region: no AWS region is set; give --region, or set AWS_REGION or AWS_PROFILE")
        return aws

    @cached_property
    def outputs(self) -> dict[str, str]:
        outputs = stack_outputs(self.aws, self.name)
        if "TableName" not in outputs:
            raise BadInput(f"--stack: {self.name} is not a podsteward stack, or is still being made; check the name")
        return outputs

    @property
    def table(self) -> Table:
        return Table(self.aws, self.outputs["TableName"])

    @property
    def dry_run(self) -> bool:
        return self.outputs.get("DryRun", "true").lower() != "false"

    def invoke(self, output: str, event: dict[str, Any]) -> dict[str, Any]:
        """Invoke the function that this output names. An event that it refuses raises BadInput."""
        if output not in self.outputs:
            raise BadInput(f"the stack {self.name} has no {output}; deploy it with Rooms=true")
        reply = LambdaFunction(self.aws, self.outputs[output]).invoke(event)
        if errors := reply.get("errors"):
            raise BadInput(*errors)
        return reply
