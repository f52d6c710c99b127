"""The FIFO queues that carry operations to the executors."""

from podsteward.clients.aws.session import Aws, aws_errors
from podsteward.model.operation import Operation, encode_operation

_COUNTS = ["ApproximateNumberOfMessages", "ApproximateNumberOfMessagesNotVisible"]


class Queue:
    def __init__(self, aws: Aws, url: str) -> None:
        self._aws = aws
        self._url = url

    def send(self, operation: Operation) -> None:
        # The lease already orders a source's operations. With one group each, a failing message delays no other.
        with aws_errors("enqueue an operation"):
            self._aws.client("sqs").send_message(
                QueueUrl=self._url,
                MessageBody=encode_operation(operation),
                MessageGroupId=operation.id,
                MessageDeduplicationId=operation.id,
            )

    def retry_soon(self, receipt: str, seconds: int) -> None:
        """Make a failed message visible again before the queue's whole visibility timeout has passed."""
        with aws_errors("shorten a message's visibility"):
            self._aws.client("sqs").change_message_visibility(
                QueueUrl=self._url, ReceiptHandle=receipt, VisibilityTimeout=seconds
            )

    def depth(self) -> int:
        """How many messages are waiting or in flight."""
        with aws_errors(f"read the queue {self._url.rpartition('/')[2]}"):
            reply = self._aws.client("sqs").get_queue_attributes(QueueUrl=self._url, AttributeNames=_COUNTS)
        return sum(int(reply["Attributes"][name]) for name in _COUNTS)
