"""Typed records in one partition, with conditional writes. Most repositories are built on these."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Generic, TypeVar
from uuid import uuid4

import msgspec

from podsteward.clients.aws.dynamodb import Item, Table, UnknownFormat, check_format, epoch
from podsteward.model.errors import TransientError
from podsteward.store import keys

FORMAT = 1
CHANGE_ATTEMPTS = 5
T = TypeVar("T")


@dataclass(frozen=True)
class Stored(Generic[T]):
    value: T
    stamp: str  # is different after every write


class Records(Generic[T]):
    """The records of one type, by name. A type may gain fields that have defaults, and stays format 1."""

    def __init__(self, table: Table, partition: str, model: type[T]) -> None:
        self._table = table
        self._partition = partition
        self._model = model

    def get(self, name: str) -> Stored[T] | None:
        item = self._table.get(self._partition, name)
        return self._open(item) if item else None

    def all(self) -> dict[str, Stored[T]]:
        return {item["sk"]: self._open(item) for item in self._table.query(self._partition)}

    def from_name(
        self, first: str, last: str = keys.LAST, page_size: int | None = None, *, newest_first: bool = False
    ) -> Iterator[T]:
        """The records whose names sort from `first` to `last`."""
        items = self._table.query(self._partition, (first, last), page_size=page_size, newest_first=newest_first)
        return (self._open(item).value for item in items)

    def get_all(self, names: Iterable[str]) -> dict[str, Stored[T]]:
        """Those of the named records that exist."""
        return {item["sk"]: self._open(item) for item in self._table.get_all((self._partition, name) for name in names)}

    def each(self) -> dict[str, Stored[T] | UnknownFormat]:
        """As `all`, but an unreadable record is given as its error, and so does not hide the others."""
        found: dict[str, Stored[T] | UnknownFormat] = {}
        for item in self._table.query(self._partition):
            try:
                found[item["sk"]] = self._open(item)
            except UnknownFormat as error:
                found[item["sk"]] = error
        return found

    def put(self, name: str, value: T, expires: datetime | None = None) -> None:
        self._table.put(self._item(name, value, expires))

    def put_all(self, values: Mapping[str, T], expires: datetime) -> None:
        self._table.put_all([self._item(name, value, expires) for name, value in values.items()])

    def delete_all(self, names: Iterable[str]) -> None:
        self._table.delete_all([(self._partition, name) for name in names])

    def is_empty(self) -> bool:
        return next(self._table.query(self._partition), None) is None

    def swap(self, name: str, seen: Stored[T] | None, value: T, expires: datetime | None = None) -> Stored[T] | None:
        """Write only if the record is still as `seen`. None means that another writer was first."""
        item = self._item(name, value, expires)
        # Our own stamp passes too: botocore repeats a write whose reply was lost.
        condition = ("stamp = :seen" if seen else "attribute_not_exists(pk)") + " OR stamp = :own"
        values = {":own": item["stamp"]} | ({":seen": seen.stamp} if seen else {})
        return Stored(value, item["stamp"]) if self._table.put(item, condition, values) else None

    def change(self, name: str, edit: Callable[[T | None], T], expires: datetime | None = None) -> T:
        """Read, edit and write, starting again if another writer got in between."""
        for _ in range(CHANGE_ATTEMPTS):
            seen = self.get(name)
            value = edit(seen.value if seen else None)
            if (seen and seen.value == value) or self.swap(name, seen, value, expires):
                return value
        raise TransientError(f"the record {self._partition} {name} keeps changing; try again")

    def expire(self, name: str, at: datetime) -> None:
        self._table.update(self._partition, name, "SET expiresAt = :at", "attribute_exists(pk)", {":at": epoch(at)})

    def _item(self, name: str, value: T, expires: datetime | None) -> Item:
        body = msgspec.json.encode(value).decode()
        item = {"pk": self._partition, "sk": name, "formatVersion": FORMAT, "stamp": uuid4().hex, "body": body}
        return item | ({"expiresAt": epoch(expires)} if expires else {})

    def _open(self, item: Item) -> Stored[T]:
        try:
            return Stored(msgspec.json.decode(check_format(item, FORMAT)["body"], type=self._model), item["stamp"])
        except (msgspec.DecodeError, KeyError, TypeError) as error:
            raise UnknownFormat(f"the item {item['pk']} {item['sk']} is damaged ({error}); delete it") from error
