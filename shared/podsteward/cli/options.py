"""The options that several commands share, named as kubectl and the AWS CLI name them."""

from collections.abc import Callable
from inspect import Signature, signature
from typing import Annotated, Any, Literal

import typer

from podsteward.documents.events import parse_pod_key
from podsteward.model.errors import BadInput
from podsteward.stack.files import DEFAULT_STACK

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
RecursiveOption = Annotated[bool, typer.Option("-R", "--recursive", help="Read the subfolders of a folder too.")]
EnvFileOption = Annotated[
    str | None, typer.Option("--env-file", metavar="FILE", help="pod-reaper's variables, as NAME=value lines.")
]
NamespaceOption = Annotated[str | None, typer.Option("-n", "--namespace", help="Only this namespace.")]
OutputOption = Annotated[Literal["table", "json"], typer.Option("-o", "--output", help="The output's format.")]


def command(app: typer.Typer, *examples: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Add a command to `app`. A first parameter `deployment` becomes the options --stack, --profile and --region."""

    def register(function: Callable[..., None]) -> Callable[..., None]:
        epilog = "\n\n".join(["Examples:", *examples]) if examples else None
        run = _with_deployment(function) if "deployment" in signature(function).parameters else function
        return app.command(function.__name__.removesuffix("_"), epilog=epilog)(run)

    return register


def _with_deployment(function: Callable[..., None]) -> Callable[..., None]:
    def run(
        *, stack: StackOption = DEFAULT_STACK, profile: ProfileOption = None, region: RegionOption = None, **others: Any
    ) -> None:
        from podsteward.admin.deployment import Deployment  # it imports boto3, which `plan` should not wait for

        function(Deployment(stack, profile, region), **others)

    _, *own = signature(function).parameters.values()
    *added, _ = signature(run).parameters.values()
    run.__doc__, run.__signature__ = function.__doc__, Signature([*own, *added])  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in (*own, *added)}
    return run


def pod_named(text: str, namespace: str | None) -> tuple[str, str]:
    name = text.removeprefix("pod/") if namespace else text
    try:
        found = parse_pod_key(f"{namespace}/{name}" if namespace and "/" not in name else name)
    except ValueError as error:
        raise BadInput(f"{error}, or give -n NAMESPACE") from None
    if namespace not in (None, found[0]):
        raise BadInput(f"{text} is not in the namespace {namespace}; leave -n out")
    return found
