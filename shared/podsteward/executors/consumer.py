"""What both executors do with an SQS message: decode it, hold its lease, run it, and decide whether it is retried."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Any
from uuid import uuid4

from aws_lambda_powertools.utilities.batch import SqsFifoPartialProcessor, process_partial_response
from aws_lambda_powertools.utilities.data_classes.sqs_event import SQSRecord

from podsteward.clients.aws.sqs import Queue
from podsteward.executors.batches import AmbiguousWrite
from podsteward.model.errors import BadInput, ExternalError, TransientError
from podsteward.model.operation import Operation, decode_operation
from podsteward.runtime import clock
from podsteward.runtime.logging import log
from podsteward.runtime.metrics import Metrics
from podsteward.store.leases import LeaseRepository

RETRY_SECONDS = 10
LATE_WRITE_SECONDS = 60  # the API server may carry out a request this long after it was sent
LEASE_MARGIN = timedelta(seconds=LATE_WRITE_SECONDS)  # past the function's own timeout


@dataclass(frozen=True)
class Consumer:
    executors: Mapping[type[Operation], Callable[[Any], None]]
    queue: Queue
    leases: LeaseRepository
    metrics: Metrics
    dry_run: bool
    seconds_left: Callable[[], float]
    after_release: Callable[[Operation], None] = lambda operation: None

    def handle(self, event: dict[str, Any]) -> dict[str, Any]:
        """Run each message's operation, and give Lambda a partial batch response."""
        if not isinstance(event, dict) or not event.get("Records"):
            raise BadInput("event: Records: is missing; only SQS invokes this function, so run a cycle instead")

        def handle_record(record: SQSRecord) -> None:
            try:
                self._run(record.body)
            except Exception as error:
                expected = isinstance(error, ExternalError | BadInput)
                log.error("message failed", message_id=record.message_id, error=str(error), exc_info=not expected)
                with suppress(ExternalError):
                    self.queue.retry_soon(record.receipt_handle, _seconds_to_retry(error))
                raise

        processor = SqsFifoPartialProcessor(skip_group_on_error=True)
        processor.raise_on_entire_batch_failure = False  # its constructor has no such switch
        return dict(process_partial_response(event, handle_record, processor))

    def _run(self, body: str) -> None:
        operation = self._decode(body)
        log.append_keys(cycle=operation.cycle, operation=operation.id, slot=operation.lease)
        runner, now = uuid4().hex, clock.now()
        try:
            if not self.leases.renew(
                operation, now, now + timedelta(seconds=self.seconds_left()) + LEASE_MARGIN, runner
            ):
                log.info("operation dropped: it is done, is under way, or has lost its lease")
                return
            self._execute(operation)
            self.leases.release(operation)
            self.after_release(operation)
        except Exception as error:
            wait = LEASE_MARGIN if isinstance(error, AmbiguousWrite) else timedelta()
            with suppress(ExternalError):  # then the lease runs out, and a later cycle plans the work again
                self.leases.hand_over(operation, runner, clock.now() + wait)
            raise

    def _decode(self, body: str) -> Operation:
        try:
            operation = decode_operation(body)
        except (ValueError, TypeError, RecursionError) as error:
            raise BadInput(f"the message is not an operation: {error}") from error
        if type(operation) not in self.executors:
            raise BadInput(f"the message holds {type(operation).__name__}, which belongs on the other queue")
        return operation

    def _execute(self, operation: Operation) -> None:
        try:
            if self.dry_run:
                log.info("operation dropped: the stack is in a dry run")
            else:
                self.executors[type(operation)](operation)
        except TransientError:
            raise
        except (ExternalError, BadInput) as error:  # another delivery would fail in the same way
            log.error("operation failed", error=str(error))
            self.metrics.emit({"FailedOperations": 1})
        else:
            self.metrics.emit({"FailedOperations": 0})


def _seconds_to_retry(error: Exception) -> int:
    if isinstance(error, BadInput):  # a malformed message should reach the dead-letter queue soon
        return 0
    return LATE_WRITE_SECONDS if isinstance(error, AmbiguousWrite) else RETRY_SECONDS
