"""The health controller's events: run a cycle, keep cycling while fleets converge, or store a scheduler."""

import time
from contextlib import nullcontext
from typing import Any

from podsteward.controllers.health.cycle import run_cycle
from podsteward.controllers.health.metrics import count_operations, tally
from podsteward.controllers.health.scheduler import SchedulerResult
from podsteward.controllers.last_cycle import CycleRecorder
from podsteward.documents.events import HealthEvent
from podsteward.documents.parsing import document_from
from podsteward.documents.scheduler.load import load_scheduler
from podsteward.fleet import schedulers
from podsteward.fleet.rooms import NotGranted, list_rooms
from podsteward.model.durations import show_time
from podsteward.model.errors import BadInput, ExternalError
from podsteward.model.text import count
from podsteward.rules.rooms.observe import Room
from podsteward.runtime.bootstrap import Invocation
from podsteward.runtime.logging import log
from podsteward.runtime.replies import Reply, answer, bounded

PAUSE_SECONDS = 3.0
MAX_CYCLES = 18
CONVERGE_SECONDS = 52  # the schedule's next invocation takes over
LAST_CYCLE_SECONDS = 30  # with less of the function's time left, no further cycle begins
SCHEDULERS_SHOWN = 200
TARGETS_SHOWN = 50
ROOMS_SHOWN = 5000  # of under 1 KB each, within Lambda's 6 MB


def handle_event(invocation: Invocation, event: object) -> Reply:
    return answer(event, HealthEvent, lambda read: (_cycle if read.apply is None else _apply)(invocation, read))


def _apply(invocation: Invocation, event: HealthEvent) -> Reply:
    """A stack in a dry run stores the document too, or it would have nothing to report on."""
    document = document_from(event.apply, "event: apply")
    scheduler = load_scheduler(document)
    try:
        list_rooms(invocation, scheduler.namespace, [scheduler.name])
    except NotGranted as refusal:
        raise BadInput(str(refusal)) from refusal
    change = schedulers.apply(invocation.stack, document, dry_run=event.dry_run)
    log.info("scheduler applied", scheduler=change.name, action=change.action, dry_run=event.dry_run)
    return {
        "summary": change.summary + (" (a dry run: nothing was stored)" if event.dry_run else ""),
        "dryRun": event.dry_run,
        "name": change.name,
        "action": change.action,
        "version": change.version,
        "warnings": list(change.warnings),
    }


def _cycle(invocation: Invocation, event: HealthEvent) -> Reply:
    dry_run, started = event.dry_run or invocation.stack.settings.dry_run, time.monotonic()

    def run(only: list[str] | None) -> dict[str, SchedulerResult]:
        turns = run_cycle(invocation, dry_run=dry_run, only=only)
        count_operations(invocation.stack, (turn.report for turn in turns.values()))
        return turns

    # Only a real cycle over all schedulers speaks for the stack.
    watched = not (event.dry_run or event.list_rooms or event.scheduler)
    watch = CycleRecorder(invocation.stack, "health", scheduled=event.scheduled_time is not None)
    with watch.running() if watched else nullcontext():
        turns = run([event.scheduler] if event.scheduler else None)
    if event.scheduler and not turns:
        raise BadInput(f"event: scheduler: there is no scheduler {event.scheduler}; {{}} runs all that are stored")
    if watched:
        tally(watch, {name: turn.report for name, turn in turns.items()})
    cycles, latest = 1, turns
    while (event.converge or event.scheduled_time) and cycles < MAX_CYCLES:
        converging = [name for name, turn in latest.items() if turn.converging]
        late = time.monotonic() - started > CONVERGE_SECONDS or invocation.seconds_left() < LAST_CYCLE_SECONDS
        if late or not converging:
            break
        time.sleep(PAUSE_SECONDS)
        try:
            latest = run(converging)
        except ExternalError as fault:
            log.warning("cycling stopped", error=str(fault))
            break
        cycles, turns = cycles + 1, turns | latest
    reply = {"summary": _summary(turns, dry_run), "dryRun": dry_run, "cycles": cycles}
    notable_first = sorted(turns.values(), key=lambda turn: turn.report["phase"] == "steady")
    reply |= bounded("schedulers", [_shortened(turn.report) for turn in notable_first], SCHEDULERS_SHOWN)
    if event.list_rooms:
        reply |= bounded("rooms", [_room(turn, room) for turn in turns.values() for room in turn.rooms], ROOMS_SHOWN)
    return reply


def _summary(turns: dict[str, SchedulerResult], dry_run: bool) -> str:
    if not turns:
        return 'No scheduler is stored. Store one with `podsteward apply -f FILE`, or the event {"apply": DOCUMENT}.'
    reports = [turn.report for turn in turns.values()]
    if len(reports) == 1:
        text = f"{reports[0]['name']}: {reports[0]['summary']}."
    else:
        operations, failed = (sum(bool(report.get(key)) for report in reports) for key in ("operation", "error"))
        text = f"{count(len(reports), 'scheduler')}: {count(operations, 'operation')}, {failed} failed."
    return f"Dry run, nothing was enqueued. {text}" if dry_run else text


def _shortened(report: dict[str, Any]) -> dict[str, Any]:
    if not (operation := report["operation"]) or "rooms" not in operation:
        return report
    return report | {"operation": operation | bounded("rooms", operation["rooms"], TARGETS_SHOWN)}


def _room(turn: SchedulerResult, room: Room) -> dict[str, Any]:
    return {
        "scheduler": turn.report["name"],
        "namespace": turn.report["namespace"],
        "name": room.name,
        "version": room.version,
        "status": room.shown_status,
        "runningMatches": room.matches,
        "node": room.node,
        "createdAt": show_time(room.created_at),
        "validation": room.validation,
        "reason": room.death.message if room.death else "",
    }
