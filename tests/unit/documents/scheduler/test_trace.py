import io
from datetime import UTC, datetime, timedelta

import pytest

from podsteward.documents.scheduler.trace import Trace, read_trace
from podsteward.model.errors import BadInput

START = datetime(2024, 9, 13, 12, tzinfo=UTC)
A, B = "2024-09-13 12:00", "2024-09-13 13:00"
EXPECTED = Trace(START, [(timedelta(0), 5), (timedelta(hours=1), 7)])


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(content):
        (tmp_path / "t.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_trace("t.csv")

    return read


LAYOUTS = {
    "plain": f"time,value\n{A},5\n{B},7\n",
    "no header": f"{A},5\n{B},7",
    "sep line": f"sep=;\nTIME;Value\n{A};5\n{B};7\n",
    "tabs in UTF-16": f"time\tvalue\r\n{A}\t5\r\n{B}\t7\r\n".encode("utf-16"),
    "byte order mark and quotes": f'\ufeff"time", "value"\n"{A}", "5"\n"{B}", "7"\n',
    "titles": f"Players; all regions\nExported,2024-10-01\n\nHour,Players\n{A},5\n{B},7\n",
    "CloudWatch": f"Id,m1\nStatusCode,Complete\nMessages,\nLabel,Matches\n{A},5.0\n{B},7.0\n",
    "empty rows and columns": f",time,value,,\n,,,,\n,{A},5,,\n\n,{B},7,,\n",
    "value first": f"players,when\n5,{A}\n7,{B}\n",
    "extra columns": f",Value,region,Time\n0,5,eu,{A}\n1,7,eu,{B}\n",
    "newest first": f"{B},7\n{A},5\n",
    "gaps": f"time,value\n2024-09-13 11:00,\n{A},5\n2024-09-13 12:30\n{B},7\n",
    "joined exports": f"time,value\n{A},5\ntime,value\n{A},5\n{B},7\n",
    "total and note": f"time,value\n{A},5\n{B},7\nTotal,45000\nSource: our dashboard\n",
}


@pytest.mark.parametrize("content", LAYOUTS.values(), ids=LAYOUTS)
def test_layouts(read, content):
    assert read(content) == EXPECTED


@pytest.mark.parametrize(
    ("first", "second", "hours"),
    [
        ("2024-09-13T12:00:00Z", "2024-09-13T13:00:00.000Z", 1),
        ("2024-09-13 14:00+02:00", "2024-09-13 08:00:00 -0500", 1),
        ("2024/09/13 12:00:00", "2024/09/13 13:00:00 UTC", 1),
        (A, "2024-09-14", 12),
        ("1726228800", "1726232400", 1),
        ("1726228800000", "1726232400000", 1),
        ("45548.5", "45548.5416666667", 1),
        ("45548,5", "45549", 12),
        ("13.09.2024 12:00", "01.10.2024 12:00", 18 * 24),
        ("9/13/24 12:00 PM", "9/14/24 12:00\u202fam", 12),
        ("9/13/2024, 12:00:00 PM", "9/13/2024, 1:00:00 PM", 1),
        ("13-Sep-24 12:00", "September 13, 2024 13:00", 1),
    ],
)
def test_times(read, first, second, hours):
    trace = read(f"{first};5\n{second};7\n")
    assert trace == Trace(START, [(timedelta(0), 5), (timedelta(hours=hours), 7)])
    assert trace.start.tzinfo is UTC


@pytest.mark.parametrize(
    ("delimiter", "first", "second", "values"),
    [
        (",", "12.345", "1.230", [12.345, 1.23]),
        (",", "12.345", "150", [12.345, 150]),
        (",", '"1,234"', "0.5", [1234, 0.5]),
        (",", '"1,234"', '"0,125"', [1.234, 0.125]),
        (",", "45548", "1.5E+3", [45548, 1500]),
        (";", "1.234", "2,5", [1234, 2.5]),
        (";", "1.234", "1.234.567", [1234, 1234567]),
        ("\t", "1\u00a0234,5", "0", [1234.5, 0]),
    ],
)
def test_values(read, delimiter, first, second, values):
    assert [value for _, value in read(f"{A}{delimiter}{first}\n{B}{delimiter}{second}\n").points] == values


REFUSED = [
    ("01/02/2024 10:00,5\n01/02/2024 11:00,7", '1: "01/02/2024 10:00" could be 01 February 2024 or 02 January 2024'),
    ("24-09-13,5\n24-09-14,7", '1: "24-09-13" could be 24 September 2013 or 13 September 2024'),
    ("13/09/2024,5\n09/14/2024,7", '2: "09/14/2024" has day and month the other way round'),
    (f"{A};987\n{B};1.234", '2: value "1.234" could be 1.234 or 1234'),
    (f'{A},987\n{B},"1,234"', '2: value "1,234" could be 1234 or 1.234'),
    (f"{A},987\n{B},1.230", '2: value "1.230" could be 1.23 or 1230'),
    (f"{A};1.5\n{B};2,5", '2: value "2,5" has another decimal mark'),
    (f"time,value\n{A},5\n{B},1,234", "3: has more cells than the header"),
    (f"{A},5\n{B},7\n{A},6", f'3: time "{A}" is repeated with a different value'),
    (f"{A},5\n{B},-7", '2: value "-7" is negative'),
    (f"when,players\n{A},n/a\n{B},7", '2: value "n/a" is not a number'),
    (f"{A},5\n{B},nan", '2: value "nan" is not a number'),
    (f"{A},5\n{B},1e999", '2: value "1e999" is not a number'),
    (f"{A},5\n{B},7\0", '2: value "7\\x00" is not a number'),
    (f"yesterday,5\n{A},5\n{B},7", '1: "yesterday" is not a time'),
    (f"{A},5\n0001-01-01 00:00+14:00,7", '2: "0001-01-01 00:00+14:00" is not a time'),
    (f"{A},5\n9999-12-31 23:00-14:00,7", '2: "9999-12-31 23:00-14:00" is not a time'),
    (f"{A},5\n{B} PST,7", f'2: "{B} PST" is not a time'),
    ("time,value\n1.72623E+09,5", '2: "1.72623E+09" is not a time'),
    (f"{A},5\n{B},7\n,12", "3: the row has no time"),
    (f"time,eu,us\n{A},5,6\n{B},7,8", '1: the file has 3 columns of data ("time, eu, us")'),
    (f"time,value,value\n{A},5,6\n{B},7,8", "1: the file has 3 columns of data"),
    ("45548,41000\n45549,42000", "1: either column could hold the times"),
    (f"time,value\n{A},5\n{B},", "3: the file has 1 reading"),
    ("time,value\n", "1: the file has 0 readings"),
    ("", "1: no row has both a time and a number"),
    (f'{A},5\n{B},"' + "7\n" * 100_000, "2: is not CSV"),
    (b"PK\x03\x04\xff", "1: is a workbook"),
]


@pytest.mark.parametrize(("content", "message"), REFUSED, ids=[message for _, message in REFUSED])
def test_a_refusal_names_the_line_the_cause_and_a_fix(read, content, message):
    with pytest.raises(BadInput) as error:
        read(content)
    assert str(error.value).startswith(f"t.csv:{message}")
    assert "; " in str(error.value)


def test_a_dash_is_standard_input(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(LAYOUTS["plain"].encode())))
    assert read_trace("-") == EXPECTED
