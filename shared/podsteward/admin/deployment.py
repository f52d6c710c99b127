"""A deployed stack, as the command line sees it."""

from dataclasses import dataclass
from typing import Any

from podsteward.clients.aws import functions
from podsteward.clients.aws.cloudformation import stack_outputs
from podsteward.clients.aws.dynamodb import Table
from podsteward.clients.aws.session import Aws
from podsteward.model.errors import BadInput


@dataclass(frozen=True)
class Deployment:
    name: str
    aws: Aws
    outputs: dict[str, str]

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
        reply = functions.invoke(self.aws, self.outputs[output], event)
        if errors := reply.get("errors"):
            raise BadInput(*errors)
        return reply


def open_stack(name: str, profile: str | None = None, region: str | None = None) -> Deployment:
    aws = Aws(profile, region)
    if not aws.session.region_name:
        raise BadInput("--region: no AWS region is set; give --region, or set AWS_REGION or AWS_PROFILE")
    outputs = stack_outputs(aws, name)
    if "TableName" not in outputs:
        raise BadInput(f"--stack: {name} is not a podsteward stack, or is still being made; check the name")
    return Deployment(name, aws, outputs)
