"""The entry point: gathers the commands, and turns our errors into exit statuses."""

import importlib
import os
import pkgutil
import sys

import typer

from podsteward.cli import commands
from podsteward.model.errors import BadInput, ExternalError
from podsteward.model.text import printable

EXIT_FAULT = 1
EXIT_BAD_INPUT = 2


def build_app() -> typer.Typer:
    app = typer.Typer(
        name="podsteward",
        help="Pod upkeep for Amazon EKS: reap what rules flag, keep game rooms healthy, and say why.",
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(lambda: None)  # keeps typer in subcommand mode
    for module in pkgutil.iter_modules(commands.__path__):
        importlib.import_module(f"{commands.__name__}.{module.name}").register(app)
    return app


def main(arguments: list[str] | None = None) -> None:
    try:
        try:
            build_app()(args=arguments, prog_name="podsteward")
        finally:
            sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has all that it wants
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(EXIT_FAULT)
    except BadInput as error:
        for problem in error.problems:
            print(f"error: {printable(problem)}", file=sys.stderr)
        sys.exit(EXIT_BAD_INPUT)
    except ExternalError as error:
        print(f"error: {printable(str(error), keep_newlines=True)}", file=sys.stderr)
        sys.exit(EXIT_FAULT)
