"""What both executors do with a message: open it, hold its slot, run it, and decide whether SQS tries again."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import timedelta
from hashlib import sha256
from typing import Any, TypeVar
from uuid import uuid4

from aws_lambda_powertools.utilities.batch import SqsFifoPartialProcessor, process_partial_response
from aws_lambda_powertools.utilities.data_classes.sqs_event import SQSRecord

from podsteward.clients.aws.sqs import Queue
from podsteward.clients.kube.connection import CONCURRENCY
from podsteward.clients.kube.transport import ApiStatusError
from podsteward.model.errors import BadInput, ExternalError, TransientError
from podsteward.model.kinds import EVENTS
from podsteward.model.operation import Operation, Outcome, Result, decode_operation
from podsteward.model.text import clip
from podsteward.runtime import clock
from podsteward.runtime.bootstrap import Invocation
from podsteward.runtime.logging import log
from podsteward.runtime.metrics import emit

RETRY_SECONDS = 10
LANDING_SECONDS = 60  # the API server may carry out a request this long after it was sent
HOLD_MARGIN = timedelta(seconds=LANDING_SECONDS)  # past the function's own timeout
WRAP_UP_SECONDS = 15  # with less time than this, start no more pods; the next cycle plans the rest

Runners = Mapping[type[Any], Callable[[Invocation, Any], None]]
T = TypeVar("T")
U = TypeVar("U")
NOTE_BYTES = 1024


class AmbiguousWrite(TransientError):
    """A write to Kubernetes got no answer, and may still take effect. Until it no longer can, the slot stays held."""


def execute(invocation: Invocation, event: dict[str, Any], queue: Queue, runners: Runners) -> dict[str, Any]:
    """Run each message's operation with the runner for its type, and give Lambda a partial batch response."""
    if not isinstance(event, dict) or not event.get("Records"):
        raise BadInput("event: Records: is missing; SQS invokes this function, and a cycle is what to run by hand")

    def handle(record: SQSRecord) -> None:
        try:
            _run(invocation, record.body, runners)
        except Exception as error:
            expected = isinstance(error, ExternalError | BadInput)
            log.error("message failed", message_id=record.message_id, error=str(error), exc_info=not expected)
            with suppress(ExternalError):
                queue.retry_soon(record.receipt_handle, _seconds_to_retry(error))
            raise

    processor = SqsFifoPartialProcessor(skip_group_on_error=True)
    processor.raise_on_entire_batch_failure = False  # its constructor has no such switch
    return dict(process_partial_response(event, handle, processor))


def _seconds_to_retry(error: Exception) -> int:
    if isinstance(error, BadInput):  # a malformed message hurries to the dead-letter queue
        return 0
    return LANDING_SECONDS if isinstance(error, AmbiguousWrite) else RETRY_SECONDS


def _run(invocation: Invocation, body: str, runners: Runners) -> None:
    operation = _open(body, runners)
    log.append_keys(cycle=operation.cycle, operation=operation.id, slot=operation.lease)
    leases, runner, now = invocation.stack.leases, uuid4().hex, clock.now()
    try:
        if not leases.renew(operation, now, now + timedelta(seconds=invocation.seconds_left()) + HOLD_MARGIN, runner):
            log.info("operation dropped: it is done, is under way, or has lost its slot")
            return
        _carry_out(invocation, operation, runners)
        leases.release(operation)
    except Exception as error:
        wait = HOLD_MARGIN if isinstance(error, AmbiguousWrite) else timedelta()
        with suppress(ExternalError):  # then the slot runs out, and a later cycle plans the work again
            leases.hand_over(operation, runner, clock.now() + wait)
        raise


def _carry_out(invocation: Invocation, operation: Operation, runners: Runners) -> None:
    try:
        if invocation.stack.settings.dry_run:
            log.info("operation dropped: the stack is in a dry run")
        else:
            runners[type(operation)](invocation, operation)
    except TransientError:
        raise
    except (ExternalError, BadInput) as error:  # another delivery would only meet the same refusal
        log.error("operation failed", error=str(error))
        emit(invocation.stack, {"FailedOperations": 1})
    else:
        emit(invocation.stack, {"FailedOperations": 0})


def _open(body: str, runners: Runners) -> Operation:
    try:
        operation = decode_operation(body)
    except (ValueError, TypeError, RecursionError) as error:
        raise BadInput(f"the message is not an operation: {error}") from error
    if type(operation) not in runners:
        raise BadInput(f"the message holds {type(operation).__name__}, which belongs on the other queue")
    return operation


def in_parallel(work: Callable[[T], U], items: Iterable[T]) -> tuple[list[U], TransientError | None]:
    """The results in order, less those that met a passing fault; and one such fault, to raise after recording them."""

    def attempt(item: T) -> U | TransientError:
        try:
            return work(item)
        except TransientError as fault:
            return fault

    with ThreadPoolExecutor(CONCURRENCY) as pool:
        results = list(pool.map(attempt, items))
    faults = (result for result in results if isinstance(result, TransientError))
    worst = max(faults, key=lambda fault: isinstance(fault, AmbiguousWrite), default=None)
    return [result for result in results if not isinstance(result, TransientError)], worst


@contextmanager
def writing() -> Iterator[None]:
    """Around a request that changes a pod."""
    try:
        yield
    except TransientError as fault:
        raise AmbiguousWrite(str(fault)) from fault


def finish_batch(
    invocation: Invocation, record: Callable[[], None], announced: Iterable[Outcome], fault: TransientError | None
) -> None:
    """Record a batch's writes while its Events are left. No failure in either may hide the fault that a write met."""
    try:
        with ThreadPoolExecutor(1) as pool:
            recorded = pool.submit(record)
            in_parallel(lambda outcome: record_event(invocation, outcome), announced)
            recorded.result()
    finally:
        if fault:
            raise fault


def record_event(invocation: Invocation, outcome: Outcome) -> None:
    """Never fails: the history is the record, and an Event is a courtesy."""
    why = "; ".join(filter(None, [outcome.detail, *(reason.message for reason in outcome.reasons)]))
    # The same name on a second delivery keeps it to one Event.
    suffix = sha256(f"{outcome.operation}/{outcome.name}/{outcome.result}".encode()).hexdigest()[:16]
    event = {
        "metadata": {"name": f"{outcome.name[:200].rstrip('.-')}.{suffix}"},
        "eventTime": outcome.time.strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
        "type": "Warning" if outcome.result in (Result.REFUSED, Result.FINALIZER) else "Normal",
        "reason": f"Podsteward{outcome.result.title()}",
        "action": outcome.result.title(),
        "note": clip(f"{outcome.lease}, cycle {outcome.cycle}: {why}", NOTE_BYTES),
        "reportingController": "podsteward.io/executor",
        "reportingInstance": invocation.stack.settings.name[:128],
        "regarding": {
            "apiVersion": "v1",
            "kind": "Pod",
            "namespace": outcome.namespace,
            "name": outcome.name,
            "uid": outcome.uid,
        },
    }
    try:
        invocation.kubernetes.create(EVENTS, outcome.namespace, event)
    except ExternalError as fault:
        if not (isinstance(fault, ApiStatusError) and fault.status == 409):
            log.warning("no Event was left", pod=outcome.name, namespace=outcome.namespace, error=str(fault))
