"""The comparison of calls with the template, and what it must refuse."""

import json

import pytest

from podsteward.sandbox.aws_server import Call
from podsteward.stack.template import Stack
from tests.support.rights import (
    AwsUse,
    KubeRight,
    aws_uses,
    missing_in_aws,
    missing_in_kubernetes,
    statements,
    unused_in_aws,
)

STACK = Stack({"ClusterName": "prod"})
TABLE = STACK.outputs["TableName"]


def who_may(action, key):
    uses = (AwsUse(function, f"dynamodb:{action}", f"table/{TABLE}", key) for function in STACK.functions)
    return {use.function for use in uses if not missing_in_aws(STACK, [use])}


@pytest.mark.parametrize(
    ("key", "writers"),
    [
        ("policy", set()),
        ("policy#name", set()),
        ("scheduler", {"health_controller", "management_api"}),
        ("history", {"add_executor", "remove_executor"}),
        ("control", {"reaper"}),
        ("signing-key", {"add_executor"}),
    ],
)
def test_who_may_write(key, writers):
    actions = ("PutItem", "UpdateItem", "DeleteItem", "BatchWriteItem")
    assert {function for action in actions for function in who_may(action, key)} == writers


def test_only_those_who_make_and_check_tokens_may_read_their_key():
    assert who_may("GetItem", "signing-key") | who_may("Query", "signing-key") == {"add_executor", "rooms_api"}


def test_the_settings_check_may_only_log():
    actions = {action for one in statements(STACK) if one.function == "settings_check" for action in one.actions}
    assert actions == {"logs:CreateLogStream", "logs:PutLogEvents"}


def test_a_transaction_needs_the_rights_of_its_parts():
    parts = [{"Put": {"TableName": TABLE, "Item": {"pk": {"S": key}}}} for key in ("slot", "policy")]
    call = Call("reaper", "dynamodb:TransactWriteItems", "/", json.dumps({"TransactItems": parts}).encode())

    assert missing_in_aws(STACK, aws_uses(call)) == [AwsUse("reaper", "dynamodb:PutItem", f"table/{TABLE}", "policy")]


def test_another_queue_and_another_verb_are_missing():
    other_queue = AwsUse("reaper", "sqs:SendMessage", "podsteward-add.fifo")
    other_verb = KubeRight("reaper", "delete", "pods")

    assert missing_in_aws(STACK, [other_queue]) == [other_queue]
    assert missing_in_kubernetes([other_verb, KubeRight("reaper", "list", "pods")]) == [other_verb]


def test_an_idle_action_or_partition_is_unused():
    unused = unused_in_aws(STACK, [AwsUse("reaper", "dynamodb:Query", f"table/{TABLE}", "slot")])
    idle = {line.split()[1] for line in unused if line.startswith("reaper") and line.endswith("dynamodb:Query")}

    assert idle >= {"dynamodb:GetItem", "policy"}
    assert not idle & {"dynamodb:Query", "slot"}
