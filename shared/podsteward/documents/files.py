"""Users' files: finding them in folders, and reading them as text, however their editor or shell saved them."""

import json
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from io import BytesIO
from pathlib import Path

from podsteward.model.errors import BadInput

STDIN = "-"
SUFFIXES = (".yaml", ".yml", ".json")
MAX_FILE_BYTES = 1024 * 1024
_CHUNK_BYTES = 64 * 1024


def source_name(path: str | Path) -> str:
    return "standard input" if str(path) == STDIN else str(path)


def files_in(path: str, *, recursive: bool = False) -> list[str]:
    """The path itself, or the YAML and JSON files of a folder."""
    if not Path(path).is_dir():
        return [path]
    if files := list(_walk(Path(path), set()) if recursive else _files_of(Path(path))):
        return files
    fix = "give -R to read its subfolders" if subfolders_with_files(path) else "check the path"
    raise BadInput(f"{path}: holds no {', '.join(SUFFIXES)} file; {fix}")


def subfolders_with_files(path: str) -> list[str]:
    """What only a recursive `files_in` reads."""
    entries = _entries(Path(path)) if Path(path).is_dir() else []
    return [str(entry) for entry in entries if entry.is_dir() and _may_hold_files(entry)]


def _may_hold_files(folder: Path) -> bool:
    try:
        return not folder.name.startswith(".") and any(_walk(folder, set()))
    except BadInput:
        return True


def _walk(folder: Path, visited: set[Path]) -> Iterator[str]:
    """Each subfolder is read once, even through a link. Hidden ones, such as .git, are not read."""
    visited.add(folder.resolve())
    yield from _files_of(folder)
    for entry in _entries(folder):
        if entry.is_dir() and not entry.name.startswith(".") and entry.resolve() not in visited:
            yield from _walk(entry, visited)


def _files_of(folder: Path) -> list[str]:
    return [str(entry) for entry in _entries(folder) if entry.suffix.lower() in SUFFIXES and not entry.is_dir()]


def _entries(folder: Path) -> list[Path]:
    try:
        return sorted(folder.iterdir())
    except OSError as error:
        raise BadInput(f"{folder}: cannot be read ({error.strerror}); check its permissions") from error


def read_bytes(path: str | Path, limit: int = MAX_FILE_BYTES, fix: str = "split it into smaller files") -> bytes:
    """The file, or standard input for `-`. `fix` is for one that is over the limit."""
    data = BytesIO()
    try:
        size = 0 if str(path) == STDIN else Path(path).stat().st_size  # a pipe has none, so it is counted too
        with nullcontext(sys.stdin.buffer) if str(path) == STDIN else Path(path).open("rb") as file:
            while max(size, data.tell()) <= limit and (chunk := file.read(_CHUNK_BYTES)):
                data.write(chunk)
    except OSError as error:
        raise BadInput(f"{path}: cannot be read ({error.strerror}); check the path") from error
    if max(size, data.tell()) > limit:
        shown = f"{limit // 2**30} GiB" if limit >= 2**30 else f"{limit // 1024} KiB"
        raise BadInput(f"{source_name(path)}: is larger than {shown}; {fix}")
    return data.getvalue()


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
