"""Stored policy documents: the current revision of each, and all earlier ones."""

import json
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from podsteward.clients.aws.dynamodb import Item, Table, UnknownFormat, check_format
from podsteward.model.durations import show_time

CURRENT = "policy"
FORMAT = 1


@dataclass(frozen=True)
class StoredPolicy:
    """Opened only on demand, so that one damaged item cannot hide the others."""

    item: Item

    @property
    def name(self) -> str:
        return str(self.item.get("name", self.item["sk"]))

    @property
    def revision(self) -> int:
        return int(self.item.get("revision", 0))

    @property
    def applied_at(self) -> str:
        return str(self.item.get("appliedAt", ""))

    def data(self) -> dict[str, Any]:
        try:
            return dict(json.loads(check_format(self.item, FORMAT)["body"]))
        except (ValueError, KeyError, TypeError) as error:
            raise UnknownFormat(f"the stored policy {self.name} is damaged; apply it again") from error

    def holds(self, data: dict[str, Any]) -> bool:
        try:
            return self.data() == data
        except UnknownFormat:
            return False


class PolicyRepository:
    def __init__(self, table: Table) -> None:
        self._table = table

    def all(self) -> list[StoredPolicy]:
        return [StoredPolicy(item) for item in self._table.query(CURRENT)]

    def get(self, name: str) -> StoredPolicy | None:
        item = self._table.get(CURRENT, name)
        return StoredPolicy(item) if item else None

    def revisions(self, name: str) -> list[StoredPolicy]:
        """Oldest first. They outlive a delete, so that it can be undone."""
        return [StoredPolicy(item) for item in self._table.query(f"{CURRENT}#{name}")]

    def put(self, name: str, data: dict[str, Any], now: datetime) -> int | None:
        """The new revision, or None if another writer took that number first."""
        newest = next(self._table.query(f"{CURRENT}#{name}", newest_first=True), {})
        revision = int(newest.get("revision", 0)) + 1
        body = json.dumps(data, separators=(",", ":"))
        fields = {
            "formatVersion": FORMAT,
            "name": name,
            "revision": revision,
            "appliedAt": show_time(now),
            "body": body,
        }
        archived = {"pk": f"{CURRENT}#{name}", "sk": f"{revision:09}", **fields}
        writes = [(archived, "attribute_not_exists(pk)", None), ({"pk": CURRENT, "sk": name, **fields}, "", None)]
        return revision if self._table.put_together(writes) else None

    def delete(self, name: str) -> None:
        self._table.delete(CURRENT, name)
