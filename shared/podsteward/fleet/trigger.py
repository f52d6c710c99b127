"""Starts a health cycle now, when waiting for the schedule would cost up to a minute."""

from datetime import timedelta

from podsteward.clients.aws.eventbridge import invoke_later
from podsteward.fleet import schedulers
from podsteward.model.errors import ExternalError
from podsteward.rules.rooms.allocation import drains_buffer
from podsteward.rules.rooms.scheduler import Scheduler
from podsteward.runtime import clock
from podsteward.runtime.bootstrap import Stack
from podsteward.runtime.logging import log
from podsteward.store.debounce import is_first

AT_MOST_EVERY = timedelta(seconds=10)


def trigger_after_edit(stack: Stack, scheduler: str) -> None:
    """Never fails, here or below: the schedule is the fallback."""
    try:
        _wake(stack, scheduler, "edit")
    except ExternalError as fault:
        log.warning("cycle not started", scheduler=scheduler, error=str(fault))


def trigger_if_drained(stack: Stack, scheduler: Scheduler, ready_left: int) -> None:
    try:
        status = schedulers.status(stack, scheduler.name) if scheduler.autoscaling else None
        if drains_buffer(scheduler, status.desired if status else 0, ready_left):
            _wake(stack, scheduler.name, "allocation")
    except ExternalError as fault:
        log.warning("cycle not started", scheduler=scheduler.name, error=str(fault))


def _wake(stack: Stack, scheduler: str, cause: str) -> None:
    if not stack.settings.dry_run and is_first(stack.table, f"{cause}/{scheduler}", clock.now(), AT_MOST_EVERY):
        invoke_later(stack.aws, stack.settings.health_function, {"scheduler": scheduler, "converge": True})
