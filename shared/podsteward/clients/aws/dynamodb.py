"""The stack's one DynamoDB table, on plain dictionaries. Every read is consistent."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

from botocore.exceptions import ClientError

from podsteward.clients.aws.session import Aws, aws_errors, error_code
from podsteward.model.errors import ExternalError, TransientError

Item = dict[str, Any]  # values are text or whole numbers
BATCH_SIZE = 25
READ_BATCH_SIZE = 100
BATCH_ATTEMPTS = 6


class UnknownFormat(ExternalError):
    """An item was written by a later release, or is damaged."""


class Table:
    def __init__(self, aws: Aws, name: str) -> None:
        self._aws = aws
        self.name = name

    def get(self, pk: str, sk: str) -> Item | None:
        item = self._call("get_item", Key=_encode({"pk": pk, "sk": sk}), ConsistentRead=True).get("Item")
        return _decode(item) if item else None

    def get_all(self, keys: Iterable[tuple[str, str]]) -> Iterator[Item]:
        """The items that exist, in no order. Each key is a partition and a sort key."""
        wanted = [_encode({"pk": pk, "sk": sk}) for pk, sk in dict.fromkeys(keys)]
        for start in range(0, len(wanted), READ_BATCH_SIZE):
            request = {"Keys": wanted[start : start + READ_BATCH_SIZE], "ConsistentRead": True}
            for reply in self._batch("batch_get_item", request, "UnprocessedKeys", "read"):
                yield from map(_decode, reply["Responses"].get(self.name, ()))

    def query(
        self,
        pk: str,
        between: tuple[str, str] | None = None,
        where: Mapping[str, str] | None = None,
        *,
        newest_first: bool = False,
        page_size: int | None = None,
    ) -> Iterator[Item]:
        """A partition's items, page after page; `between` bounds the sort key, `where` demands equal attributes."""
        values = {":pk": pk} | ({":low": between[0], ":high": between[1]} if between else {})
        request: dict[str, Any] = {
            "KeyConditionExpression": "pk = :pk" + (" AND sk BETWEEN :low AND :high" if between else ""),
            "ExpressionAttributeValues": _encode(values | {f":{name}": value for name, value in (where or {}).items()}),
            "ScanIndexForward": not newest_first,
            "ConsistentRead": True,
        }
        if page_size:
            request["Limit"] = page_size
        if where:
            request["FilterExpression"] = " AND ".join(f"#{name} = :{name}" for name in where)
            request["ExpressionAttributeNames"] = {f"#{name}": name for name in where}
        while True:
            page = self._call("query", **request)
            yield from map(_decode, page["Items"])
            if "LastEvaluatedKey" not in page:
                return
            request["ExclusiveStartKey"] = page["LastEvaluatedKey"]

    def put(self, item: Item, condition: str = "", values: Item | None = None) -> bool:
        """False if the condition does not hold, here and in `update` and `delete`."""
        return self._conditional("put_item", Item=_encode(item), **_expression(condition, values)) is not None

    def update(self, pk: str, sk: str, change: str, condition: str = "", values: Item | None = None) -> bool:
        return self.updated(pk, sk, change, condition, values) is not None

    def updated(self, pk: str, sk: str, change: str, condition: str = "", values: Item | None = None) -> Item | None:
        """Update the item, and return it as it is then. That costs no read."""
        request = {"Key": _encode({"pk": pk, "sk": sk}), "UpdateExpression": change, "ReturnValues": "ALL_NEW"}
        reply = self._conditional("update_item", **request, **_expression(condition, values))
        return None if reply is None else _decode(reply.get("Attributes", {}))

    def delete(self, pk: str, sk: str, condition: str = "", values: Item | None = None) -> bool:
        key = _encode({"pk": pk, "sk": sk})
        return self._conditional("delete_item", Key=key, **_expression(condition, values)) is not None

    def put_together(self, writes: Sequence[tuple[Item, str, Item | None]]) -> bool:
        """Put each (item, condition, values) in one transaction. False if a condition fails or it conflicts."""
        puts = [{"TableName": self.name, "Item": _encode(item), **_expression(*rest)} for item, *rest in writes]
        with aws_errors(f"write to the table {self.name}"):
            try:
                self._aws.client("dynamodb").transact_write_items(TransactItems=[{"Put": put} for put in puts])
            except ClientError as error:
                reasons = {reason.get("Code") for reason in error.response.get("CancellationReasons", [])}
                if reasons & {"ConditionalCheckFailed", "TransactionConflict"}:
                    return False
                raise
        return True

    def put_all(self, items: Sequence[Item]) -> None:
        self._write_all([{"PutRequest": {"Item": _encode(item)}} for item in items])

    def delete_all(self, keys: Sequence[tuple[str, str]]) -> None:
        self._write_all([{"DeleteRequest": {"Key": _encode({"pk": pk, "sk": sk})}} for pk, sk in keys])

    def _write_all(self, requests: Sequence[object]) -> None:
        for start in range(0, len(requests), BATCH_SIZE):
            self._batch("batch_write_item", requests[start : start + BATCH_SIZE], "UnprocessedItems", "write to")

    def _batch(self, operation: str, request: Any, unprocessed: str, verb: str) -> list[Any]:
        """Send a batch, and then what DynamoDB left unprocessed. Returns every reply."""
        replies = []
        for attempt in range(BATCH_ATTEMPTS):
            with aws_errors(f"{verb} the table {self.name}"):
                replies.append(getattr(self._aws.client("dynamodb"), operation)(RequestItems={self.name: request}))
            if not (request := replies[-1].get(unprocessed, {}).get(self.name)):
                return replies
            time.sleep(0.02 * 2**attempt)
        raise TransientError(f"could not {verb} the table {self.name}: it is throttled, and left items unprocessed")

    def _call(self, operation: str, **request: Any) -> Any:
        with aws_errors(f"read the table {self.name}"):
            return getattr(self._aws.client("dynamodb"), operation)(TableName=self.name, **request)

    def _conditional(self, operation: str, **request: Any) -> Any:
        """The reply, or None if the condition does not hold."""
        with aws_errors(f"write to the table {self.name}"):
            try:
                return getattr(self._aws.client("dynamodb"), operation)(TableName=self.name, **request)
            except ClientError as error:
                if error_code(error) == "ConditionalCheckFailedException":
                    return None
                raise


def epoch(moment: datetime) -> int:
    return int(moment.timestamp())


def check_format(item: Item, known: int) -> Item:
    if item.get("formatVersion") != known:
        found = item.get("formatVersion")
        raise UnknownFormat(f"the item {item['pk']} {item['sk']} has format {found}, not {known}; upgrade podsteward")
    return item


def _expression(condition: Any, values: Any) -> dict[str, Any]:
    parts = {"ConditionExpression": condition, "ExpressionAttributeValues": _encode(values or {})}
    return {name: part for name, part in parts.items() if part}


def _encode(item: Item) -> dict[str, dict[str, str]]:
    return {name: {"S": value} if isinstance(value, str) else {"N": str(value)} for name, value in item.items()}


def _decode(item: Mapping[str, Mapping[str, Any]]) -> Item:
    return {name: int(value["N"]) if "N" in value else value.get("S") for name, value in item.items()}
