"""Starts a health cycle now, when waiting for the schedule would cost up to a minute."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta

from podsteward.clients.aws.functions import LambdaFunction
from podsteward.model.errors import ExternalError
from podsteward.runtime import clock
from podsteward.runtime.logging import log
from podsteward.store.control import DebounceRepository

DEBOUNCE = timedelta(seconds=10)


@dataclass(frozen=True)
class HealthTrigger:
    health_controller: LambdaFunction
    debounce: DebounceRepository
    dry_run: bool

    def after_edit(self, scheduler: str) -> None:
        self._invoke(scheduler, "edit")

    def after_allocation(self, scheduler: str, is_buffer_drained: Callable[[], bool]) -> None:
        self._invoke(scheduler, "allocation", is_buffer_drained)

    def after_refusal(self, scheduler: str) -> None:
        """It has a period of its own, since the allocations just before it may have used up theirs."""
        self._invoke(scheduler, "refusal")

    def _invoke(self, scheduler: str, cause: str, is_needed: Callable[[], bool] = lambda: True) -> None:
        try:
            if not self.dry_run and is_needed() and self.debounce.is_first(cause, scheduler, clock.now(), DEBOUNCE):
                self.health_controller.invoke_async({"scheduler": scheduler, "converge": True})
        except ExternalError as error:  # the request must not fail, since the schedule starts a cycle anyway
            log.warning("cycle not started", scheduler=scheduler, error=str(error))
