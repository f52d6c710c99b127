"""How many matches wait for a room, from the allocations that were refused."""

import math
from collections import deque
from collections.abc import Iterable
from datetime import datetime, timedelta

from podsteward.model.meta import Data, Time
from podsteward.rules.rooms.slots import Allocation

WAITS_WITH_KEY = timedelta(minutes=1)  # after its last try
WAITS_WITHOUT_KEY = timedelta(seconds=2)  # the API's Retry-After, since each retry counts as another match
LONGEST_WAIT = timedelta(minutes=2)


class RefusedAllocation(Data, frozen=True):
    at: Time
    idempotency_key: str = ""
    backfill: bool = False


def rooms_awaited(
    refused: Iterable[RefusedAllocation],
    allocations: Iterable[Allocation],
    max_matches: int,
    last_cycle: datetime | None,
    now: datetime,
) -> int:
    """A refusal counts until a cycle has seen it and its time is over, or until an allocation has answered it."""
    by_key, unkeyed = {}, []
    for one in sorted(refused, key=lambda one: one.at):
        is_new = (last_cycle is None or one.at >= last_cycle) and now - one.at <= LONGEST_WAIT
        if one.idempotency_key and (is_new or now - one.at <= WAITS_WITH_KEY):
            by_key[one.idempotency_key] = one
        elif is_new or now - one.at <= WAITS_WITHOUT_KEY:
            unkeyed.append(one)
    others = sorted(one.allocated_at for one in allocations if not by_key.pop(one.idempotency_key, None))
    waiting = deque(sorted([*by_key.values(), *unkeyed], key=lambda one: one.at))
    # Any other allocation after a refusal is taken for its retry. If it was not, the real retry counts again.
    for allocated_at in others:
        if waiting and waiting[0].at < allocated_at:
            waiting.popleft()
    slots = sum(one.backfill for one in waiting)
    return len(waiting) - slots + math.ceil(slots / max_matches)
