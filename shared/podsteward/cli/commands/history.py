"""`history`: what a stack removed, and what its dry runs would have removed."""

from collections.abc import Sequence
from typing import Annotated

import msgspec
import typer

from podsteward.admin.deployment import Deployment
from podsteward.admin.history import HistoryFilter, dry_run_report, find_outcomes
from podsteward.cli import options
from podsteward.cli.options import command, pod_named
from podsteward.cli.output import print_json, print_table, say, warn, working
from podsteward.cli.stacks import Stacks
from podsteward.model.durations import parse_duration, show_time
from podsteward.model.errors import BadInput
from podsteward.model.meta import Json
from podsteward.model.operation import Outcome, Result
from podsteward.model.text import count, quote
from podsteward.runtime import clock

app = typer.Typer()

# The names that kubectl also takes for a kind. Others are compared without regard to case.
_KINDS = {
    name: kind
    for kind, short in (
        ("Deployment", "deploy"),
        ("StatefulSet", "sts"),
        ("DaemonSet", "ds"),
        ("ReplicaSet", "rs"),
        ("Job", "job"),
    )
    for name in (short, f"{kind.lower()}s")
}


@command(
    app,
    "podsteward history -n shop --since 12h",
    "podsteward history --owner shop/Deployment/web",
    "podsteward history --policy crash-loops --all -o json",
    "podsteward history --dry-run --since 7d",
)
def history(
    stacks: Stacks,
    namespace: options.NamespaceOption = None,
    pod: Annotated[str | None, typer.Option(help="Only this pod: NAME or NAMESPACE/NAME.")] = None,
    owner: Annotated[str | None, typer.Option(metavar="NAMESPACE/KIND/NAME", help="Only this workload's pods.")] = None,
    policy: Annotated[str | None, typer.Option(help="Only what this policy did.")] = None,
    scheduler: Annotated[str | None, typer.Option(help="Only this scheduler's rooms.")] = None,
    since: Annotated[str, typer.Option(help="How far back to look.")] = "30d",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show what dry runs would have removed instead.")] = False,
    everything: Annotated[
        bool,
        typer.Option(
            "--all", help="Also pods that were announced, skipped, refused or added. With --dry-run: each pod."
        ),
    ] = False,
    limit: Annotated[int, typer.Option(min=1, help="At most this many, newest first.")] = 100,
    output: options.OutputOption = "table",
) -> None:
    """List what was removed, when, by which policy and why."""
    if scheduler and (policy or dry_run):
        raise BadInput(f"{'--policy' if policy else '--dry-run'} does not go with --scheduler; give one")
    try:
        span = parse_duration(since)
    except ValueError as error:
        raise BadInput(f"--since: {error}") from None
    if pod and "/" in pod:
        namespace, pod = pod_named(pod, namespace)
    if owner is not None:
        namespace, owner = _owner_named(owner, namespace)
    asked = HistoryFilter(span, namespace or None, pod or None, owner, policy or None, scheduler)

    def show_outcomes(deployment: Deployment) -> None:
        results = tuple(Result) if everything else (Result.REMOVED, Result.UNCONFIRMED)
        with working("Reading the history"):
            outcomes = find_outcomes(deployment.table, asked, results, limit, clock.now())
        if outcomes.has_more:
            warn(f"only the newest {limit} are shown; raise --limit for more")
        if outcomes.without_owner:
            warn(f"{count(outcomes.without_owner, 'record')} of an older release name no owner; see -n {namespace}")
        if output == "json":
            print_json({"outcomes": msgspec.to_builtins(outcomes.found)})
        elif outcomes.found:
            print_table(["TIME", "RESULT", "POD", "BY", "WHY"], map(_history_row, outcomes.found))
        else:
            say(f"Nothing matches in the last {since}.")

    def show_dry_runs(deployment: Deployment) -> None:
        deployment.require_version("0.2.0", "--dry-run", "read `reap pod` in the reaper's log")
        with working("Reading the dry runs"):
            report = dry_run_report(deployment.table, asked, clock.now())
        if output == "json":
            print_json(report)
        else:
            _print_dry_runs(report, limit if everything or pod or owner else 0)

    stacks.each(show_dry_runs if dry_run else show_outcomes, as_json=output == "json")


def _owner_named(text: str, namespace: str | None) -> tuple[str, str]:
    parts = [*([namespace] if namespace and text.count("/") == 1 else []), *text.split("/")]
    if len(parts) != 3 or not all(parts):
        raise BadInput(f"--owner: {quote(text)} does not name a workload; write NAMESPACE/KIND/NAME")
    if namespace not in (None, parts[0]):
        raise BadInput(f"{text} is not in the namespace {namespace}; leave -n out")
    kind = parts[1].partition(".")[0]
    if kind.lower() in ("cronjob", "cronjobs", "cj"):
        raise BadInput(f"--owner: a CronJob's pods belong to its Jobs; name one of those, or use -n {parts[0]}")
    return parts[0], f"{parts[0]}/{_KINDS.get(kind.lower(), kind)}/{parts[2]}"


def _history_row(outcome: Outcome) -> tuple[object, ...]:
    why = [*(reason.message for reason in outcome.reasons), outcome.detail]
    return show_time(outcome.time), outcome.result, f"{outcome.namespace}/{outcome.name}", outcome.lease, why


def _print_dry_runs(report: Json, pods_shown: int) -> None:
    if not report["policies"]:
        say(f"No dry run has flagged such a pod since {report['since']}.")
        return
    say(f"Dry runs since {report['since']}. They removed none of these pods.")
    for policy in report["policies"]:
        versions = sorted({pod["policyVersion"] for pod in policy["pods"]})
        mixed = f", in its versions {versions[0]} to {versions[-1]}" if len(versions) > 1 else ""
        say()
        totals = f"would have removed {count(policy['wouldRemove'], 'pod')}, and held {policy['held']}"
        say(f"policy {policy['name']}: {totals}{mixed}")
        if policy["omitted"]:
            say(f"  It flagged at least {count(policy['omitted'], 'more pod')} than a day's record holds.")
        if pods_shown:
            _print_pods(policy["pods"], pods_shown)
        else:
            rows = [
                (
                    one["namespace"],
                    one["wouldRemove"],
                    one["held"],
                    ",".join(one["reasons"]),
                    ",".join(one["heldBy"]) or "-",
                )
                for one in policy["groups"]
            ]
            print_table(["NAMESPACE", "WOULD REMOVE", "HELD", "REASONS", "HELD BY"], rows, indent=2)


def _print_pods(pods: Sequence[Json], limit: int) -> None:
    def row(pod: Json) -> tuple[object, ...]:
        held = [f"held by {', '.join(pod['heldBy'])}"] if pod["heldBy"] else []
        why = [*(reason["message"] for reason in pod["reasons"]), *held]
        return pod["firstSeen"], pod["verdict"], f"{pod['namespace']}/{pod['name']}", why

    print_table(["FIRST SEEN", "VERDICT", "POD", "WHY"], map(row, pods[:limit]), indent=2)
    if len(pods) > limit:
        warn(f"only {limit} of {len(pods)} pods are shown; raise --limit for more")
