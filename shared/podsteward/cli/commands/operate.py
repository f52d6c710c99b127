"""`status`, `doctor`, `history`, `pause` and `resume`: looking after a deployed stack."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from itertools import islice
from typing import Annotated

import msgspec
import typer

from podsteward.admin.deployment import Deployment
from podsteward.admin.doctor.findings import Finding, is_healthy, summary_of
from podsteward.admin.doctor.needs import NOTIFIER
from podsteward.admin.doctor.stack import check_stack, function_names
from podsteward.admin.status import StatusReport
from podsteward.cli import options
from podsteward.cli.options import command, pod_named
from podsteward.cli.output import VERDICTS, print_json, print_table, say, warn, working
from podsteward.controllers.reaper.resume import resume_removal
from podsteward.model.durations import parse_duration, parse_time, show_duration, show_time
from podsteward.model.errors import BadInput
from podsteward.model.meta import Json
from podsteward.model.operation import Outcome, Result
from podsteward.runtime import clock
from podsteward.store import keys
from podsteward.store.control import PauseRepository
from podsteward.store.history import HistoryRepository
from podsteward.store.policies import PolicyRepository
from podsteward.store.reaper_state import ReaperStateRepository

app = typer.Typer()


@command(app, "podsteward status", "podsteward status -o json | jq -e '.attention == []'")
def status(deployment: Deployment, output: options.OutputOption = "table") -> None:
    """Show the last cycles, policies, schedulers, operations in flight, and what needs attention."""
    with working("Reading the stack"):
        report = StatusReport(deployment).read()
    if output == "json":
        print_json(report)
    else:
        _print_status(report)


def _print_status(report: Json) -> None:
    mode = "a dry run, so no pod is made or removed" if report["dryRun"] else "paused" if report["paused"] else "live"
    say(f"Stack {report['stack']} on the cluster {report['cluster']}: {mode}.")
    if paused := report["paused"]:
        say(f"{paused[0].upper()}{paused[1:]}.")
    _section(("CONTROLLER", "LAST CYCLE", "RESULT"), map(_cycle, report["cycles"]))
    _section(("POLICY", "LAST RUN", *map(str.upper, VERDICTS), "STATUS"), map(_policy, report["policies"]))
    _section(
        ("SCHEDULER", "VERSION", "PHASE", "READY", "IN USE", "DESIRED", "STATUS"), map(_scheduler, report["schedulers"])
    )
    _section(("CHANNEL", "LAST MESSAGE", "PODS WAITING", "STATUS"), map(_channel, report["channels"]))
    _section(("IN FLIGHT", "OPERATION"), ((one["slot"], one["id"]) for one in report["operations"]))
    _section(("NEEDS ATTENTION", "WHAT", "WHY"), ((n["subject"], n["code"], n["message"]) for n in report["attention"]))
    if not report["attention"]:
        say()
        say("Nothing needs attention.")


def _section(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    if filled := [["-" if cell is None else cell for cell in row] for row in rows]:
        say()
        print_table(headers, filled)


def _cycle(cycle: Json) -> tuple[object, ...]:
    result = "failed" if cycle["error"] else f"took {cycle['seconds']:.1f}s" if cycle["at"] else None
    return cycle["controller"], _ago(cycle["at"]), result


def _policy(policy: Json) -> tuple[object, ...]:
    return policy["name"], _ago(policy["at"]), *map(policy["counts"].get, VERDICTS), policy["status"]


def _scheduler(one: Json) -> tuple[object, ...]:
    ready, in_use = one["rooms"].get("ready"), one["rooms"].get("in-use")
    return one["name"], one["version"], one["phase"], ready, in_use, one["desired"], one["summary"]


def _channel(channel: Json) -> tuple[object, ...]:
    return channel["name"], _ago(channel["sentAt"]), channel["waiting"], "failing" if channel["error"] else "ok"


def _ago(time: str | None) -> str:
    return f"{show_duration(clock.now().replace(microsecond=0) - parse_time(time))} ago" if time else "never"


@command(app, "podsteward doctor", "podsteward doctor --stack staging -o json")
def doctor(deployment: Deployment, output: options.OutputOption = "table") -> None:
    """Check each function's way to the cluster, its rights, queues, table and documents.

    It changes nothing. A failure names the hop and the fix, and makes the exit status 1.
    """
    with working("Asking the functions"):
        found = check_stack(deployment)
    functions, summary = sorted(function_names(deployment).values()), summary_of(list(found))
    if output == "json":
        findings = [asdict(finding) | {"functions": names} for finding, names in found.items()]
        print_json({"summary": summary, "healthy": is_healthy(found), "functions": functions, "findings": findings})
    else:
        _print_findings(found, len(set(functions) - {NOTIFIER}))  # it has few hops, and does not count towards "all"
        say(summary)
    if not is_healthy(found):
        raise typer.Exit(1)


def _print_findings(found: Mapping[Finding, list[str]], functions: int) -> None:
    """Print a table of findings, and below it each fix once, since findings often share one."""
    fixes = list(dict.fromkeys(finding.fix for finding in found if finding.fix))

    def who(names: list[str]) -> str:
        if len(names) <= 1:
            return names[0] if names else "-"
        return "all" if len(names) >= functions else f"{len(names)} of {functions}"

    def lines(finding: Finding, names: list[str]) -> list[str]:
        if not finding.fix:
            return [finding.detail]
        where = [f"in {', '.join(names)}"] if 1 < len(names) < functions else []
        return [f"{finding.detail} (fix {fixes.index(finding.fix) + 1})", *where]

    rows = [(finding.status, finding.hop, who(names), lines(finding, names)) for finding, names in found.items()]
    print_table(["STATUS", "HOP", "FUNCTIONS", "FINDING"], rows)
    say()
    for number, fix in enumerate(fixes, 1):
        say(f"fix {number}: {fix}")
    if fixes:
        say()


@command(app, "podsteward history -n shop --since 12h", "podsteward history --policy crash-loops --all -o json")
def history(
    deployment: Deployment,
    namespace: options.NamespaceOption = None,
    pod: Annotated[str | None, typer.Option(help="Only this pod: NAME or NAMESPACE/NAME.")] = None,
    policy: Annotated[str | None, typer.Option(help="Only what this policy did.")] = None,
    scheduler: Annotated[str | None, typer.Option(help="Only this scheduler's rooms.")] = None,
    since: Annotated[str, typer.Option(help="How far back to look.")] = "30d",
    everything: Annotated[
        bool, typer.Option("--all", help="Also pods that were announced, skipped, refused or added.")
    ] = False,
    limit: Annotated[int, typer.Option(min=1, help="At most this many, newest first.")] = 100,
    output: options.OutputOption = "table",
) -> None:
    """List what was removed, when, by which policy and why."""
    if policy and scheduler:
        raise BadInput("--policy does not go with --scheduler; give one")
    try:
        span = parse_duration(since)
    except ValueError as error:
        raise BadInput(f"--since: {error}") from None
    if pod and "/" in pod:
        namespace, pod = pod_named(pod, namespace)
    lease = keys.policy_lease(policy) if policy else scheduler and keys.fleet_lease(scheduler)
    wanted = tuple(Result) if everything else (Result.REMOVED, Result.UNCONFIRMED)
    with working("Reading the history"):
        stored = HistoryRepository(deployment.table)
        outcomes = stored.search(clock.now(), span, namespace=namespace, pod=pod, slot=lease)
        found = list(islice((outcome for outcome in outcomes if outcome.result in wanted), limit + 1))
    if len(found) > limit:
        warn(f"only the newest {limit} are shown; raise --limit for more")
    if output == "json":
        print_json({"outcomes": msgspec.to_builtins(found[:limit])})
    elif found:
        print_table(["TIME", "RESULT", "POD", "BY", "WHY"], map(_history_row, found[:limit]))
    else:
        say(f"Nothing matches in the last {since}.")


def _history_row(outcome: Outcome) -> tuple[object, ...]:
    why = [*(reason.message for reason in outcome.reasons), outcome.detail]
    return show_time(outcome.time), outcome.result, f"{outcome.namespace}/{outcome.name}", outcome.lease, why


@command(app, 'podsteward pause --note "zone outage"')
def pause(
    deployment: Deployment, note: Annotated[str, typer.Option(help="Why; shown wherever the pause holds a pod.")] = ""
) -> None:
    """Stop all removal of pods and rooms, queued operations too."""
    PauseRepository(deployment.table).pause(clock.now(), note)
    say("All removal is paused, queued operations too. `podsteward resume` ends the pause.")


@command(
    app,
    "podsteward resume",
    "podsteward resume --policy rolling-restart",
    "podsteward resume --owner shop/Deployment/web",
)
def resume(
    deployment: Deployment,
    policy: Annotated[str | None, typer.Option(help="Let this policy remove pods despite a mass match.")] = None,
    owner: Annotated[str | None, typer.Option(help="Let the loop guard try NAMESPACE/KIND/NAME again.")] = None,
) -> None:
    """End a pause; or, with an option, overrule one guard and leave a pause as it is."""
    table = deployment.table
    say(resume_removal(policy, owner, PolicyRepository(table), ReaperStateRepository(table), PauseRepository(table)))
