"""The types of value that rules take, each read the same way from a variable, a document and an annotation."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Generic, Literal, TypeVar

from podsteward.model.durations import parse_duration, show_duration
from podsteward.model.selectors import check_key
from podsteward.model.text import quote, split_list, suggest

T = TypeVar("T")
PHASE_NAMES = ("Pending", "Running", "Succeeded", "Failed", "Unknown")


@dataclass(frozen=True)
class ValueType(Generic[T]):
    parse: Callable[[str], T]  # raises ValueError with the fix
    show: Callable[[T], str] = str
    is_list: bool = False  # an annotation adds to a list, and replaces anything else
    lenient_end: Literal["min", "max"] | None = None  # the bound at which fewest pods are flagged


def parse_whole_number(text: str, least: int = 1) -> int:
    if not re.fullmatch(r"[-+]?[0-9]{1,10}", text.strip()) or int(text) < least:
        raise ValueError(f"{quote(text)} is not a whole number of at least {least}; write one such as 5")
    return int(text)


def _chance(text: str) -> float:
    if not re.fullmatch(r"\+?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?", text.strip()) or float(text) > 1:
        raise ValueError(f"{quote(text)} is not a chance; write a number from 0 to 1, such as 0.01")
    return float(text)


def _phases(text: str) -> tuple[str, ...]:
    for phase in (phases := split_list(text)):
        if phase not in PHASE_NAMES:
            raise ValueError(f"{quote(phase)} is not a phase; {suggest(phase, PHASE_NAMES)}")
    return phases


def _show_list(items: tuple[Any, ...]) -> str:
    return ",".join(map(str, items))


DURATION = ValueType[timedelta](parse_duration, show_duration, lenient_end="max")
CHANCE = ValueType[float](_chance, "{:g}".format, lenient_end="min")
NUMBER = ValueType[int](parse_whole_number, lenient_end="max")
KEY = ValueType[str](check_key)
WORDS = ValueType[tuple[str, ...]](split_list, _show_list, is_list=True)
PHASES = ValueType[tuple[str, ...]](_phases, _show_list, is_list=True)
CODES = ValueType[tuple[int, ...]](
    lambda text: tuple(parse_whole_number(item, least=0) for item in split_list(text)), _show_list, is_list=True
)
