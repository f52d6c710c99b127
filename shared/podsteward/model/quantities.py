"""Kubernetes quantities (`250m`, `0.25`, `1Gi`, `1e3`), read exactly."""

import re
from fractions import Fraction
from functools import lru_cache
from math import ceil

from podsteward.model.text import quote

Quantity = str | int | float

_SUFFIXES = {suffix: Fraction(1000) ** power for power, suffix in enumerate(["n", "u", "m", "", *"kMGTPE"], start=-3)}
_SUFFIXES |= {f"{letter}i": Fraction(1024) ** power for power, letter in enumerate("KMGTPE", start=1)}
_FORM = re.compile(r"([-+]?(?:[0-9]{1,40}(?:\.[0-9]{0,40})?|\.[0-9]{1,40}))(?:[eE]([-+]?[0-9]{1,2})|([A-Za-z]{0,2}))")


class NotAQuantity(ValueError):
    pass


@lru_cache(maxsize=4096)
def parse_quantity(quantity: Quantity) -> Fraction:
    parts = _FORM.fullmatch(str(quantity).strip())
    if not parts or (parts[2] is None and parts[3] not in _SUFFIXES):
        raise NotAQuantity(f"{quote(str(quantity))} is not a quantity; write it like 250m, 0.5, 500M or 1Gi")
    return Fraction(parts[1]) * (_SUFFIXES[parts[3]] if parts[2] is None else Fraction(10) ** int(parts[2]))


@lru_cache(maxsize=4096)
def thousandths(quantity: Quantity) -> int:
    """Rounded up, as Kubernetes rounds a resource."""
    return ceil(parse_quantity(quantity) * 1000)
