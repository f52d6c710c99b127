"""`podsteward apply` and `podsteward diff`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from podsteward.cli import options
from podsteward.cli.output import as_yaml, say, warn, working
from podsteward.model.errors import BadInput, ExternalError
from podsteward.stack.files import DEFAULT_STACK

if TYPE_CHECKING:
    from podsteward.admin.deployment import Deployment
    from podsteward.documents.document import Document

EXIT_DIFFERENT = 1  # as `diff` and `kubectl diff` have it


def register(app: typer.Typer) -> None:
    epilog = options.examples("podsteward apply -f policies/ --dry-run", "podsteward apply -f arena.yaml --stack games")
    app.command(epilog=epilog, rich_help_panel="Manage")(apply)
    app.command(epilog=options.examples("podsteward diff -f policies/"), rich_help_panel="Manage")(diff)


def apply(
    files: options.FilesOption = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check and preview, but store nothing.")] = False,
    preview: Annotated[bool, typer.Option(help="Ask the functions what the documents would do now.")] = True,
    stack: options.StackOption = DEFAULT_STACK,
    profile: options.ProfileOption = None,
    region: options.RegionOption = None,
) -> None:
    """Store documents in a stack, and show what they would remove now. If one is invalid, none is stored."""
    from podsteward.admin.apply import Catalog
    from podsteward.admin.deployment import open_stack

    documents = _documents(files)
    deployment = open_stack(stack, profile, region)
    catalog = Catalog(deployment.table)
    previews = [catalog.apply(document, dry_run=True) for document in documents]
    for document in documents:
        for warning in document.settings.warnings:
            warn(f"{document.title}: {warning}")
    if preview:
        _preview(deployment, documents)
    for document, would in zip(documents, previews, strict=True):
        say(f"{would} (dry run)" if dry_run else catalog.apply(document))
    if deployment.dry_run:
        warn(f"the stack {stack} is in a dry run, and changes no pod until it is deployed with DryRun=false")


def _preview(deployment: "Deployment", documents: list["Document[Any]"]) -> None:
    from podsteward.cli.plan_view import print_plan
    from podsteward.documents.document import ResourceType

    policies = [document.raw.data for document in documents if document.kind.resource_type is ResourceType.POLICY]
    try:
        with working("Asking what this would do now"):
            for document in documents:
                if document.kind.resource_type is ResourceType.SCHEDULER:  # refused if its namespace is not granted
                    deployment.invoke("HealthControllerFunction", {"apply": document.raw.data, "dryRun": True})
            reply = deployment.invoke("ReaperFunction", {"preview": policies}) if policies else None
    except ExternalError as fault:
        raise ExternalError(
            f"{fault}\nNothing was stored. Run `podsteward doctor`, or apply with --no-preview."
        ) from fault
    if reply:
        print_plan(reply)


def diff(
    files: options.FilesOption = None,
    stack: options.StackOption = DEFAULT_STACK,
    profile: options.ProfileOption = None,
    region: options.RegionOption = None,
) -> None:
    """Show how documents differ from the stored ones. Exits with 1 if any does."""
    from difflib import unified_diff

    from podsteward.admin.apply import Catalog
    from podsteward.admin.deployment import open_stack

    def lines(data: dict[str, Any] | None) -> list[str]:
        return as_yaml(data, sort_keys=True).splitlines() if data else []

    documents = _documents(files)
    catalog, changes = Catalog(open_stack(stack, profile, region).table), list[str]()
    for document in documents:
        stored, wanted = catalog.compare(document)
        changes += unified_diff(lines(stored), lines(wanted), document.title, document.raw.source, lineterm="")
    for line in changes:
        say(line)
    raise typer.Exit(EXIT_DIFFERENT if changes else 0)


def _documents(files: list[str] | None) -> list["Document[Any]"]:
    from podsteward.documents.kinds import load_files

    if not files:
        raise BadInput("there is nothing to work from; give -f FILE")
    return load_files(files)
