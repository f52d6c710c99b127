"""`apply` and `diff`: making stacks' documents equal to some files."""

from difflib import unified_diff
from typing import Annotated, Any

import typer

from podsteward import __version__
from podsteward.admin.apply import ApplyRequest, Changes, ask_functions, check_kinds
from podsteward.admin.catalog import Catalog
from podsteward.admin.deployment import Deployment
from podsteward.cli import options
from podsteward.cli.inputs import check_stdin_once, read_documents, skipped_folders
from podsteward.cli.options import command
from podsteward.cli.output import say, warn, working
from podsteward.cli.plan_view import print_plan
from podsteward.cli.stacks import StackResult, Stacks
from podsteward.clients.aws.sts import caller_arn
from podsteward.documents.document import ResourceType
from podsteward.documents.parsing import write_yaml
from podsteward.model.authors import MAX_NOTE_BYTES, Author
from podsteward.model.errors import BadInput, ExternalError
from podsteward.model.selectors import check_dns_label
from podsteward.model.text import clip_for_json
from podsteward.rules.rooms.scheduler import Scheduler
from podsteward.runtime import clock
from podsteward.store.control import PauseRepository

app = typer.Typer()

EXIT_DIFFERENT = 1  # as `diff` and `kubectl diff` have it

Prune = Annotated[bool, typer.Option("--prune", help="Also delete the applyset's stored policies that the files lack.")]
PruneSchedulers = Annotated[
    bool, typer.Option("--prune-schedulers", help="With --prune: schedulers too, and their rooms.")
]
PruneChannels = Annotated[bool, typer.Option("--prune-channels", help="With --prune: channels too.")]
ForceConflicts = Annotated[bool, typer.Option("--force-conflicts", help="Take documents over from another applyset.")]


@command(
    app,
    "podsteward apply -f policies/ --dry-run",
    "podsteward apply -f arena.yaml --stack games",
    'podsteward apply -R -f policies/ --prune --applyset payments --note "$GIT_COMMIT" --stacks-file stacks.yaml',
)
def apply(
    stacks: Stacks,
    files: options.FilesOption = None,
    recursive: options.RecursiveOption = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check and preview, but store nothing.")] = False,
    preview: Annotated[bool, typer.Option(help="Ask the functions what the documents would do now.")] = True,
    note: Annotated[str, typer.Option(help="Kept with each new version, such as a commit.")] = "",
    prune: Prune = False,
    prune_schedulers: PruneSchedulers = False,
    prune_channels: PruneChannels = False,
    applyset: options.ApplysetOption = None,
    force_conflicts: ForceConflicts = False,
) -> None:
    """Store documents in a stack, and show what they would remove now. If one is invalid, none is stored."""
    wanted = _wanted(
        files, recursive, _pruned_types(prune, prune_schedulers, prune_channels), applyset, force_conflicts
    )
    for document in wanted.documents:
        for warning in () if isinstance(document.settings, Scheduler) else document.settings.warnings:
            warn(f"{document.title}: {warning}")

    def apply_to(deployment: Deployment) -> None:
        for document in wanted.of_type(ResourceType.SCHEDULER):  # their warnings depend on the stack
            for warning in document.settings.warnings_on(deployment.forwarding):
                warn(f"{document.title}: {warning}")
        changes = _changes(Catalog(deployment.table), wanted)
        previews = changes.preview()
        changes.check_pauses(PauseRepository(deployment.table).all(clock.now()) if changes.pruned else ())
        check_kinds(deployment, wanted)
        if preview:
            _preview(deployment, wanted)
        elif deployment.is_older_than(__version__):
            _check_it_loads(deployment, wanted)
        if dry_run:
            for line in previews:
                say(f"{line} (dry run)")
        else:
            for line in changes.carry_out(_author(deployment, note)):
                say(line)
        if deployment.dry_run:
            until = "until it is deployed with DryRun=false"
            warn(f"the stack {deployment.name} is in a dry run, and changes no pod {until}")

    stacks.each(apply_to)


def _preview(deployment: Deployment, wanted: ApplyRequest) -> None:
    try:
        with working("Asking what this would do now"):
            reply = ask_functions(deployment, wanted)
    except ExternalError as error:
        raise ExternalError(
            f"{error}\nNothing was stored. Run `podsteward doctor`, or apply with --no-preview."
        ) from error
    if reply:
        print_plan(reply)


def _check_it_loads(deployment: Deployment, wanted: ApplyRequest) -> None:
    try:
        ask_functions(deployment, wanted)
    except ExternalError as error:
        # A policy that does not load removes nothing, and --no-preview is for the day when the functions are down.
        warn(f"the stack runs podsteward {deployment.version}, and could not be asked if it loads these: {error}")


def _author(deployment: Deployment, note: str) -> Author:
    try:
        arn = caller_arn(deployment.aws)
    except ExternalError as error:
        warn(f"new versions will not say who applied them: {error}")
        arn = ""
    return Author(arn, clip_for_json(" ".join(note.split()), MAX_NOTE_BYTES))


@command(app, "podsteward diff -f policies/", "podsteward diff -R -f policies/ --prune --no-exit-code")
def diff(
    stacks: Stacks,
    files: options.FilesOption = None,
    recursive: options.RecursiveOption = False,
    prune: Prune = False,
    prune_schedulers: PruneSchedulers = False,
    prune_channels: PruneChannels = False,
    applyset: options.ApplysetOption = None,
    force_conflicts: ForceConflicts = False,
    exit_code: Annotated[
        bool, typer.Option(help="Without it, only a failure makes the exit status other than 0.")
    ] = True,
) -> None:
    """Show how documents differ from the stored ones. Exits with 1 if any does."""
    wanted = _wanted(
        files, recursive, _pruned_types(prune, prune_schedulers, prune_channels), applyset, force_conflicts
    )

    def compare(deployment: Deployment) -> StackResult | None:
        catalog, lines = Catalog(deployment.table), list[str]()
        changes = _changes(catalog, wanted)
        for document in wanted.documents:
            lines += _difference(*catalog.compare(document), document.title, document.raw.source)
            lines += [f"{document.title} {move}"] if (move := changes.move_of(document)) else []
        for title in changes.pruned:
            lines += _difference(catalog.fetch(title), None, title, "(pruned)")
        for line in lines:
            say(line)
        return StackResult("different", EXIT_DIFFERENT if exit_code else 0) if lines else None

    stacks.each(compare)


def _difference(stored: dict[str, Any] | None, wanted: dict[str, Any] | None, title: str, source: str) -> list[str]:
    before, after = (write_yaml(data, sort_keys=True).splitlines() if data else [] for data in (stored, wanted))
    return list(unified_diff(before, after, title, source, lineterm=""))


def _pruned_types(prune: bool, schedulers: bool, channels: bool) -> frozenset[ResourceType]:
    if (schedulers or channels) and not prune:
        raise BadInput(f"--prune-{'schedulers' if schedulers else 'channels'} adds to --prune; give that too")
    asked = {ResourceType.POLICY: prune, ResourceType.SCHEDULER: schedulers, ResourceType.CHANNEL: channels}
    return frozenset(resource_type for resource_type, is_asked in asked.items() if is_asked)


def _wanted(
    files: list[str] | None, recursive: bool, pruned: frozenset[ResourceType], applyset: str | None, force: bool
) -> ApplyRequest:
    if not files:
        raise BadInput("there is nothing to work from; give -f FILE")
    check_stdin_once(*files)
    try:
        name = "" if applyset is None else check_dns_label(applyset)
    except ValueError as error:
        raise BadInput(f"--applyset: {error}") from None
    if pruned and (skipped := skipped_folders(files, recursive)):
        raise BadInput(f"--prune would delete the documents of {', '.join(skipped)}, which are not read; give -R")
    try:
        return ApplyRequest(read_documents(files, recursive), name, pruned, force)
    except BadInput as error:
        why = "nothing is pruned without valid documents; to remove the last one, use `podsteward delete`"
        raise BadInput(*error.problems, *([why] if pruned else [])) from None


def _changes(catalog: Catalog, wanted: ApplyRequest) -> Changes:
    changes = Changes(catalog, wanted)
    for entry in changes.not_pruned:
        warn(f"{entry.title} is not in the files, and stays; --prune-{entry.resource_type}s deletes it")
    if changes.unclaimed:
        warn(f"in no applyset, and so not pruned: {', '.join(changes.unclaimed)}; delete any that is yours")
    for document in wanted.documents:
        if document.title in changes.foreign and not changes.move_of(document):
            warn(f"{document.title} is in the applyset {changes.foreign[document.title]}; change its files too")
    return changes
