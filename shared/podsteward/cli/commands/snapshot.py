"""`podsteward snapshot`."""

from typing import Annotated

import typer

from podsteward.cli import options
from podsteward.cli.output import warn, working


def register(app: typer.Typer) -> None:
    epilog = options.examples(
        "podsteward snapshot --context production > cluster.json",
        "podsteward snapshot -n ci --keep-annotation example.com/expires > ci.json",
    )
    app.command(epilog=epilog, rich_help_panel="Try and ask")(snapshot)


def snapshot(
    keep: Annotated[
        list[str] | None, typer.Option("--keep-annotation", metavar="KEY", help="Keep this annotation's values too.")
    ] = None,
    namespace: options.NamespaceOption = None,
    kubeconfig: options.KubeconfigOption = None,
    context: options.ContextOption = None,
) -> None:
    """Print the cluster for offline plan and explain, without environment values or other secrets."""
    import json

    from podsteward.admin.snapshot_export import saved_objects
    from podsteward.cli.inputs import connect

    with working("Reading the cluster"):
        items = [
            json.dumps(item) for item in saved_objects(connect(kubeconfig, context), namespace or "", keep or [], warn)
        ]
    print('{"apiVersion": "v1", "kind": "List", "items": [', ",\n".join(items), "]}", sep="\n")
