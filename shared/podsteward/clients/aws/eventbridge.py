"""Putting events on an EventBridge bus, and checking that it would take them."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import msgspec
from botocore.exceptions import ClientError

from podsteward.clients.aws.session import Aws, aws_errors
from podsteward.model.errors import TransientError

SOURCE = "podsteward"
EVENT_FORMAT = 1  # each event's formatVersion
BATCH_SIZE = 10
BATCH_BYTES = 250_000  # a request may have 256 KB


class EventBus:
    def __init__(self, aws: Aws, name: str) -> None:
        self._aws = aws
        self._name = name

    def put(self, kind: str, *details: Mapping[str, Any]) -> None:
        self.put_all([(kind, detail) for detail in details])

    def put_all(self, events: Iterable[tuple[str, Mapping[str, Any]]]) -> None:
        """Stops at the first request that fails, so that a bus that cannot be reached costs one time-out."""
        head = {"EventBusName": self._name, "Source": SOURCE}
        for batch in _batches((kind, msgspec.json.encode(detail)) for kind, detail in events):
            entries = [head | {"DetailType": kind, "Detail": detail.decode()} for kind, detail in batch]
            with aws_errors(f"put an event on the bus {self._name}"):
                reply = self._aws.client("events", single_attempt=True).put_events(Entries=entries)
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


def _batches(events: Iterable[tuple[str, bytes]]) -> Iterator[list[tuple[str, bytes]]]:
    batch: list[tuple[str, bytes]] = []
    for event in events:
        if len(batch) == BATCH_SIZE or (batch and sum(len(detail) for _, detail in (*batch, event)) > BATCH_BYTES):
            yield batch
            batch = []
        batch.append(event)
    if batch:
        yield batch
