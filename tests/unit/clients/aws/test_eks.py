"""Tokens are checked by the sandbox's authenticator. Signing is local, so nothing is sent."""

import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from podsteward.clients.aws.eks import EksCluster
from podsteward.clients.aws.session import Aws
from podsteward.sandbox.authenticator import Authenticator, Credentials
from podsteward.stack.template import Stack

STACKS = {name: Stack({"ClusterName": name}) for name in ("blue", "green")}


@pytest.fixture
def clusters(monkeypatch):
    credentials = Credentials("reaper")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", credentials.access_key)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", credentials.secret)
    monkeypatch.setenv("AWS_SESSION_TOKEN", credentials.session_token)
    aws = Aws(region=STACKS["blue"].region)
    return {name: EksCluster(aws, name) for name in STACKS}


@pytest.fixture
def frequent_thread_switches():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


@pytest.mark.parametrize("threads", [1, 8])
def test_clusters_on_one_session_each_sign_their_own_name(clusters, threads, frequent_thread_switches):
    names = [*STACKS] * 50
    with ThreadPoolExecutor(threads) as pool:
        tokens = list(pool.map(lambda name: clusters[name].token(), names))

    for name, token in zip(names, tokens, strict=True):
        assert Authenticator(lambda name=name: STACKS[name]).identify(token, datetime.now(UTC))["username"] == "reaper"
