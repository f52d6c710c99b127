"""A lease allows one unfinished operation. A policy has one; a scheduler has one for its fleet and one for validation.

A cycle acquires the lease before it enqueues. The executor renews it before it does anything, and releases it at the
end. Every step is a conditional write, which gives three guarantees:

- No plan is made from a view that misses an earlier operation. A cycle reads the lease's generation before it reads
  the cluster, and can acquire the lease only at that generation. Acquiring and renewing both raise it.
- A late or repeated message does nothing. Renewing needs the operation's own id on a lease that has not run out, and
  no other delivery at work.
- A lost message or a dead function blocks for a few minutes at most, because the lease runs out.

In the table, the history and the logs, a lease's name is called `slot`.
"""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from podsteward.clients.aws.dynamodb import Item, Table, check_format, epoch
from podsteward.model.operation import Operation, RemovePods
from podsteward.store import keys

FORMAT = 1
QUEUED_DURATION = timedelta(minutes=3)  # how long a lost message keeps the lease


@dataclass(frozen=True)
class Lease:
    name: str
    generation: int = 0  # rises each time the lease is acquired or renewed
    operation: str = ""
    held_until: datetime | None = None
    notifies: str = ""  # the operation's cycle, if it may have something to tell a channel

    def busy(self, now: datetime) -> bool:
        return self.held_until is not None and epoch(self.held_until) >= epoch(now)


class Leases(dict[str, Lease]):
    """By name. A lease that has never been acquired is free."""

    def __missing__(self, name: str) -> Lease:
        return Lease(name)


class LeaseRepository:
    def __init__(self, table: Table) -> None:
        self._table = table

    def all(self) -> Leases:
        """Read these before the cluster: `acquire` then fails if anything was enqueued or begun in between."""
        return Leases((item["sk"], _lease(item)) for item in self._table.query(keys.LEASES))

    def acquire(self, seen: Lease, operation: Operation, now: datetime) -> bool:
        item = {
            "pk": keys.LEASES,
            "sk": seen.name,
            "formatVersion": FORMAT,
            "generation": seen.generation + 1,
            "operationId": operation.id,
            "heldUntil": epoch(now + QUEUED_DURATION),
        } | ({"notifies": operation.cycle} if isinstance(operation, RemovePods) and operation.channels else {})
        unchanged = "generation = :seen AND (attribute_not_exists(heldUntil) OR heldUntil < :now)"
        # Our own id passes too: botocore repeats a write whose reply was lost.
        condition = f"attribute_not_exists(pk) OR ({unchanged}) OR operationId = :own"
        return self._table.put(item, condition, {":seen": seen.generation, ":now": epoch(now), ":own": operation.id})

    def renew(self, operation: Operation, now: datetime, until: datetime, runner: str = "") -> bool:
        """False if the operation has lost its lease, or another delivery of it is at work. Then it must do nothing."""
        values = {":own": operation.id, ":runner": runner, ":now": epoch(now), ":until": epoch(until), ":one": 1}
        alone = "attribute_not_exists(runner) OR runner = :runner OR runsUntil <= :now"
        condition = f"operationId = :own AND heldUntil >= :now AND ({alone})"
        # This write can land after a cycle saw the lease run out. The new generation voids that cycle's plan.
        change = "SET heldUntil = :until, startedAt = :now, runner = :runner, runsUntil = :until ADD generation :one"
        return self._table.update(keys.LEASES, operation.lease, change, condition, values)

    def hand_over(self, operation: Operation, runner: str, start: datetime) -> None:
        """This delivery has failed. The next one may take up the work from `start`."""
        values = {":own": operation.id, ":runner": runner, ":start": epoch(start)}
        condition = "operationId = :own AND runner = :runner"
        self._table.update(keys.LEASES, operation.lease, "SET runsUntil = :start", condition, values)

    def release(self, operation: Operation, *, only_unstarted: bool = False) -> None:
        condition = "operationId = :own" + (" AND attribute_not_exists(startedAt)" if only_unstarted else "")
        change = "REMOVE operationId, heldUntil, startedAt, runner, runsUntil"
        self._table.update(keys.LEASES, operation.lease, change, condition, {":own": operation.id})


def _lease(item: Item) -> Lease:
    check_format(item, FORMAT)
    held_until = datetime.fromtimestamp(item["heldUntil"], UTC) if "heldUntil" in item else None
    return Lease(item["sk"], item["generation"], item.get("operationId", ""), held_until, item.get("notifies", ""))
