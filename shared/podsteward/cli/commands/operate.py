"""`status`, `doctor`, `pause` and `resume`: looking after deployed stacks."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from functools import partial
from typing import Annotated

import typer

from podsteward.admin.deployment import Deployment
from podsteward.admin.doctor.findings import Finding, is_healthy, summary_of
from podsteward.admin.doctor.needs import FORWARDER, NOTIFIER
from podsteward.admin.doctor.stack import check_stack, function_names
from podsteward.admin.status import StatusReport
from podsteward.cli import options
from podsteward.cli.options import command
from podsteward.cli.output import EXIT_ERROR, VERDICTS, print_json, print_table, say, working
from podsteward.cli.stacks import StackResult, Stacks
from podsteward.controllers.reaper.pause import pause_removal, resume_removal
from podsteward.documents.events import parse_pause
from podsteward.model.durations import parse_time, show_duration
from podsteward.model.errors import BadInput
from podsteward.model.meta import Json
from podsteward.runtime import clock
from podsteward.store.control import PauseRepository
from podsteward.store.policies import PolicyRepository
from podsteward.store.reaper_state import ReaperStateRepository

app = typer.Typer()


@command(app, "podsteward status", "podsteward status -o json | jq -e '.attention == []'")
def status(stacks: Stacks, output: options.OutputOption = "table") -> None:
    """Show the last cycles, policies, schedulers, operations in flight, and what needs attention."""

    def show(deployment: Deployment) -> None:
        with working("Reading the stack"):
            report = StatusReport(deployment).read()
        (print_json if output == "json" else _print_status)(report)

    stacks.each(show, as_json=output == "json")


def _print_status(report: Json) -> None:
    mode = "a dry run, so no pod is made or removed" if report["dryRun"] else "paused" if report["paused"] else "live"
    say(f"Stack {report['stack']} on the cluster {report['cluster']}: {mode}.")
    say(f"It runs podsteward {report['version']}.")
    for paused in filter(None, [report["paused"], *report["pausedPolicies"].values()]):
        say(f"{paused[0].upper()}{paused[1:]}.")
    _section(("CONTROLLER", "LAST CYCLE", "RESULT"), map(_cycle, report["cycles"]))
    _section(("POLICY", "LAST RUN", *map(str.upper, VERDICTS), "STATUS"), map(_policy, report["policies"]))
    _section(
        ("SCHEDULER", "VERSION", "PHASE", "READY", "IN USE", "DESIRED", "STATUS"), map(_scheduler, report["schedulers"])
    )
    _section(("CHANNEL", "LAST MESSAGE", "PODS WAITING", "STATUS"), map(_channel, report["channels"]))
    _section(("FORWARDER", "LAST CALL", "CALLS WAITING", "STATUS"), map(_forwarder, report["forwarders"]))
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
    return (
        policy["name"],
        _ago(policy["at"]),
        *map(policy["counts"].get, VERDICTS),
        "paused" if policy["paused"] else policy["status"],
    )


def _scheduler(one: Json) -> tuple[object, ...]:
    ready, in_use = one["rooms"].get("ready"), one["rooms"].get("in-use")
    return one["name"], one["version"], one["phase"], ready, in_use, one["desired"], one["summary"]


def _channel(channel: Json) -> tuple[object, ...]:
    return channel["name"], _ago(channel["sentAt"]), channel["waiting"], "failing" if channel["error"] else "ok"


def _forwarder(forwarder: Json) -> tuple[object, ...]:
    return _channel(forwarder | {"name": f"{forwarder['scheduler']}/{forwarder['name']}"})


def _ago(time: str | None) -> str:
    return f"{show_duration(clock.now().replace(microsecond=0) - parse_time(time))} ago" if time else "never"


@command(app, "podsteward doctor", "podsteward doctor --stack staging -o json")
def doctor(stacks: Stacks, output: options.OutputOption = "table") -> None:
    """Check each function's way to the cluster, its rights, queues, table and documents.

    It changes nothing. A failure names the hop and the fix, and makes the exit status 1.
    """
    stacks.each(partial(_examine, as_json=output == "json"), as_json=output == "json")


def _examine(deployment: Deployment, *, as_json: bool) -> StackResult | None:
    with working("Asking the functions"):
        found = check_stack(deployment)
    functions, summary = sorted(function_names(deployment).values()), summary_of(list(found))
    if as_json:
        findings = [asdict(finding) | {"functions": names} for finding, names in found.items()]
        print_json({"summary": summary, "healthy": is_healthy(found), "functions": functions, "findings": findings})
    else:
        _print_findings(found, len(set(functions) - {NOTIFIER, FORWARDER}))  # they have few hops, so "all" omits them
        say(summary)
    return None if is_healthy(found) else StackResult("failed", EXIT_ERROR)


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


@command(
    app,
    'podsteward pause --note "zone outage"',
    "podsteward pause --policy rolling-restart --for 2h",
    "podsteward pause --stacks-file stacks.yaml",
)
def pause(
    stacks: Stacks,
    policy: Annotated[str | None, typer.Option(help="Pause only this policy.")] = None,
    duration: Annotated[str | None, typer.Option("--for", metavar="DURATION", help="End by itself after this.")] = None,
    note: Annotated[str, typer.Option(help="Why; shown wherever the pause holds a pod.")] = "",
) -> None:
    """Stop all removal of pods and rooms, or one policy's, queued operations too."""
    try:
        span = None if duration is None else parse_pause(duration)
    except ValueError as error:
        raise BadInput(f"--for: {error}") from None

    def pause_in(deployment: Deployment) -> None:
        if span or policy is not None:
            deployment.require_version("0.2.0", "--for" if span else "--policy", "pause it without --policy and --for")
        done = pause_removal(policy, span, note, *_repositories(deployment))
        say(f"{done} `podsteward resume{f' --policy {policy}' if policy else ''}` ends the pause.")

    stacks.each(pause_in)


@command(
    app,
    "podsteward resume",
    "podsteward resume --policy rolling-restart",
    "podsteward resume --owner shop/Deployment/web",
)
def resume(
    stacks: Stacks,
    policy: Annotated[
        str | None, typer.Option(help="End this policy's pause, or else overrule its mass match.")
    ] = None,
    owner: Annotated[str | None, typer.Option(help="Let the loop guard try NAMESPACE/KIND/NAME again.")] = None,
    mass_match: Annotated[
        bool, typer.Option("--mass-match", help="With --policy: overrule that, and end no pause.")
    ] = False,
) -> None:
    """End the stack's pause; or, with an option, free one policy or workload and leave that pause as it is."""
    if mass_match and not policy:
        raise BadInput("--mass-match needs --policy; name it")
    # Among several stacks, one may have missed the pause, so no guard is overruled unasked.
    choice = mass_match if mass_match or stacks.are_several else None
    stacks.each(lambda one: say(resume_removal(policy, owner, *_repositories(one), mass_match=choice)))


def _repositories(deployment: Deployment) -> tuple[PolicyRepository, ReaperStateRepository, PauseRepository]:
    table = deployment.table
    return PolicyRepository(table), ReaperStateRepository(table), PauseRepository(table)
