"""A studio's record of demand: a CSV of times and values, as spreadsheets and dashboards save it.

The order of day and month, and the decimal mark, are settled by the whole file. If they stay open, it is refused.
"""

import csv
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from io import StringIO
from itertools import islice
from typing import NamedTuple

from podsteward.documents.files import decode_text, read_bytes, source_name
from podsteward.model.errors import BadInput
from podsteward.model.text import count, quote

MAX_TRACE_BYTES = 32 * 1024 * 1024
_WRITE_ISO = "write the date and time in one cell, as 2024-09-02 18:30"
_TIME = re.compile(r"(.+?)(?:[T, ]+(\d\d?):(\d\d)(:\d\d(?:[.,]\d+)?)? ?([AP]M)? ?(?:UTC|GMT)? ?(Z|[+-][\d:]+)?)?")
_CLEAR_DATES = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y")
_DAY_FIRST, _MONTH_FIRST, _YEAR_FIRST = ("%d %m %Y", "%d %m %y"), ("%m %d %Y", "%m %d %y"), ("%y %m %d",)
_NUMBER = r"[+-]?(?:\d*|[1-9]\d{0,2}(?:[%s '\u2019]\d{3})+)(?:[%s]\d*)?(?:[eE][+-]?\d+)?"
_NUMBERS = {".": re.compile(_NUMBER % (",", ".")), ",": re.compile(_NUMBER % (".", ","))}
_SUMMARY = re.compile(r"(grand )?(totals?|sum|average|mean|min|max):?", re.IGNORECASE)

_Row = tuple[str, list[str]]  # FILE:LINE and the cells
_Cell = tuple[str, str]  # FILE:LINE and the text


class Trace(NamedTuple):
    start: datetime  # aware, UTC; the first reading. A time without an offset is UTC
    points: list[tuple[timedelta, float]]  # since `start`, strictly ascending, at least two, values finite and >= 0


def read_trace(path: str) -> Trace:
    source = source_name(path)
    data = read_bytes(path, MAX_TRACE_BYTES, "export fewer weeks or one row a minute")
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise BadInput(f"{source}:1: is a workbook (.xlsx, .xls, .ods) or an archive; save the sheet as CSV")
    text = decode_text(data, source)
    # The comma comes last, because it also occurs inside numbers and dates. A `sep=;` line passes as a title.
    delimiter = max("\t;,", key=lambda mark: _score(text, mark))
    times, values = _columns(list(_rows(text, delimiter, source)), source)
    readings: dict[datetime, float] = {}
    for (place, written), time, value in zip(times, _times(times), _values(values, delimiter), strict=True):
        if value is not None and readings.setdefault(time, value) != value:
            fix = "keep one row for each time, or export in UTC if the clocks changed"
            raise BadInput(f"{place}: time {quote(written)} is repeated with a different value; {fix}")
    if len(readings) < 2:
        raise BadInput(f"{times[-1][0]}: the file has {count(len(readings), 'reading')}; give at least two")
    start = min(readings)
    return Trace(start, [(time - start, value) for time, value in sorted(readings.items())])


def _rows(text: str, delimiter: str, source: str) -> Iterator[_Row]:
    """The rows that are not blank."""
    reader, line = csv.reader(StringIO(text), delimiter=delimiter, skipinitialspace=True), 1
    try:
        for row in reader:
            if any(cells := [" ".join(cell.split()) for cell in row]):
                yield f"{source}:{line}", cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise BadInput(f"{source}:{line}: is not CSV ({error}); check for a quote that is not closed") from error


def _score(text: str, delimiter: str) -> int:
    """How many of the first rows this delimiter splits into a header, or into a time and more."""
    rows = (cells for _, cells in islice(_rows(text[:65536], delimiter, ""), 200))
    return sum(len(cells) > 1 and (_is_header(cells) or any(map(_is_time, cells))) for cells in rows)


def _is_header(cells: list[str]) -> bool:
    return {"time", "value"} <= {cell.lower() for cell in cells}


def _first_data_row(rows: list[_Row], source: str) -> int:
    if named := next((i + 1 for i, (_, cells) in enumerate(rows) if _is_header(cells)), 0):
        return named
    for first, (_, cells) in enumerate(rows):
        if any(_is_time(cell) and any(map(_is_number, cells[:i] + cells[i + 1 :])) for i, cell in enumerate(cells)):
            # A faulty first reading must be reported, not skipped as a title.
            while first and (_is_time((above := rows[first - 1][1])[0]) or any(map(_is_number, above))):
                first -= 1
            return first
    raise BadInput(f"{source}:1: no row has both a time and a number; write rows such as 2024-09-02 18:30,120")


def _columns(rows: list[_Row], source: str) -> tuple[list[_Cell], list[_Cell]]:
    """The times and the values, without titles, headers, and the totals and notes at the end."""
    first = _first_data_row(rows, source)
    top, header = rows[first - 1] if first else (rows[0][0], [])
    names = [cell.lower() for cell in header]
    rows = [row for row in rows[first:] if row[1] != header]
    while rows and _is_footer(rows[-1][1]):
        rows.pop()
    if not rows:
        raise BadInput(f"{top}: the file has 0 readings; give at least two")
    used = sorted({i for _, cells in rows for i, cell in enumerate(cells) if cell})
    if named := names.count("time") == names.count("value") == 1:
        used, width = [names.index("time"), names.index("value")], max(i for i, name in enumerate(names) if name) + 1
        if place := next((place for place, cells in rows if any(cells[width:])), None):
            raise BadInput(f"{place}: has more cells than the header; name every column, and write 1234.5 as a number")
    elif len(used) != 2:
        found = f"{count(len(used), 'column')} of data ({quote(', '.join(header or rows[0][1]))})"
        raise BadInput(f'{top}: the file has {found}; name one column "time" and one "value", or keep just those two')
    left, right = ([(place, cells[i] if i < len(cells) else "") for place, cells in rows] for i in used)
    if named or _likeness(left) > _likeness(right):
        return left, right
    if _likeness(left) == _likeness(right):
        raise BadInput(f'{top}: either column could hold the times; name one column "time" and one "value"')
    return right, left


def _is_footer(cells: list[str]) -> bool:
    label, *others = filter(None, cells)
    is_note = not others and not label[0].isdigit() and not _is_number(label)
    return (is_note or bool(_SUMMARY.fullmatch(label))) and not any(_is_time(c) > 1 for c in cells)


def _likeness(cells: list[_Cell]) -> int:
    return max(_is_time(text) for _, text in cells[:200])


def _is_time(text: str) -> int:
    """0 if it is not a time, 1 if it could also be a count of players (45537 is a serial date), or else 2."""
    if not (_time(text, _DAY_FIRST) or _time(text, _MONTH_FIRST)):
        return 0
    return 1 if re.fullmatch(r"\d{5}([.,]\d+)?", text) else 2


def _times(cells: list[_Cell]) -> list[datetime]:
    day, month, year = (_times_until_fault(cells, order) for order in (_DAY_FIRST, _MONTH_FIRST, _YEAR_FIRST))
    best, other = sorted((day, month), key=len, reverse=True)
    if len(best) < len(cells):
        place, text = cells[len(best)]
        if not text:
            raise BadInput(f"{place}: the row has no time; add it, or delete the row if it holds totals or units")
        cause = "has day and month the other way round from earlier rows" if _is_time(text) else "is not a time"
        raise BadInput(f"{place}: {quote(text)} {cause}; {_WRITE_ISO}")
    # Most dates with a short year also fit year-first, so that only counts if it puts the readings closer together.
    if len(year) == len(cells) and max(year) - min(year) < max(best) - min(best):
        other = year
    if len(other) == len(cells) and other != best:
        (place, text), one, two = next(row for row in zip(cells, best, other, strict=True) if row[1] != row[2])
        raise BadInput(f"{place}: {quote(text)} could be {one:%d %B %Y} or {two:%d %B %Y}; {_WRITE_ISO}")
    return best


def _times_until_fault(cells: list[_Cell], order: tuple[str, ...]) -> list[datetime]:
    times = []
    for _, text in cells:
        if not (time := _time(text, order)):
            break
        times.append(time)
    return times


def _time(text: str, order: tuple[str, ...]) -> datetime | None:
    if len(text) > 60 or not (match := _TIME.fullmatch(text.upper())):
        return None
    day, hour, minute, seconds, half, offset = match.groups("")
    if not hour and re.fullmatch(r"\d+([.,]\d+)?", day):
        number = float(day.replace(",", "."))
        # Spreadsheets count days, and Unix seconds or milliseconds. From 2000 to 2100 their ranges do not overlap.
        candidates = (round((number - 25569) * 86400), number, number / 1000)
        return next((datetime.fromtimestamp(n, UTC) for n in candidates if 946684800 <= n < 4102444800), None)
    if not (date := _date(day, order)):
        return None
    hours = int(hour) % 12 + (12 if half == "PM" else 0) if half and int(hour) <= 12 else int(hour or 0)
    with suppress(ValueError):
        return datetime.fromisoformat(f"{date}T{hours:02}:{minute or '00'}{seconds}{offset or 'Z'}").astimezone(UTC)
    return None


@lru_cache(maxsize=4096)
def _date(text: str, order: tuple[str, ...]) -> str | None:
    for form in _CLEAR_DATES + order:
        with suppress(ValueError):
            date = datetime.strptime(re.sub(r"[-/., ]+", " ", text).strip(), form).replace(tzinfo=UTC)
            return f"{date:%Y-%m-%d}" if 1970 <= date.year <= 2200 else None
    return None


def _values(cells: list[_Cell], delimiter: str) -> list[float | None]:
    """None for a gap."""
    filled = [cell for cell in cells if cell[1]]
    point, comma = ({text: _number(text, mark) for _, text in filled} for mark in ".,")
    best, other = sorted((point, comma), key=lambda numbers: list(numbers.values()).count(None))
    # A program writes 12.345 between commas, but it does not write both 987 and 1.230.
    padded = any(map(str.isdigit, point)) and any("." in text and text.endswith("0") for text in point)
    plain = delimiter == "," and not padded and not any("," in text for text in point)
    settled = plain or None in other.values()
    for place, text in filled:
        if (value := best[text]) is None:
            cause = "has another decimal mark than other rows" if _is_number(text) else "is not a number"
            raise BadInput(f"{place}: value {quote(text)} {cause}; write it as 1234.5, or leave it empty for a gap")
        if value < 0:
            raise BadInput(f"{place}: value {quote(text)} is negative; write 0 or more, or leave it empty for a gap")
        if not settled and value != other[text]:
            fix = "save the values without thousands separators, and not with exactly three decimals"
            raise BadInput(f"{place}: value {quote(text)} could be {value:g} or {other[text]:g}; {fix}")
    return [best.get(text) for _, text in cells]


def _is_number(text: str) -> bool:
    return any(_number(text, mark) is not None for mark in ".,")


def _number(text: str, decimal_mark: str) -> float | None:
    if _NUMBERS[decimal_mark].fullmatch(text):
        with suppress(ValueError):
            number = float(re.sub(rf"[^\deE+\-{decimal_mark}]", "", text).replace(",", "."))
            return number if math.isfinite(number) else None
    return None
