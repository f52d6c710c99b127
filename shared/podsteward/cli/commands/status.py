"""`podsteward status`."""

import typer

from podsteward.cli import options
from podsteward.cli.options import Output
from podsteward.cli.output import print_json, working
from podsteward.stack.files import DEFAULT_STACK


def register(app: typer.Typer) -> None:
    epilog = options.examples("podsteward status", "podsteward status -o json | jq -e '.attention == []'")
    app.command(epilog=epilog, rich_help_panel="Manage")(status)


def status(
    output: options.OutputOption = Output.TABLE,
    stack: options.StackOption = DEFAULT_STACK,
    profile: options.ProfileOption = None,
    region: options.RegionOption = None,
) -> None:
    """Show the last cycles, policies, schedulers, operations in flight, and what needs attention."""
    from podsteward.admin.deployment import open_stack
    from podsteward.admin.status import stack_status
    from podsteward.cli.status_view import show_status

    with working("Reading the stack"):
        report = stack_status(open_stack(stack, profile, region))
    if output is Output.JSON:
        print_json(report)
    else:
        show_status(report)
