"""Plans as plain data: the public output of `plan`, and the body of a cycle's reply."""

from collections.abc import Sequence
from typing import Any

from podsteward.model.text import clip
from podsteward.rules.verdicts import PolicyPlan, Ruling, Verdict

Json = dict[str, Any]
MESSAGE_BYTES = 600  # messages quote what anyone can write on a pod


def pod_report(policy: str, ruling: Ruling) -> Json:
    return {
        "namespace": ruling.pod.namespace,
        "name": ruling.pod.name,
        "policy": policy,
        "verdict": ruling.verdict.value,
        "reasons": [{"code": reason.code, "message": clip(reason.message, MESSAGE_BYTES)} for reason in ruling.reasons],
    }


def ordered_rulings(plans: Sequence[PolicyPlan], *, spared: bool = False) -> list[tuple[str, Ruling]]:
    """(policy, ruling): removals first, in the order in which they go; then held, protected and spared, by name."""
    ordered = [(plan.policy.name, ruling) for plan in plans for ruling in plan.removals]
    rest = [(plan.policy.name, plan.rulings[key]) for plan in plans for key in sorted(plan.rulings)]
    for verdict in (Verdict.HELD, Verdict.PROTECTED, *([Verdict.SPARED] if spared else [])):
        ordered += [(policy, ruling) for policy, ruling in rest if ruling.verdict is verdict]
    return ordered


def policy_report(plan: PolicyPlan) -> Json:
    counts = {verdict.value: number for verdict, number in plan.counts.items()}
    tally = "{remove} to remove, {held} held, {protected} protected, {spared} spared".format_map(counts)
    doubts = [f"{key}: {doubt}" for key, ruling in plan.rulings.items() for doubt in ruling.doubts]
    return {
        "name": plan.policy.name,
        "summary": f"skipped: {plan.skipped}" if plan.skipped else tally,
        "counts": counts,
        "alerts": [clip(alert.message, MESSAGE_BYTES) for alert in plan.alerts[:20]],
        "warnings": [*plan.policy.warnings, *(clip(doubt, MESSAGE_BYTES) for doubt in sorted(doubts)[:20])],
    }
