"""The sandbox's AWS, as a function sees it."""

from concurrent.futures import ThreadPoolExecutor

import boto3
import pytest
from botocore.exceptions import ClientError

from podsteward.clients.aws.eks import EksCluster
from podsteward.clients.aws.session import Aws
from podsteward.sandbox.aws_server import error_reply


@pytest.fixture
def list_pods_as(sandbox, monkeypatch):
    def list_pods(function):
        for name, value in sandbox.environment(function).items():
            monkeypatch.setenv(name, value)
        connection = EksCluster(Aws(), "sandbox").connection()
        headers = {"Authorization": connection.authorization()}
        return connection.request("GET", "/api/v1/pods", headers, None, (30, 30)).status

    return list_pods


def test_the_api_server_knows_each_function_by_its_token(sandbox, list_pods_as):
    sandbox.authenticator.revoked.add("add_executor")

    assert [list_pods_as(one) for one in ("reaper", "health_controller", "add_executor")] == [200, 403, 401]
    assert "add_executor has no access entry" in sandbox.authenticator.refusals
    expected = [("reaper", "list"), ("health_controller", "list")]
    sandbox.kube.wait_until(
        lambda: [(event["user"]["username"], event["verb"]) for event in sandbox.audit_events()[-2:]] == expected,
        "both requests to reach the audit log",
    )


def test_one_conditional_write_wins(sandbox):
    dynamodb = sandbox.client("dynamodb")

    def claim(round_number):
        try:
            dynamodb.update_item(
                TableName=sandbox.stack.outputs["TableName"],
                Key={"pk": {"S": "race"}, "sk": {"S": str(round_number)}},
                UpdateExpression="SET taken = :yes",
                ConditionExpression="attribute_not_exists(taken)",
                ExpressionAttributeValues={":yes": {"BOOL": True}},
            )
        except dynamodb.exceptions.ConditionalCheckFailedException:
            return None
        return round_number

    with ThreadPoolExecutor(8) as pool:
        winners = [won for won in pool.map(claim, sorted(list(range(1, 11)) * 8)) if won]

    assert winners == list(range(1, 11))


def test_a_request_that_dynamodb_would_reject_is_rejected(sandbox):
    request = {"TableName": sandbox.stack.outputs["TableName"], "Key": {"pk": {"S": "a"}, "sk": {"S": "b"}}}

    with pytest.raises(ClientError, match=r"(?s)ValidationException.*ConsistentRead"):
        Aws().client("dynamodb").get_item(**request, ConsistentRead="yes")


def test_a_call_can_succeed_while_its_reply_is_lost(sandbox):
    def lose_the_reply(call, carry_out):
        carry_out()
        return error_reply(400, "LostReply")

    sandbox.aws.intercept = lose_the_reply
    table, item = sandbox.stack.outputs["TableName"], {"pk": {"S": "a"}, "sk": {"S": "b"}}

    with pytest.raises(ClientError, match="LostReply"):
        boto3.Session().client("dynamodb").put_item(TableName=table, Item=item)
    assert sandbox.client("dynamodb").scan(TableName=table)["Items"] == [item]
