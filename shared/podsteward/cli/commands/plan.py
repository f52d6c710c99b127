"""`plan`, `explain` and `snapshot`: what a cycle would do, and why."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from podsteward.cli import options
from podsteward.cli.inputs import check_stdin_once, connect, open_cluster, prometheus_for, read_inputs, read_now
from podsteward.cli.options import command, pod_named
from podsteward.cli.output import print_json, warn, working
from podsteward.cli.plan_view import print_explanation, print_plan, render_page
from podsteward.model.durations import show_time
from podsteward.model.errors import BadInput
from podsteward.rules.reaper.decisions import pod_report
from podsteward.rules.reaper.plan import ordered_decisions, policy_report
from podsteward.rules.rooms.nodes import disrupted_nodes
from podsteward.rules.rooms.reconcile import reconcile_offline

if TYPE_CHECKING:
    from podsteward.admin.deployment import Deployment

app = typer.Typer()


@command(
    app,
    "podsteward plan -f examples/policies/crash-loops.yaml --context staging",
    "podsteward plan -f policies/ -o html > plan.html",
    "kubectl get pods,nodes,pdb -A -o json | podsteward plan --env-file reaper.env --snapshot - -o json",
)
def plan(
    files: options.FilesOption = None,
    recursive: options.RecursiveOption = False,
    env_file: options.EnvFileOption = None,
    snapshot: options.SnapshotOption = None,
    kubeconfig: options.KubeconfigOption = None,
    context: options.ContextOption = None,
    now: options.NowOption = None,
    namespace: options.NamespaceOption = None,
    spared: Annotated[bool, typer.Option("--all", help="List spared pods too.")] = False,
    output: Annotated[
        Literal["table", "json", "html"], typer.Option("-o", "--output", help="html is one page, for a review.")
    ] = "table",
) -> None:
    """Show what one cycle would do, and why. Changes nothing, and needs no AWS."""
    check_stdin_once(*files or (), env_file, snapshot)
    inputs, moment = read_inputs(files, env_file, recursive), read_now(now)
    # This comes before the spinner, since logging in may prompt.
    cluster = open_cluster(snapshot, kubeconfig, context, moment, inputs.policies)
    with working("Reading the cluster"):
        plans = cluster.plan(inputs.policies, spared=spared)
        nodes = disrupted_nodes(cluster.nodes()) if inputs.schedulers else None
        fleets = [reconcile_offline(one, cluster.rooms(one), moment, nodes) for one in inputs.schedulers]
    decisions = ordered_decisions(plans, spared=spared)
    report: dict[str, Any] = {
        "now": show_time(moment),
        "pods": [
            pod_report(policy, decision)
            for policy, decision in decisions
            if namespace in (None, decision.pod.namespace)
        ],
        "policies": [policy_report(plan) for plan in plans],
        "schedulers": [fleet.report() for fleet in fleets],
    }
    for warning in inputs.warnings:
        warn(warning)
    for policy in report["policies"]:
        for warning in policy.get("warnings", ()):
            warn(f"policy {policy['name']}: {warning}")
    if namespace:
        warn(f"only pods in {namespace} are listed; the totals are for the whole cluster")
    if output == "html":
        print(render_page(report), end="")
    else:
        (print_json if output == "json" else print_plan)(report)


@command(
    app,
    "podsteward explain shop/web-5d9c7-x2k4q",
    "podsteward explain -n shop web-5d9c7-x2k4q -f policies/ --snapshot cluster.json",
)
def explain(
    deployment: "Deployment",
    pod: Annotated[str, typer.Argument(metavar="NAMESPACE/POD")],
    namespace: options.NamespaceOption = None,
    files: options.FilesOption = None,
    recursive: options.RecursiveOption = False,
    env_file: options.EnvFileOption = None,
    snapshot: options.SnapshotOption = None,
    kubeconfig: options.KubeconfigOption = None,
    context: options.ContextOption = None,
    now: options.NowOption = None,
    output: options.OutputOption = "table",
) -> None:
    """Say why a pod is or is not removed. Asks the deployed stack, unless you give policies of your own."""
    namespace, name = pod_named(pod, namespace)
    if any((files, env_file, snapshot, kubeconfig, context, now)):
        check_stdin_once(*files or (), env_file, snapshot)
        inputs = read_inputs(files, env_file, recursive)
        cluster = open_cluster(snapshot, kubeconfig, context, read_now(now), inputs.policies)
        with working("Reading the cluster"):
            explanation = cluster.explain(namespace, name, inputs.policies)
        if explanation is None:
            raise BadInput(f"there is no pod {namespace}/{name}; check the name, or ask `podsteward history`")
        for warning in inputs.warnings:
            warn(warning)
    else:
        with working("Asking the reaper"):
            explanation = deployment.invoke("ReaperFunction", {"explain": f"{namespace}/{name}"})
    (print_json if output == "json" else print_explanation)(explanation)


@command(
    app,
    "podsteward snapshot --context production > cluster.json",
    "podsteward snapshot -f policies/ > cluster.json",
    "podsteward snapshot -n ci --keep-annotation example.com/expires > ci.json",
)
def snapshot(
    files: Annotated[
        list[str] | None,
        typer.Option("-f", "--filename", metavar="FILE", help="Also keep what these policies read. Repeatable."),
    ] = None,
    recursive: options.RecursiveOption = False,
    keep: Annotated[
        list[str] | None, typer.Option("--keep-annotation", metavar="KEY", help="Keep this annotation's values too.")
    ] = None,
    namespace: options.NamespaceOption = None,
    kubeconfig: options.KubeconfigOption = None,
    context: options.ContextOption = None,
) -> None:
    """Print the cluster for offline plan and explain, without environment values or other secrets."""
    from podsteward.admin.snapshot_export import export_snapshot

    policies = read_inputs(files, None, recursive).policies if files else []
    kubernetes = connect(kubeconfig, context)
    with working("Reading the cluster"):
        text = export_snapshot(kubernetes, prometheus_for(kubernetes), namespace or "", keep or [], policies, warn)
    print(text)
