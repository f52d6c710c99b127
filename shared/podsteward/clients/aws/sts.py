"""Who is calling."""

from podsteward.clients.aws.session import Aws, aws_errors


def caller_arn(aws: Aws) -> str:
    """It needs no permission."""
    with aws_errors("ask STS who you are"):
        return str(aws.client("sts").get_caller_identity()["Arn"])
