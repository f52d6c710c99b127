"""Calls that nobody should wait for: an event on the bus, and an asynchronous invocation."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import msgspec
from botocore.config import Config

from podsteward.clients.aws.session import Aws, aws_errors
from podsteward.model.errors import TransientError

SOURCE = "podsteward"
_HASTY = Config(connect_timeout=1, read_timeout=2, retries={"total_max_attempts": 1})


def put_event(aws: Aws, bus: str, kind: str, detail: Mapping[str, Any]) -> None:
    entry = {"EventBusName": bus, "Source": SOURCE, "DetailType": kind, "Detail": msgspec.json.encode(detail).decode()}
    with aws_errors(f"put an event on the bus {bus}"):
        reply = _client(aws, "events").put_events(Entries=[entry])
    if reply.get("FailedEntryCount"):
        raise TransientError(f"the bus {bus} did not take an event: {reply['Entries'][0].get('ErrorCode')}")


def invoke_later(aws: Aws, function: str, event: Mapping[str, Any]) -> None:
    with aws_errors(f"invoke {function}"):
        _client(aws, "lambda").invoke(FunctionName=function, InvocationType="Event", Payload=msgspec.json.encode(event))


@lru_cache(maxsize=32)
def _client(aws: Aws, service: str) -> Any:
    """From a session of its own, since one session cannot make clients in several threads."""
    return Aws(region=aws.session.region_name).session.client(service, config=_HASTY)  # type: ignore[call-overload]
