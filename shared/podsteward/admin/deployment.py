"""A deployed stack, as the command line sees it."""

import re
from typing import Any

from podsteward.clients.aws.cloudformation import stack_outputs
from podsteward.clients.aws.dynamodb import Table
from podsteward.clients.aws.functions import LambdaFunction
from podsteward.clients.aws.session import Aws
from podsteward.model.errors import BadInput

UNNAMED_VERSION = "0.1.0"  # its stacks have no output Version


class Deployment:
    """AWS is first asked when something of the stack is needed, so that a command can check its own input before."""

    def __init__(self, name: str, profile: str | None = None, region: str | None = None) -> None:
        self.name = name
        self.profile, self.region = profile, region
        # In Python 3.11, all instances share the lock of a cached_property, so one slow stack would hold up the others.
        self._aws: Aws | None = None
        self._outputs: dict[str, str] = {}

    def __str__(self) -> str:
        """As `--stack` takes it."""
        return self.name + "".join(f",{key}={value}" for key in ("region", "profile") if (value := getattr(self, key)))

    @property
    def aws(self) -> Aws:
        self._aws = self._aws or Aws(self.profile, self.region)
        if not self._aws.session.region_name:
            raise BadInput("--region: no AWS region is set; give --region, or set AWS_REGION or AWS_PROFILE")
        return self._aws

    @property
    def outputs(self) -> dict[str, str]:
        self._outputs = self._outputs or stack_outputs(self.aws, self.name)
        if "TableName" not in self._outputs:
            raise BadInput(f"--stack: {self.name} is not a podsteward stack, or is still being made; check the name")
        return self._outputs

    @property
    def table(self) -> Table:
        return Table(self.aws, self.outputs["TableName"])

    @property
    def dry_run(self) -> bool:
        return self.outputs.get("DryRun", "true").lower() != "false"

    @property
    def forwarding(self) -> bool:
        return "ForwarderFunction" in self.outputs

    @property
    def version(self) -> str:
        return self.outputs.get("Version", UNNAMED_VERSION)

    def is_older_than(self, version: str) -> bool:
        own, other = ([int(number) for number in re.findall("[0-9]+", text)[:3]] for text in (self.version, version))
        return own < other

    def require_version(self, version: str, what: str, otherwise: str) -> None:
        """An older stack would pass over what it does not know, in silence."""
        if self.is_older_than(version):
            needs = f"{what} needs podsteward {version}, and the stack {self.name} runs {self.version}"
            raise BadInput(f"{needs}; upgrade it with `sam deploy`, or {otherwise}")

    def invoke(self, output: str, event: dict[str, Any]) -> dict[str, Any]:
        """Invoke the function that this output names. An event that it refuses raises BadInput."""
        if output not in self.outputs:
            raise BadInput(f"the stack {self.name} has no {output}; deploy it with Rooms=true")
        reply = LambdaFunction(self.aws, self.outputs[output]).invoke(event)
        if errors := reply.get("errors"):
            raise BadInput(*errors)
        return reply
