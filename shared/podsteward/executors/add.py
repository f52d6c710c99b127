"""The add executor: create an operation's rooms, once however often it is delivered."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from podsteward.clients.deadline import WRAP_UP_SECONDS
from podsteward.clients.kube.client import Kubernetes
from podsteward.clients.kube.transport import ApiStatusError
from podsteward.executors.batches import OutcomeRecorder, in_parallel, writing
from podsteward.fleet.tokens import TokenIssuer
from podsteward.model.errors import ExternalError, TransientError
from podsteward.model.kinds import PODS
from podsteward.model.operation import MAX_ADDS_FOR_WAITING, AddRooms, Outcome, Reason, Result, Target
from podsteward.model.text import clip, printable
from podsteward.rules.rooms.manifests import room_manifest, room_name
from podsteward.rules.rooms.scheduler import Scheduler, major
from podsteward.rules.rooms.state import Refusals
from podsteward.rules.rooms.versions import SchedulerRecord
from podsteward.runtime import clock
from podsteward.runtime.logging import log
from podsteward.store.fleets import FleetRepository
from podsteward.store.operations import OperationRepository
from podsteward.store.schedulers import SchedulerRepository

BATCH_SIZE = 100
INTENTS_AT_ONCE = 25  # one write to the table
CAUSE_BYTES = 400


@dataclass(frozen=True)
class RoomCreator:
    kubernetes: Kubernetes
    recorder: OutcomeRecorder
    tokens: TokenIssuer
    stack: str
    seconds_left: Callable[[], float]

    def create(self, operation: AddRooms, scheduler: Scheduler) -> list[Outcome]:
        """Stops when time is short, or at a refusal, which the others would meet too. A later cycle adds the rest."""
        outcomes = {outcome.name: outcome for outcome in self.recorder.earlier(operation)}
        names = [
            room_name(operation.source, operation.id, index)
            for index in range(min(operation.amount, MAX_ADDS_FOR_WAITING))
        ]
        waiting = [name for name in names if name not in outcomes or outcomes[name].result is Result.UNCONFIRMED]
        ports = dict(zip(names, operation.host_ports, strict=False))
        size = 1  # one room first, so that a pod that can never be admitted is refused only once
        while waiting and self.seconds_left() >= WRAP_UP_SECONDS:
            batch, waiting, size = waiting[:size], waiting[size:], BATCH_SIZE
            answered = self._create_batch(operation, scheduler, batch, ports, tried_before=set(outcomes))
            outcomes |= {outcome.name: outcome for outcome in answered}
            if any(outcome.result is Result.REFUSED for outcome in answered):
                break
        return list(outcomes.values())

    def _create_batch(
        self,
        operation: AddRooms,
        scheduler: Scheduler,
        names: Sequence[str],
        ports: Mapping[str, Sequence[int]],
        tried_before: set[str],
    ) -> list[Outcome]:
        outcome_of = partial(_outcome, operation, scheduler)
        unrecorded: ExternalError | None = None

        def create(name: str) -> Outcome:
            created = self._create_room(operation, scheduler, name, ports.get(name, ()), name in tried_before)
            return outcome_of(name, *created)

        def with_intent_recorded() -> Iterator[str]:
            """Rooms are created while the intents of the next ones are written."""
            nonlocal unrecorded
            for start in range(0, len(names), INTENTS_AT_ONCE):
                some = names[start : start + INTENTS_AT_ONCE]
                intents = [outcome_of(name, Result.UNCONFIRMED, "a request may have been sent", "") for name in some]
                try:
                    self.recorder.record(operation, [], intents)
                except ExternalError as error:  # raised last, or it would hide a create that got no answer
                    unrecorded = error
                    return
                yield from some

        outcomes, error = in_parallel(create, with_intent_recorded())
        refused = [outcome for outcome in outcomes if outcome.result is Result.REFUSED]
        created = [outcome for outcome in outcomes if outcome.result is Result.CREATED]
        self.recorder.finish_batch(partial(self.recorder.record, operation, outcomes), created + refused[:1], error)
        if unrecorded:
            raise unrecorded
        return outcomes

    def _create_room(
        self, operation: AddRooms, scheduler: Scheduler, name: str, ports: Sequence[int], tried_before: bool
    ) -> tuple[Result, str, str]:
        """The result, its detail, and the pod's UID."""
        environment = self.tokens.environment(scheduler.name, name)
        manifest = room_manifest(scheduler, name, self.stack, environment, operation.validates, ports)
        try:
            with writing():
                pod = self.kubernetes.create(PODS, scheduler.namespace, manifest, strict=True)
        except ApiStatusError as error:
            # A full ResourceQuota gives 403 rather than AlreadyExists, even if an earlier delivery made this pod.
            may_exist = error.status == 409 or tried_before
            try:
                found = self.kubernetes.get(PODS, name, scheduler.namespace) if may_exist else None
            except ApiStatusError as unreadable:
                return Result.UNCONFIRMED, f"it may exist, and cannot be read: {unreadable.message}", ""
            if found is None and error.status == 409:
                raise TransientError(str(error)) from error  # parallel creates can collide on a quota's counter
            if found is None:
                return Result.REFUSED, _redacted(error.message, environment), ""
            pod = found
        return Result.CREATED, f"a room of {scheduler.version}", pod.uid


@dataclass(frozen=True)
class AddRoomsExecutor:
    creator: RoomCreator
    schedulers: SchedulerRepository
    fleets: FleetRepository
    operations: OperationRepository

    def execute(self, operation: AddRooms) -> None:
        if not self.operations.start(operation, clock.now()):
            return
        stored = self.schedulers.find(operation.source)
        if not stored or not (scheduler := self._version_to_create(stored.value, operation)):
            log.info("operation dropped: its version is no longer wanted", version=operation.version)
            note = f"no room was made: {operation.version} is no longer wanted"
            self.operations.finish(operation, [], clock.now(), note)
            return
        outcomes = self.creator.create(operation, scheduler)
        refusal = next((outcome.detail for outcome in outcomes if outcome.result is Result.REFUSED), None)
        self._count_refusal(stored.value, operation, operation.validates or scheduler.version, refusal)
        self.operations.finish(operation, outcomes, clock.now())

    def _version_to_create(self, record: SchedulerRecord, operation: AddRooms) -> Scheduler | None:
        """None if the scheduler has moved on since the plan."""
        if record.deletion:
            return None
        if operation.validation:
            still_validating = record.candidate and record.candidate.key == operation.validates
            return self.schedulers.load_version(record, record.candidate).scheduler if still_validating else None
        if record.stable and major(operation.version) == major(record.stable):
            return self.schedulers.load_version(record, record.version(record.stable)).scheduler
        scheduler = self.schedulers.load_active(record)
        return None if scheduler.is_old(operation.version) else scheduler

    def _count_refusal(self, record: SchedulerRecord, operation: AddRooms, subject: str, cause: str | None) -> None:
        before, now = self.fleets.refusals(record, operation.lease), clock.now()
        if cause is None:
            after = Refusals(removals=before.removals)
        elif before.operation == operation.id:
            after = before
        else:
            times = before.times + 1 if before.subject == subject else 1
            cause = clip(printable(cause), CAUSE_BYTES)
            after = Refusals(subject, times, now, cause, operation.id, record.uid, before.removals)
        if after != before:
            self.fleets.save_refusals(operation.lease, after, now)


def _outcome(operation: AddRooms, scheduler: Scheduler, name: str, result: Result, detail: str, uid: str) -> Outcome:
    why = Reason("validation" if operation.validation else "rooms-missing", operation.reason)
    return Outcome.of(operation, Target(scheduler.namespace, name, uid, (why,)), result, detail, clock.now())


def _redacted(message: str, environment: dict[str, str]) -> str:
    """An admission webhook may quote the pod, and with it the room's token."""
    for name, value in sorted(environment.items(), key=lambda item: -len(item[1])):
        message = message.replace(value, f"${name}") if value else message
    return message
