"""The options that several commands share, named as kubectl and the AWS CLI name them."""

import os
from collections.abc import Callable
from inspect import Parameter, Signature, signature
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from podsteward.documents.events import parse_pod_key
from podsteward.model.errors import BadInput
from podsteward.stack.files import DEFAULT_STACK

if TYPE_CHECKING:
    from podsteward.admin.deployment import Deployment
    from podsteward.cli.stacks import Stacks

_STACK, _CLUSTER = "Deployed stack", "Cluster"

STACK_VARIABLE = "PODSTEWARD_STACK"
_STACK_HELP = f"NAME, or NAME,region=REGION,profile=PROFILE. The default is ${STACK_VARIABLE}, or {DEFAULT_STACK}."

StackOption = Annotated[
    str, typer.Option("--stack", envvar=STACK_VARIABLE, help="The stack's name.", rich_help_panel=_STACK)
]
OneStackOption = Annotated[list[str] | None, typer.Option("--stack", help=_STACK_HELP, rich_help_panel=_STACK)]
StacksOption = Annotated[
    list[str] | None, typer.Option("--stack", help=f"{_STACK_HELP} Repeatable.", rich_help_panel=_STACK)
]
StacksFileOption = Annotated[
    str | None, typer.Option("--stacks-file", metavar="FILE", help="A list of stacks.", rich_help_panel=_STACK)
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
ApplysetOption = Annotated[
    str | None, typer.Option("--applyset", metavar="NAME", help="The set of documents that one team looks after.")
]
EnvFileOption = Annotated[
    str | None, typer.Option("--env-file", metavar="FILE", help="pod-reaper's variables, as NAME=value lines.")
]
NamespaceOption = Annotated[str | None, typer.Option("-n", "--namespace", help="Only this namespace.")]
OutputOption = Annotated[Literal["table", "json"], typer.Option("-o", "--output", help="The output's format.")]


def command(app: typer.Typer, *examples: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Add a command to `app`. A first parameter `deployment` or `stacks` becomes the options that name one or many."""

    def register(function: Callable[..., None]) -> Callable[..., None]:
        epilog = "\n\n".join(["Examples:", *examples]) if examples else None
        parameters = signature(function).parameters
        finder = _find_deployment if "deployment" in parameters else _find_stacks if "stacks" in parameters else None
        run = _with_options_of(finder, function) if finder else function
        return app.command(function.__name__.removesuffix("_"), epilog=epilog)(run)

    return register


def _find_stacks(
    stack: StacksOption = None,
    stacks_file: StacksFileOption = None,
    profile: ProfileOption = None,
    region: RegionOption = None,
) -> "Stacks":
    from podsteward.cli.stacks import Stacks  # it imports boto3, which `plan` should not wait for

    default = [] if stacks_file else [os.environ.get(STACK_VARIABLE) or DEFAULT_STACK]
    return Stacks.named(stack or default, stacks_file, profile, region)


def _find_deployment(
    stack: OneStackOption = None, profile: ProfileOption = None, region: RegionOption = None
) -> "Deployment":
    first, *others = _find_stacks(stack, None, profile, region).deployments
    if others:
        raise BadInput("--stack: this command works on one stack at a time; give one")
    return first


def _with_options_of(find: Callable[..., object], function: Callable[..., None]) -> Callable[..., None]:
    """The function, with the options of `find` in place of its first parameter, which gets what that finds."""
    _, *own = signature(function).parameters.values()
    added = [parameter.replace(kind=Parameter.KEYWORD_ONLY) for parameter in signature(find).parameters.values()]

    def run(**given: Any) -> None:
        found = find(**{parameter.name: given.pop(parameter.name) for parameter in added})
        function(found, **given)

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
