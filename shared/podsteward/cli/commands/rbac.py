"""`rbac`: print the Kubernetes rights that a stack needs."""

import json
from enum import StrEnum
from typing import Annotated

import typer

from podsteward.cli.options import StackOption, command
from podsteward.stack.files import DEFAULT_STACK
from podsteward.stack.rbac import as_yaml, manifests

app = typer.Typer()


class ManifestFormat(StrEnum):
    YAML = "yaml"
    JSON = "json"


@command(
    app,
    "podsteward rbac | kubectl apply -f -",
    "podsteward rbac --stack staging -n ci -n previews",
    "podsteward rbac --rooms arena",
)
def rbac(
    stack: StackOption = DEFAULT_STACK,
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
    output: Annotated[
        ManifestFormat, typer.Option("--output", "-o", help="The format to print.")
    ] = ManifestFormat.YAML,
) -> None:
    """Print the roles and bindings that a stack needs, for kubectl apply.

    By default: the right to reap in the whole cluster. With -n or --rooms: only what those ask for.
    With -n, set the stack's WatchNamespaces to match.
    """
    items = manifests(stack, namespaces=namespaces or (), rooms=rooms or (), cluster_reads=cluster_reads)
    if output is ManifestFormat.JSON:
        print(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}, indent=2))
    else:
        print(as_yaml(items), end="")
