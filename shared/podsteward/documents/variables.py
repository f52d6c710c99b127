"""Reading environment variables: each problem is noted with its variable, and all are reported together."""

import logging
from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

from podsteward.model.errors import BadInput
from podsteward.model.text import quote, suggest

T = TypeVar("T")
TRACE = 5
LOG_LEVELS = {
    "Trace": TRACE,
    "Debug": logging.DEBUG,
    "Info": logging.INFO,
    "Warn": logging.WARNING,
    "Warning": logging.WARNING,
    "Error": logging.ERROR,
    "Fatal": logging.CRITICAL,
    "Panic": logging.CRITICAL,
}


class Variables:
    def __init__(self, environment: Mapping[str, str], source: str = "") -> None:
        # CloudFormation cannot leave a variable out, so an empty one is unset.
        self.values = {name: value.strip() for name, value in environment.items() if value.strip()}
        self._prefix = f"{source}: " if source else ""
        self._problems: list[str] = []

    def read(self, name: str, parse: Callable[[str], T], default: T) -> T:
        try:
            if self.values.get(name) in ('""', "''"):  # typed at a prompt, to clear it
                raise ValueError("is a pair of quote marks; to unset it, leave it empty")
            return parse(self.values[name]) if name in self.values else default
        except ValueError as error:
            self.refuse(name, str(error))
            return default

    def require(self, name: str) -> str:
        if name not in self.values:
            self.refuse(name, "is not set; the stack's template sets it")
        return self.values.get(name, "")

    def refuse(self, name: str, message: str) -> None:
        self._problems.append(f"{self._prefix}{name}: {message}")

    def finish(self) -> None:
        if self._problems:
            raise BadInput(*self._problems)


def parse_switch(text: str) -> bool:
    if text.lower() not in ("1", "t", "true", "0", "f", "false"):
        raise ValueError(f"{quote(text)} is neither true nor false; write one of those")
    return text.lower() in ("1", "t", "true")


def one_of(choices: Iterable[str]) -> Callable[[str], str]:
    """A parser for one of the choices, in any case."""
    by_lower = {choice.lower(): choice for choice in choices}

    def parse(text: str) -> str:
        if text.lower() not in by_lower:
            raise ValueError(f"{quote(text)} is not known; {suggest(text, by_lower.values())}")
        return by_lower[text.lower()]

    return parse
