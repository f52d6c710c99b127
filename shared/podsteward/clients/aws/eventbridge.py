"""Putting events on an EventBridge bus, and checking that it would take them."""

from collections.abc import Mapping
from typing import Any

import msgspec
from botocore.exceptions import ClientError

from podsteward.clients.aws.session import Aws, aws_errors
from podsteward.model.errors import TransientError

SOURCE = "podsteward"
BATCH_SIZE = 10


class EventBus:
    def __init__(self, aws: Aws, name: str) -> None:
        self._aws = aws
        self._name = name

    def put(self, kind: str, *details: Mapping[str, Any]) -> None:
        """Stops at the first request that fails, so that a bus that cannot be reached costs one time-out."""
        head = {"EventBusName": self._name, "Source": SOURCE, "DetailType": kind}
        entries = [head | {"Detail": msgspec.json.encode(detail).decode()} for detail in details]
        for start in range(0, len(entries), BATCH_SIZE):
            with aws_errors(f"put an event on the bus {self._name}"):
                client = self._aws.client("events", single_attempt=True)
                reply = client.put_events(Entries=entries[start : start + BATCH_SIZE])
            if reply.get("FailedEntryCount"):
                code = next(filter(None, (entry.get("ErrorCode") for entry in reply["Entries"])), None)
                raise TransientError(f"the bus {self._name} did not take an event: {code}")

    def check_exists(self) -> None:
        """PutEvents does not tell: it accepts events for a bus that is gone."""
        with aws_errors(f"describe the bus {self._name}"):
            self._aws.client("events").describe_event_bus(Name=self._name)

    def check_writable(self) -> None:
        """Raise unless the caller may put events. Nothing is published, since the entry's detail is not JSON."""
        entry = {"EventBusName": self._name, "Source": SOURCE, "DetailType": "Doctor", "Detail": "not JSON"}
        with aws_errors(f"put an event on the bus {self._name}"):
            (result,) = self._aws.client("events").put_events(Entries=[entry])["Entries"]
            if (code := result.get("ErrorCode")) not in (None, "MalformedDetail"):
                raise ClientError({"Error": {"Code": code, "Message": result.get("ErrorMessage", "")}}, "PutEvents")
