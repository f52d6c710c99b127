"""The cycle cannot patch pods or write PDBs, so it asks the function that can."""

import json

from podsteward.adapters.aws import aws_errors
from podsteward.rooms.scheduler import Scheduler
from podsteward.services.stack import Invocation


def request_upkeep(invocation: Invocation, scheduler: Scheduler, *, deleted: bool = False) -> None:
    """Asked for expired allocations, for unapplied reports, and now and then for the PDB; `deleted` drops the PDB."""
    if function := invocation.environment.get("UPKEEP_FUNCTION"):
        event = {"scheduler": scheduler.name, "namespace": scheduler.namespace, "deleted": deleted}
        with aws_errors("ask for upkeep"):
            client = invocation.stack.aws.client("lambda")
            client.invoke(FunctionName=function, InvocationType="Event", Payload=json.dumps(event))
