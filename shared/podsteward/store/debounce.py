"""Lets one caller through in each period, across all containers."""

from datetime import datetime, timedelta

from podsteward.clients.aws.dynamodb import Table, epoch

PARTITION = "debounce"
FORMAT = 1


def is_first(table: Table, name: str, now: datetime, period: timedelta) -> bool:
    item = {"pk": PARTITION, "sk": name, "formatVersion": FORMAT, "expiresAt": epoch(now + period)}
    return table.put(item, "attribute_not_exists(pk) OR expiresAt <= :now", {":now": epoch(now)})
