"""`podsteward plan`."""

from enum import StrEnum
from typing import Annotated, Any

import typer

from podsteward.cli import options
from podsteward.cli.output import print_json, warn, working


class PlanFormat(StrEnum):
    TABLE = "table"
    JSON = "json"
    HTML = "html"


def register(app: typer.Typer) -> None:
    epilog = options.examples(
        "podsteward plan -f examples/policies/crash-loops.yaml --context staging",
        "podsteward plan -f policies/ -o html > plan.html",
        "kubectl get pods,nodes,pdb -A -o json | podsteward plan --env-file reaper.env --snapshot - -o json",
    )
    app.command(epilog=epilog, rich_help_panel="Try and ask")(plan)


def plan(
    files: options.FilesOption = None,
    env_file: options.EnvFileOption = None,
    snapshot: options.SnapshotOption = None,
    kubeconfig: options.KubeconfigOption = None,
    context: options.ContextOption = None,
    now: options.NowOption = None,
    namespace: options.NamespaceOption = None,
    spared: Annotated[bool, typer.Option("--all", help="List spared pods too.")] = False,
    output: Annotated[
        PlanFormat, typer.Option("-o", "--output", help="html is one page, for a review.")
    ] = PlanFormat.TABLE,
) -> None:
    """Show what one cycle would do, and why. Changes nothing, and needs no AWS."""
    from podsteward.cli.inputs import check_stdin_once, open_cluster, read_inputs, read_now
    from podsteward.cli.plan_page import render_page
    from podsteward.cli.plan_view import print_plan, print_warnings
    from podsteward.model.durations import show_time
    from podsteward.rules.reaper.decisions import ordered_decisions, pod_report, policy_report
    from podsteward.rules.rooms.reconcile import reconcile_offline

    check_stdin_once(*files or (), env_file, snapshot)
    inputs, moment = read_inputs(files, env_file), read_now(now)
    with working("Reading the cluster"):
        cluster = open_cluster(snapshot, kubeconfig, context, moment)
        plans = cluster.plan(inputs.policies, spared=spared)
        fleets = [reconcile_offline(scheduler, cluster.rooms(scheduler), moment) for scheduler in inputs.schedulers]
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
    print_warnings(report)
    if namespace:
        warn(f"only pods in {namespace} are listed; the totals are for the whole cluster")
    if output is PlanFormat.HTML:
        print(render_page(report), end="")
    else:
        (print_json if output is PlanFormat.JSON else print_plan)(report)
