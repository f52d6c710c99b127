"""`podsteward history`."""

from itertools import islice
from typing import Annotated

import typer

from podsteward.cli import options
from podsteward.cli.options import Output
from podsteward.cli.output import print_json, print_table, say, warn, working
from podsteward.model.errors import BadInput
from podsteward.stack.files import DEFAULT_STACK


def register(app: typer.Typer) -> None:
    epilog = options.examples(
        "podsteward history -n shop --since 12h", "podsteward history --policy crash-loops --all -o json"
    )
    app.command(epilog=epilog, rich_help_panel="Try and ask")(history)


def history(
    namespace: options.NamespaceOption = None,
    pod: Annotated[str | None, typer.Option(help="Only this pod: NAME or NAMESPACE/NAME.")] = None,
    policy: Annotated[str | None, typer.Option(help="Only what this policy did.")] = None,
    scheduler: Annotated[str | None, typer.Option(help="Only this scheduler's rooms.")] = None,
    since: Annotated[str, typer.Option(help="How far back to look.")] = "30d",
    everything: Annotated[bool, typer.Option("--all", help="Also pods that were skipped, refused or added.")] = False,
    limit: Annotated[int, typer.Option(min=1, help="At most this many, newest first.")] = 100,
    stack: options.StackOption = DEFAULT_STACK,
    profile: options.ProfileOption = None,
    region: options.RegionOption = None,
    output: options.OutputOption = Output.TABLE,
) -> None:
    """List what was removed, when, by which policy and why."""
    import msgspec

    from podsteward.admin.deployment import open_stack
    from podsteward.cli.pod_names import pod_named
    from podsteward.model.durations import parse_duration, show_time
    from podsteward.model.operation import Result
    from podsteward.runtime import clock
    from podsteward.store import keys
    from podsteward.store.history import HistoryRepository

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
        stored = HistoryRepository(open_stack(stack, profile, region).table)
        outcomes = stored.search(clock.now(), span, namespace=namespace, pod=pod, slot=lease)
        found = list(islice((outcome for outcome in outcomes if outcome.result in wanted), limit + 1))
    if len(found) > limit:
        warn(f"only the newest {limit} are shown; raise --limit for more")
    if output is Output.JSON:
        print_json({"outcomes": msgspec.to_builtins(found[:limit])})
    elif found:
        rows = [
            (
                show_time(o.time),
                o.result,
                f"{o.namespace}/{o.name}",
                o.lease,
                [*(r.message for r in o.reasons), o.detail],
            )
            for o in found[:limit]
        ]
        print_table(["TIME", "RESULT", "POD", "BY", "WHY"], rows)
    else:
        say(f"Nothing matches in the last {since}.")
