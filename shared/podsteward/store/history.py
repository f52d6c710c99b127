"""What happened to each pod of each operation, kept after the pod is gone."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

import msgspec

from podsteward.clients.aws.dynamodb import Item, Table, check_format, epoch
from podsteward.model.durations import show_time
from podsteward.model.operation import Operation, Outcome, Result
from podsteward.store import keys

FORMAT = 1
KEPT_FOR = timedelta(days=30)


class HistoryRepository:
    def __init__(self, table: Table) -> None:
        self._table = table

    def record(self, operation: Operation, outcomes: Sequence[Outcome]) -> None:
        """A later outcome for the same operation and pod replaces the earlier one."""
        self._table.put_all([_item(operation, outcome) for outcome in outcomes])

    def of_operation(self, operation_id: str, created_at: datetime) -> list[Outcome]:
        prefix = keys.history_entry(created_at, operation_id)
        return [_outcome(item) for item in self._table.query(keys.HISTORY, (prefix, prefix + keys.LAST))]

    def search(self, now: datetime, since: timedelta = KEPT_FOR, **where: str | None) -> Iterator[Outcome]:
        """Newest first. `where` may name `namespace`, `pod` and `slot`."""
        between = show_time(now - min(since, KEPT_FOR)), keys.LAST
        given = {name: value for name, value in where.items() if value}
        return map(_outcome, self._table.query(keys.HISTORY, between, given, newest_first=True))

    def last_removal(self, namespace: str, pod: str, now: datetime) -> Outcome | None:
        outcomes = self.search(now, timedelta(days=1), namespace=namespace, pod=pod)
        return next((outcome for outcome in outcomes if outcome.result is Result.REMOVED), None)


def _item(operation: Operation, outcome: Outcome) -> Item:
    return {
        "pk": keys.HISTORY,
        "sk": keys.history_entry(operation.created_at, operation.id, f"{outcome.namespace}/{outcome.name}"),
        "formatVersion": FORMAT,
        "namespace": outcome.namespace,
        "pod": outcome.name,
        "slot": outcome.lease,
        "body": msgspec.json.encode(outcome).decode(),
        "expiresAt": epoch(outcome.time + KEPT_FOR),
    }


def _outcome(item: Item) -> Outcome:
    return msgspec.json.decode(check_format(item, FORMAT)["body"], type=Outcome)
