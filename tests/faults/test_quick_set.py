"""What CI runs of the harness. `make soak` runs more seeds, and the whole sweep."""

from collections import Counter

import pytest

from tests.faults.cases import STORIES, Seed, Single, calls_of, failure

SEEDS = len(STORIES)


@pytest.mark.parametrize("story", STORIES)
def test_without_faults_each_story_does_its_work(rig, story):
    run = rig.without_faults(STORIES[story])
    assert run.oracle.violations == []
    assert run.oracle.writes


def test_each_kind_of_call_meets_a_fault(rig):
    """Each takes the fault that has been used least, so that all come up."""
    used, met, failures = Counter(), set(), []
    for story in STORIES:
        for call, nth in calls_of(rig, story):
            if call.site not in met:
                met.add(call.site)
                case = Single(story, call.site, nth, min(reversed(call.faults), key=lambda fault: used[fault]))
                run = case.play(rig)
                used += run.plan.injected
                failures.append(failure(case, run))
    assert not any(failures), "\n".join(filter(None, failures))


@pytest.mark.parametrize(
    "case",
    [
        pytest.param(Single("spike", "management_api Invoke", 1, "die-before"), id="waking the controller"),
        pytest.param(Single("canary", "add_executor GetItem version", 2, "die-after"), id="reading the stable version"),
    ],
)
def test_a_call_that_shares_its_site_with_an_earlier_story_meets_a_fault(rig, case):
    report = failure(case, case.play(rig))
    assert not report, report


@pytest.mark.parametrize("seed", range(SEEDS))
def test_random_faults(rig, seed):
    case = Seed(seed)
    report = failure(case, case.play(rig))
    assert not report, report
