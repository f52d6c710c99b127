"""Reading a secret from SSM's Parameter Store or from Secrets Manager."""

from podsteward.clients.aws.session import Aws, aws_errors


def read_parameter(aws: Aws, name: str) -> str:
    with aws_errors(f"read the parameter {name}"):
        return str(aws.client("ssm").get_parameter(Name=name, WithDecryption=True)["Parameter"]["Value"])


def read_secret(aws: Aws, name: str) -> str:
    with aws_errors(f"read the secret {name}"):
        return str(aws.client("secretsmanager").get_secret_value(SecretId=name).get("SecretString", ""))
