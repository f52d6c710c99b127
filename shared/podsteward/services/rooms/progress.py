"""Following a rollout from outside the cluster."""

from podsteward.rooms.progress import Progress, progress_of
from podsteward.services.rooms import schedulers
from podsteward.services.stack import Stack


def rollout_progress(stack: Stack, name: str) -> tuple[Progress, tuple[str, ...]]:
    """With the trouble that the last cycle saw."""
    stored = schedulers.read_ledger(stack, name, even_deleted=True)
    status = schedulers.status(stack, name)
    progress = progress_of(stored.value, status, stored.stamp)
    return progress, tuple(line for line in (status.trouble if status else ()) if line != progress.message)
