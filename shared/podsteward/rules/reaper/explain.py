"""The whole story of one pod under one policy, told from the very plan that a cycle would make."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

from podsteward.model.durations import show_time
from podsteward.model.pod import Pod
from podsteward.rules.reaper.conditions.results import Vote
from podsteward.rules.reaper.decisions import PolicyPlan, ProfileDecision, Verdict
from podsteward.rules.reaper.guards.pdb import budgets_over
from podsteward.rules.reaper.hearing import PlanInput
from podsteward.rules.reaper.plan import plan_reaping
from podsteward.rules.reaper.policy import Policy, Profile
from podsteward.rules.reaper.protections import PROTECTIONS, Gate

Json = dict[str, Any]


def explain_pod(pod: Pod, policies: Sequence[Policy], inputs: PlanInput) -> Json:
    inputs = replace(inputs, traced=lambda other: other.key == pod.key, thorough=True)
    stories = [_story(pod, plan, inputs) for plan in plan_reaping(policies, inputs)]
    return {"namespace": pod.namespace, "name": pod.name, "now": show_time(inputs.now), "policies": stories}


def _story(pod: Pod, plan: PolicyPlan, inputs: PlanInput) -> Json:
    policy, decision = plan.policy, plan.decisions.get(pod.key)
    story: Json = {"policy": policy.name, "schedule": policy.schedule.text, "dryRun": policy.dry_run}
    if plan.skipped:
        return story | {"verdict": "skipped", "summary": plan.skipped}
    misses = {search.name: search.scope.misses(pod, inputs.snapshot) for search in policy.profiles}
    if decision is None:
        demands = list(dict.fromkeys(demand for demands in misses.values() for demand in demands))
        return story | {"verdict": "out-of-scope", "summary": "; ".join(demands) or "the policy searches for nothing"}
    profiles = {search.name: search for search in policy.profiles}
    due = min(filter(None, map(_due, decision.findings)), default=None) if decision.verdict is Verdict.SPARED else None
    return story | {
        "verdict": decision.verdict.value,
        "summary": "; ".join(reason.message for reason in decision.reasons),
        "scope": [f"outside {name}: {'; '.join(demands)}" for name, demands in misses.items() if demands]
        or ["in scope"],
        "rules": [
            _line(code, answer.vote.value, answer.why()) | {"search": finding.search}
            for finding in decision.findings
            for code, answer in finding.answers.items()
        ],
        "protections": list(_protections(pod, profiles[decision.deciding.search], decision.deciding, inputs)),
        "guards": list(_guards(pod, policy, decision.deciding, inputs)),
        "due": show_time(due) if due else None,
    }


def _due(finding: ProfileDecision) -> datetime | None:
    """Known only if time alone stands between the pod and every rule that spares it."""
    dues = [answer.due for answer in finding.answers.values() if answer.vote is Vote.SPARE]
    return max(filter(None, dues)) if dues and all(dues) else None


def _line(code: str, result: str, message: str = "") -> Json:
    return {"code": code, "result": result, "message": message}


def _protections(pod: Pod, search: Profile, finding: ProfileDecision, inputs: PlanInput) -> Iterator[Json]:
    failed = {reason.code: reason.message for reason in finding.protections}
    waived = Gate(search.protections, inputs.snapshot, inputs.now).waiver(pod)
    for check in PROTECTIONS:
        if check.code in failed:
            yield _line(check.code, "protects", failed[check.code])
        elif check not in search.protections.checks:
            yield _line(check.code, "off")
        else:
            yield _line(check.code, "passes", waived(check) or "")


def _guards(pod: Pod, policy: Policy, finding: ProfileDecision, inputs: PlanInput) -> Iterator[Json]:
    guards = policy.guards
    enabled = {
        "paused": True,
        "pdb": policy.evict,
        "time-window": bool(guards.windows),
        "mass-match": bool(guards.mass_match),
        "workload": bool(guards.workload),
        "loop": bool(guards.loop),
    } | {f"cap-{per}": any(cap.per == per for cap in guards.caps) for per in ("cycle", "namespace", "node", "owner")}
    yield from (_line(reason.code, "holds", reason.message) for reason in finding.holds)
    budgets = [f"{b.key} allows {b.status.disruptions_allowed}" for b in budgets_over(pod, inputs.snapshot)]
    notes = {"pdb": ", ".join(budgets) or "no PDB selects the pod" if policy.evict else "the policy deletes"}
    holding = {reason.code for reason in finding.holds}
    for code, on in enabled.items():
        if code not in holding:
            yield _line(code, "passes" if on else "off", notes.get(code, ""))
