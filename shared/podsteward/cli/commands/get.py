"""`podsteward get` and `podsteward delete`."""

from dataclasses import asdict, astuple
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from podsteward.cli import options
from podsteward.cli.output import as_yaml, print_json, print_table, say
from podsteward.model.errors import BadInput
from podsteward.stack.files import DEFAULT_STACK

if TYPE_CHECKING:
    from podsteward.admin.apply import Entry

Names = Annotated[list[str] | None, typer.Argument(metavar="[policy/NAME | scheduler/NAME]", show_default=False)]


class DocumentFormat(StrEnum):
    TABLE = "table"
    YAML = "yaml"
    JSON = "json"


def register(app: typer.Typer) -> None:
    epilog = options.examples("podsteward get", "podsteward get policy/crash-loops --version 2 | podsteward apply -f -")
    app.command(epilog=epilog, rich_help_panel="Manage")(get)
    epilog = options.examples("podsteward delete policy/crash-loops", "podsteward delete -f arena.yaml")
    app.command(epilog=epilog, rich_help_panel="Manage")(delete)


def get(
    names: Names = None,
    version: Annotated[str | None, typer.Option(help="Print this version, not the active one.")] = None,
    versions: Annotated[bool, typer.Option("--versions", help="List the document's versions.")] = False,
    output: Annotated[
        DocumentFormat | None, typer.Option("-o", "--output", help="A table for lists, else YAML.")
    ] = None,
    stack: options.StackOption = DEFAULT_STACK,
    profile: options.ProfileOption = None,
    region: options.RegionOption = None,
) -> None:
    """List the stored documents, or print one."""
    from podsteward.admin.apply import Catalog
    from podsteward.admin.deployment import open_stack

    resource_type, wanted = _split(names)
    if len(wanted) > 1 or ((version or versions) and not wanted):
        raise BadInput("name one document, such as policy/crash-loops")
    catalog = Catalog(open_stack(stack, profile, region).table)
    title = catalog.resolve(wanted[0]) if wanted else None
    if title is None:
        _print_entries([entry for entry in catalog.entries() if entry.title.startswith(resource_type)], output)
    elif versions:
        _print_entries(catalog.versions(title), output)
    elif output is DocumentFormat.JSON:
        print_json(catalog.fetch(title, version))
    else:
        print(as_yaml(catalog.fetch(title, version)), end="")


def delete(
    names: Names = None,
    files: options.FilesOption = None,
    stack: options.StackOption = DEFAULT_STACK,
    profile: options.ProfileOption = None,
    region: options.RegionOption = None,
) -> None:
    """Delete stored documents. A scheduler's rooms go with it; its namespace stays."""
    from podsteward.admin.apply import Catalog
    from podsteward.admin.deployment import open_stack
    from podsteward.documents.kinds import load_files

    titles, (_, wanted) = [document.title for document in load_files(files or [])], _split(names)
    if not titles and not wanted:
        raise BadInput("name a document, such as policy/crash-loops, or give -f FILE")
    catalog = Catalog(open_stack(stack, profile, region).table)
    for line in catalog.delete([*titles, *(catalog.resolve(name) for name in wanted)]):
        say(line)


def _split(words: list[str] | None) -> tuple[str, list[str]]:
    """kubectl's `policy a b` as the resource type and `policy/a`, `policy/b`."""
    from podsteward.admin.apply import resource_type_named

    if words and (resource_type := resource_type_named(words[0])):
        return resource_type, [f"{resource_type}/{name}" for name in words[1:]]
    return "", words or []


def _print_entries(entries: list["Entry"], output: DocumentFormat | None) -> None:
    listing = {"documents": [asdict(entry) for entry in entries]}
    if output is DocumentFormat.JSON:
        print_json(listing)
    elif output is DocumentFormat.YAML:
        print(as_yaml(listing), end="")
    elif entries:
        print_table(["NAME", "KIND", "VERSION", "STATE"], map(astuple, entries))
    else:
        say("Nothing is stored; `podsteward apply -f FILE` stores a document.")
