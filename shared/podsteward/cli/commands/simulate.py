"""`podsteward simulate`: try a scheduler's settings against a demand curve before deploying them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from podsteward.cli.options import OutputOption, command
from podsteward.cli.output import print_json, print_table, say
from podsteward.cli.simulation_chart import draw_chart
from podsteward.documents.files import read_text, source_name
from podsteward.documents.parsing import document_from
from podsteward.documents.scheduler.load import load_scheduler
from podsteward.documents.scheduler.scenario import load_scenario
from podsteward.model.durations import show_duration
from podsteward.model.errors import BadInput
from podsteward.rules.rooms import simulation
from podsteward.rules.rooms.simulation import GROUPS, Frame, Scenario, Totals

app = typer.Typer()


def _duration(help: str) -> Any:
    return typer.Option(metavar="DURATION", help=help)


@command(
    app,
    "podsteward simulate -f arena.yaml --demand 0=20,5m=80,20m=30 --startup 45s",
    "podsteward simulate -f arena.yaml --demand 50 --rollout-at 2m --ready-target 0.2 --max-surge 10%",
)
def simulate(
    context: typer.Context,
    file: Annotated[str, typer.Option("-f", "--filename", metavar="FILE", help="A scheduler; - is standard input.")],
    demand: Annotated[
        str, typer.Option(metavar="TIME=MATCHES,...", help="Matches wanted at once; straight lines join the points.")
    ] = "0=10,5m=40,10m=40,15m=10",
    startup: Annotated[str, _duration("From a new pod to a ready room.")] = "30s",
    match: Annotated[str, _duration("The usual length of a match.")] = "5m",
    rollout_at: Annotated[str, _duration("When a new major version is applied. It is validated first.")] = "",
    duration: Annotated[str, _duration("By default, until 10m after the last point or the rollout's start.")] = "",
    every: Annotated[str, _duration("The time between cycles.")] = "10s",
    failure_rate: Annotated[str, typer.Option(metavar="0..1", help="The share of new rooms that never start.")] = "0",
    ready_target: Annotated[str, typer.Option(metavar="0..1", help="In place of the document's readyTarget.")] = "",
    max_surge: Annotated[str, typer.Option(metavar="N|N%", help="In place of the document's maxSurge.")] = "",
    seed: Annotated[int, typer.Option(help="Varies match lengths and failures.")] = 0,
    chart: Annotated[str, typer.Option(metavar="FILE", help="The SVG chart; by default NAME-simulation.svg.")] = "",
    output: OutputOption = "table",
) -> None:
    """Run health cycles over a demand curve: print each one, and write a chart. It needs no cluster or AWS."""
    options = {f"--{name.replace('_', '-')}": str(value) for name, value in context.params.items()}
    document = document_from(read_text(file), source_name(file))
    scheduler, scenario = load_scenario(load_scheduler(document), options, seed)
    frames = list(simulation.simulate(scheduler, scenario))
    totals = Totals.of(frames, scheduler, scenario)
    path = Path(chart or f"{scheduler.name}-simulation.svg")
    try:
        path.write_text(draw_chart(scheduler.name, frames), encoding="utf-8")
    except OSError as error:
        raise BadInput(f"--chart: {path} cannot be written ({error.strerror}); choose another path") from error
    if output == "json":
        print_json(_json_report(frames, totals) | {"chart": str(path)})
    else:
        _print_simulation(frames, totals, scenario)
        say(f"The chart is in {path}.")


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
    say()
    print_table(("", ""), lines)


def _row(frame: Frame) -> tuple[object, ...]:
    old = sum(sum(rooms.values()) for version, rooms in frame.rooms.items() if version != frame.version)
    numbers = (frame.demand, frame.waiting, frame.desired, *map(frame.count, GROUPS), old)
    return show_duration(frame.elapsed), *numbers, "; ".join(filter(None, [frame.event, frame.action]))


def _json_report(frames: Sequence[Frame], totals: Totals) -> dict[str, Any]:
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
            for frame in frames
        ],
        "totals": {
            "peakRooms": totals.peak_rooms,
            "roomHours": round(totals.room_hours, 2),
            "idleShare": round(totals.idle_share, 3),
            "mostWaiting": totals.most_waiting,
            "shortSeconds": totals.short_for.total_seconds(),
            "matchesCutShort": totals.matches_ended,
            "rolloutSeconds": None if totals.rollout_took is None else totals.rollout_took.total_seconds(),
            "rolloutFailure": totals.rollout_failure or None,
        },
    }
