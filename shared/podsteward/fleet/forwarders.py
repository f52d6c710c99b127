"""Leaving calls for a scheduler's forwarders, and starting the function that sends them."""

from collections.abc import Sequence
from dataclasses import dataclass

from podsteward.clients.aws.dynamodb import Table
from podsteward.clients.aws.functions import LambdaFunction
from podsteward.model.errors import ExternalError
from podsteward.rules.rooms.forwarding import Call
from podsteward.rules.rooms.scheduler import Scheduler
from podsteward.runtime import clock
from podsteward.runtime.logging import log
from podsteward.store.forwarders import ForwarderRepository, WaitingCall


@dataclass(frozen=True)
class Forwarders:
    table: Table
    function: LambdaFunction  # it has no name on a stack without Forwarders=true

    @property
    def deployed(self) -> bool:
        return bool(self.function.name)

    def serves(self, scheduler: Scheduler) -> bool:
        return self.deployed and bool(scheduler.forwarders)

    def hand_over(self, scheduler: Scheduler, calls: Sequence[tuple[int, Call]]) -> None:
        """Each call comes with its event's number."""
        now = clock.now()
        waiting = [WaitingCall(call, sequence, now) for sequence, call in calls]
        for forwarder in scheduler.forwarders if self.deployed else ():
            ForwarderRepository(self.table, scheduler.name, forwarder.name).add(waiting, now)
        self.start(scheduler)

    def start(self, scheduler: Scheduler, *, resync: bool = False) -> None:
        """A failure is only logged, since the next health cycle starts it again."""
        try:
            if self.serves(scheduler):
                self.function.invoke_async({"scheduler": scheduler.name, "resync": resync})
        except ExternalError as error:
            log.warning("forwarder not started", scheduler=scheduler.name, error=str(error))
