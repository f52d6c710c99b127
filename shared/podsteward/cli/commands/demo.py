"""`podsteward demo`."""

import typer

from podsteward.model.errors import Fault


def register(app: typer.Typer) -> None:
    app.command(rich_help_panel="Try and ask")(demo)


def demo() -> None:
    """Reap pods and roll game rooms on a real Kubernetes API server on this machine. Needs no Docker and no AWS."""
    try:
        from podsteward.cli.demo import run_demo
    except ModuleNotFoundError as error:
        raise Fault(f"the demo needs {error.name}; install podsteward with its sandbox extra") from error
    run_demo()
