"""pod-reaper's own decisions. tests/recorded/cases/README.md says where they come from."""

import json
from functools import cache

import pytest

from podsteward.documents.pod_reaper.policy import load_environment_policy
from podsteward.documents.snapshot import open_snapshot_file
from podsteward.model.durations import parse_time
from podsteward.model.errors import BadInput
from podsteward.rules.reaper.plan import plan_reaping
from podsteward.rules.reaper.state import PlanInput
from tests.support.pods import CASES

RECORDED = json.loads((CASES / "pod-reaper.json").read_text())
cluster = cache(lambda name: open_snapshot_file(CASES / name).snapshot())


def named(case):
    return f"{case['cluster']} {case['env']}"


@pytest.mark.parametrize("case", [case for case in RECORDED if not case.get("refused")], ids=named)
def test_the_same_pods_are_flagged(case):
    inputs = PlanInput(parse_time(case["now"]), snapshot=cluster(case["cluster"]))
    (plan,) = plan_reaping([load_environment_policy(case["env"])], inputs)
    assert set(plan.decisions) == set(case["reaped"])


@pytest.mark.parametrize("case", [case for case in RECORDED if case.get("refused")], ids=named)
def test_the_same_settings_are_refused(case):
    with pytest.raises(BadInput, match="|".join(case["env"])):
        load_environment_policy(case["env"])
