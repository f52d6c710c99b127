"""What a plan says of each pod and of each policy, and its public form in `plan` and in a cycle's reply."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from podsteward.model.operation import Reason
from podsteward.model.pod import Pod
from podsteward.model.text import clip
from podsteward.rules.reaper.conditions.results import RuleResults, Vote
from podsteward.rules.reaper.policy import Policy

Json = dict[str, Any]
MESSAGE_BYTES = 600  # messages quote what anyone can write on a pod


class Verdict(StrEnum):
    """In rising order of consequence."""

    SPARED = "spared"
    PROTECTED = "protected"
    HELD = "held"
    REMOVE = "remove"


_RANK = {verdict: rank for rank, verdict in enumerate(Verdict)}


@dataclass(frozen=True, slots=True)
class ProfileDecision:
    """One search's view of one pod."""

    profile: str
    verdict: Verdict
    results: RuleResults
    protections: Sequence[Reason] = ()
    holds: Sequence[Reason] = ()
    one_of_many: bool = False  # any pod of its node would do, so the search goes on to the next if this one stays

    @property
    def reasons(self) -> list[Reason]:
        opinions = {code: result for code, result in self.results.items() if result.vote is not Vote.NO_OPINION}
        if not opinions:
            return [Reason("no-opinion", "no rule applies to this pod")]
        said = [Reason(code, result.why()) for code, result in opinions.items()]
        if self.verdict is Verdict.SPARED:
            return said
        return [*said, *self.protections, *(self.holds if self.verdict is Verdict.HELD else ())]


@dataclass(slots=True)
class PodDecision:
    """One policy's verdict on one pod: the gravest of its searches' findings."""

    pod: Pod
    by_profile: list[ProfileDecision] = field(default_factory=list)

    @property
    def deciding(self) -> ProfileDecision:
        return max(self.by_profile, key=lambda one: _RANK[one.verdict])

    @property
    def verdict(self) -> Verdict:
        return self.deciding.verdict

    @property
    def reasons(self) -> list[Reason]:
        alike = (one for one in self.by_profile if one.verdict is self.verdict)
        return list(dict.fromkeys(reason for one in alike for reason in one.reasons))

    @property
    def is_wanted(self) -> bool:
        """Flagged for its own sake, or chosen. A pod that was only tried in passing says nothing of a mass match."""
        return any(
            one.verdict is Verdict.REMOVE or not (one.verdict is Verdict.SPARED or one.one_of_many)
            for one in self.by_profile
        )

    @property
    def unreadable(self) -> list[str]:
        return [result.why() for one in self.by_profile for result in one.results.values() if result.unreadable]


@dataclass
class PolicyPlan:
    policy: Policy
    decisions: dict[str, PodDecision] = field(default_factory=dict)  # by pod; spared pods only if watched or in doubt
    removals: list[PodDecision] = field(default_factory=list)  # in order
    in_scope: int = 0
    skipped: str | None = None  # why the policy could not be planned
    mass_match: str | None = None  # what the guard saw, whether or not the operator has accepted it
    alerts: list[Reason] = field(default_factory=list)  # guards that need a person
    stopped_owners: set[str] = field(default_factory=set)

    @property
    def counts(self) -> dict[Verdict, int]:
        found = Counter(decision.verdict for decision in self.decisions.values())
        found[Verdict.SPARED] += self.in_scope - len(self.decisions)
        return {verdict: found[verdict] for verdict in reversed(Verdict)}


def pod_report(policy: str, decision: PodDecision) -> Json:
    return {
        "namespace": decision.pod.namespace,
        "name": decision.pod.name,
        "policy": policy,
        "verdict": decision.verdict.value,
        "reasons": [
            {"code": reason.code, "message": clip(reason.message, MESSAGE_BYTES)} for reason in decision.reasons
        ],
    }


def ordered_decisions(plans: Sequence[PolicyPlan], *, spared: bool = False) -> list[tuple[str, PodDecision]]:
    """(policy, ruling): removals first, in the order in which they go; then held, protected and spared, by name."""
    ordered = [(plan.policy.name, decision) for plan in plans for decision in plan.removals]
    rest = [(plan.policy.name, plan.decisions[key]) for plan in plans for key in sorted(plan.decisions)]
    for verdict in (Verdict.HELD, Verdict.PROTECTED, *([Verdict.SPARED] if spared else [])):
        ordered += [(policy, decision) for policy, decision in rest if decision.verdict is verdict]
    return ordered


def policy_report(plan: PolicyPlan) -> Json:
    counts = {verdict.value: number for verdict, number in plan.counts.items()}
    totals = "{remove} to remove, {held} held, {protected} protected, {spared} spared".format_map(counts)
    unreadable = [
        f"{key}: {unreadable}" for key, decision in plan.decisions.items() for unreadable in decision.unreadable
    ]
    return {
        "name": plan.policy.name,
        "summary": f"skipped: {plan.skipped}" if plan.skipped else totals,
        "counts": counts,
        "alerts": [clip(alert.message, MESSAGE_BYTES) for alert in plan.alerts[:20]],
        "warnings": [
            *plan.policy.warnings,
            *(clip(unreadable, MESSAGE_BYTES) for unreadable in sorted(unreadable)[:20]),
        ],
    }
