"""`podsteward rbac`: print the Kubernetes rights that a stack needs."""

import json
from enum import StrEnum
from typing import Annotated

import typer

from podsteward.stack.files import DEFAULT_STACK


class Format(StrEnum):
    YAML = "yaml"
    JSON = "json"


def register(app: typer.Typer) -> None:
    app.command()(rbac)


def rbac(
    stack: Annotated[str, typer.Option(metavar="NAME", help="The stack's name.")] = DEFAULT_STACK,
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
    output: Annotated[Format, typer.Option("--output", "-o", help="The format to print.")] = Format.YAML,
) -> None:
    """Print the roles and bindings that a stack needs, for kubectl apply.

    \b
    Examples:
      podsteward rbac | kubectl apply -f -    # reap in the whole cluster
      podsteward rbac --stack staging         # for a stack of another name
      podsteward rbac -n ci -n previews       # set WatchNamespaces to match
      podsteward rbac --rooms arena           # only the grant for game rooms
    """
    from podsteward.stack.rbac import as_yaml, manifests

    items = manifests(stack, namespaces=namespaces or (), rooms=rooms or (), cluster_reads=cluster_reads)
    if output is Format.JSON:
        print(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}, indent=2))
    else:
        print(as_yaml(items), end="")
