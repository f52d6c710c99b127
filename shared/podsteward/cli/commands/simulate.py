"""`podsteward simulate`: try a scheduler's settings against a demand curve before deploying them."""

from typing import Annotated, Any

import typer

from podsteward.cli.options import Output, OutputOption, examples


def _duration(help: str) -> Any:
    return typer.Option(metavar="DURATION", help=help)


def register(app: typer.Typer) -> None:
    app.command(
        epilog=examples(
            "podsteward simulate -f arena.yaml --demand 0=20,5m=80,20m=30 --startup 45s",
            "podsteward simulate -f arena.yaml --demand 50 --rollout-at 2m --ready-target 0.2 --max-surge 10%",
        ),
        rich_help_panel="Game rooms",
    )(simulate)


def simulate(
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
    output: OutputOption = Output.TABLE,
) -> None:
    """Run health cycles over a demand curve: print each one, and write a chart. It needs no cluster or AWS."""
    from pathlib import Path

    from podsteward.cli.output import print_json, say
    from podsteward.cli.simulation_chart import draw_chart
    from podsteward.cli.simulation_view import show_simulation, simulation_report
    from podsteward.documents.files import read_text, source_name
    from podsteward.documents.parsing import document_from
    from podsteward.documents.scheduler.load import load_scheduler
    from podsteward.documents.scheduler.scenario import load_scenario
    from podsteward.model.errors import BadInput
    from podsteward.rules.rooms import simulation

    options = {
        "--demand": demand,
        "--startup": startup,
        "--match": match,
        "--rollout-at": rollout_at,
        "--duration": duration,
        "--every": every,
        "--failure-rate": failure_rate,
        "--ready-target": ready_target,
        "--max-surge": max_surge,
    }
    scheduler, scenario = load_scenario(
        load_scheduler(document_from(read_text(file), source_name(file))), options, seed
    )
    frames = list(simulation.simulate(scheduler, scenario))
    totals = simulation.Totals.of(frames, scheduler, scenario)
    path = Path(chart or f"{scheduler.name}-simulation.svg")
    try:
        path.write_text(draw_chart(scheduler.name, frames), encoding="utf-8")
    except OSError as error:
        raise BadInput(f"--chart: {path} cannot be written ({error.strerror}); choose another path") from error
    if output is Output.JSON:
        print_json(simulation_report(frames, totals) | {"chart": str(path)})
    else:
        show_simulation(frames, totals, scenario)
        say(f"The chart is in {path}.")
