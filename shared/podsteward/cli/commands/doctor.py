"""`podsteward doctor`: check a deployed stack from inside each of its functions."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import typer

from podsteward.cli import options
from podsteward.cli.options import Output
from podsteward.cli.output import print_json, print_table, say, working
from podsteward.stack.files import DEFAULT_STACK

if TYPE_CHECKING:
    from podsteward.admin.doctor.findings import Finding


def register(app: typer.Typer) -> None:
    epilog = options.examples("podsteward doctor", "podsteward doctor --stack staging -o json")
    app.command(epilog=epilog, rich_help_panel="Manage")(doctor)


def doctor(
    output: options.OutputOption = Output.TABLE,
    stack: options.StackOption = DEFAULT_STACK,
    profile: options.ProfileOption = None,
    region: options.RegionOption = None,
) -> None:
    """Check each function's way to the cluster, its rights, queues, table and documents.

    It changes nothing. A failure names the hop and the fix, and makes the exit status 1.
    """
    from dataclasses import asdict

    from podsteward.admin.deployment import open_stack
    from podsteward.admin.doctor.findings import is_healthy, summary_of
    from podsteward.admin.doctor.stack import examine_stack, function_names

    deployment = open_stack(stack, profile, region)
    with working("Asking the functions"):
        found = examine_stack(deployment)
    functions, summary = sorted(function_names(deployment).values()), summary_of(list(found))
    if output is Output.JSON:
        findings = [asdict(finding) | {"functions": names} for finding, names in found.items()]
        print_json({"summary": summary, "healthy": is_healthy(found), "functions": functions, "findings": findings})
    else:
        _print_findings(found, len(functions))
        say(summary)
    if not is_healthy(found):
        raise typer.Exit(1)


def _print_findings(found: Mapping["Finding", list[str]], functions: int) -> None:
    """Findings often share a fix, so each fix stands once, below the table."""
    fixes = list(dict.fromkeys(finding.fix for finding in found if finding.fix))

    def who(names: list[str]) -> str:
        return "all" if len(names) == functions else f"{len(names)} of {functions}" if names else "-"

    def lines(finding: "Finding", names: list[str]) -> list[str]:
        if not finding.fix:
            return [finding.detail]
        where = [f"in {', '.join(names)}"] if 1 < len(names) < functions else []
        return [f"{finding.detail} (fix {fixes.index(finding.fix) + 1})", *where]

    rows = [
        (finding.status, finding.hop, names[0] if len(names) == 1 else who(names), lines(finding, names))
        for finding, names in found.items()
    ]
    print_table(["STATUS", "HOP", "FUNCTIONS", "FINDING"], rows)
    say()
    for number, fix in enumerate(fixes, 1):
        say(f"fix {number}: {fix}")
    if fixes:
        say()
