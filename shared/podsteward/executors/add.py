"""The add executor's work: make an operation's rooms, once however often it is delivered."""

from collections.abc import Sequence

from podsteward.clients.kube.client import create_strictly
from podsteward.clients.kube.transport import ApiStatusError
from podsteward.executors.consumer import WRAP_UP_SECONDS, finish_batch, in_parallel, writing
from podsteward.fleet.operations import note_finished, note_started
from podsteward.fleet.schedulers import load_stored
from podsteward.fleet.tokens import room_environment
from podsteward.model.errors import TransientError
from podsteward.model.kinds import PODS
from podsteward.model.operation import MAX_ADDS, AddRooms, Outcome, Reason, Result, Target
from podsteward.model.text import clip, printable
from podsteward.rules.rooms.manifests import room_manifest, room_name
from podsteward.rules.rooms.scheduler import Scheduler
from podsteward.rules.rooms.state import Refusals
from podsteward.runtime import clock
from podsteward.runtime.bootstrap import Invocation
from podsteward.runtime.logging import log
from podsteward.store.schedulers import STATE_KEPT_FOR, SchedulerRepository

BATCH_SIZE = 100
CAUSE_BYTES = 400


def add_rooms(invocation: Invocation, operation: AddRooms) -> None:
    stack, store = invocation.stack, SchedulerRepository(invocation.stack.table)
    if not note_started(stack, operation):
        return
    if not (scheduler := _still_wanted(store, operation)):
        log.info("operation dropped: its version is no longer wanted", version=operation.version)
        note_finished(stack, operation, [], f"no room was made: {operation.version} is no longer wanted")
        return
    outcomes = _Addition(invocation, operation, scheduler).run()
    refusal = next((outcome.detail for outcome in outcomes if outcome.result is Result.REFUSED), None)
    _note_refusal(store, operation, scheduler, refusal)
    note_finished(stack, operation, outcomes)


def _still_wanted(store: SchedulerRepository, operation: AddRooms) -> Scheduler | None:
    stored = store.records.get(operation.source)
    if not stored or stored.value.deletion:
        return None
    record, candidate = stored.value, stored.value.candidate
    if operation.validation:
        tried = candidate if candidate and candidate.key == operation.trial else None
        return load_stored(record.name, store.document(record.name, tried)) if tried else None
    scheduler = load_stored(record.name, record.document)
    return None if scheduler.is_old(operation.version) else scheduler


def _note_refusal(store: SchedulerRepository, operation: AddRooms, scheduler: Scheduler, cause: str | None) -> None:
    seen, now = store.refusals.get(operation.lease), clock.now()
    before, subject = seen.value if seen else Refusals(), operation.trial or scheduler.version
    if cause is None:
        after = Refusals()
    elif before.operation == operation.id:
        after = before
    else:
        times = before.times + 1 if before.subject == subject else 1
        after = Refusals(subject, times, now, clip(printable(cause), CAUSE_BYTES), operation.id)
    if after != before:  # the slot makes this executor the only writer
        store.refusals.put(operation.lease, after, now + STATE_KEPT_FOR)


class _Addition:
    def __init__(self, invocation: Invocation, operation: AddRooms, scheduler: Scheduler) -> None:
        self._invocation = invocation
        self._kubernetes = invocation.kubernetes
        self._history = invocation.stack.history
        self._operation = operation
        self._scheduler = scheduler
        self._outcomes = {one.name: one for one in self._history.of_operation(operation.id, operation.created_at)}

    def run(self) -> list[Outcome]:
        """Stops at a refusal, which the other rooms would meet too, or short of time. The next cycle plans the rest."""
        operation = self._operation
        names = [room_name(operation.source, operation.id, index) for index in range(min(operation.amount, MAX_ADDS))]
        waiting = [name for name in names if name not in self._outcomes or self._has(name, Result.UNCONFIRMED)]
        size = 1  # one room first, so that a pod that can never be admitted is refused once
        while waiting and self._invocation.seconds_left() >= WRAP_UP_SECONDS:
            batch, waiting, size = waiting[:size], waiting[size:], BATCH_SIZE
            self._make(batch)
            if any(self._has(name, Result.REFUSED) for name in batch):
                break
        return list(self._outcomes.values())

    def _has(self, name: str, result: Result) -> bool:
        return self._outcomes[name].result is result

    def _make(self, names: Sequence[str]) -> None:
        # Written first, so that a function that dies mid-request leaves no room unrecorded.
        intents = [self._outcome(name, Result.UNCONFIRMED, "a request may have been sent") for name in names]
        self._history.record(self._operation, intents)
        outcomes, fault = in_parallel(self._create, names)
        refused = [outcome for outcome in outcomes if outcome.result is Result.REFUSED]
        made = [outcome for outcome in outcomes if outcome.result is Result.CREATED]
        finish_batch(self._invocation, lambda: self._record(outcomes), made + refused[:1], fault)

    def _record(self, outcomes: Sequence[Outcome]) -> None:
        self._history.record(self._operation, outcomes)
        for outcome in outcomes:
            self._outcomes[outcome.name] = outcome
            fields = {"pod": outcome.name, "namespace": outcome.namespace, "detail": outcome.detail}
            log.info("pod outcome", extra={"result": outcome.result, **fields})

    def _create(self, name: str) -> Outcome:
        invocation, scheduler = self._invocation, self._scheduler
        environment = room_environment(invocation, scheduler, name)
        manifest = room_manifest(scheduler, name, invocation.stack.settings.name, environment, self._operation.trial)
        try:
            with writing():
                pod = create_strictly(self._kubernetes, scheduler.namespace, manifest)
        except ApiStatusError as refusal:
            # A full quota refuses before the name is looked at, even when an earlier delivery made this very pod.
            may_exist = refusal.status == 409 or name in self._outcomes
            try:
                found = self._kubernetes.get(PODS, name, scheduler.namespace) if may_exist else None
            except ApiStatusError as unreadable:
                return self._outcome(
                    name, Result.UNCONFIRMED, f"it may exist, and cannot be read: {unreadable.message}"
                )
            if found is None and refusal.status == 409:
                raise TransientError(str(refusal)) from refusal  # parallel creates can collide on a quota's counter
            if found is None:
                return self._outcome(name, Result.REFUSED, _without(environment, refusal.message))
            pod = found
        return self._outcome(name, Result.CREATED, f"a room of {scheduler.version}", pod.uid)

    def _outcome(self, name: str, result: Result, detail: str, uid: str = "") -> Outcome:
        why = Reason("validation" if self._operation.validation else "rooms-missing", self._operation.reason)
        room = Target(self._scheduler.namespace, name, uid, (why,))
        return Outcome.of(self._operation, room, result, detail, clock.now())


def _without(environment: dict[str, str], message: str) -> str:
    """An admission webhook may quote the pod, and with it the room's token."""
    for name, value in sorted(environment.items(), key=lambda item: -len(item[1])):
        message = message.replace(value, f"${name}") if value else message
    return message
