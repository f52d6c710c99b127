"""One slot for each policy and scheduler, so that it has at most one operation under way."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from podsteward.clients.aws.dynamodb import Item, Table, check_format, epoch
from podsteward.model.operation import Operation

PARTITION = "slot"
FORMAT = 1
QUEUED_HOLD = timedelta(minutes=3)  # how long a lost message blocks its slot


@dataclass(frozen=True)
class Lease:
    name: str
    generation: int = 0  # counts claims and starts
    operation: str = ""
    held_until: datetime | None = None

    def busy(self, now: datetime) -> bool:
        return self.held_until is not None and epoch(self.held_until) >= epoch(now)


class LeaseRepository:
    def __init__(self, table: Table) -> None:
        self._table = table

    def all(self) -> dict[str, Lease]:
        """Read these before the cluster: a claim then fails if anything was enqueued or begun in between."""
        return {item["sk"]: _lease(item) for item in self._table.query(PARTITION)}

    def acquire(self, seen: Lease, operation: Operation, now: datetime) -> bool:
        item = {
            "pk": PARTITION,
            "sk": seen.name,
            "formatVersion": FORMAT,
            "generation": seen.generation + 1,
            "operationId": operation.id,
            "heldUntil": epoch(now + QUEUED_HOLD),
        }
        unchanged = "generation = :seen AND (attribute_not_exists(heldUntil) OR heldUntil < :now)"
        # Our own id passes too: botocore repeats a write whose reply was lost.
        condition = f"attribute_not_exists(pk) OR ({unchanged}) OR operationId = :own"
        return self._table.put(item, condition, {":seen": seen.generation, ":now": epoch(now), ":own": operation.id})

    def renew(self, operation: Operation, now: datetime, until: datetime, runner: str = "") -> bool:
        """False if the operation has lost its slot, or another delivery of it is at work. Then it must do nothing."""
        values = {":own": operation.id, ":runner": runner, ":now": epoch(now), ":until": epoch(until), ":one": 1}
        alone = "attribute_not_exists(runner) OR runner = :runner OR runsUntil <= :now"
        condition = f"operationId = :own AND heldUntil >= :now AND ({alone})"
        # This write can land after a cycle saw the slot run out. The new generation makes that cycle's claim fail.
        change = "SET heldUntil = :until, startedAt = :now, runner = :runner, runsUntil = :until ADD generation :one"
        return self._table.update(PARTITION, operation.lease, change, condition, values)

    def hand_over(self, operation: Operation, runner: str, start: datetime) -> None:
        """This delivery has failed. The next one may take up the work from `start`."""
        values = {":own": operation.id, ":runner": runner, ":start": epoch(start)}
        condition = "operationId = :own AND runner = :runner"
        self._table.update(PARTITION, operation.lease, "SET runsUntil = :start", condition, values)

    def release(self, operation: Operation, *, only_unstarted: bool = False) -> None:
        condition = "operationId = :own" + (" AND attribute_not_exists(startedAt)" if only_unstarted else "")
        change = "REMOVE operationId, heldUntil, startedAt, runner, runsUntil"
        self._table.update(PARTITION, operation.lease, change, condition, {":own": operation.id})


def _lease(item: Item) -> Lease:
    check_format(item, FORMAT)
    held_until = datetime.fromtimestamp(item["heldUntil"], UTC) if "heldUntil" in item else None
    return Lease(item["sk"], item["generation"], item.get("operationId", ""), held_until)
