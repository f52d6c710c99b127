"""No test may reach a real AWS account or cluster; those that ask for `sandbox` share one control plane."""

import os

import pytest
from hypothesis import settings

settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
settings.load_profile("repeatable")

for name in [name for name in os.environ if name.startswith("AWS_")]:
    del os.environ[name]
os.environ.update(
    AWS_ACCESS_KEY_ID="dummy",
    AWS_SECRET_ACCESS_KEY="dummy",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    AWS_EC2_METADATA_DISABLED="true",
    SAM_CLI_TELEMETRY="0",
    KUBECONFIG=os.devnull,
    PROMETHEUS_HOSTS="127.0.0.1",
)


@pytest.fixture(scope="session")
def running_sandbox():
    from podsteward.sandbox import Sandbox

    with Sandbox({"DryRun": "false"}, audit=True) as running:
        yield running


@pytest.fixture
def sandbox(running_sandbox, usage, monkeypatch):
    """A live (not dry-run) stack on an empty cluster. boto3 and the CLI reach it from this process too."""
    running_sandbox.reset()
    for name, value in running_sandbox.operator_env.items():
        if os.environ.get(name) != value:
            monkeypatch.setenv(name, value)
    yield running_sandbox
    for record in running_sandbox.logs()[-50:]:  # pytest shows these when the test has failed
        print(record)
    for reason in running_sandbox.authenticator.refusals:
        print(f"a token was refused: {reason}")


@pytest.fixture
def kube(sandbox):
    return sandbox.kube


@pytest.fixture
def namespace(sandbox):
    return sandbox.namespace()


@pytest.fixture(scope="session")
def usage(running_sandbox):
    from tests.support.rights import Usage

    return Usage(running_sandbox)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """A test fails if it makes a function use a right that template.yaml or k8s/ does not give."""
    if "sandbox" not in item.fixturenames:
        return (yield)
    stand_ins = item.path.parent.name == "sandbox"  # the sandbox's own tests run probes under the functions' names
    try:
        result = yield
    finally:
        missing = item.funcargs["usage"].take(justifies=not stand_ins and "doctor" not in item.nodeid)
    if missing and not stand_ins:
        pytest.fail("\n".join(["template.yaml or k8s/ does not allow:", *map(str, missing)]), pytrace=False)
    return result


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.name == "test_no_right_is_unused")  # it judges what all the others did
