"""`validate`, `schema`, `import` and `rbac`: commands that check or print documents, without a cluster or AWS."""

from typing import Annotated, Literal

import typer

from podsteward.cli import options
from podsteward.cli.inputs import check_stdin_once, read_inputs, warn_of_skipped
from podsteward.cli.options import command
from podsteward.cli.output import print_json, say, warn
from podsteward.documents.importers.policies import import_files
from podsteward.documents.kinds import KINDS, json_schema
from podsteward.documents.parsing import write_yaml
from podsteward.model.errors import BadInput
from podsteward.model.text import count, quote, suggest
from podsteward.stack.files import DEFAULT_STACK
from podsteward.stack.rbac import as_yaml, expression_reads, flow_schema, manifests, token_read

app = typer.Typer()


@command(app, "podsteward validate -f policies/ --env-file reaper.env")
def validate(
    files: options.FilesOption = None,
    recursive: options.RecursiveOption = False,
    env_file: options.EnvFileOption = None,
) -> None:
    """Check documents, without a cluster or AWS. Exits with 2 if any is invalid."""
    check_stdin_once(*files or (), env_file)
    inputs = read_inputs(files, env_file, recursive, with_tests=True)
    for warning in [*inputs.warnings, *(f"policy {p.name}: {text}" for p in inputs.policies for text in p.warnings)]:
        warn(warning)
    for policy in inputs.policies:
        say(f"policy/{policy.name} is valid")
    for scheduler in inputs.schedulers:
        say(f"scheduler/{scheduler.name} is valid")
    for channel in inputs.channels:
        say(f"channel/{channel.name} is valid")
    if inputs.tests:
        say(f"{count(len(inputs.tests), 'test')} not run; `podsteward test` does that")


@command(app, "podsteward schema ReaperPolicy > reaper-policy.schema.json")
def schema(kind: Annotated[str, typer.Argument(help=f"One of {', '.join(KINDS)}.")]) -> None:
    """Print the JSON Schema of a kind of document, for editors."""
    if (known := next((name for name in KINDS if name.lower() == kind.lower()), None)) is None:
        raise BadInput(f"{quote(kind)} is not a kind of document; {suggest(kind, KINDS)}")
    print_json(json_schema(known))


@command(
    app,
    "podsteward import -f helmrelease.yaml > descheduler.yaml",
    "helm get manifest descheduler -n kube-system | podsteward import -f - > descheduler.yaml",
    "kubectl get deployment pod-reaper -o yaml | podsteward import -f - > pod-reaper.yaml",
)
def import_(files: options.FilesOption = None, recursive: options.RecursiveOption = False) -> None:
    """Turn the descheduler's or pod-reaper's files into policies, with their schedule and their dry run.

    It reads Helm values, a Flux HelmRelease, an Argo CD Application, manifests, and v1alpha1 policies.
    Whatever it cannot keep or know gets a warning.
    """
    if not files:
        raise BadInput("there is nothing to import; give -f FILE, with the tool's Helm values or manifests")
    check_stdin_once(*files)
    warn_of_skipped(files, recursive)
    imported = import_files(files, recursive=recursive)
    for warning in imported.warnings:
        warn(warning)
    print("---\n".join(map(write_yaml, imported.documents)), end="")


@command(
    app,
    "podsteward rbac | kubectl apply -f -",
    "podsteward rbac --flow-schema | kubectl apply -f -",
    "podsteward rbac --stack staging -n ci -n previews",
    "podsteward rbac --owners jobs.batch --config-maps",
    "podsteward rbac --rooms arena",
)
def rbac(
    stack: options.StackOption = DEFAULT_STACK,
    namespaces: Annotated[
        list[str] | None,
        typer.Option("--namespace", "-n", metavar="NAMESPACE", help="Let the reaper work only here. Repeatable."),
    ] = None,
    rooms: Annotated[
        list[str] | None, typer.Option(metavar="NAMESPACE", help="Let the stack run game rooms here. Repeatable.")
    ] = None,
    cluster_reads: Annotated[
        bool, typer.Option("--cluster-reads", help="With -n: also let it list nodes, namespaces and priority classes.")
    ] = False,
    owners: Annotated[
        list[str] | None,
        typer.Option(
            metavar="RESOURCE", help="Let expressions read owners of this kind, as in jobs.batch. Repeatable."
        ),
    ] = None,
    config_maps: Annotated[
        bool, typer.Option("--config-maps", help="Let expressions see when ConfigMaps changed.")
    ] = False,
    tokens: Annotated[
        list[str] | None,
        typer.Option(
            "--prometheus-token", metavar="NAMESPACE/NAME", help="Let the reaper read this Secret. Repeatable."
        ),
    ] = None,
    with_flow_schema: Annotated[
        bool, typer.Option("--flow-schema", help="Add a FlowSchema, so that the stack's lists do not slow kubectl.")
    ] = False,
    output: Annotated[Literal["yaml", "json"], typer.Option("--output", "-o", help="The format to print.")] = "yaml",
) -> None:
    """Print the roles and bindings that a stack needs, for kubectl apply.

    By default: the right to reap in the whole cluster. With -n or --rooms: only what those ask for.
    With -n, set the stack's WatchNamespaces to match.
    """
    items = manifests(stack, namespaces=namespaces or (), rooms=rooms or (), cluster_reads=cluster_reads)
    items += expression_reads(stack, namespaces=namespaces or (), owners=owners or (), config_maps=config_maps)
    items += [manifest for secret in dict.fromkeys(tokens or ()) for manifest in token_read(secret, stack)]
    if with_flow_schema:
        items.append(flow_schema(stack))
    if output == "json":
        print_json({"apiVersion": "v1", "kind": "List", "items": items})
    else:
        print(as_yaml(items), end="")
