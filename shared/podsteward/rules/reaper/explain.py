"""The whole story of one pod under one policy, told from the very plan that a cycle would make."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

from podsteward.model.durations import show_time
from podsteward.model.pod import Pod
from podsteward.rules.reaper.conditions.results import Vote
from podsteward.rules.reaper.decisions import Finding, PolicyPlan, Verdict
from podsteward.rules.reaper.guards.pdb import budgets_over
from podsteward.rules.reaper.hearing import Situation
from podsteward.rules.reaper.plan import plan_reaping
from podsteward.rules.reaper.policy import Policy, Search
from podsteward.rules.reaper.protections import CHECKS, Gate

Json = dict[str, Any]


def explain_pod(pod: Pod, policies: Sequence[Policy], situation: Situation) -> Json:
    situation = replace(situation, watched=lambda other: other.key == pod.key, thorough=True)
    stories = [_story(pod, plan, situation) for plan in plan_reaping(policies, situation)]
    return {"namespace": pod.namespace, "name": pod.name, "now": show_time(situation.now), "policies": stories}


def _story(pod: Pod, plan: PolicyPlan, situation: Situation) -> Json:
    policy, ruling = plan.policy, plan.rulings.get(pod.key)
    story: Json = {"policy": policy.name, "schedule": policy.schedule.text, "dryRun": policy.dry_run}
    if plan.skipped:
        return story | {"verdict": "skipped", "summary": plan.skipped}
    misses = {search.name: search.scope.misses(pod, situation.snapshot) for search in policy.searches}
    if ruling is None:
        demands = list(dict.fromkeys(demand for demands in misses.values() for demand in demands))
        return story | {"verdict": "out-of-scope", "summary": "; ".join(demands) or "the policy searches for nothing"}
    searches = {search.name: search for search in policy.searches}
    due = min(filter(None, map(_due, ruling.findings)), default=None) if ruling.verdict is Verdict.SPARED else None
    return story | {
        "verdict": ruling.verdict.value,
        "summary": "; ".join(reason.message for reason in ruling.reasons),
        "scope": [f"outside {name}: {'; '.join(demands)}" for name, demands in misses.items() if demands]
        or ["in scope"],
        "rules": [
            _line(code, answer.vote.value, answer.why()) | {"search": finding.search}
            for finding in ruling.findings
            for code, answer in finding.answers.items()
        ],
        "protections": list(_protections(pod, searches[ruling.deciding.search], ruling.deciding, situation)),
        "guards": list(_guards(pod, policy, ruling.deciding, situation)),
        "due": show_time(due) if due else None,
    }


def _due(finding: Finding) -> datetime | None:
    """Known only if time alone stands between the pod and every rule that spares it."""
    dues = [answer.due for answer in finding.answers.values() if answer.vote is Vote.SPARE]
    return max(filter(None, dues)) if dues and all(dues) else None


def _line(code: str, result: str, message: str = "") -> Json:
    return {"code": code, "result": result, "message": message}


def _protections(pod: Pod, search: Search, finding: Finding, situation: Situation) -> Iterator[Json]:
    failed = {reason.code: reason.message for reason in finding.protections}
    waived = Gate(search.protections, situation.snapshot, situation.now).waiver(pod)
    for check in CHECKS:
        if check.code in failed:
            yield _line(check.code, "protects", failed[check.code])
        elif check not in search.protections.checks:
            yield _line(check.code, "off")
        else:
            yield _line(check.code, "passes", waived(check) or "")


def _guards(pod: Pod, policy: Policy, finding: Finding, situation: Situation) -> Iterator[Json]:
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
    budgets = [f"{b.key} allows {b.status.disruptions_allowed}" for b in budgets_over(pod, situation.snapshot)]
    notes = {"pdb": ", ".join(budgets) or "no PDB selects the pod" if policy.evict else "the policy deletes"}
    holding = {reason.code for reason in finding.holds}
    for code, on in enabled.items():
        if code not in holding:
            yield _line(code, "passes" if on else "off", notes.get(code, ""))
