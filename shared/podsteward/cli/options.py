"""The options that several commands share, named as kubectl and the AWS CLI name them."""

from enum import StrEnum
from typing import Annotated

import typer


class Output(StrEnum):
    TABLE = "table"
    JSON = "json"


_STACK, _CLUSTER = "Deployed stack", "Cluster"

StackOption = Annotated[
    str, typer.Option("--stack", envvar="PODSTEWARD_STACK", help="The stack's name.", rich_help_panel=_STACK)
]
ProfileOption = Annotated[str | None, typer.Option("--profile", help="AWS profile.", rich_help_panel=_STACK)]
RegionOption = Annotated[str | None, typer.Option("--region", help="AWS region.", rich_help_panel=_STACK)]

KubeconfigOption = Annotated[
    str | None, typer.Option("--kubeconfig", metavar="FILE", help="As for kubectl.", rich_help_panel=_CLUSTER)
]
ContextOption = Annotated[
    str | None, typer.Option("--context", help="The kubeconfig context to use.", rich_help_panel=_CLUSTER)
]
SnapshotOption = Annotated[
    str | None,
    typer.Option("--snapshot", metavar="FILE", help="A saved cluster; - is standard input.", rich_help_panel=_CLUSTER),
]
NowOption = Annotated[str | None, typer.Option("--now", metavar="RFC3339", help="Decide as if it were this time.")]

FilesOption = Annotated[
    list[str] | None,
    typer.Option("-f", "--filename", metavar="FILE", help="A file or folder of documents; - is standard input."),
]
EnvFileOption = Annotated[
    str | None, typer.Option("--env-file", metavar="FILE", help="pod-reaper's variables, as NAME=value lines.")
]
NamespaceOption = Annotated[str | None, typer.Option("-n", "--namespace", help="Only this namespace.")]
OutputOption = Annotated[Output, typer.Option("-o", "--output", help="The output's format.")]


def examples(*commands: str) -> str:
    """A command's epilog."""
    return "\n\n".join(["Examples:", *commands])
