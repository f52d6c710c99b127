"""`podsteward validate` and `podsteward schema`."""

from typing import Annotated

import typer

from podsteward.cli import options
from podsteward.cli.output import print_json, say, warn
from podsteward.model.errors import BadInput
from podsteward.model.text import quote, suggest


def register(app: typer.Typer) -> None:
    epilog = options.examples("podsteward validate -f policies/ --env-file reaper.env")
    app.command(epilog=epilog, rich_help_panel="Write documents")(validate)
    epilog = options.examples("podsteward schema ReaperPolicy > reaper-policy.schema.json")
    app.command(epilog=epilog, rich_help_panel="Write documents")(schema)


def validate(files: options.FilesOption = None, env_file: options.EnvFileOption = None) -> None:
    """Check documents, without a cluster or AWS. Exits with 2 if any is invalid."""
    from podsteward.cli.inputs import check_stdin_once, read_inputs

    check_stdin_once(*files or (), env_file)
    inputs = read_inputs(files, env_file)
    for warning in [*inputs.warnings, *(f"policy {p.name}: {text}" for p in inputs.policies for text in p.warnings)]:
        warn(warning)
    for policy in inputs.policies:
        say(f"policy/{policy.name} is valid")
    for scheduler in inputs.schedulers:
        say(f"scheduler/{scheduler.name} is valid")


def schema(kind: Annotated[str, typer.Argument(help="ReaperPolicy, DeschedulerPolicy or Scheduler.")]) -> None:
    """Print the JSON Schema of a kind of document, for editors."""
    from podsteward.documents.kinds import KINDS, json_schema

    if (known := next((name for name in KINDS if name.lower() == kind.lower()), None)) is None:
        raise BadInput(f"{quote(kind)} is not a kind of document; {suggest(kind, KINDS)}")
    print_json(json_schema(known))
