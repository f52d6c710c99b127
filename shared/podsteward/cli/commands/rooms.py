"""`podsteward rooms`: each room's status, as the health controller sees it."""

from typing import Annotated

import typer

from podsteward.cli import options
from podsteward.cli.options import Output, examples
from podsteward.stack.files import DEFAULT_STACK


def register(app: typer.Typer) -> None:
    epilog = examples("podsteward rooms", "podsteward rooms arena --status occupied -o json")
    app.command(epilog=epilog, rich_help_panel="Game rooms")(rooms)


def rooms(
    scheduler: Annotated[str | None, typer.Argument(help="Only this scheduler's rooms.")] = None,
    status: Annotated[str | None, typer.Option(help="Only rooms with this status, such as ready.")] = None,
    namespace: options.NamespaceOption = None,
    output: options.OutputOption = Output.TABLE,
    stack: options.StackOption = DEFAULT_STACK,
    profile: options.ProfileOption = None,
    region: options.RegionOption = None,
) -> None:
    """List game rooms with their version and status. It needs no access to the cluster."""
    from podsteward.admin.deployment import open_stack
    from podsteward.cli.output import print_json, warn
    from podsteward.cli.rooms_view import show_rooms
    from podsteward.model.errors import BadInput, ExternalError
    from podsteward.model.text import count, quote, suggest
    from podsteward.rules.rooms.observe import SHOWN_STATUSES
    from podsteward.store.schedulers import SchedulerRepository

    if status and status not in SHOWN_STATUSES:
        raise BadInput(f"--status: {quote(status)} is not a status; {suggest(status, SHOWN_STATUSES)}")
    deployment = open_stack(stack, profile, region)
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
    if output is Output.JSON:
        print_json({"schedulers": reports, "rooms": found})
    else:
        show_rooms(reports, found)
    if omitted := reply.get("roomsOmitted"):
        warn(f"{count(omitted, 'room')} did not fit into the reply; name one scheduler, or use kubectl")
    if failed := [f"{report['name']}: {report['error']}" for report in reports if "error" in report]:
        raise ExternalError("\n".join(failed))
