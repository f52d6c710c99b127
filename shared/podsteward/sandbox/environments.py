"""The settings that send boto3 to the sandbox, and keep it from the user's own AWS account."""

import os
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import botocore.session
from botocore.config import Config

from podsteward.sandbox.authenticator import Credentials
from podsteward.stack.template import Function, Stack

NO_REAL_AWS = {
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "AWS_EC2_METADATA_DISABLED": "true",
    "SAM_CLI_TELEMETRY": "0",
}


def function_environment(function: Function, stack: Stack, endpoint: str) -> dict[str, str]:
    """The variables that Lambda and the template give a function. None is inherited from this process."""
    return {
        "PATH": os.defpath,
        "LANG": "C.UTF-8",
        "AWS_LAMBDA_FUNCTION_NAME": function.name,
        "AWS_LAMBDA_FUNCTION_VERSION": "$LATEST",
        "AWS_LAMBDA_FUNCTION_MEMORY_SIZE": str(function.memory),
        **_aws_variables(Credentials(function.key), stack, endpoint),
        **function.environment,
    }


def operator_environment(inherited: Mapping[str, str], stack: Stack, endpoint: str, kubeconfig: Path) -> dict[str, str]:
    kept = {key: value for key, value in inherited.items() if not key.startswith("AWS_")}
    direct = dict.fromkeys(("NO_PROXY", "no_proxy"), "127.0.0.1")
    return kept | direct | _aws_variables(Credentials("operator"), stack, endpoint) | {"KUBECONFIG": str(kubeconfig)}


def own_client(service: str, stack: Stack, endpoint: str) -> Any:
    credentials = Credentials("sandbox")
    return _session().create_client(
        service,
        region_name=stack.region,
        endpoint_url=endpoint,
        aws_access_key_id=credentials.access_key,
        aws_secret_access_key=credentials.secret,
        config=Config(proxies={}),
    )


@cache
def _session() -> botocore.session.Session:
    """A session that reads no profile."""
    unset = (None, None, None, None)
    empty = (None, None, os.devnull, None)
    return botocore.session.Session(session_vars={"profile": unset, "config_file": empty, "credentials_file": empty})


def _aws_variables(credentials: Credentials, stack: Stack, endpoint: str) -> dict[str, str]:
    return NO_REAL_AWS | {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_REGION": stack.region,
        "AWS_DEFAULT_REGION": stack.region,
        "AWS_ACCESS_KEY_ID": credentials.access_key,
        "AWS_SECRET_ACCESS_KEY": credentials.secret,
        "AWS_SESSION_TOKEN": credentials.session_token,
    }
