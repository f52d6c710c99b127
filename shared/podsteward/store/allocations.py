"""The room that each idempotency key has claimed. `fleet.allocation` says how a claim is used."""

from datetime import datetime, timedelta

from podsteward.clients.aws.dynamodb import Table
from podsteward.model.meta import Data
from podsteward.store import keys
from podsteward.store.records import Records, Stored

KEPT_FOR = timedelta(days=1)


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
