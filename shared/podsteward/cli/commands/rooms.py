"""`rooms` and `rollout`: a scheduler's rooms, its versions, promoting a canary, and going back."""

import json
import math
import sys
import time
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Annotated

import typer

from podsteward.admin.deployment import Deployment
from podsteward.admin.status import Progress, rollout_progress
from podsteward.cli import options
from podsteward.cli.options import command
from podsteward.cli.output import print_json, print_table, say, warn
from podsteward.documents.variables import Variables
from podsteward.fleet.schedulers import SchedulerEditor
from podsteward.model.durations import parse_duration, parse_time, show_duration, show_time
from podsteward.model.errors import BadInput, ExternalError
from podsteward.model.meta import Json
from podsteward.model.text import count, quote, suggest
from podsteward.rules.rooms.observe import SHOWN_STATUSES
from podsteward.runtime import clock
from podsteward.store.fleets import FleetRepository
from podsteward.store.schedulers import SchedulerRepository

app = typer.Typer()
rollout = typer.Typer(help="Follow a scheduler's rollout, promote its canary, or go back.", no_args_is_help=True)
app.add_typer(rollout, name="rollout")

POLL_SECONDS = 2.0
SchedulerArgument = Annotated[str, typer.Argument(help="The scheduler's name.")]
BAR_WIDTH = 20


@command(app, "podsteward rooms", "podsteward rooms arena --status occupied -o json")
def rooms(
    deployment: Deployment,
    scheduler: Annotated[str | None, typer.Argument(help="Only this scheduler's rooms.")] = None,
    status: Annotated[str | None, typer.Option(help="Only rooms with this status, such as ready.")] = None,
    namespace: options.NamespaceOption = None,
    output: options.OutputOption = "table",
) -> None:
    """List game rooms with their version and status. It needs no access to the cluster."""
    if status and status not in SHOWN_STATUSES:
        raise BadInput(f"--status: {quote(status)} is not a status; {suggest(status, SHOWN_STATUSES)}")
    only = {"scheduler": SchedulerRepository(deployment.table).get(scheduler).value.name} if scheduler else {}
    reply = deployment.invoke("HealthControllerFunction", {"dryRun": True, "listRooms": True, **only})
    reports = [
        report for report in reply["schedulers"] if not namespace or report.get("namespace", namespace) == namespace
    ]
    found = [
        room
        for room in reply["rooms"]
        if (not namespace or room["namespace"] == namespace) and (not status or room["status"] == status)
    ]
    if output == "json":
        print_json({"schedulers": reports, "rooms": found})
    else:
        _print_rooms(reports, found)
    if omitted := reply.get("roomsOmitted"):
        warn(f"{count(omitted, 'room')} did not fit into the reply; name one scheduler, or use kubectl")
    if failed := [f"{report['name']}: {report['error']}" for report in reports if "error" in report]:
        raise ExternalError("\n".join(failed))


@command(rollout, "podsteward rollout status arena --watch --timeout 30m")
def status(
    deployment: Deployment,
    scheduler: SchedulerArgument,
    watch: Annotated[bool, typer.Option("-w", "--watch", help="Print each step until the rollout ends.")] = False,
    timeout: Annotated[str | None, typer.Option(metavar="DURATION", help="Stop watching after this, and fail.")] = None,
    output: options.OutputOption = "table",
) -> None:
    """Show how far the latest change has got. The exit status is 1 if it failed or was rolled back."""
    given = Variables({"--timeout": timeout or ""})
    deadline = time.monotonic() + given.read("--timeout", lambda text: parse_duration(text).total_seconds(), math.inf)
    given.finish()
    shown = None
    schedulers, fleets = SchedulerRepository(deployment.table), FleetRepository(deployment.table)
    while True:
        progress = rollout_progress(schedulers, fleets, scheduler)
        if not shown or _without_hours(progress) != _without_hours(shown):
            _print_progress(progress, output)
            sys.stdout.flush()
            for line in progress.trouble:
                if not shown or line not in shown.trouble:
                    warn(line)
            shown = progress
        if progress.outcome == "failed":
            raise typer.Exit(1)
        if progress.outcome == "under-way" and deployment.dry_run:
            raise ExternalError(f"{deployment.name} is in a dry run, so nothing rolls out; deploy it with DryRun=false")
        if progress.outcome == "complete" or not watch:
            return
        if time.monotonic() >= deadline:
            raise ExternalError(f"the rollout of {scheduler} is still under way after {timeout}")
        _wait()


def _without_hours(progress: Progress) -> Progress:
    """They grow all the time, which is no step of the rollout."""
    return replace(progress, comparison=tuple(side | {"roomHours": 0} for side in progress.comparison))


def _print_progress(progress: Progress, output: str) -> None:
    if output == "json":
        say(json.dumps(asdict(progress)))
    elif progress.comparison:
        say(progress.message)
        headers = ("VERSION", "SERVING", "IN USE", "ROOM-HOURS", "FAILED", "FAILED IN USE")
        print_table(headers, (tuple(side.values()) for side in progress.comparison))
    else:
        say(_progress_line(progress))


def _wait() -> None:
    time.sleep(POLL_SECONDS)


@command(rollout, "podsteward rollout history arena")
def history(deployment: Deployment, scheduler: SchedulerArgument, output: options.OutputOption = "table") -> None:
    """List the stored versions, newest first."""
    record = SchedulerRepository(deployment.table).get(scheduler).value
    rows = [(one.version, show_time(one.created_at), one.version == record.active) for one in reversed(record.versions)]
    if output == "json":
        print_json({"versions": [dict(zip(("version", "createdAt", "isActive"), row, strict=True)) for row in rows]})
    else:
        roles = {record.active: "canary", record.stable: "fleet"} if record.stable else {record.active: "active"}
        print_table(("VERSION", "CREATED", ""), [(version, time, roles.get(version, "")) for version, time, _ in rows])


@command(rollout, "podsteward rollout promote arena")
def promote(deployment: Deployment, scheduler: SchedulerArgument) -> None:
    """Roll a canary out to all rooms."""
    say(SchedulerEditor(SchedulerRepository(deployment.table)).promote(scheduler).summary)


@command(rollout, "podsteward rollout undo arena", "podsteward rollout undo arena --to v1.2.0")
def undo(
    deployment: Deployment,
    scheduler: SchedulerArgument,
    to: Annotated[str | None, typer.Option(metavar="VERSION", help="This version, not the one before.")] = None,
) -> None:
    """Go back to the version before, take a canary back, or cancel a version that is still being validated."""
    editor = SchedulerEditor(SchedulerRepository(deployment.table))
    say((editor.switch(scheduler, to) if to else editor.undo(scheduler)).summary)


def _print_rooms(reports: Sequence[Json], rooms: Sequence[Json]) -> None:
    if rooms:
        print_table(("ROOM", "VERSION", "STATUS", "MATCHES", "AGE", "NODE", "NOTE"), map(_row, rooms))
        say()
    elif not any("error" in report for report in reports):
        say("No rooms found.")
    for report in reports:
        if "error" not in report:
            say(f"{report['name']} {report['version']}, {report['phase']}: {report['summary']}")
            for line in (*report.get("sizing", ()), *([report["canary"]["summary"]] if "canary" in report else ())):
                say(f"  {line}")
            for line in (*report["trouble"], *report["warnings"]):
                warn(f"{report['name']}: {line}")


def _row(room: Json) -> tuple[object, ...]:
    age = show_duration(clock.now().replace(microsecond=0) - parse_time(room["createdAt"]))
    note = "; ".join(filter(None, ["validation room" if room["validation"] else "", room["reason"]]))
    return room["name"], room["version"], room["status"], room["runningMatches"], age, room["node"] or "-", note


def _progress_line(progress: Progress) -> str:
    total = max(progress.desired, progress.updated + progress.old)
    filled = BAR_WIDTH * progress.updated // total if total else 0
    bar = "#" * filled + "." * (BAR_WIDTH - filled)
    return f"[{bar}] {progress.updated} updated, {progress.old} old | {progress.message}"
