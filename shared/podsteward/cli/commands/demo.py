"""`podsteward demo`."""

import typer


def register(app: typer.Typer) -> None:
    app.command(rich_help_panel="Try and ask")(demo)


def demo() -> None:
    """Reap pods and roll game rooms on a real Kubernetes API server on this machine. Needs no Docker and no AWS."""
    from podsteward.cli.demo import run_demo

    run_demo()
