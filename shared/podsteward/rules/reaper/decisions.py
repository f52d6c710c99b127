"""What a policy decides about one pod, and its public form in `plan` and in a cycle's reply."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from podsteward.model.operation import Reason
from podsteward.model.pod import Pod
from podsteward.model.text import clip
from podsteward.rules.reaper.conditions.results import RuleResults, Vote

MESSAGE_BYTES = 600  # messages are clipped, because they quote what anyone can write on a pod


class Verdict(StrEnum):
    """In rising order of consequence."""

    SPARED = "spared"
    PROTECTED = "protected"
    HELD = "held"
    REMOVE = "remove"


_RANK = {verdict: rank for rank, verdict in enumerate(Verdict)}


@dataclass(frozen=True, slots=True)
class ProfileDecision:
    """One profile's verdict on one pod."""

    profile: str
    verdict: Verdict
    results: RuleResults
    protections: Sequence[Reason] = ()
    holds: Sequence[Reason] = ()
    one_of_many: bool = False  # any pod of its node would do, so the strategy tries the next if this one stays
    destination: str | None = None  # the node on which its replacement is expected

    @property
    def reasons(self) -> list[Reason]:
        votes = [Reason(code, one.why()) for code, one in self.results.items() if one.vote is not Vote.NO_OPINION]
        if not votes:
            return [Reason("no-opinion", "no rule applies to this pod")]
        if self.verdict is Verdict.SPARED:
            return votes
        return [*votes, *self.protections, *(self.holds if self.verdict is Verdict.HELD else ())]


@dataclass(slots=True)
class PodDecision:
    """One policy's verdict on one pod: the most severe of its profiles' verdicts."""

    pod: Pod
    by_profile: list[ProfileDecision]

    @property
    def deciding(self) -> ProfileDecision:
        return max(self.by_profile, key=lambda one: _RANK[one.verdict])

    @property
    def verdict(self) -> Verdict:
        return self.deciding.verdict

    @property
    def reasons(self) -> list[Reason]:
        agreeing = (one for one in self.by_profile if one.verdict is self.verdict)
        return list(dict.fromkeys(reason for one in agreeing for reason in one.reasons))

    @property
    def is_match(self) -> bool:
        """Whether it counts towards a mass match. A pod that is one of many counts only if it was chosen."""
        return any(
            one.verdict is Verdict.REMOVE or not (one.verdict is Verdict.SPARED or one.one_of_many)
            for one in self.by_profile
        )

    @property
    def unreadable(self) -> list[str]:
        """A warning for each annotation or label that a rule could not read."""
        return [result.why() for one in self.by_profile for result in one.results.values() if result.unreadable]


def pod_report(policy: str, decision: PodDecision) -> dict[str, Any]:
    destination = decision.deciding.destination
    return {
        "namespace": decision.pod.namespace,
        "name": decision.pod.name,
        "policy": policy,
        "verdict": decision.verdict.value,
        "reasons": [{"code": one.code, "message": clip(one.message, MESSAGE_BYTES)} for one in decision.reasons],
        **({"destination": destination} if destination else {}),
    }
