"""A short cut through botocore's parser, which would spend half of a health cycle's CPU time on heartbeats."""

from contextlib import suppress
from typing import Any

import msgspec

from podsteward.adapters.aws import Aws


def with_quick_queries(aws: Aws) -> Aws:
    """Our items hold only text and numbers, which botocore would walk through and hand back unchanged."""
    aws.session.events.register("before-parse.dynamodb.Query", _take_items)
    return aws


def _take_items(response_dict: dict[str, Any], customized_response_dict: dict[str, Any], **_: object) -> None:
    with suppress(msgspec.DecodeError, KeyError):  # an error or a broken reply is left to botocore
        reply = msgspec.json.decode(response_dict["body"], type=dict[str, Any])
        customized_response_dict["Items"] = reply.pop("Items")
        response_dict["body"] = msgspec.json.encode(reply)
