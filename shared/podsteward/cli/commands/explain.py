"""`podsteward explain`."""

from typing import Annotated

import typer

from podsteward.cli import options
from podsteward.cli.options import Output
from podsteward.cli.output import print_json, warn, working
from podsteward.model.errors import BadInput
from podsteward.stack.files import DEFAULT_STACK


def register(app: typer.Typer) -> None:
    epilog = options.examples(
        "podsteward explain shop/web-5d9c7-x2k4q",
        "podsteward explain -n shop web-5d9c7-x2k4q -f policies/ --snapshot cluster.json",
    )
    app.command(epilog=epilog, rich_help_panel="Try and ask")(explain)


def explain(
    pod: Annotated[str, typer.Argument(metavar="NAMESPACE/POD")],
    namespace: options.NamespaceOption = None,
    files: options.FilesOption = None,
    env_file: options.EnvFileOption = None,
    snapshot: options.SnapshotOption = None,
    kubeconfig: options.KubeconfigOption = None,
    context: options.ContextOption = None,
    now: options.NowOption = None,
    stack: options.StackOption = DEFAULT_STACK,
    profile: options.ProfileOption = None,
    region: options.RegionOption = None,
    output: options.OutputOption = Output.TABLE,
) -> None:
    """Say why a pod is or is not removed. Asks the deployed stack, unless you give policies of your own."""
    from podsteward.cli.inputs import check_stdin_once, open_cluster, read_inputs, read_now
    from podsteward.cli.plan_view import print_explanation
    from podsteward.cli.pod_names import pod_named

    namespace, name = pod_named(pod, namespace)
    if any((files, env_file, snapshot, kubeconfig, context, now)):
        check_stdin_once(*files or (), env_file, snapshot)
        inputs = read_inputs(files, env_file)
        with working("Reading the cluster"):
            story = open_cluster(snapshot, kubeconfig, context, read_now(now)).explain(namespace, name, inputs.policies)
        if story is None:
            raise BadInput(f"there is no pod {namespace}/{name}; check the name, or ask `podsteward history`")
        for warning in inputs.warnings:
            warn(warning)
    else:
        from podsteward.admin.deployment import open_stack

        with working("Asking the reaper"):
            story = open_stack(stack, profile, region).invoke("ReaperFunction", {"explain": f"{namespace}/{name}"})
    (print_json if output is Output.JSON else print_explanation)(story)
