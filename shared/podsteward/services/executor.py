"""What both executors do with a message: open it, hold its slot, run it, and decide whether SQS tries again."""

from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta
from typing import Any, TypeVar

from aws_lambda_powertools.utilities.batch import SqsFifoPartialProcessor, process_partial_response
from aws_lambda_powertools.utilities.data_classes.sqs_event import SQSRecord

from podsteward.adapters.connection import CONCURRENCY
from podsteward.adapters.queues import Queue
from podsteward.model.errors import BadInput, Fault, PassingFault
from podsteward.model.operation import Operation, decode_operation
from podsteward.services import clock
from podsteward.services.logs import log
from podsteward.services.stack import Invocation

RETRY_SECONDS = 10
HOLD_MARGIN = timedelta(seconds=60)  # past the function's own timeout, since a request in flight can land late
WRAP_UP_SECONDS = 15  # with less time than this, start no more pods; the next cycle plans the rest

Runners = Mapping[type[Any], Callable[[Invocation, Any], None]]
T = TypeVar("T")
U = TypeVar("U")


def execute(invocation: Invocation, event: dict[str, Any], queue: Queue, runners: Runners) -> dict[str, Any]:
    """Run each message's operation with the runner for its type, and give Lambda a partial batch response."""
    if not isinstance(event, dict) or not event.get("Records"):
        raise BadInput("event: Records: is missing; SQS invokes this function, and a cycle is what to run by hand")

    def handle(record: SQSRecord) -> None:
        try:
            _run(invocation, record.body, runners)
        except Exception as error:
            expected = isinstance(error, Fault | BadInput)
            log.error("message failed", message_id=record.message_id, error=str(error), exc_info=not expected)
            with suppress(Fault):  # a malformed message hurries to the dead-letter queue
                queue.retry_soon(record.receipt_handle, 0 if isinstance(error, BadInput) else RETRY_SECONDS)
            raise

    processor = SqsFifoPartialProcessor(skip_group_on_error=True)
    processor.raise_on_entire_batch_failure = False  # its constructor has no such switch
    return dict(process_partial_response(event, handle, processor))


def _run(invocation: Invocation, body: str, runners: Runners) -> None:
    operation = _open(body, runners)
    log.append_keys(cycle=operation.cycle, operation=operation.id, slot=operation.slot)
    slots, now = invocation.stack.slots, clock.now()
    if not slots.extend(operation, now, now + timedelta(seconds=invocation.seconds_left()) + HOLD_MARGIN):
        log.info("operation dropped: it is done, or has lost its slot")
        return
    try:
        if invocation.stack.settings.dry_run:
            log.info("operation dropped: the stack is in a dry run")
        else:
            runners[type(operation)](invocation, operation)
    except PassingFault:
        raise
    except (Fault, BadInput) as error:  # another delivery would only meet the same refusal
        log.error("operation failed", error=str(error))
    slots.release(operation)


def _open(body: str, runners: Runners) -> Operation:
    try:
        operation = decode_operation(body)
    except (ValueError, TypeError) as error:
        raise BadInput(f"the message is not an operation: {error}") from error
    if type(operation) not in runners:
        raise BadInput(f"the message holds {type(operation).__name__}, which belongs on the other queue")
    return operation


def in_parallel(work: Callable[[T], U], items: Iterable[T]) -> tuple[list[U], PassingFault | None]:
    """The results in order, less those that met a passing fault; and one such fault, to raise after recording them."""

    def attempt(item: T) -> U | PassingFault:
        try:
            return work(item)
        except PassingFault as fault:
            return fault

    with ThreadPoolExecutor(CONCURRENCY) as pool:
        results = list(pool.map(attempt, items))
    faults = (result for result in results if isinstance(result, PassingFault))
    return [result for result in results if not isinstance(result, PassingFault)], next(faults, None)
