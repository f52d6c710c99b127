"""Putting events on an EventBridge bus."""

from collections.abc import Mapping
from typing import Any

import msgspec

from podsteward.clients.aws.session import Aws, aws_errors
from podsteward.model.errors import TransientError

SOURCE = "podsteward"


class EventBus:
    def __init__(self, aws: Aws, name: str) -> None:
        self._aws = aws
        self._name = name

    def put(self, kind: str, detail: Mapping[str, Any]) -> None:
        body = msgspec.json.encode(detail).decode()
        entry = {"EventBusName": self._name, "Source": SOURCE, "DetailType": kind, "Detail": body}
        with aws_errors(f"put an event on the bus {self._name}"):
            reply = self._aws.client("events", single_attempt=True).put_events(Entries=[entry])
        if reply.get("FailedEntryCount"):
            raise TransientError(f"the bus {self._name} did not take an event: {reply['Entries'][0].get('ErrorCode')}")
