"""The stack's key for room tokens. The first add makes it."""

import secrets

from podsteward.clients.aws.dynamodb import Table
from podsteward.store.records import Records

PARTITION = "signing-key"
NAME = "rooms"


def read_key(table: Table) -> str | None:
    stored = Records(table, PARTITION, str).get(NAME)
    return stored.value if stored else None


def read_or_make_key(table: Table) -> str:
    return Records(table, PARTITION, str).change(NAME, lambda key: key or secrets.token_hex(32))
