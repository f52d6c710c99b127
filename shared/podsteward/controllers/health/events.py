"""The health controller's events and replies: run a cycle, keep cycling while fleets converge, or store a scheduler."""

import time
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

from podsteward.controllers.health.cycle import HealthCycle, SchedulerResult, WriteResult
from podsteward.controllers.health.metrics import count_operations, record_cycle
from podsteward.controllers.recorder import CycleRecorder
from podsteward.documents.events import HealthEvent
from podsteward.documents.parsing import document_from
from podsteward.documents.scheduler.load import SCHEDULER
from podsteward.fleet.schedulers import SchedulerEditor
from podsteward.model.durations import show_time
from podsteward.model.errors import BadInput, ExternalError
from podsteward.model.text import count
from podsteward.rules.rooms.observe import Room
from podsteward.rules.rooms.scheduler import Scheduler
from podsteward.runtime.logging import log
from podsteward.runtime.replies import Reply, answer, bounded

PAUSE_SECONDS = 3.0
MAX_CYCLES = 18
CONVERGE_SECONDS = 52  # after this, the schedule's next invocation takes over
LAST_CYCLE_SECONDS = 30  # with less of the function's time left, no further cycle begins
SCHEDULERS_SHOWN = 200
TARGETS_SHOWN = 50
ROOMS_SHOWN = 5000  # each is under 1 KB, and Lambda allows a reply of 6 MB

Results = Mapping[str, SchedulerResult]


@dataclass(frozen=True)
class HealthController:
    cycle: HealthCycle
    editor: SchedulerEditor
    recorder: CycleRecorder
    dry_run: bool
    seconds_left: Callable[[], float]

    def handle(self, event: object) -> Reply:
        return answer(event, HealthEvent, lambda asked: self._run(asked) if asked.apply is None else self._apply(asked))

    def _apply(self, event: HealthEvent) -> Reply:
        """A stack in a dry run stores the document too, or it would have nothing to report on."""
        change = self.editor.store(SCHEDULER.read(document_from(event.apply, "event: apply")), dry_run=event.dry_run)
        log.info("scheduler applied", scheduler=change.name, action=change.action, dry_run=event.dry_run)
        return {
            "summary": change.summary + (" (a dry run: nothing was stored)" if event.dry_run else ""),
            "dryRun": event.dry_run,
            "name": change.name,
            "action": change.action.value,
            "version": change.version,
            "warnings": list(change.warnings_on(self.cycle.forwarders.deployed)),
        }

    def _run(self, event: HealthEvent) -> Reply:
        dry_run, started = event.dry_run or self.dry_run, time.monotonic()

        def run(only: list[str] | None, *, resync: bool = False) -> Results:
            results = self.cycle.run(only, dry_run=dry_run, resync=resync)
            count_operations(self.recorder.metrics, results.values())
            return results

        # Only a real cycle over all schedulers is recorded, since the record describes the whole stack.
        recorded = not (event.dry_run or event.list_rooms or event.scheduler)
        with self.recorder.running() if recorded else nullcontext():
            # Forwarders hear of every room once for each tick, and not for each allocation that starts a cycle.
            results = run(
                [event.scheduler] if event.scheduler else None, resync=not (event.scheduler and event.converge)
            )
        if event.scheduler and not results:
            raise BadInput(f"event: scheduler: there is no scheduler {event.scheduler}; {{}} runs all that are stored")
        if recorded:
            record_cycle(self.recorder, results, dry_run=dry_run, scheduled=event.scheduled_time is not None)

        cycles, latest = 1, results
        while (event.converge or event.scheduled_time) and cycles < MAX_CYCLES:
            converging = [name for name, result in latest.items() if result.converging]
            late = time.monotonic() - started > CONVERGE_SECONDS or self.seconds_left() < LAST_CYCLE_SECONDS
            if late or not converging:
                break
            time.sleep(PAUSE_SECONDS)
            try:
                latest = run(converging)
            except ExternalError as error:
                log.warning("cycling stopped", error=str(error))
                break
            cycles, results = cycles + 1, {**results, **latest}
        forwarding = self.cycle.forwarders.deployed
        return _reply(results, cycles, dry_run=dry_run, list_rooms=event.list_rooms, forwarding=forwarding)


def _reply(results: Results, cycles: int, *, dry_run: bool, list_rooms: bool, forwarding: bool) -> Reply:
    reports = sorted(
        (_report(one, forwarding) for one in results.values()), key=lambda report: report["phase"] == "steady"
    )
    reply = {"summary": _summary(reports, dry_run), "dryRun": dry_run, "cycles": cycles}
    reply |= bounded("schedulers", reports, SCHEDULERS_SHOWN)
    if list_rooms:
        reconciled = filter(None, (result.reconciliation for result in results.values()))
        reply |= bounded("rooms", [_room(one.scheduler, room) for one in reconciled for room in one.rooms], ROOMS_SHOWN)
    return reply


def _report(result: SchedulerResult, forwarding: bool) -> dict[str, Any]:
    if not result.reconciliation:
        why = {"summary": result.error, "error": result.error}
        return {"name": result.name, "phase": "blocked", "desired": None, "operation": None} | why
    report = result.reconciliation.report(forwarding=forwarding)
    report["enqueued"] = result.written is WriteResult.ENQUEUED
    if result.written is WriteResult.CONFLICT:
        return report | {"operation": None, "summary": "another cycle or an edit was first; the next cycle plans again"}
    if result.written and result.reconciliation.record.deleted:
        report["summary"] = "deleted"
    if (operation := report["operation"]) and "rooms" in operation:
        report["operation"] = operation | bounded("rooms", operation["rooms"], TARGETS_SHOWN)
    return report


def _summary(reports: list[dict[str, Any]], dry_run: bool) -> str:
    if not reports:
        return 'No scheduler is stored. Store one with `podsteward apply -f FILE`, or the event {"apply": DOCUMENT}.'
    if len(reports) == 1:
        text = f"{reports[0]['name']}: {reports[0]['summary']}."
    else:
        operations, failed = (sum(bool(report.get(key)) for report in reports) for key in ("operation", "error"))
        text = f"{count(len(reports), 'scheduler')}: {count(operations, 'operation')}, {failed} failed."
    return f"Dry run, nothing was enqueued. {text}" if dry_run else text


def _room(scheduler: Scheduler, room: Room) -> dict[str, Any]:
    return {
        "scheduler": scheduler.name,
        "namespace": scheduler.namespace,
        "name": room.name,
        "version": room.version,
        "status": room.shown_status,
        "runningMatches": room.matches,
        "node": room.node,
        "createdAt": show_time(room.created_at),
        "validation": room.validation,
        "reason": room.death.message if room.death else "",
    }
