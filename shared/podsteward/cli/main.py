"""The entry point: loads the chosen command, and turns our errors into exit statuses."""

import importlib
import os
import sys
from io import TextIOWrapper
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from podsteward import __version__
from podsteward.model.errors import BadInput, ExternalError

# Each command's module in `cli.commands`, and its panel and line in `--help`, which thus imports none of them.
COMMANDS = {
    "plan": ("plan", "Try and ask", "Show what one cycle would do, and why."),
    "explain": ("plan", "Try and ask", "Say why a pod is or is not removed."),
    "snapshot": ("plan", "Try and ask", "Save a cluster for plan and explain, without its secrets."),
    "demo": ("demo", "Try and ask", "Reap pods and roll game rooms on this machine."),
    "sandbox": ("sandbox", "Try and ask", "Run a live stack on this machine, until Ctrl-C."),
    "validate": ("documents", "Write documents", "Check documents, without a cluster or AWS."),
    "test": ("test", "Write documents", "Check policies against the verdicts that their tests expect."),
    "schema": ("documents", "Write documents", "Print the JSON Schema of a kind of document."),
    "import": ("documents", "Write documents", "Turn the descheduler's or pod-reaper's files into policies."),
    "rbac": ("documents", "Manage", "Print the roles and bindings that a stack needs."),
    "apply": ("apply", "Manage", "Store documents in a stack."),
    "diff": ("apply", "Manage", "Show how documents differ from the stored ones."),
    "get": ("stored", "Manage", "List the stored documents, or print one."),
    "export": ("stored", "Manage", "Write the stored documents as files that apply takes back."),
    "delete": ("stored", "Manage", "Delete stored documents."),
    "status": ("operate", "Manage", "Show the last cycles, and what needs attention."),
    "doctor": ("operate", "Manage", "Check each function's way to the cluster, and its rights."),
    "history": ("history", "Manage", "List what was removed, or what a dry run would have removed."),
    "pause": ("operate", "Manage", "Stop all removal, or one policy, for good or for a while."),
    "resume": ("operate", "Manage", "End a pause, or overrule one guard."),
    "rooms": ("rooms", "Game rooms", "List game rooms with their version and status."),
    "rollout": ("rooms", "Game rooms", "Follow a scheduler's rollout, see its versions, or go back."),
    "proxy": ("proxy", "Game rooms", "Serve the API on this machine, signing each request."),
    "simulate": ("simulate", "Game rooms", "Run health cycles over a demand curve."),
}


def load_command(name: str) -> Any:
    module = importlib.import_module(f"podsteward.cli.commands.{COMMANDS[name][0]}")
    return typer.main.get_group(module.app).commands[name]


class _LazyGroup(TyperGroup):
    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        name, _, rest = super().resolve_command(ctx, args)
        return name, name and load_command(name), rest


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"podsteward {__version__}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", is_eager=True, callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def build_app() -> typer.Typer:
    app = typer.Typer(
        name="podsteward",
        cls=_LazyGroup,
        help="Pod upkeep for Amazon EKS: reap what rules flag, keep game rooms healthy, and say why.",
        callback=_options,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for name, (_, panel, line) in COMMANDS.items():
        app.command(name, help=line, rich_help_panel=panel)(lambda: None)  # replaced once it is chosen
    return app


def main(arguments: list[str] | None = None) -> None:
    if isinstance(sys.stdout, TextIOWrapper):  # text from the cluster may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        try:
            build_app()(args=arguments, prog_name="podsteward")
        finally:
            sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has all that it wants
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except (BadInput, ExternalError) as error:
        from podsteward.cli.output import report  # it imports rich, which `--version` should not wait for

        sys.exit(report(error))
