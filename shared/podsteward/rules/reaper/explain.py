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
    explanations = [_explain_policy(pod, plan, inputs) for plan in plan_reaping(policies, inputs)]
    return {"namespace": pod.namespace, "name": pod.name, "now": show_time(inputs.now), "policies": explanations}


def _explain_policy(pod: Pod, plan: PolicyPlan, inputs: PlanInput) -> Json:
    policy, decision = plan.policy, plan.decisions.get(pod.key)
    explanation: Json = {"policy": policy.name, "schedule": policy.schedule.text, "dryRun": policy.dry_run}
    if plan.skipped:
        return explanation | {"verdict": "skipped", "summary": plan.skipped}
    misses = {profile.name: profile.scope.misses(pod, inputs.snapshot) for profile in policy.profiles}
    if decision is None:
        requirements = list(dict.fromkeys(demand for requirements in misses.values() for demand in requirements))
        return explanation | {
            "verdict": "out-of-scope",
            "summary": "; ".join(requirements) or "the policy searches for nothing",
        }
    profiles = {profile.name: profile for profile in policy.profiles}
    due = (
        min(filter(None, map(_due, decision.by_profile)), default=None) if decision.verdict is Verdict.SPARED else None
    )
    return explanation | {
        "verdict": decision.verdict.value,
        "summary": "; ".join(reason.message for reason in decision.reasons),
        "scope": [f"outside {name}: {'; '.join(requirements)}" for name, requirements in misses.items() if requirements]
        or ["in scope"],
        "rules": [
            _line(code, result.vote.value, result.why()) | {"search": one.profile}
            for one in decision.by_profile
            for code, result in one.results.items()
        ],
        "protections": list(_protections(pod, profiles[decision.deciding.profile], decision.deciding, inputs)),
        "guards": list(_guards(pod, policy, decision.deciding, inputs)),
        "due": show_time(due) if due else None,
    }


def _due(one: ProfileDecision) -> datetime | None:
    """Known only if time alone stands between the pod and every rule that spares it."""
    dues = [result.due for result in one.results.values() if result.vote is Vote.SPARE]
    return max(filter(None, dues)) if dues and all(dues) else None


def _line(code: str, result: str, message: str = "") -> Json:
    return {"code": code, "result": result, "message": message}


def _protections(pod: Pod, profile: Profile, one: ProfileDecision, inputs: PlanInput) -> Iterator[Json]:
    failed = {reason.code: reason.message for reason in one.protections}
    waived = Gate(profile.protections, inputs.snapshot, inputs.now).waiver(pod)
    for check in PROTECTIONS:
        if check.code in failed:
            yield _line(check.code, "protects", failed[check.code])
        elif check not in profile.protections.checks:
            yield _line(check.code, "off")
        else:
            yield _line(check.code, "passes", waived(check) or "")


def _guards(pod: Pod, policy: Policy, one: ProfileDecision, inputs: PlanInput) -> Iterator[Json]:
    guards = policy.guards
    enabled = {
        "paused": True,
        "pdb": policy.evict,
        "time-window": bool(guards.windows),
        "mass-match": bool(guards.mass_match),
        "workload": bool(guards.workload),
        "loop": bool(guards.loop),
    } | {f"cap-{per}": any(cap.per == per for cap in guards.caps) for per in ("cycle", "namespace", "node", "owner")}
    yield from (_line(reason.code, "holds", reason.message) for reason in one.holds)
    budgets = [f"{b.key} allows {b.status.disruptions_allowed}" for b in budgets_over(pod, inputs.snapshot)]
    notes = {"pdb": ", ".join(budgets) or "no PDB selects the pod" if policy.evict else "the policy deletes"}
    holding = {reason.code for reason in one.holds}
    for code, on in enabled.items():
        if code not in holding:
            yield _line(code, "passes" if on else "off", notes.get(code, ""))
