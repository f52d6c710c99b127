"""What all blocks of a descheduler policy share."""

from podsteward.documents.schema import Schema

Note = tuple[list[str | int], str]  # the path of a key, and a warning about it


class Block(Schema):
    null_means_default = True  # as the descheduler reads it
