"""The room that each idempotency key has claimed, and the allocations that were refused. See `fleet.allocation`."""

from datetime import datetime, timedelta
from itertools import islice
from uuid import uuid4

from podsteward.clients.aws.dynamodb import Table
from podsteward.model.meta import Data
from podsteward.rules.rooms.waiting import LONGEST_WAIT, RefusedAllocation
from podsteward.store import keys
from podsteward.store.records import Records, Stored

KEPT_FOR = timedelta(days=1)
MAX_REFUSALS_READ = 50_000


class Claim(Data, frozen=True):
    """The one room that a key may take, and only while its pod is at this version."""

    room: str
    resource_version: str


class ClaimRepository:
    def __init__(self, table: Table) -> None:
        self._table = table

    def get(self, scheduler: str, key: str) -> Stored[Claim] | None:
        return self._records(scheduler).get(key)

    def swap(self, scheduler: str, key: str, seen: Stored[Claim] | None, claim: Claim, now: datetime) -> bool:
        """False if another request has changed the claim since it was `seen`."""
        return self._records(scheduler).swap(key, seen, claim, now + KEPT_FOR) is not None

    def _records(self, scheduler: str) -> Records[Claim]:
        return Records(self._table, keys.allocations(scheduler), Claim)


class RefusedAllocationRepository:
    """The sort key begins with the time, since DynamoDB may keep an expired item for days."""

    def __init__(self, table: Table) -> None:
        self._table = table

    def add(self, scheduler: str, refused: RefusedAllocation) -> None:
        name = keys.refused_allocation(refused.at, refused.idempotency_key or uuid4().hex)
        self._records(scheduler).put(name, refused, refused.at + 2 * LONGEST_WAIT)

    def recent(self, scheduler: str, since: datetime) -> list[RefusedAllocation]:
        found = self._records(scheduler).from_name(keys.refused_allocation(since), newest_first=True)
        return [one for one in islice(found, MAX_REFUSALS_READ) if one.at >= since]

    def _records(self, scheduler: str) -> Records[RefusedAllocation]:
        return Records(self._table, keys.refused_allocations(scheduler), RefusedAllocation)
