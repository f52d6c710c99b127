"""`podsteward simulate`: try a scheduler's settings against a demand curve or a trace before deploying them."""

import math
from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta
from itertools import islice
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer

from podsteward.cli.options import OutputOption, command
from podsteward.cli.output import print_json, print_table, say, warn
from podsteward.cli.simulation_chart import draw_chart
from podsteward.documents.files import source_name
from podsteward.documents.scheduler.scenario import USUAL_DEMAND, load_scenario, read_scheduler
from podsteward.model.durations import show_duration
from podsteward.model.errors import BadInput
from podsteward.rules.rooms import simulation
from podsteward.rules.rooms.replay import replay
from podsteward.rules.rooms.scheduler import BufferPolicy, OccupancyPolicy, Scheduler, ServiceLevelPolicy
from podsteward.rules.rooms.simulation import GROUPS, Frame, Scenario, Totals

MAX_REPLAYED_FRAMES = 2000  # in the chart and the JSON

app = typer.Typer()


class Run(NamedTuple):
    file: str
    policy: str
    frames: Sequence[Frame]
    totals: Totals


def _duration(help: str) -> Any:
    return typer.Option(metavar="DURATION", help=help)


@command(
    app,
    "podsteward simulate -f arena.yaml --demand 0=20,5m=80,20m=30 --startup 45s",
    "podsteward simulate -f arena.yaml --demand 50 --rollout-at 2m --ready-target 0.2 --max-surge 10%",
    "podsteward simulate -f arena.yaml -f leaner.yaml --trace players.csv --players-per-match 10 --random-arrivals",
)
def simulate(
    context: typer.Context,
    files: Annotated[
        list[str],
        typer.Option(
            "-f", "--filename", metavar="FILE", help="A scheduler; - is standard input. Repeat it to compare."
        ),
    ],
    demand: Annotated[
        str,
        typer.Option(
            metavar="TIME=MATCHES,...",
            help=f"Matches wanted at once; straight lines join the points. By default {USUAL_DEMAND}.",
        ),
    ] = "",
    trace: Annotated[
        str, typer.Option(metavar="FILE", help="A CSV of time,value to replay in place of --demand.")
    ] = "",
    players_per_match: Annotated[str, typer.Option(metavar="N", help="If the trace counts players.")] = "",
    random_arrivals: Annotated[bool, typer.Option("--random-arrivals", help="Add chance to a smooth trace.")] = False,
    startup: Annotated[str, _duration("From a new pod to a ready room.")] = "30s",
    match: Annotated[str, _duration("The usual length of a match.")] = "5m",
    rollout_at: Annotated[str, _duration("When a new major version is applied. It is validated first.")] = "",
    rollout_to: Annotated[str, typer.Option(metavar="FILE", help="That version; by default the same settings.")] = "",
    crash_after: Annotated[str, _duration("Each room of that version crashes when it has served so long.")] = "",
    promote_at: Annotated[str, _duration("When its canary is promoted by hand.")] = "",
    duration: Annotated[str, _duration("By default, the whole trace, or until 10m after the last event.")] = "",
    warm_up: Annotated[str, _duration("So much of the beginning is left out of the totals.")] = "",
    start: Annotated[str, typer.Option(metavar="TIME", help="For schedules; by default that of the trace.")] = "",
    every: Annotated[str, _duration("The time between cycles; by default 10s, or 1m with --trace.")] = "",
    failure_rate: Annotated[str, typer.Option(metavar="0..1", help="The share of new rooms that never start.")] = "",
    ready_target: Annotated[str, typer.Option(metavar="0..1", help="In place of the document's readyTarget.")] = "",
    max_surge: Annotated[str, typer.Option(metavar="N|N%", help="In place of the document's maxSurge.")] = "",
    seed: Annotated[int, typer.Option(help="Varies match lengths and failures.")] = 0,
    chart: Annotated[str, typer.Option(metavar="FILE", help="The SVG chart; by default NAME-simulation.svg.")] = "",
    output: OutputOption = "table",
) -> None:
    """Run health cycles over a demand curve or a trace, and write a chart. It needs no cluster or AWS."""
    options = {f"--{name.replace('_', '-')}": str(value) for name, value in context.params.items() if value}
    schedulers, scenario = load_scenario([read_scheduler(file).scheduler for file in files], options, seed)
    run = _replay if trace else _simulate
    runs = [run(source_name(file), scheduler, scenario) for file, scheduler in zip(files, schedulers, strict=True)]
    path = Path(chart or f"{schedulers[0].name}-simulation.svg")
    try:
        path.write_text(draw_chart(schedulers[0].name, runs[0].frames), encoding="utf-8")
    except OSError as error:
        raise BadInput(f"--chart: {path} cannot be written ({error.strerror}); choose another path") from error
    if output == "json":
        print_json(_json_report(runs) | {"chart": str(path)})
    elif trace:
        _print_comparison(runs, scenario)
        say(f"The chart of {runs[0].file} is in {path}.")
    else:
        _print_simulation(runs[0].frames, runs[0].totals, scenario)
        say(f"The chart is in {path}.")


def _simulate(file: str, scheduler: Scheduler, scenario: Scenario) -> Run:
    frames = list(simulation.simulate(scheduler, scenario))
    return Run(file, _describe_policy(scheduler), frames, Totals.of(frames, scheduler, scenario))


def _replay(file: str, scheduler: Scheduler, scenario: Scenario) -> Run:
    if scenario.startup > scheduler.timeouts.startup:
        allowed = show_duration(scheduler.timeouts.startup)
        warn(f"{file}: timeouts.startup is {allowed}, so real rooms that start as slowly would expire; raise it")
    shown: list[Frame] = []

    def noting_the_worst(frames: Iterator[Frame]) -> Iterable[Frame]:
        while span := list(islice(frames, math.ceil(scenario.cycles / MAX_REPLAYED_FRAMES))):
            shown.append(max(span, key=lambda frame: frame.waiting))
            yield from span

    totals = Totals.of(noting_the_worst(replay(scheduler, scenario)), scheduler, scenario)
    return Run(file, _describe_policy(scheduler), shown, totals)


def _describe_policy(scheduler: Scheduler) -> str:
    match scheduler.autoscaling.policy if scheduler.autoscaling else None:
        case ServiceLevelPolicy(unmet_share):
            return f"serviceLevel {unmet_share:g}"
        case OccupancyPolicy(ready_target):
            return f"roomOccupancy {float(ready_target):g}"
        case BufferPolicy(amount):
            return f"fixedBuffer {amount}"
    return f"roomsReplicas {scheduler.rooms_replicas}"


def _print_comparison(runs: Sequence[Run], scenario: Scenario) -> None:
    headers = ("FILE", "POLICY", "UNMET", "IDLE ROOM-HOURS", "IDLE", "PEAK ROOMS", "MOST WAITING")
    rows = (
        (
            file,
            policy,
            f"{t.unmet_share:.3%}",
            f"{t.idle_room_hours:.1f}",
            f"{t.idle_share:.0%}",
            t.peak_rooms,
            t.most_waiting,
        )
        for file, policy, _, t in runs
    )
    print_table(headers, rows)
    say()
    spans = (scenario.duration - scenario.warm_up, scenario.every, scenario.startup)
    say("Over {}, with a cycle every {} and rooms that start in {}.".format(*map(show_duration, spans)))
    if not scenario.random_arrivals and scenario.duration / len(scenario.demand) > timedelta(minutes=5):
        say("Real demand swings between such sparse readings, and needs more buffer; --random-arrivals adds that.")


def _print_simulation(frames: Sequence[Frame], totals: Totals, scenario: Scenario) -> None:
    headers = ("TIME", "DEMAND", "WAITING", "DESIRED", *(group.upper() for group in GROUPS), "OLD", "OPERATION")
    print_table(headers, map(_row, frames))
    waiting = f"up to {totals.most_waiting} at once, for {show_duration(totals.short_for)} in all"
    lines = [
        ("Matches without a room", waiting if totals.most_waiting else "none"),
        ("Matches cut short", str(totals.matches_ended or "none")),
        ("Rooms", f"{totals.peak_rooms} at the peak; {totals.room_hours:.1f} room-hours, {totals.idle_share:.0%} idle"),
    ]
    if scenario.rollout_at is not None:
        took = totals.rollout_took
        outcome = "unfinished at the end" if took is None else f"took {show_duration(took)}"
        lines.append(("Rollout", totals.rollout_failure or outcome))
    if frames[-1].kept:
        lines.append(("Size at the end", frames[-1].kept))
    say()
    print_table(("", ""), lines)


def _row(frame: Frame) -> tuple[object, ...]:
    old = sum(sum(rooms.values()) for version, rooms in frame.rooms.items() if version != frame.version)
    numbers = (frame.demand, frame.waiting, frame.desired, *map(frame.count, GROUPS), old)
    return show_duration(frame.elapsed), *numbers, "; ".join(filter(None, [frame.event, frame.action]))


def _json_report(runs: Sequence[Run]) -> dict[str, Any]:
    return {
        "cycles": [
            {
                "seconds": frame.elapsed.total_seconds(),
                "demand": frame.demand,
                "waiting": frame.waiting,
                "desired": frame.desired,
                "rooms": frame.rooms,
                "operation": frame.action or None,
                "version": frame.version,
                "event": frame.event or None,
            }
            for frame in runs[0].frames
        ],
        "totals": _json_totals(runs[0].totals),
        "policies": [{"file": run.file, "policy": run.policy, "totals": _json_totals(run.totals)} for run in runs],
    }


def _json_totals(totals: Totals) -> dict[str, Any]:
    return {
        "peakRooms": totals.peak_rooms,
        "roomHours": round(totals.room_hours, 2),
        "idleShare": round(totals.idle_share, 3),
        "mostWaiting": totals.most_waiting,
        "shortSeconds": totals.short_for.total_seconds(),
        "matchesCutShort": totals.matches_ended,
        "rolloutSeconds": None if totals.rollout_took is None else totals.rollout_took.total_seconds(),
        "rolloutFailure": totals.rollout_failure or None,
        "unmetShare": round(totals.unmet_share, 8),
        "idleRoomHours": round(totals.idle_room_hours, 2),
    }
