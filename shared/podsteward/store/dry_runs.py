"""What policies in a dry run would have done. It has partitions of its own, so it is never read as history.

A dry run removes nothing, so it flags the same pods in every cycle. An index for each policy and day says which are
recorded already, and bounds their number. These are stored formats: add only fields that have defaults.
"""

from collections.abc import Iterable, Iterator, Sequence
from datetime import date, datetime, timedelta
from hashlib import sha256

from podsteward.clients.aws.dynamodb import Table
from podsteward.model.meta import Data, Time
from podsteward.model.operation import Reason
from podsteward.store import keys
from podsteward.store.history import KEPT_FOR
from podsteward.store.records import Records, Stored

PODS_IN_AN_ITEM = 100


class FlaggedPod(Data, frozen=True, kw_only=True):
    namespace: str
    name: str
    uid: str
    owner: str = ""
    reasons: tuple[Reason, ...] = ()
    held_by: tuple[str, ...] = ()  # the codes of the guards; with none, it would have been removed


class FlaggedPods(Data, frozen=True, kw_only=True):
    time: Time
    policy: str
    revision: int = 0
    pods: tuple[FlaggedPod, ...]


class DayIndex(Data, frozen=True, kw_only=True):
    policy: str
    recorded: dict[str, tuple[str, ...]] = {}  # by verdict, a short hash of each pod
    omitted: int = 0  # the most pods that one cycle had no room for


class DryRunRepository:
    def __init__(self, table: Table) -> None:
        self._pods = Records(table, keys.DRY_RUNS, FlaggedPods)
        self._indexes = Records(table, keys.DRY_RUN_INDEXES, DayIndex)

    def indexes(self, policies: Iterable[str], day: date) -> dict[str, Stored[DayIndex]]:
        found = self._indexes.get_all(keys.dry_run_entry(day, policy) for policy in policies).values()
        return {stored.value.policy: stored for stored in found}

    def add(
        self, seen: Stored[DayIndex] | None, index: DayIndex, revision: int, pods: Sequence[FlaggedPod], now: datetime
    ) -> None:
        """The index is written last. If that is lost, the next cycle writes the same pods under the same keys."""
        items, expires = {}, now + KEPT_FOR + timedelta(days=1)
        for start in range(0, len(pods), PODS_IN_AN_ITEM):
            some = tuple(pods[start : start + PODS_IN_AN_ITEM])
            part = sha256(repr([revision, *((pod.uid, pod.held_by) for pod in some)]).encode()).hexdigest()[:16]
            entry = FlaggedPods(time=now, policy=index.policy, revision=revision, pods=some)
            items[keys.dry_run_entry(now.date(), index.policy, part)] = entry
        self._pods.put_all(items, expires)
        self._indexes.swap(keys.dry_run_entry(now.date(), index.policy), seen, index, expires)

    def since(self, day: date) -> tuple[Iterator[FlaggedPods], Iterator[DayIndex]]:
        first = keys.dry_run_entry(day)
        return self._pods.from_name(first), self._indexes.from_name(first)
