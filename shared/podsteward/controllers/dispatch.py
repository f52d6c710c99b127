"""A cycle's last step: acquire the lease, then enqueue the operation."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import TypedDict
from uuid import uuid4

from podsteward.clients.aws.sqs import Queue
from podsteward.model.errors import ExternalError
from podsteward.model.operation import Operation
from podsteward.runtime import clock
from podsteward.runtime.logging import log
from podsteward.store.leases import Lease, LeaseRepository


class Header(TypedDict):
    id: str
    cycle: str
    lease: str
    source: str
    created_at: datetime


def header(cycle: str, lease: Lease, source: str, now: datetime) -> Header:
    """The fields that every new operation starts with."""
    return Header(id=uuid4().hex, cycle=cycle, lease=lease.name, source=source, created_at=now)


@dataclass(frozen=True)
class Dispatcher:
    leases: LeaseRepository
    queues: Mapping[type[Operation], Queue]

    def dispatch(self, seen: Lease, operation: Operation) -> bool:
        if acquired := self.acquire(seen, operation):
            self.enqueue(operation)
        return acquired

    def acquire(self, seen: Lease, operation: Operation) -> bool:
        """`seen` was read, and was free, before the cluster was read. False means that another cycle was first."""
        if not (acquired := self.leases.acquire(seen, operation, clock.now())):
            log.info("plan dropped: another cycle took the lease", slot=seen.name)
        return acquired

    def enqueue(self, operation: Operation) -> None:
        try:
            self.queues[type(operation)].send(operation)
        except ExternalError:
            # The message may have arrived despite the error, so release the lease only if no executor has begun.
            with suppress(ExternalError):
                self.leases.release(operation, only_unstarted=True)
            raise
        log.info("operation enqueued", operation=operation.id, slot=operation.lease)
