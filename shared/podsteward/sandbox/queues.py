"""Lambda's SQS event source, one step at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from podsteward.stack.template import Stack

Record = dict[str, Any]


@dataclass(frozen=True)
class Delivery:
    function: str
    records: list[Record]
    failed: list[Record]  # these stay in the queue
    reply: Any = None
    error: Exception | None = None


class EventSource:
    """The mapping from one queue to the function that it feeds."""

    def __init__(self, sqs: Any, stack: Stack, function: str, settings: dict[str, Any]) -> None:
        self._sqs, self._region, self._settings = sqs, stack.region, settings
        self.function = function
        self.url = stack.queue_url(settings["Queue"])
        queues = stack.resources("AWS::SQS::Queue")
        queue = next(queues[logical_id] for logical_id in queues if stack.arn(logical_id) == settings["Queue"])
        self.dead_letter_url = stack.queue_url(queue["RedrivePolicy"]["deadLetterTargetArn"])

    def receive(self) -> list[Record]:
        """Take the next batch, as the records of an event. They stay invisible until acknowledged or released."""
        reply = self._sqs.receive_message(
            QueueUrl=self.url,
            MaxNumberOfMessages=self._settings["BatchSize"],
            MessageSystemAttributeNames=["All"],
            MessageAttributeNames=["All"],
        )
        return [self._record(message) for message in reply.get("Messages", ())]

    def deliver(self, records: list[Record], invoke: Callable[[object], Any], *, acknowledge: bool = True) -> Delivery:
        """Invoke the function, and delete the messages that it did not report as failed."""
        try:
            reply = invoke({"Records": records})
        except Exception as error:
            return Delivery(self.function, records, failed=records, error=error)
        failed = self._failed(records, reply)
        for record in records:
            if acknowledge and record not in failed:
                self.acknowledge(record)
        return Delivery(self.function, records, failed, reply)

    def acknowledge(self, record: Record) -> None:
        self._sqs.delete_message(QueueUrl=self.url, ReceiptHandle=record["receiptHandle"])

    def release(self, record: Record) -> None:
        """Make the message visible again, as if its visibility timeout had passed."""
        self._sqs.change_message_visibility(
            QueueUrl=self.url, ReceiptHandle=record["receiptHandle"], VisibilityTimeout=0
        )

    def depth(self) -> int:
        """How many messages wait or are in flight."""
        return self._count(self.url)

    def dead_letters(self) -> int:
        return self._count(self.dead_letter_url)

    def _count(self, url: str) -> int:
        attributes = self._sqs.get_queue_attributes(QueueUrl=url, AttributeNames=["All"])["Attributes"]
        return sum(int(value) for key, value in attributes.items() if key.startswith("ApproximateNumberOfMessages"))

    def _failed(self, records: list[Record], reply: Any) -> list[Record]:
        if "ReportBatchItemFailures" not in self._settings.get("FunctionResponseTypes", ()):
            return []
        reported = {failure.get("itemIdentifier") for failure in (reply or {}).get("batchItemFailures") or ()}
        if not reported <= {record["messageId"] for record in records}:
            return records  # an unknown id fails the whole batch
        return [record for record in records if record["messageId"] in reported]

    def _record(self, message: dict[str, Any]) -> Record:
        return {
            "messageId": message["MessageId"],
            "receiptHandle": message["ReceiptHandle"],
            "body": message["Body"],
            "attributes": message["Attributes"],
            "messageAttributes": {
                name: {"dataType": attribute["DataType"], "stringValue": attribute.get("StringValue")}
                for name, attribute in message.get("MessageAttributes", {}).items()
            },
            "md5OfBody": message["MD5OfBody"],
            "eventSource": "aws:sqs",
            "eventSourceARN": self._settings["Queue"],
            "awsRegion": self._region,
        }
