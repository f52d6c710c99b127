"""Users' files as text, however their editor or shell saved them."""

import codecs
import sys
from pathlib import Path

from podsteward.model.errors import BadInput

STDIN = "-"
MAX_FILE_BYTES = 1024 * 1024

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def source_name(path: str | Path) -> str:
    return "standard input" if str(path) == STDIN else str(path)


def read_bytes(path: str | Path, limit: int | None = MAX_FILE_BYTES) -> bytes:
    """The file, or standard input for `-`."""
    size = -1 if limit is None else limit + 1
    try:
        if str(path) == STDIN:
            data = sys.stdin.buffer.read(size)
        else:
            with Path(path).open("rb") as file:
                data = file.read(size)
    except OSError as error:
        raise BadInput(f"{path}: cannot be read ({error.strerror}); check the path") from error
    if limit is not None and len(data) > limit:
        raise BadInput(f"{source_name(path)}: is larger than {limit // 1024} KiB; split it into smaller files")
    return data


def encoding_of(data: bytes) -> str:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    if b"\0" in data[:2]:  # UTF-16 without a mark: ASCII letters alternate with zero bytes
        return "utf-16-be" if data[0] == 0 else "utf-16-le"
    return "utf-8-sig"


def decode_text(data: bytes, source: str) -> str:
    encoding = encoding_of(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise BadInput(f"{source}:{line}: is not UTF-8 or UTF-16 text; save the file as UTF-8") from error
    # A mark at the start of a later line is what joining two saved files leaves.
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\n\ufeff", "\n").lstrip("\ufeff")


def read_text(path: str | Path) -> str:
    return decode_text(read_bytes(path), source_name(path))
