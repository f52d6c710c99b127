"""Label selectors, in Kubernetes' object form and its string form."""

import re
from collections.abc import Iterator, Mapping

from podsteward.model.meta import Data, Labels
from podsteward.model.text import quote

MAX_NAME_LENGTH = 63  # of a DNS label, and of a label's value
_NAME = r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_DNS_LABEL = r"[a-z0-9](?:[-a-z0-9]{0,61}[a-z0-9])?"
_KEY = re.compile(rf"(?:(?=[^/]{{1,253}}/){_DNS_LABEL}(?:\.{_DNS_LABEL})*/)?{_NAME}")
_VALUE = re.compile(rf"(?:{_NAME})?")
_INTEGER = re.compile(r"[-+]?[0-9]{1,19}")
_TERM = re.compile(
    r"\s*(?:!\s*(?P<absent>[^\s,]+)"
    r"|(?P<key>[^\s,=!<>()]+)(?:\s*(?P<sign>==|!=|=|<|>)\s*(?P<value>[^\s,]*)|\s+(?P<word>in|notin)\s*\((?P<set>[^()]*)\))?"
    r")\s*(?:,(?=\s*\S)|\Z)"
)
_OPERATORS = {"=": "In", "==": "In", "in": "In", "!=": "NotIn", "notin": "NotIn", ">": "Gt", "<": "Lt"}


def check_key(key: str) -> str:
    if not _KEY.fullmatch(key):
        raise ValueError(f"{quote(key)} is not a valid key; write a name such as app or example.com/team")
    return key


def check_value(value: str) -> str:
    if not _VALUE.fullmatch(value):
        raise ValueError(f"{quote(value)} is not a valid label value; use up to 63 letters, digits, '-', '_' and '.'")
    return value


def is_name(text: str) -> bool:
    """Whether a workload's object can have this name: a DNS subdomain."""
    return len(text) <= 253 and re.fullmatch(r"[a-z0-9]([-a-z0-9.]*[a-z0-9])?", text) is not None


def check_dns_label(name: str) -> str:
    if not re.fullmatch(_DNS_LABEL, name):
        raise ValueError(f"{quote(name)} is not a valid name; use 1 to 63 of a-z, 0-9 and '-', with no dash at an end")
    return name


class Requirement(Data, frozen=True):
    key: str
    operator: str
    values: tuple[str, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        value = labels.get(self.key)
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
            case "Gt" | "Lt" if value and len(self.values) == 1 and all(map(_INTEGER.fullmatch, (value, *self.values))):
                bound = int(self.values[0])
                return int(value) > bound if self.operator == "Gt" else int(value) < bound
        return False

    def __str__(self) -> str:
        values = ",".join(self.values)
        return {
            "In": f"{self.key} in ({values})",
            "NotIn": f"{self.key} notin ({values})",
            "Exists": self.key,
            "DoesNotExist": f"!{self.key}",
            "Gt": f"{self.key}>{values}",
            "Lt": f"{self.key}<{values}",
        }.get(self.operator, f"{self.key} {self.operator} ({values})")


class Selector(Data, frozen=True):
    """All parts must match, so the empty selector matches everything."""

    match_labels: Labels = {}
    match_expressions: tuple[Requirement, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        for key, value in self.match_labels.items():
            if labels.get(key) != value:
                return False
        return not self.match_expressions or all(part.matches(labels) for part in self.match_expressions)

    def __str__(self) -> str:
        equalities = [f"{key}={value}" for key, value in sorted(self.match_labels.items())]
        return ",".join([*equalities, *map(str, self.match_expressions)])


def parse_selector(text: str) -> Selector:
    """Read kubectl's form, such as `app=web,tier in (a,b),!canary`."""
    return Selector(match_expressions=tuple(_requirements(text.strip())))


def _requirements(text: str) -> Iterator[Requirement]:
    position = 0
    while position < len(text):
        term = _TERM.match(text, position)
        if not term:
            raise ValueError(f"{quote(text)} is not a label selector; write it like app=web,tier in (a,b),!canary")
        position = term.end()
        if term["absent"]:
            yield Requirement(check_key(term["absent"]), "DoesNotExist")
        elif operator := _OPERATORS.get(term["sign"] or term["word"]):
            values = [term["value"]] if term["sign"] else [value.strip() for value in term["set"].split(",")]
            if operator in ("Gt", "Lt") and not _INTEGER.fullmatch(values[0]):
                raise ValueError(f"{quote(text)} compares with {quote(values[0])}; < and > need a whole number")
            yield Requirement(check_key(term["key"]), operator, tuple(map(check_value, values)))
        else:
            yield Requirement(check_key(term["key"]), "Exists")
