"""`podsteward rollout`: follow a scheduler's rollout, see its versions, or go back."""

import time
from typing import Annotated

import typer

from podsteward.cli import options
from podsteward.cli.options import Output, examples
from podsteward.stack.files import DEFAULT_STACK

POLL_SECONDS = 2.0
SchedulerArgument = Annotated[str, typer.Argument(help="The scheduler's name.")]


def register(app: typer.Typer) -> None:
    group = typer.Typer(help="Follow a scheduler's rollout, see its versions, or go back.", no_args_is_help=True)
    group.command(epilog=examples("podsteward rollout status arena --watch --timeout 30m"))(status)
    group.command(epilog=examples("podsteward rollout history arena"))(history)
    group.command(epilog=examples("podsteward rollout undo arena", "podsteward rollout undo arena --to v1.2.0"))(undo)
    app.add_typer(group, name="rollout", rich_help_panel="Game rooms")


def status(
    scheduler: SchedulerArgument,
    watch: Annotated[bool, typer.Option("-w", "--watch", help="Print each step until the rollout ends.")] = False,
    timeout: Annotated[str | None, typer.Option(metavar="DURATION", help="Stop watching after this, and fail.")] = None,
    output: options.OutputOption = Output.TABLE,
    stack: options.StackOption = DEFAULT_STACK,
    profile: options.ProfileOption = None,
    region: options.RegionOption = None,
) -> None:
    """Show how far the latest change has got. The exit status is 1 if it failed or was rolled back."""
    import json
    import math
    import sys
    from dataclasses import asdict

    from podsteward.admin.deployment import open_stack
    from podsteward.admin.rollout import rollout_progress
    from podsteward.cli.output import say, warn
    from podsteward.cli.rooms_view import progress_line
    from podsteward.documents.variables import Variables
    from podsteward.model.durations import parse_duration
    from podsteward.model.errors import ExternalError
    from podsteward.store.fleets import FleetRepository
    from podsteward.store.schedulers import SchedulerRepository

    given = Variables({"--timeout": timeout or ""})
    deadline = time.monotonic() + given.read("--timeout", lambda text: parse_duration(text).total_seconds(), math.inf)
    given.finish()
    deployment, shown = open_stack(stack, profile, region), None
    schedulers, fleets = SchedulerRepository(deployment.table), FleetRepository(deployment.table)
    while True:
        progress, trouble = current = rollout_progress(schedulers, fleets, scheduler)
        if current != shown:
            say(
                json.dumps(asdict(progress) | {"trouble": trouble})
                if output is Output.JSON
                else progress_line(progress)
            )
            sys.stdout.flush()
            for line in trouble:
                if not shown or line not in shown[1]:
                    warn(line)
            shown = current
        if progress.outcome == "failed":
            raise typer.Exit(1)
        if progress.outcome == "under-way" and deployment.dry_run:
            raise ExternalError(f"the stack {stack} is in a dry run, so nothing rolls out; deploy it with DryRun=false")
        if progress.outcome == "complete" or not watch:
            return
        if time.monotonic() >= deadline:
            raise ExternalError(f"the rollout of {scheduler} is still under way after {timeout}")
        _wait()


def _wait() -> None:
    time.sleep(POLL_SECONDS)


def history(
    scheduler: SchedulerArgument,
    output: options.OutputOption = Output.TABLE,
    stack: options.StackOption = DEFAULT_STACK,
    profile: options.ProfileOption = None,
    region: options.RegionOption = None,
) -> None:
    """List the stored versions, newest first."""
    from podsteward.admin.deployment import open_stack
    from podsteward.cli.output import print_json, print_table
    from podsteward.model.durations import show_time
    from podsteward.store.schedulers import SchedulerRepository

    record = SchedulerRepository(open_stack(stack, profile, region).table).get(scheduler).value
    rows = [(one.version, show_time(one.created_at), one.version == record.active) for one in reversed(record.versions)]
    if output is Output.JSON:
        print_json({"versions": [dict(zip(("version", "createdAt", "isActive"), row, strict=True)) for row in rows]})
    else:
        print_table(("VERSION", "CREATED", ""), [(*row, "active" if active else "") for *row, active in rows])


def undo(
    scheduler: SchedulerArgument,
    to: Annotated[str | None, typer.Option(metavar="VERSION", help="This version, not the one before.")] = None,
    stack: options.StackOption = DEFAULT_STACK,
    profile: options.ProfileOption = None,
    region: options.RegionOption = None,
) -> None:
    """Go back to the version that was active before, or cancel one that is still being validated."""
    from podsteward.admin.deployment import open_stack
    from podsteward.cli.output import say
    from podsteward.fleet.schedulers import SchedulerEditor
    from podsteward.store.schedulers import SchedulerRepository

    editor = SchedulerEditor(SchedulerRepository(open_stack(stack, profile, region).table))
    say((editor.switch(scheduler, to) if to else editor.undo(scheduler)).summary)
