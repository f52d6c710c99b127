import pytest

from podsteward.sandbox import Sandbox
from tests.faults.rig import Rig


@pytest.fixture(scope="package")
def rig():
    with Sandbox({"DryRun": "false"}, controllers=False) as sandbox:
        yield Rig(sandbox)
