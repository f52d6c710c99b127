"""The functions that Kubernetes adds to CEL: for lists, regular expressions, quantities, URLs, addresses and versions.

cel-expr-python cannot hold a value of a type of our own. So while an expression runs, such a value is a map with one
key, as in `{"quantity": "1/4"}`. Its text has one spelling for each value, so that `==` works.
"""

import base64
import ipaddress
import re
from collections.abc import Callable, Iterator, Sequence
from datetime import date, datetime, timedelta
from fractions import Fraction
from functools import lru_cache, partial
from itertools import pairwise
from operator import add, sub
from typing import Any, NamedTuple
from urllib.parse import SplitResult, parse_qs, quote, urlsplit

import re2
from cel_expr_python import cel
from google.protobuf import duration_pb2, timestamp_pb2  # type: ignore[import-untyped]

from podsteward.model.durations import parse_time
from podsteward.model.quantities import LARGEST, parse_quantity
from podsteward.model.selectors import check_dns_label, check_key, check_value
from podsteward.rules.reaper.conditions.expressions.analysis import MAX_STEPS

MATCHES = "_matches"  # runs in place of `matches`

Boxed = dict[str, Any]
Address = ipaddress.IPv4Address | ipaddress.IPv6Address
Interface = ipaddress.IPv4Interface | ipaddress.IPv6Interface

BOOL, INT, DOUBLE, STRING, DYN = cel.Type.BOOL, cel.Type.INT, cel.Type.DOUBLE, cel.Type.STRING, cel.Type.DYN
LIST, MAP, STRINGS = cel.Type.LIST, cel.Type.MAP, cel.Type.List(STRING)
# The checker has no types of our own either, so each is declared as a kind of map that no pod's field can be.
BOXES = {"Quantity": "int", "URL": "uint", "IP": "double", "CIDR": "string", "Semver": "bytes", "Format": "bool"}
BOXES |= {"OptionalFormat": "timestamp", "OptionalProblems": "duration"}
BOXED_TYPES = [cel.Type.Map(BOOL, getattr(cel.Type, value.upper())) for value in BOXES.values()]
QUANTITY, URL, IP, CIDR, SEMVER, FORMAT, MAYBE_FORMAT, MAYBE_PROBLEMS = BOXED_TYPES


class Function(NamedTuple):
    name: str  # with a dot in front if it is called on its first argument
    parameters: Sequence[cel.Type]
    result: cel.Type
    call: Callable[..., Any]


def _succeeds(parse: Callable[..., object], *arguments: object) -> bool:
    try:
        parse(*arguments)
    except ValueError:
        return False
    return True


def _for_cel(value: Any) -> Any:
    """The library takes times and durations only as protobuf."""
    if isinstance(value, datetime):
        (message := timestamp_pb2.Timestamp()).FromDatetime(value)
    elif isinstance(value, timedelta):
        (message := duration_pb2.Duration()).FromTimedelta(value)
    else:
        return value
    return message


def _lists() -> Iterator[Function]:
    def total(items: list[Any]) -> Any:
        if any(isinstance(item, bool | str | list) for item in items):
            raise ValueError("sum needs numbers or durations")
        return _for_cel(sum(items[1:], items[0]) if items else 0)

    def index_of(items: list[Any], wanted: Any, *, last: bool) -> int:
        found = [index for index, item in enumerate(items) if item == wanted]
        return found[-1 if last else 0] if found else -1

    yield Function(".isSorted", [LIST], BOOL, lambda items: all(one <= other for one, other in pairwise(items)))
    yield Function(".sum", [LIST], DYN, total)
    yield Function(".min", [LIST], DYN, lambda items: _for_cel(min(items)))
    yield Function(".max", [LIST], DYN, lambda items: _for_cel(max(items)))
    yield Function(".indexOf", [LIST, DYN], INT, partial(index_of, last=False))
    yield Function(".lastIndexOf", [LIST, DYN], INT, partial(index_of, last=True))


@lru_cache(maxsize=256)
def _pattern(text: str) -> Any:
    """RE2, since Python's own engine can take hours on a tenant's text."""
    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(text, options)
    except re2.error as error:
        raise ValueError(f"invalid regular expression: {error.args[0].decode(errors='replace')}") from None


def _patterns() -> Iterator[Function]:
    def find_all(text: str, pattern: str, limit: int = -1) -> list[str]:
        found, end = list[str](), -1
        for match in _pattern(pattern).finditer(text):
            if len(found) == limit:
                break
            if len(found) == MAX_STEPS:
                raise ValueError(f"findAll finds more than {MAX_STEPS:,} matches")
            if match.end() > end:  # as in Go, an empty match does not count where another has just ended
                found.append(match[0])
            end = match.end()
        return found

    for name in (MATCHES, f".{MATCHES}"):
        yield Function(name, [STRING, STRING], BOOL, lambda text, pattern: _pattern(pattern).search(text) is not None)
    yield Function(".find", [STRING, STRING], STRING, lambda text, pattern: "".join(find_all(text, pattern, 1)))
    yield from (Function(".findAll", given, STRINGS, find_all) for given in ([STRING, STRING], [STRING, STRING, INT]))


def _quantities() -> Iterator[Function]:
    def parse(text: str) -> Boxed:
        if text != text.strip() or len(text) > 100:
            raise ValueError("a quantity has no spaces, and at most 100 characters")
        return {"quantity": str(parse_quantity(text))}

    def is_integer(quantity: Boxed) -> bool:
        return _amount(quantity).denominator == 1 and abs(_amount(quantity)) < LARGEST

    def as_integer(quantity: Boxed) -> int:
        if not is_integer(quantity):
            raise ValueError("the quantity is not a whole number of 64 bits; use asApproximateFloat")
        return int(_amount(quantity))

    def combine(operator: Callable[[Fraction, Fraction], Fraction], one: Boxed, other: Boxed | int) -> Boxed:
        return {"quantity": str(operator(_amount(one), Fraction(other) if isinstance(other, int) else _amount(other)))}

    def sign(quantity: Boxed) -> int:
        return _compare(quantity, {"quantity": "0"})

    yield Function("quantity", [STRING], QUANTITY, parse)
    yield Function("isQuantity", [STRING], BOOL, partial(_succeeds, parse))
    yield Function(".isInteger", [QUANTITY], BOOL, is_integer)
    yield Function(".asInteger", [QUANTITY], INT, as_integer)
    yield Function(".asApproximateFloat", [QUANTITY], DOUBLE, lambda quantity: float(_amount(quantity)))
    yield from (Function(name, [QUANTITY], INT, sign) for name in ("sign", ".sign"))
    for other in (QUANTITY, INT):
        yield Function(".add", [QUANTITY, other], QUANTITY, partial(combine, add))
        yield Function(".sub", [QUANTITY, other], QUANTITY, partial(combine, sub))


def _amount(quantity: Boxed) -> Fraction:
    if not re.fullmatch(r"-?[0-9]+(/[0-9]+)?", quantity["quantity"]):  # a pod's labels could pose as one
        raise ValueError("that is not a quantity")
    return Fraction(quantity["quantity"])


def _compare(one: Boxed, other: Boxed) -> int:
    rank: Callable[[Boxed], Any] = _amount if "quantity" in one else _precedence
    return int(rank(one) > rank(other)) - int(rank(one) < rank(other))


def _comparisons() -> Iterator[Function]:
    for kind in (QUANTITY, SEMVER):
        yield Function(".compareTo", [kind, kind], INT, _compare)
        yield Function(".isGreaterThan", [kind, kind], BOOL, lambda one, other: _compare(one, other) > 0)
        yield Function(".isLessThan", [kind, kind], BOOL, lambda one, other: _compare(one, other) < 0)


_NUMBER, _WORD = r"(?:0|[1-9][0-9]{0,18})", r"[-0-9A-Za-z]+"
_PRERELEASE = rf"(?!0[0-9]+(?:[.+]|\Z)){_WORD}"
_SEMVER = re.compile(
    rf"((?:{_NUMBER}\.){{2}}{_NUMBER}(?:-{_PRERELEASE}(?:\.{_PRERELEASE})*)?)(?:\+{_WORD}(?:\.{_WORD})*)?"
)


def _precedence(version: Boxed) -> tuple[Any, ...]:
    release, _, prerelease = version["semver"].partition("-")
    words = [(0, int(word), "") if word.isdecimal() else (1, 0, word) for word in prerelease.split(".")]
    return *map(int, release.split(".")), not prerelease, words


def _versions() -> Iterator[Function]:
    def parse(text: str, normalize: bool = False) -> Boxed:
        if normalize:  # v1.02 stands for 1.2.0
            parts = [re.sub(r"^0+(?=[0-9])", "", part) for part in text.removeprefix("v").split(".", 2)]
            text = ".".join(parts + ["0"] * (3 - len(parts)))
        if not (found := _SEMVER.fullmatch(text)):
            raise ValueError("a semantic version is written like 1.2.3")
        return {"semver": found[1]}

    for parameters in ([STRING], [STRING, BOOL]):
        yield Function("semver", parameters, SEMVER, parse)
        yield Function("isSemver", parameters, BOOL, partial(_succeeds, parse))
    for place, name in enumerate((".major", ".minor", ".patch")):
        yield Function(name, [SEMVER], INT, partial(lambda place, version: _precedence(version)[place], place))


def _url(text: str) -> SplitResult:
    parts = urlsplit(text)
    if not (parts.scheme or text.startswith("/")) or re.search(r"[\x00-\x1f]|^ ", text) or " " in parts.netloc:
        raise ValueError("a URL starts with a scheme such as https://, or with /")
    _ = parts.port  # raises if it is not a number
    return parts


def _urls() -> Iterator[Function]:
    def host(url: SplitResult) -> str:
        return url.netloc.rpartition("@")[2]

    getters: dict[str, Callable[[SplitResult], str]] = {
        ".getScheme": lambda url: url.scheme,
        ".getHost": host,
        ".getHostname": lambda url: re.sub(r":[0-9]*\Z", "", host(url)).strip("[]"),
        ".getPort": lambda url: "" if url.port is None else str(url.port),
        ".getEscapedPath": lambda url: quote(url.path, safe="/%$&+,:;=@!'()*[]"),
    }
    yield Function("url", [STRING], URL, lambda text: {"url": _url(text).geturl()})
    yield Function("isURL", [STRING], BOOL, partial(_succeeds, _url))
    yield Function(".getQuery", [URL], MAP, lambda url: parse_qs(_url(url["url"]).query, keep_blank_values=True))
    for name, get in getters.items():
        yield Function(name, [URL], STRING, partial(lambda get, url: get(_url(url["url"])), get))


def _address(given: Boxed | str) -> Address:
    address = ipaddress.ip_address(given if isinstance(given, str) else given["ip"])
    if isinstance(address, ipaddress.IPv6Address) and (address.scope_id or address.ipv4_mapped):
        raise ValueError("an IPv6 address may have no zone, and may not stand for an IPv4 address")
    return address


def _interface(given: Boxed | str) -> Interface:
    address, _, length = (given if isinstance(given, str) else given["cidr"]).partition("/")
    if not re.fullmatch("0|[1-9][0-9]{0,2}", length):
        raise ValueError("a CIDR is written like 10.0.0.0/8")
    return ipaddress.ip_interface(f"{_address(address)}/{length}")


def _addresses() -> Iterator[Function]:
    def contains(outer: Boxed, inner: Boxed | str) -> bool:
        network, other = _interface(outer).network, _interface(inner)
        return other.ip in network and other.network.prefixlen >= network.prefixlen

    tests: dict[str, Callable[[Address], bool]] = {
        ".isUnspecified": lambda ip: ip.is_unspecified,
        ".isLoopback": lambda ip: ip.is_loopback,
        ".isLinkLocalUnicast": lambda ip: ip.is_link_local,
        ".isLinkLocalMulticast": lambda ip: bool(re.match(r"224\.0\.0\.|ff.2:", str(ip))),
        ".isGlobalUnicast": lambda ip: (
            not (ip.is_unspecified or ip.is_loopback or ip.is_multicast or ip.is_link_local)
            and str(ip) != "255.255.255.255"
        ),
    }
    yield from (
        Function(name, [IP], BOOL, partial(lambda test, ip: test(_address(ip)), one)) for name, one in tests.items()
    )
    yield Function("ip", [STRING], IP, lambda text: {"ip": str(_address(text))})
    yield Function("isIP", [STRING], BOOL, partial(_succeeds, _address))
    yield Function("ip.isCanonical", [STRING], BOOL, lambda text: str(_address(text)) == text)
    yield Function(".family", [IP], INT, lambda ip: _address(ip).version)
    yield Function("cidr", [STRING], CIDR, lambda text: {"cidr": str(_interface(text))})
    yield Function("isCIDR", [STRING], BOOL, partial(_succeeds, _interface))
    yield Function(".ip", [CIDR], IP, lambda cidr: {"ip": str(_interface(cidr).ip)})
    yield Function(".masked", [CIDR], CIDR, lambda cidr: {"cidr": str(_interface(cidr).network)})
    yield Function(".prefixLength", [CIDR], INT, lambda cidr: _interface(cidr).network.prefixlen)
    for kind in (IP, STRING):
        yield Function(".containsIP", [CIDR, kind], BOOL, lambda cidr, ip: _address(ip) in _interface(cidr).network)
    yield from (Function(".containsCIDR", [CIDR, kind], BOOL, contains) for kind in (CIDR, STRING))
    yield from (
        Function("string", [kind], STRING, lambda boxed: boxed.get("ip") or boxed["cidr"]) for kind in (IP, CIDR)
    )


def _matching(pattern: str, text: str) -> str:
    if not re.fullmatch(pattern, text):
        raise ValueError
    return text


_LABEL = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_NAMES: dict[str, Callable[[str], object]] = {
    "dns1123Label": check_dns_label,
    "dns1123Subdomain": partial(_matching, rf"(?=.{{1,253}}\Z){_LABEL}(?:\.{_LABEL})*"),
    "dns1035Label": partial(_matching, rf"(?=[a-z].{{0,62}}\Z){_LABEL}"),
}
_FORMATS: dict[str, Callable[[str], object]] = {
    **_NAMES,
    **{
        f"{name}Prefix": partial(lambda check, text: check(re.sub(r"(?<=.)-\Z", "a", text)), one)
        for name, one in _NAMES.items()
    },
    "qualifiedName": check_key,
    "labelValue": check_value,
    "uri": _url,
    "uuid": partial(_matching, r"(?i)[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}"),
    "byte": partial(base64.b64decode, validate=True),
    "date": lambda text: date.fromisoformat(_matching(r"\d{4}-\d\d-\d\d", text)),
    "datetime": parse_time,
}


def _formats() -> Iterator[Function]:
    """A Python function cannot return an optional either, so these give a box that has `hasValue` and `value`."""

    def validate(named: Boxed, text: str) -> Boxed:
        return {} if _succeeds(_FORMATS[named["format"]], text) else {"value": [f"is not a {named['format']}"]}

    yield from (Function(f"format.{name}", [], FORMAT, partial(dict, format=name)) for name in _FORMATS)
    yield Function(
        "format.named", [STRING], MAYBE_FORMAT, lambda name: {"value": {"format": name}} if name in _FORMATS else {}
    )
    yield Function(".validate", [FORMAT, STRING], MAYBE_PROBLEMS, validate)
    for box, content in ((MAYBE_FORMAT, FORMAT), (MAYBE_PROBLEMS, STRINGS)):
        yield Function(".hasValue", [box], BOOL, bool)
        yield Function(".value", [box], content, lambda box: box["value"])


def kubernetes_functions() -> list[Function]:
    parts = (_lists, _patterns, _quantities, _versions, _comparisons, _urls, _addresses, _formats)
    return [function for part in parts for function in part()]
