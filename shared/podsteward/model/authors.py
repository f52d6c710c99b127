"""Who stored a version of a document, and why."""

from typing import NamedTuple

MAX_NOTE_BYTES = 200  # a scheduler's record holds the notes of 50 versions


class Author(NamedTuple):
    arn: str = ""  # empty if it is not known
    note: str = ""


UNKNOWN = Author()
