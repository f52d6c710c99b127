"""The token webhook accepts what EKS accepts, and rejects each of the usual mistakes."""

import base64
from datetime import UTC, datetime, timedelta
from functools import cache

import boto3
import pytest

from podsteward.sandbox.authenticator import AuthenticationError, Authenticator, Credentials
from podsteward.stack.template import Stack

STACK = Stack({"ClusterName": "prod"}, name="blue")


@cache
def session():
    return boto3.Session(region_name=STACK.region)


def token(*, owner="reaper", secret=None, cluster="prod", endpoint=None, edit=str, **presigning):
    credentials = Credentials(owner)
    sts = session().client(
        "sts",
        endpoint_url=endpoint or f"https://sts.{STACK.region}.amazonaws.com",  # only signed, never called
        aws_access_key_id=credentials.access_key,
        aws_secret_access_key=secret or credentials.secret,
        aws_session_token=credentials.session_token,
    )
    if cluster:
        sts.meta.events.register(
            "before-sign", lambda request, **_: request.headers.add_header("x-k8s-aws-id", cluster)
        )
    url = sts.generate_presigned_url("get_caller_identity", **({"HttpMethod": "GET", "ExpiresIn": 60} | presigning))
    return "k8s-aws-v1." + base64.urlsafe_b64encode(edit(url).encode()).decode().rstrip("=")


def identify(text, *, minutes_later=0):
    return Authenticator(lambda: STACK).identify(text, datetime.now(UTC) + timedelta(minutes=minutes_later))


def test_a_good_token_has_its_function_s_group_for_fifteen_minutes():
    assert identify(token(owner="add_executor"), minutes_later=14)["groups"] == ["blue:add-executor"]
    with pytest.raises(AuthenticationError, match="expired"):
        identify(token(), minutes_later=16)


MISTAKES = {
    "signed as a POST": ({"HttpMethod": "POST"}, "signature"),
    "an hour's expiry": ({"ExpiresIn": 3600}, "0..900"),
    "another cluster": ({"cluster": "staging"}, "signature"),
    "no cluster header": ({"cluster": None}, "x-k8s-aws-id"),
    "another secret": ({"secret": "other"}, "signature"),
    "not STS's host": ({"endpoint": "https://127.0.0.1"}, "URL"),
    "a repeated key": ({"edit": lambda url: url + "&Version=2011-06-15"}, "repeated"),
    "no access entry": ({"owner": "operator"}, "no access entry"),
}


@pytest.mark.parametrize(("mistake", "reason"), MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_is_rejected(mistake, reason):
    with pytest.raises(AuthenticationError, match=reason):
        identify(token(**mistake))


@pytest.mark.parametrize("text", ["", "k8s-aws-v1.", "k8s-aws-v1.a", "k8s-aws-v1.YQ==", "k8s-aws-v1." + "a" * 5000])
def test_a_malformed_token_is_rejected(text):
    with pytest.raises(AuthenticationError):
        identify(text)
