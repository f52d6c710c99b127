"""What happened to each pod of each operation, kept after the pod is gone."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta

import msgspec

from podsteward.clients.aws.dynamodb import Item, Table, check_format, epoch
from podsteward.model.durations import show_time
from podsteward.model.operation import Operation, Outcome

PARTITION = "history"
FORMAT = 1
KEPT_FOR = timedelta(days=30)
_LAST = "\x7f"  # sorts after every character of a key


class HistoryRepository:
    def __init__(self, table: Table) -> None:
        self._table = table

    def record(self, operation: Operation, outcomes: Sequence[Outcome]) -> None:
        """A later outcome for the same operation and pod replaces the earlier one."""
        self._table.put_all([_item(operation, outcome) for outcome in outcomes])

    def of_operation(self, operation_id: str, created_at: datetime) -> list[Outcome]:
        prefix = _prefix(operation_id, created_at)
        return [_outcome(item) for item in self._table.query(PARTITION, (prefix, prefix + _LAST))]

    def search(self, since: datetime, where: Mapping[str, str]) -> Iterator[Outcome]:
        """Newest first. `where` may name `namespace`, `pod` and `lease`."""
        return map(_outcome, self._table.query(PARTITION, (show_time(since), _LAST), where, newest_first=True))


def _prefix(operation_id: str, created_at: datetime) -> str:
    return f"{show_time(created_at)}#{operation_id}#"


def _item(operation: Operation, outcome: Outcome) -> Item:
    return {
        "pk": PARTITION,
        "sk": f"{_prefix(operation.id, operation.created_at)}{outcome.namespace}/{outcome.name}",
        "formatVersion": FORMAT,
        "namespace": outcome.namespace,
        "pod": outcome.name,
        "slot": outcome.lease,
        "body": msgspec.json.encode(outcome).decode(),
        "expiresAt": epoch(outcome.time + KEPT_FOR),
    }


def _outcome(item: Item) -> Outcome:
    return msgspec.json.decode(check_format(item, FORMAT)["body"], type=Outcome)
