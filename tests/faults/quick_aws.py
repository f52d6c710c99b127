"""moto, called without HTTP and without its slowest conveniences. Writes, paging and queues are all its own."""

import json
from functools import cache
from io import BytesIO
from secrets import token_hex
from unittest.mock import patch

from botocore.awsrequest import AWSResponse
from botocore.signers import RequestSigner
from moto.core import responses
from moto.core.request import Request
from moto.dynamodb.models.dynamo_type import DynamoType
from moto.dynamodb.responses import DynamoHandler
from moto.moto_api._internal import mock_random
from moto.sqs import models
from moto.sqs.responses import SQSResponse
from urllib3 import HTTPResponse

from podsteward.sandbox.aws_server import dynamodb_validation_errors

_HANDLERS = {"DynamoDB_20120810": DynamoHandler, "AmazonSQS": SQSResponse}
_PLAIN_QUERY = {
    "TableName",
    "KeyConditionExpression",
    "ExpressionAttributeValues",
    "ScanIndexForward",
    "ConsistentRead",
}
_method_names = cache(responses.method_names_from_class)
_snake_case = cache(responses.camelcase_to_underscores)


def target_of(request):
    """(service, action); both empty for a REST service, such as EKS."""
    target = request.headers.get("X-Amz-Target", "")
    service, _, action = (target.decode() if isinstance(target, bytes) else target).partition(".")
    return service, action


def reply(status, body, headers=None):
    raw = HTTPResponse(BytesIO(body.encode() if isinstance(body, str) else body), preload_content=False)
    return AWSResponse("", status, {name: str(value) for name, value in (headers or {}).items()}, raw)


def _read_plainly(table, action, asked):
    """The answer to a read of one item or one whole partition, from moto's table; None for any other call."""
    if action == "GetItem":
        item = table.get_item(DynamoType(asked["Key"]["pk"]), DynamoType(asked["Key"]["sk"]))
        return {"Item": item.to_json()["Attributes"]} if item else {}
    if action == "Query" and asked["KeyConditionExpression"] == "pk = :pk" and not asked.keys() - _PLAIN_QUERY:
        partition = table.items.get(DynamoType(asked["ExpressionAttributeValues"][":pk"]), {})
        order = sorted(partition, key=lambda key: key.value, reverse=not asked["ScanIndexForward"])
        return {"Items": [partition[key].to_json()["Attributes"] for key in order]}
    return None


def _json(answer):
    return json.dumps(answer, default=lambda value: value.to_json())


def to_aws(request, account, table, over_http):
    service, action = target_of(request)
    if not (handler := _HANDLERS.get(service)):
        return over_http(request)
    if handler is DynamoHandler:
        mistakes = dynamodb_validation_errors(action, request.body)
        assert not mistakes, mistakes
    if (answer := _read_plainly(table, action, json.loads(request.body))) is not None:
        return reply(200, _json(answer))
    kept = {name: request.headers[name] for name in ("X-Amz-Target", "Content-Type")}
    received = Request.from_primitives("POST", request.url, kept | {"x-moto-account-id": account}, request.body)
    status, headers, body = handler.dispatch(received, request.url, received.headers)
    return reply(status, body, headers)


def shortcuts():
    serialized, sign = DynamoHandler.serialized, RequestSigner.sign

    def as_json(handler, outcome):
        if not isinstance(outcome.result, dict):
            return serialized(handler, outcome)
        given = {key: value for key, value in outcome.result.items() if value is not None}
        return 200, {}, _json(given)

    def sign_if_checked(signer, operation, request, *arguments, **options):
        if target_of(request)[0] not in _HANDLERS:
            sign(signer, operation, request, *arguments, **options)

    yield patch.object(DynamoHandler, "serialized", as_json)
    yield patch.object(RequestSigner, "sign", sign_if_checked)
    yield patch.object(mock_random, "get_random_string", lambda length=20, **_: token_hex(length)[:length])
    yield patch.object(responses, "method_names_from_class", _method_names)
    yield patch.object(responses, "camelcase_to_underscores", _snake_case)
    yield patch.object(models, "camelcase_to_underscores", _snake_case)
