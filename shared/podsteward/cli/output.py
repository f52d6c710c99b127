"""Printing for people and for programs. Text from the cluster is never read as markup or as terminal codes."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial, wraps
from textwrap import wrap
from typing import Any, ParamSpec

from rich.console import Console
from rich.text import Text

from podsteward.model.errors import BadInput, ExternalError
from podsteward.model.text import printable

EXIT_ERROR = 1
EXIT_BAD_INPUT = 2
P = ParamSpec("P")
VERDICTS = ("remove", "held", "protected", "spared")
_STYLES = {
    "red": ("remove", "removed", "reap", "failed", "broken"),
    "yellow": ("held", "holds", "refused", "unconfirmed", "skipped", "notice"),
    "cyan": ("protected", "protects"),
    "dim": ("spared", "off", "out-of-scope", "no opinion"),
}
_STYLE_OF = {word: style for style, words in _STYLES.items() for word in words}


@dataclass
class Transcript:
    """What a command printed for one of several stacks. It is shown once that stack's turn has come."""

    stack: str
    steps: list[Callable[[], None]] = field(default_factory=list)
    json: Any = None

    @contextmanager
    def recording(self) -> Iterator[None]:
        token = _transcript.set(self)
        try:
            yield
        finally:
            _transcript.reset(token)


_transcript: ContextVar[Transcript | None] = ContextVar("transcript", default=None)


def _in_turn(show: Callable[P, None]) -> Callable[P, None]:
    @wraps(show)
    def now_or_later(*arguments: P.args, **options: P.kwargs) -> None:
        if transcript := _transcript.get():
            transcript.steps.append(partial(show, *arguments, **options))
        else:
            show(*arguments, **options)

    return now_or_later


def console(*, stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False)


@_in_turn
def say(text: str = "") -> None:
    print(printable(text))


def warn(text: str) -> None:
    if transcript := _transcript.get():
        transcript.steps.append(partial(warn, f"{transcript.stack}: {text}"))
    else:
        _complain(f"warning: {printable(text)}")


def report(error: BadInput | ExternalError, stack: str = "") -> int:
    """Print an error, and give its exit status."""
    is_input, prefix = isinstance(error, BadInput), f"{stack}: " if stack else ""
    for problem in error.problems if isinstance(error, BadInput) else [str(error)]:
        _complain(f"error: {printable(prefix + problem, keep_newlines=not is_input)}")
    return EXIT_BAD_INPUT if is_input else EXIT_ERROR


def _complain(line: str) -> None:
    sys.stdout.flush()  # so that the lines keep their order in a pipeline's log
    print(line, file=sys.stderr)


def print_json(data: Any) -> None:
    if transcript := _transcript.get():
        transcript.json = data
    else:
        print(json.dumps(data, indent=2))


@_in_turn
def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]], indent: int = 0) -> None:
    """Print columns aligned like kubectl's. A row's last cell may be a list, which takes a line for each item."""
    lines = [list(headers)] if any(headers) else []
    for *cells, last in rows:
        first, *more = (last or [""]) if isinstance(last, list) else [last]
        lines.append([printable(str(cell)) for cell in (*cells, first)])
        lines += [[*[""] * len(cells), printable(str(item))] for item in more]
    widths = [max((len(line[column]) for line in lines), default=0) for column in range(len(headers) - 1)]
    if not sys.stdout.isatty():
        for line in lines:
            padded = [cell.ljust(width) for cell, width in zip(line, [*widths, 0], strict=True)]
            print((" " * indent + "  ".join(padded)).rstrip())
        return
    _print_to_terminal(lines, widths, indent, has_header=any(headers))


def _print_to_terminal(lines: list[list[str]], widths: list[int], indent: int, *, has_header: bool) -> None:
    """Print in colour, with the last column wrapped to the window."""
    terminal = console()
    margin = indent + sum(widths) + 2 * len(widths)
    room = terminal.width - margin
    for number, (*cells, last) in enumerate(lines):
        row = Text(" " * indent, style="bold" if has_header and number == 0 else "")
        for cell, width in zip(cells, widths, strict=True):
            row.append(cell.ljust(width + 2), style=_STYLE_OF.get(cell, ""))
        pieces = wrap(last, room, subsequent_indent="  ", break_on_hyphens=False) if room >= 30 else [last]
        terminal.print(row.append(f"\n{' ' * margin}".join(pieces)), soft_wrap=True)


@contextmanager
def working(what: str) -> Iterator[None]:
    """Show a spinner on standard error during a long read, if that is a terminal."""
    if _transcript.get() or not sys.stderr.isatty():
        yield
        return
    with console(stderr=True).status(what):
        yield
