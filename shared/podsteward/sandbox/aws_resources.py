"""Makes the template's tables, queues and event buses in moto, and removes them."""

import json
from collections.abc import Callable
from typing import Any

from moto.backends import get_backend

from podsteward.stack.template import Stack

Clients = Callable[[str], Any]
_TABLE_PROPERTIES = ("AttributeDefinitions", "KeySchema", "BillingMode", "GlobalSecondaryIndexes")


def create_resources(client: Clients, stack: Stack) -> None:
    """Create the resources that are missing, and leave the others as they are."""
    tables = client("dynamodb").list_tables()["TableNames"]
    for logical_id, table in stack.resources("AWS::DynamoDB::Table").items():
        if (name := stack.physical_name(logical_id)) not in tables:
            client("dynamodb").create_table(
                TableName=name, **{k: v for k, v in table.items() if k in _TABLE_PROPERTIES}
            )
            if expiry := table.get("TimeToLiveSpecification"):
                client("dynamodb").update_time_to_live(TableName=name, TimeToLiveSpecification=expiry)

    existing = {url.rpartition("/")[2] for url in client("sqs").list_queues().get("QueueUrls", ())}
    queues = stack.resources("AWS::SQS::Queue")
    for logical_id in sorted(queues, key=lambda key: "RedrivePolicy" in queues[key]):  # dead-letter queues first
        if (name := stack.physical_name(logical_id)) not in existing:
            attributes = {key: json.dumps(value) for key, value in queues[logical_id].items() if key != "QueueName"}
            client("sqs").create_queue(QueueName=name, Attributes=attributes)

    for name in map(stack.physical_name, stack.resources("AWS::Events::EventBus")):
        if not client("events").list_event_buses(NamePrefix=name)["EventBuses"]:
            client("events").create_event_bus(Name=name)


def delete_resources(account: str, region: str) -> None:
    for service in ("dynamodb", "sqs", "events"):
        get_backend(service)[account][region].reset()
