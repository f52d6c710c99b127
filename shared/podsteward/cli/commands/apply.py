"""`apply`, `diff`, `get` and `delete`: a stack's stored documents."""

from dataclasses import asdict, astuple
from difflib import unified_diff
from typing import Annotated, Any, Literal

import typer

from podsteward.admin.apply import Catalog, Entry, resource_type_named
from podsteward.admin.deployment import Deployment
from podsteward.cli import options
from podsteward.cli.options import command
from podsteward.cli.output import print_json, print_table, say, warn, working
from podsteward.cli.plan_view import print_plan
from podsteward.documents.document import Document, ResourceType
from podsteward.documents.kinds import load_files
from podsteward.documents.parsing import write_yaml
from podsteward.model.errors import BadInput, ExternalError

app = typer.Typer()

EXIT_DIFFERENT = 1  # as `diff` and `kubectl diff` have it


@command(app, "podsteward apply -f policies/ --dry-run", "podsteward apply -f arena.yaml --stack games")
def apply(
    deployment: Deployment,
    files: options.FilesOption = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check and preview, but store nothing.")] = False,
    preview: Annotated[bool, typer.Option(help="Ask the functions what the documents would do now.")] = True,
) -> None:
    """Store documents in a stack, and show what they would remove now. If one is invalid, none is stored."""
    documents = _documents(files)
    catalog = Catalog(deployment.table)
    catalog.check_limits(documents)
    previews = [catalog.apply(document, dry_run=True) for document in documents]
    for document in documents:
        for warning in document.settings.warnings:
            warn(f"{document.title}: {warning}")
    if preview:
        _preview(deployment, documents)
    for document, would in zip(documents, previews, strict=True):
        say(f"{would} (dry run)" if dry_run else catalog.apply(document))
    if deployment.dry_run:
        warn(f"the stack {deployment.name} is in a dry run, and changes no pod until it is deployed with DryRun=false")


def _preview(deployment: Deployment, documents: list[Document[Any]]) -> None:
    policies = [document.raw.data for document in documents if document.kind.resource_type is ResourceType.POLICY]
    try:
        with working("Asking what this would do now"):
            for document in documents:
                if document.kind.resource_type is ResourceType.SCHEDULER:  # refused if its namespace is not granted
                    deployment.invoke("HealthControllerFunction", {"apply": document.raw.data, "dryRun": True})
            reply = deployment.invoke("ReaperFunction", {"preview": policies}) if policies else None
    except ExternalError as error:
        raise ExternalError(
            f"{error}\nNothing was stored. Run `podsteward doctor`, or apply with --no-preview."
        ) from error
    if reply:
        print_plan(reply)


@command(app, "podsteward diff -f policies/")
def diff(deployment: Deployment, files: options.FilesOption = None) -> None:
    """Show how documents differ from the stored ones. Exits with 1 if any does."""

    def lines(data: dict[str, Any] | None) -> list[str]:
        return write_yaml(data, sort_keys=True).splitlines() if data else []

    documents = _documents(files)
    catalog, changes = Catalog(deployment.table), list[str]()
    for document in documents:
        stored, wanted = catalog.compare(document)
        changes += unified_diff(lines(stored), lines(wanted), document.title, document.raw.source, lineterm="")
    for line in changes:
        say(line)
    raise typer.Exit(EXIT_DIFFERENT if changes else 0)


def _documents(files: list[str] | None) -> list[Document[Any]]:
    if not files:
        raise BadInput("there is nothing to work from; give -f FILE")
    return load_files(files)


Names = Annotated[
    list[str] | None, typer.Argument(metavar="[policy/NAME | scheduler/NAME | channel/NAME]", show_default=False)
]
DocumentFormat = Literal["table", "yaml", "json"]


@command(app, "podsteward get", "podsteward get policy/crash-loops --version 2 | podsteward apply -f -")
def get(
    deployment: Deployment,
    names: Names = None,
    version: Annotated[str | None, typer.Option(help="Print this version, not the active one.")] = None,
    versions: Annotated[bool, typer.Option("--versions", help="List the document's versions.")] = False,
    output: Annotated[
        DocumentFormat | None, typer.Option("-o", "--output", help="A table for lists, else YAML.")
    ] = None,
) -> None:
    """List the stored documents, or print one."""
    resource_type, wanted = _split(names)
    if len(wanted) > 1 or ((version or versions) and not wanted):
        raise BadInput("name one document, such as policy/crash-loops")
    catalog = Catalog(deployment.table)
    title = catalog.resolve(wanted[0]) if wanted else None
    if title is None:
        _print_entries([entry for entry in catalog.entries() if entry.title.startswith(resource_type)], output)
    elif versions:
        _print_entries(catalog.versions(title), output)
    elif output == "json":
        print_json(catalog.fetch(title, version))
    else:
        print(write_yaml(catalog.fetch(title, version)), end="")


@command(app, "podsteward delete policy/crash-loops", "podsteward delete -f arena.yaml")
def delete(deployment: Deployment, names: Names = None, files: options.FilesOption = None) -> None:
    """Delete stored documents. A scheduler's rooms go with it; its namespace stays."""
    titles, (_, wanted) = [document.title for document in load_files(files or [])], _split(names)
    if not titles and not wanted:
        raise BadInput("name a document, such as policy/crash-loops, or give -f FILE")
    catalog = Catalog(deployment.table)
    for line in catalog.delete([*titles, *(catalog.resolve(name) for name in wanted)]):
        say(line)


def _split(words: list[str] | None) -> tuple[str, list[str]]:
    """Read kubectl's form `policy a b`: return the resource type, and the names `policy/a` and `policy/b`."""
    if words and (resource_type := resource_type_named(words[0])):
        return resource_type, [f"{resource_type}/{name}" for name in words[1:]]
    return "", words or []


def _print_entries(entries: list[Entry], output: DocumentFormat | None) -> None:
    listing = {"documents": [asdict(entry) for entry in entries]}
    if output == "json":
        print_json(listing)
    elif output == "yaml":
        print(write_yaml(listing), end="")
    elif entries:
        print_table(["NAME", "KIND", "VERSION", "STATE"], map(astuple, entries))
    else:
        say("Nothing is stored; `podsteward apply -f FILE` stores a document.")
