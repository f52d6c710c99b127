"""What the descheduler's own binary evicted; tests/recorded/cases/README.md has the origin."""

import json
from functools import cache

import pytest

from podsteward.documents.kinds import load_files
from podsteward.documents.snapshot import open_snapshot_file
from podsteward.model.durations import parse_time
from podsteward.rules.reaper.plan import plan_reaping
from podsteward.rules.reaper.state import PlanInput
from tests.support.pods import CASES, codes

CODES = {  # a word of the descheduler's message, and our code for that check
    "mirror": "mirror",
    "static": "static",
    "terminating": "terminating",
    "system critical": "critical",
    "threshold": "priority",
    "ownerRefs": "no-owner",
    "local storage": "local-storage",
    "daemonset": "daemonset",
    "PVC": "pvc",
    "storage class": "pvc",
    "labelSelector": "label-selector",
    "minReplicas": "min-replicas",
    "MinPodAge": "min-pod-age",
}
RECORDED = [
    pytest.param(number, name, case, id=f"{number}-{name}")
    for number in (1, 2)
    for name, case in json.loads((CASES / "descheduler" / f"expected-{number}.json").read_text()).items()
]
read_cluster = cache(lambda path: open_snapshot_file(path).snapshot())


@pytest.mark.parametrize(("number", "name", "case"), RECORDED)
def test_the_same_pods_go_for_the_same_reasons(number, name, case):
    (document,) = load_files([str(CASES / "descheduler" / "policies" / name)])
    inputs = PlanInput(parse_time(case["now"]), snapshot=read_cluster(CASES / f"cluster-{number}.json"), trace_all=True)

    (plan,) = plan_reaping([document.settings], inputs)

    removed, always = {decision.pod.key for decision in plan.removals}, set(case["always"])
    if case["sometimes"]:  # it breaks ties at random, so a pod can be in all eight runs by chance
        assert case["fewest"] <= len(removed) <= case["most"]
        assert len(always - removed) <= 1
    else:
        assert removed == always
    for key, messages in case.get("failed_checks", {}).items():
        expected = {code for word, code in CODES.items() if any(word in message for message in messages)}
        assert expected - ({"priority"} if "critical" in expected else set()) <= set(codes(plan.decisions[key]))
    assert len(plan.decisions) == plan.in_scope
    assert all(reason.message for decision in plan.decisions.values() for reason in decision.reasons)
