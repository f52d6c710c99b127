"""Users' files as text, however their editor or shell saved them."""

import json
import sys
from contextlib import nullcontext
from pathlib import Path

from podsteward.model.errors import BadInput

STDIN = "-"
MAX_FILE_BYTES = 1024 * 1024


def source_name(path: str | Path) -> str:
    return "standard input" if str(path) == STDIN else str(path)


def read_bytes(path: str | Path, limit: int | None = MAX_FILE_BYTES) -> bytes:
    """The file, or standard input for `-`."""
    try:
        with nullcontext(sys.stdin.buffer) if str(path) == STDIN else Path(path).open("rb") as file:
            data = file.read(-1 if limit is None else limit + 1)
    except OSError as error:
        raise BadInput(f"{path}: cannot be read ({error.strerror}); check the path") from error
    if limit is not None and len(data) > limit:
        raise BadInput(f"{source_name(path)}: is larger than {limit // 1024} KiB; split it into smaller files")
    return data


def decode_text(data: bytes, source: str) -> str:
    try:
        text = data.decode(json.detect_encoding(data))  # UTF-8, -16 or -32, with or without a byte order mark
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise BadInput(f"{source}:{line}: is not UTF-8 or UTF-16 text; save the file as UTF-8") from error
    # Joining two files can leave a byte order mark at the start of a later line.
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\n\ufeff", "\n").lstrip("\ufeff")


def read_text(path: str | Path) -> str:
    return decode_text(read_bytes(path), source_name(path))
