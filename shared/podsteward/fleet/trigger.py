"""Starts a health cycle now, when waiting for the schedule would cost up to a minute."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

from podsteward.clients.aws.functions import AsyncFunction
from podsteward.model.errors import ExternalError
from podsteward.rules.rooms.allocation import drains_buffer
from podsteward.rules.rooms.scheduler import Scheduler
from podsteward.rules.rooms.versions import SchedulerRecord
from podsteward.runtime import clock
from podsteward.runtime.logging import log
from podsteward.store.control import DebounceRepository
from podsteward.store.fleets import FleetRepository

AT_MOST_EVERY = timedelta(seconds=10)


@dataclass(frozen=True)
class HealthTrigger:
    health_controller: AsyncFunction
    debounce: DebounceRepository
    fleets: FleetRepository
    dry_run: bool

    def after_edit(self, scheduler: str) -> None:
        with _errors_logged(scheduler):
            self._invoke(scheduler, "edit")

    def after_allocation(self, record: SchedulerRecord, scheduler: Scheduler, ready_left: int) -> None:
        with _errors_logged(scheduler.name):
            status = self.fleets.status(record) if scheduler.autoscaling else None
            if drains_buffer(scheduler, status.desired if status else 0, ready_left):
                self._invoke(scheduler.name, "allocation")

    def _invoke(self, scheduler: str, cause: str) -> None:
        if not self.dry_run and self.debounce.is_first(cause, scheduler, clock.now(), AT_MOST_EVERY):
            self.health_controller.invoke({"scheduler": scheduler, "converge": True})


@contextmanager
def _errors_logged(scheduler: str) -> Iterator[None]:
    """A failed trigger must not fail the request, since the schedule starts a cycle anyway."""
    try:
        yield
    except ExternalError as error:
        log.warning("cycle not started", scheduler=scheduler, error=str(error))
