import pytest

from podsteward.sandbox import Sandbox
from tests.faults.rig import PARAMETERS, Rig


@pytest.fixture(scope="package")
def rig():
    with Sandbox(PARAMETERS, controllers=False) as sandbox:
        yield Rig(sandbox)
