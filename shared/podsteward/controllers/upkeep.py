"""Room maintenance that the health cycle asks for, since the cycle itself may not change a pod or a PDB.

It applies reports whose patch failed or was undone by hand, releases expired allocations, announces the changes
of rooms that no request has caused, and keeps each scheduler's PodDisruptionBudget.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import msgspec

from podsteward.clients.deadline import WRAP_UP_SECONDS
from podsteward.clients.kube.client import Kubernetes
from podsteward.clients.kube.transport import AdmissionDenied, ApiStatusError
from podsteward.documents.events import UpkeepEvent
from podsteward.fleet.events import POD_GONE, RoomEvents
from podsteward.fleet.reports import RoomReports
from podsteward.fleet.rooms import ListedRoom, RoomLister, RoomPods
from podsteward.model import room_labels
from podsteward.model.errors import Conflict, ExternalError, NotFound, TransientError
from podsteward.model.kinds import BUDGETS, BudgetSpec
from podsteward.model.pod import Pod
from podsteward.model.room_reports import Report
from podsteward.rules.rooms.manifests import budget_manifest, budget_name, slots_patch, status_patch
from podsteward.rules.rooms.observe import (
    allocation_expired,
    max_matches_of,
    may_release,
    overruling_report,
    releasable_slots,
)
from podsteward.rules.rooms.scheduler import Scheduler
from podsteward.rules.rooms.slots import allocations_of
from podsteward.runtime import clock
from podsteward.runtime.logging import log
from podsteward.runtime.metrics import Metrics
from podsteward.runtime.replies import Reply, answer
from podsteward.store.heartbeats import HeartbeatRepository
from podsteward.store.schedulers import SchedulerRepository

BUDGET_ATTEMPTS = 3

Task = tuple[str, str, Callable[[], object]]  # its counter in the reply, the room, and the work


@dataclass(frozen=True)
class RoomBudgets:
    kubernetes: Kubernetes
    stack: str

    def set(self, scheduler: str, namespace: str, *, wanted: bool) -> None:
        for _ in range(BUDGET_ATTEMPTS):
            try:
                return self._write(scheduler, namespace, wanted)
            except ApiStatusError as error:
                if error.status == 403 and not wanted and not isinstance(error, AdmissionDenied):
                    return None  # the namespace is deleted, with its RoleBinding and PDB
                if error.status not in (404, 409):  # those mean that Kubernetes or another upkeep got in between
                    raise
        raise TransientError(f"the PodDisruptionBudget of {scheduler} keeps changing")

    def _write(self, scheduler: str, namespace: str, wanted: bool) -> None:
        manifest = budget_manifest(self.stack, scheduler, namespace)
        if found := self.kubernetes.get(BUDGETS, budget_name(self.stack, scheduler), namespace):
            if found.labels.get(room_labels.STACK) != self.stack:
                log.warning("budget left alone: it is not this stack's", budget=found.key)
                return
            if wanted and found.spec == msgspec.convert(manifest["spec"], BudgetSpec):
                return
            self.kubernetes.delete(BUDGETS, found)
        if wanted:
            self.kubernetes.create(BUDGETS, namespace, manifest)


@dataclass(frozen=True)
class RoomMaintenance:
    heartbeats: HeartbeatRepository
    rooms: RoomPods
    reports: RoomReports
    events: RoomEvents
    seconds_left: Callable[[], float]

    def run(self, scheduler: Scheduler) -> Counter[str]:
        done: Counter[str] = Counter()
        for counter, room, work in list(self._tasks(scheduler)):
            if self.seconds_left() < WRAP_UP_SECONDS:
                break
            try:
                with suppress(NotFound, Conflict):
                    work()
                    done[counter] += 1
            except ExternalError as error:
                log.warning("upkeep of a room failed", scheduler=scheduler.name, room=room, error=str(error))
        return done

    def _tasks(self, scheduler: Scheduler) -> Iterator[Task]:
        # Heartbeats are read first: a room that had pinged by then, and is missing from the later list, is gone.
        heartbeats = self.heartbeats.of_scheduler(scheduler.name)
        pods, now = {pod.name: pod for pod in self.rooms.list(scheduler.namespace, [scheduler.name])}, clock.now()
        for room, pod in pods.items():
            releasable = may_release(scheduler, pod, heartbeat := heartbeats.get(room), now)
            if heartbeat and heartbeat.change_id:
                # An old `ready` must not release an expired allocation that `may_release` keeps.
                if releasable or heartbeat.report != Report("ready") or not allocation_expired(scheduler, pod, now):
                    yield "reportsApplied", room, partial(self.reports.apply, scheduler, room, heartbeat.change_id)
            elif pod.terminating:
                continue
            elif releasable:
                yield "allocationsReleased", room, partial(self._release, scheduler, pod)
            elif overruling_report(pod, heartbeat, max_matches_of(scheduler, pod)):
                yield "labelsRestored", room, partial(self._restore, scheduler, pod)
            elif releasable_slots(scheduler, pod, heartbeat, now):
                yield "allocationsReleased", room, partial(self._release_slots, scheduler, pod)
        for room in heartbeats.keys() - pods:
            yield "heartbeatsForgotten", room, partial(self.heartbeats.forget, scheduler.name, room)

    def _release(self, scheduler: Scheduler, pod: Pod) -> None:
        heartbeat, now = self.heartbeats.of_room(scheduler.name, pod.name), clock.now()
        change = status_patch("ready", now) if may_release(scheduler, pod, heartbeat, now) else None
        self.events.publish_change(scheduler, pod, self._patch(pod, change), heartbeat)

    def _release_slots(self, scheduler: Scheduler, pod: Pod) -> None:
        expired = releasable_slots(scheduler, pod, self.heartbeats.of_room(scheduler.name, pod.name), clock.now())
        change = slots_patch([one for one in allocations_of(pod) if one not in expired]) if expired else None
        self.events.publish_change(scheduler, pod, self._patch(pod, change))

    def _restore(self, scheduler: Scheduler, pod: Pod) -> None:
        heartbeat = self.heartbeats.of_room(scheduler.name, pod.name)
        report = overruling_report(pod, heartbeat, max_matches_of(scheduler, pod))
        change = status_patch(report.status, clock.now(), matches=report.matches) if report else None
        self.events.publish_change(scheduler, None, self._patch(pod, change), heartbeat)  # the label was never true

    def _patch(self, pod: Pod, change: dict[str, Any] | None) -> Pod:
        """`change` comes from a heartbeat that was read after the pod.

        So a later ping either makes this patch conflict, or is applied after it.
        """
        if not (patched := change and self.rooms.patch(pod, change)):
            raise Conflict("the room has changed since it was listed")
        return patched


@dataclass(frozen=True)
class UpkeepController:
    schedulers: SchedulerRepository
    budgets: RoomBudgets
    maintenance: RoomMaintenance
    lister: RoomLister
    events: RoomEvents
    metrics: Metrics
    dry_run: bool

    def handle(self, event: object) -> Reply:
        return answer(event, UpkeepEvent, self._run)

    def _run(self, event: UpkeepEvent) -> Reply:
        if self.dry_run:
            return {"summary": "The stack is in a dry run, so nothing was changed."}
        stored = self.schedulers.find(event.scheduler)
        scheduler = self.schedulers.load_active(stored.value) if stored else None
        deleted = {"summary": f"{event.scheduler} is deleted, and has no PodDisruptionBudget."}
        set_budget = partial(self.budgets.set, event.scheduler, event.namespace)
        # The event may be late, and the scheduler may have been created again since, so the record decides.
        if not stored or not scheduler or scheduler.namespace != event.namespace:
            set_budget(wanted=False)
            return deleted
        record = stored.value
        # One failure must not keep the later steps from running. It still fails the invocation, which Lambda retries.
        if record.deleted or (event.deleted and record.deletion):
            try:
                set_budget(wanted=False)
            finally:
                self._announce(scheduler, list, "its scheduler is deleted")
            return deleted
        try:
            if not record.deletion:
                set_budget(wanted=True)
        finally:
            done = self.maintenance.run(scheduler)
            self._announce(scheduler, partial(self.lister.list, record))
        return {"summary": f"The upkeep of {event.scheduler} is done.", **done}

    def _announce(
        self, scheduler: Scheduler, list_rooms: Callable[[], Sequence[ListedRoom]], why_gone: str = POD_GONE
    ) -> None:
        result = self.events.catch_up(scheduler, list_rooms, why_gone)
        if result.errors:  # the next health cycle asks again
            log.error("events delayed", scheduler=scheduler.name, error=str(result.errors[0]))
        self.metrics.emit({"DelayedEvents": int(bool(result.errors))})
        self.events.forget_deleted(scheduler.name, result)
