"""Up to the stated limit, every policy is counted; beyond it, nothing is stored."""

import yaml

from podsteward.admin import catalog
from podsteward.controllers.reaper.cycle import CycleResult, PolicyResult, PolicyStatus
from podsteward.controllers.reaper.metrics import record_cycle
from podsteward.controllers.recorder import CycleRecorder
from podsteward.model.operation import Reason
from podsteward.rules.reaper.guards.table import CycleUsage
from podsteward.rules.reaper.plan import PolicyPlan
from podsteward.runtime.metrics import Metrics
from podsteward.store.cycles import LastCycleRepository
from podsteward.store.policies import MAX_POLICIES, LoadedPolicies
from tests.support.cli import podsteward
from tests.support.pods import policy
from tests.support.reaping import store, table_of

RULES = {"maxDuration": "1h"}


def test_the_metrics_count_every_policy_of_a_full_stack_in_trouble(sandbox, monkeypatch):
    emitted = []
    monkeypatch.setattr(Metrics, "emit", lambda _, values, **labels: emitted.append(dict(values) | labels))
    policies = [policy(f"{number:063}", rules=RULES) for number in range(MAX_POLICIES)]
    alerts = [Reason(code, '"' * 600) for code in ("unreadable", "loop", "loop", "loop", "mass-match")]
    plans = [PolicyPlan(one, CycleUsage(), in_scope=2, alerts=alerts) for one in policies]
    results = {one.name: PolicyResult(PolicyStatus.DRY_RUN) for one in policies}
    recorder = CycleRecorder(LastCycleRepository(table_of(sandbox), "reaper"), Metrics("test"))

    record_cycle(recorder, LoadedPolicies(policies), CycleResult(False, None, plans, results), scheduled=True)

    assert {"Pods": 2 * MAX_POLICIES, "Verdict": "spared"} in emitted
    assert {"GuardsTripped": MAX_POLICIES, "Guard": "mass-match"} in emitted
    assert {"SkippedPolicies": MAX_POLICIES} in emitted


def test_apply_stores_nothing_if_it_would_pass_the_limit(sandbox, tmp_path, monkeypatch):
    monkeypatch.setitem(catalog._LIMITS, "policy", 2)
    store(sandbox, "a", rules=RULES)

    def applying(names):
        documents = [{"kind": "ReaperPolicy", "name": name, "rules": RULES} for name in names]
        (path := tmp_path / "policies.yaml").write_text(yaml.safe_dump_all(documents))
        return podsteward("apply", "-f", path, "--no-preview")

    refused = applying("abc")
    assert (refused.status, "policy/b" in podsteward("get").out) == (2, False)
    assert "at most 2 policies, and this would make 3" in refused.err
    assert applying("ab").status == 0
