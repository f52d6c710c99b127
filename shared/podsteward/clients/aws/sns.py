"""Publishing to an SNS topic, in the shape that Amazon Q Developer shows in a chat."""

import json
from dataclasses import dataclass

from botocore.exceptions import ClientError

from podsteward.clients.aws.session import Aws, aws_errors, error_code


@dataclass(frozen=True)
class Topic:
    aws: Aws
    arn: str

    def send(self, title: str, text: str) -> None:
        message = {"version": "1.0", "source": "custom", "content": {"title": title, "description": text}}
        with aws_errors(f"publish to the topic {self.arn}"):
            self.aws.client("sns").publish(TopicArn=self.arn, Message=json.dumps(message, ensure_ascii=False))

    def check(self) -> None:
        """Raise unless the caller may publish. Nothing is published, since the message is not what it claims to be."""
        with aws_errors(f"publish to the topic {self.arn}"):
            try:
                self.aws.client("sns").publish(TopicArn=self.arn, Message="not JSON", MessageStructure="json")
            except ClientError as error:
                if error_code(error) != "InvalidParameter" or "TopicArn" in str(error):
                    raise
