"""Every rule, protection and guard that was checked for one pod, taken from the plan that a cycle would make."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from podsteward.model.durations import show_time
from podsteward.model.meta import Json
from podsteward.model.pod import Pod
from podsteward.model.snapshot import Snapshot
from podsteward.rules.reaper.conditions.results import Vote
from podsteward.rules.reaper.decisions import ProfileDecision, Verdict
from podsteward.rules.reaper.guards.table import GUARDS, Guards
from podsteward.rules.reaper.plan import PolicyPlan
from podsteward.rules.reaper.protections import PROTECTIONS, Protections
from podsteward.rules.reaper.state import PlanInput


def explain_pod(pod: Pod, plans: Sequence[PolicyPlan], inputs: PlanInput) -> Json:
    """`plans` were made from `inputs`, whose `explained` is this pod."""
    policies = [_explain_policy(pod, plan, inputs) for plan in plans]
    return {"namespace": pod.namespace, "name": pod.name, "now": show_time(inputs.now), "policies": policies}


def _explain_policy(pod: Pod, plan: PolicyPlan, inputs: PlanInput) -> Json:
    policy, decision, snapshot = plan.policy, plan.decisions.get(pod.key), inputs.snapshot
    header: Json = {"policy": policy.name, "schedule": policy.schedule.text, "dryRun": policy.dry_run}
    state = inputs.state.policies.get(policy.name)
    if state and (refused_at := state.refused.get(pod.uid)):
        header["refusal"] = {"at": show_time(refused_at)}  # the caller adds the server's words, from the history
    if plan.skipped:
        return header | {"verdict": "skipped", "summary": plan.skipped}
    misses = {profile.name: profile.scope.misses(pod, snapshot) for profile in policy.profiles}
    if decision is None:
        unmet = dict.fromkeys(miss for missed in misses.values() for miss in missed)
        return header | {"verdict": "out-of-scope", "summary": "; ".join(unmet) or "the policy enables no plugin"}
    profile = next(one for one in policy.profiles if one.name == decision.deciding.profile)
    if profile.rules.when:
        header["expressions"] = profile.rules.when.check(inputs, {}).trace(pod)
    due = min(filter(None, map(_due, decision.by_profile)), default=None)
    return header | {
        "verdict": decision.verdict.value,
        "summary": "; ".join(reason.message for reason in decision.reasons),
        "scope": [f"outside {name}: {'; '.join(missed)}" for name, missed in misses.items() if missed] or ["in scope"],
        "rules": [
            _line(code, result.vote.value, result.why()) | {"search": one.profile}
            for one in decision.by_profile
            for code, result in one.results.items()
        ],
        "protections": list(_protections(pod, profile.protections, decision.deciding)),
        "guards": list(_guards(pod, policy.guards, decision.deciding, snapshot)),
        "due": show_time(due) if due and decision.verdict is Verdict.SPARED else None,
    }


def _due(decision: ProfileDecision) -> datetime | None:
    """When the pod will be flagged. That is known only if every rule that spares it just needs more time."""
    dues = [result.due for result in decision.results.values() if result.vote is Vote.SPARE]
    return max(filter(None, dues)) if dues and all(dues) else None


def _line(code: str, result: str, message: str = "") -> Json:
    return {"code": code, "result": result, "message": message}


def _protections(pod: Pod, settings: Protections, decision: ProfileDecision) -> Iterator[Json]:
    failed, waived = {reason.code: reason.message for reason in decision.protections}, settings.waivers(pod)
    for check in PROTECTIONS:
        if check.code in failed:
            yield _line(check.code, "protects", failed[check.code])
        else:
            yield _line(check.code, "passes" if check in settings.checks else "off", waived.get(check.code, ""))


def _guards(pod: Pod, settings: Guards, decision: ProfileDecision, snapshot: Snapshot) -> Iterator[Json]:
    yield from (_line(reason.code, "holds", reason.message) for reason in decision.holds)
    for guard in GUARDS:
        listed = guard.listed(settings) if guard.listed else {guard.code: bool(guard.enabled(settings))}
        for code, enabled in listed.items():
            if all(reason.code != code for reason in decision.holds):
                yield _line(code, "passes" if enabled else "off", guard.note(pod, settings, snapshot))
