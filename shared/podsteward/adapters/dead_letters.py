"""The queues that hold operations which kept failing."""

from podsteward.adapters.aws import Aws, aws_errors

_COUNTS = ["ApproximateNumberOfMessages", "ApproximateNumberOfMessagesNotVisible"]


def count_dead_letters(aws: Aws, url: str) -> int:
    with aws_errors("count the dead letters"):
        attributes = aws.client("sqs").get_queue_attributes(QueueUrl=url, AttributeNames=_COUNTS)["Attributes"]
    return sum(int(attributes[name]) for name in _COUNTS)
