"""A cycle's last step: take the slot, then enqueue the operation."""

from contextlib import suppress
from datetime import datetime
from typing import TypedDict
from uuid import uuid4

from podsteward.model.errors import ExternalError
from podsteward.model.operation import AddRooms, Operation
from podsteward.runtime import clock
from podsteward.runtime.bootstrap import Stack
from podsteward.runtime.logging import log
from podsteward.store.leases import Lease


class Header(TypedDict):
    id: str
    cycle: str
    lease: str
    source: str
    created_at: datetime


def header(cycle: str, lease: Lease, source: str) -> Header:
    """The fields that every new operation starts with."""
    return Header(id=uuid4().hex, cycle=cycle, lease=lease.name, source=source, created_at=clock.now())


def dispatch(stack: Stack, seen: Lease, operation: Operation) -> bool:
    """`seen` was read, and free, before the cluster was. False means that another cycle was first: drop the plan."""
    if not stack.leases.acquire(seen, operation, clock.now()):
        log.info("plan dropped: another cycle took the slot", slot=seen.name)
        return False
    try:
        (stack.add_queue if isinstance(operation, AddRooms) else stack.remove_queue).send(operation)
    except ExternalError:
        # The message may have arrived all the same, so free the slot only if no executor has begun.
        with suppress(ExternalError):
            stack.leases.release(operation, only_unstarted=True)
        raise
    log.info("operation enqueued", operation=operation.id, slot=seen.name)
    return True
