"""A guard is one entry in the table."""

import pytest

from podsteward.model.kinds import NAMESPACES
from podsteward.model.snapshot import Needs
from podsteward.rules.reaper.guards.table import GUARDS, Guard
from podsteward.rules.reaper.revalidate import Revalidation, for_revalidation
from podsteward.rules.reaper.state import PlanInput
from tests.support.pods import NOW, explained, holds, plan, pod, removed, snapshot, unguarded

FROZEN = {"kind": "Namespace", "metadata": {"name": "frozen", "labels": {"freeze": "yes"}}}
CLUSTER = pod("a", "frozen"), pod("b"), FROZEN


def freeze(candidate, limiter):
    namespace = limiter.inputs.snapshot.get(NAMESPACES, candidate.pod.namespace)
    return "its namespace is frozen" if namespace and "freeze" in namespace.labels else None


@pytest.fixture
def policy():
    GUARDS.insert(0, Guard("freeze", freeze, needs=Needs((NAMESPACES,))))
    yield unguarded(rules={"maxDuration": "1h"})
    del GUARDS[0]


def test_the_plan_applies_a_new_guard(policy):
    found = plan(policy, *CLUSTER)
    assert (removed(found), holds(found)) == (["b"], {"a": ["freeze"]})


def test_explain_shows_a_new_guard(policy):
    held, passing = explained(policy, *CLUSTER), explained(policy, *CLUSTER[1:])
    assert {"code": "freeze", "result": "holds", "message": "its namespace is frozen"} in held["guards"]
    assert {"code": "freeze", "result": "passes", "message": ""} in passing["guards"]


def test_the_executor_checks_a_new_guard_again(policy):
    view = snapshot(*CLUSTER)
    chosen = [(one, "rules") for one in view.pods]
    revalidation = Revalidation(for_revalidation(policy), chosen, PlanInput(NOW, snapshot=view))
    assert revalidation.block_reasons == {"frozen-a": "it is held: its namespace is frozen"}


def test_the_cycle_and_the_executor_read_what_a_new_guard_needs(policy):
    assert NAMESPACES in policy.kinds & for_revalidation(policy).kinds
