"""The cycle cannot patch pods or write PDBs, so it asks the function that can."""

from podsteward.adapters.signals import invoke_later
from podsteward.rooms.scheduler import Scheduler
from podsteward.services.stack import Invocation


def request_upkeep(invocation: Invocation, scheduler: Scheduler, *, deleted: bool = False) -> None:
    """Asked for expired allocations, for unapplied reports, and now and then for the PDB; `deleted` drops the PDB."""
    stack = invocation.stack
    if function := stack.settings.upkeep_function:
        event = {"scheduler": scheduler.name, "namespace": scheduler.namespace, "deleted": deleted}
        invoke_later(stack.aws, function, event)
