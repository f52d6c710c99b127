"""What both executors do with a batch of pods: send the requests side by side, and record each outcome."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from hashlib import sha256
from typing import TypeVar

from podsteward.clients.kube.client import Kubernetes
from podsteward.clients.kube.connection import CONCURRENCY
from podsteward.clients.kube.transport import ObjectExists
from podsteward.model.errors import ExternalError, TransientError
from podsteward.model.kinds import EVENTS
from podsteward.model.meta import OwnerReference
from podsteward.model.operation import Operation, Outcome, Result
from podsteward.model.text import clip
from podsteward.runtime.logging import log
from podsteward.store.history import HistoryRepository

NOTE_BYTES = 1024

T = TypeVar("T")
U = TypeVar("U")


class AmbiguousWrite(TransientError):
    """A write to Kubernetes got no answer. The lease is kept for as long as the API server may still apply it."""


@contextmanager
def writing() -> Iterator[None]:
    """Put this around a request that changes a pod."""
    try:
        yield
    except TransientError as error:
        raise AmbiguousWrite(str(error)) from error


def in_parallel(work: Callable[[T], U], items: Iterable[T]) -> tuple[list[U], TransientError | None]:
    """The results that were obtained, in order, and one transient error to raise once they are recorded."""

    def attempt(item: T) -> U | TransientError:
        try:
            return work(item)
        except TransientError as error:
            return error

    with ThreadPoolExecutor(CONCURRENCY) as pool:
        results = list(pool.map(attempt, items))
    errors = (result for result in results if isinstance(result, TransientError))
    worst = max(errors, key=lambda error: isinstance(error, AmbiguousWrite), default=None)
    return [result for result in results if not isinstance(result, TransientError)], worst


@dataclass(frozen=True)
class OutcomeRecorder:
    history: HistoryRepository
    kubernetes: Kubernetes
    stack: str

    def earlier(self, operation: Operation) -> list[Outcome]:
        """What earlier deliveries of the operation recorded."""
        return self.history.of_operation(operation.id, operation.created_at)

    def record(self, operation: Operation, outcomes: Sequence[Outcome], intents: Sequence[Outcome] = ()) -> None:
        """Record `intents` before their requests are sent, so that a function that dies leaves no change unrecorded."""
        self.history.record(operation, [*outcomes, *intents])
        for outcome in outcomes:
            reasons = [reason.message for reason in outcome.reasons]
            fields = {"pod": outcome.name, "namespace": outcome.namespace, "detail": outcome.detail, "reasons": reasons}
            log.info("pod outcome", extra={"result": outcome.result, **fields})

    def finish_batch(self, save: Callable[[], None], events: Iterable[Outcome], error: TransientError | None) -> None:
        """Run `save` while the Events are created. Then raise `error`, even if either of those has failed."""
        try:
            with ThreadPoolExecutor(1) as pool:
                saved = pool.submit(save)
                in_parallel(self.create_event, events)
                saved.result()
        finally:
            if error:
                raise error

    def create_event(self, outcome: Outcome, workload: OwnerReference | None = None) -> None:
        """As `write_event`, but a failure is only logged, since the history is the record."""
        try:
            self.write_event(outcome, workload)
        except ExternalError as error:
            log.warning("no Event was left", pod=outcome.name, namespace=outcome.namespace, error=str(error))

    def write_event(self, outcome: Outcome, workload: OwnerReference | None = None) -> None:
        """Tell the pod's owners what was done, and why, on the pod or else on its workload."""
        detail = outcome.detail.removesuffix(".")
        why = "; ".join(filter(None, [detail, *(reason.message for reason in outcome.reasons)]))
        pod = {
            "apiVersion": "v1",
            "kind": "Pod",
            "namespace": outcome.namespace,
            "name": outcome.name,
            "uid": outcome.uid,
        }
        # A second delivery makes the same name, and so no second Event.
        identity = f"{outcome.operation}/{outcome.name}/{outcome.result}{'/workload' if workload else ''}"
        event = {
            "metadata": {"name": f"{outcome.name[:200].rstrip('.-')}.{sha256(identity.encode()).hexdigest()[:16]}"},
            "eventTime": outcome.time.strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
            "type": "Warning" if outcome.result in (Result.NOTICE, Result.REFUSED, Result.FINALIZER) else "Normal",
            "reason": f"Podsteward{outcome.result.title()}",
            "action": outcome.result.title(),
            "note": clip(f"{outcome.lease}, cycle {outcome.cycle}: {why}", NOTE_BYTES),
            "reportingController": "podsteward.io/executor",
            "reportingInstance": self.stack[:128],
            "regarding": pod,
        }
        if workload:
            about = {
                "apiVersion": workload.api_version,
                "kind": workload.kind,
                "name": workload.name,
                "uid": workload.uid,
            }
            note = clip(f"pod {outcome.name}, {event['note']}", NOTE_BYTES)
            event |= {"regarding": pod | about, "related": pod, "note": note}
        with suppress(ObjectExists):
            self.kubernetes.create(EVENTS, outcome.namespace, event)
