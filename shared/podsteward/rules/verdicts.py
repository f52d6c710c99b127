"""What a plan says of each pod, and of each policy."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from podsteward.model.operation import Reason
from podsteward.model.pod import Pod
from podsteward.rules.answers import Answers, Vote
from podsteward.rules.policy import Policy


class Verdict(StrEnum):
    """In rising order of consequence."""

    SPARED = "spared"
    PROTECTED = "protected"
    HELD = "held"
    REMOVE = "remove"


_RANK = {verdict: rank for rank, verdict in enumerate(Verdict)}


@dataclass(frozen=True, slots=True)
class Finding:
    """One search's view of one pod."""

    search: str
    verdict: Verdict
    answers: Answers
    protections: Sequence[Reason] = ()
    holds: Sequence[Reason] = ()
    one_of_many: bool = False  # any pod of its node would do, so the search goes on to the next if this one stays

    @property
    def reasons(self) -> list[Reason]:
        opinions = {code: answer for code, answer in self.answers.items() if answer.vote is not Vote.NO_OPINION}
        if not opinions:
            return [Reason("no-opinion", "no rule applies to this pod")]
        said = [Reason(code, answer.why()) for code, answer in opinions.items()]
        if self.verdict is Verdict.SPARED:
            return said
        return [*said, *self.protections, *(self.holds if self.verdict is Verdict.HELD else ())]


@dataclass(slots=True)
class Ruling:
    """One policy's verdict on one pod: the gravest of its searches' findings."""

    pod: Pod
    findings: list[Finding] = field(default_factory=list)

    @property
    def deciding(self) -> Finding:
        return max(self.findings, key=lambda finding: _RANK[finding.verdict])

    @property
    def verdict(self) -> Verdict:
        return self.deciding.verdict

    @property
    def reasons(self) -> list[Reason]:
        alike = (finding for finding in self.findings if finding.verdict is self.verdict)
        return list(dict.fromkeys(reason for finding in alike for reason in finding.reasons))

    @property
    def is_wanted(self) -> bool:
        """Flagged for its own sake, or chosen. A pod that was only tried in passing says nothing of a mass match."""
        return any(
            finding.verdict is Verdict.REMOVE or not (finding.verdict is Verdict.SPARED or finding.one_of_many)
            for finding in self.findings
        )

    @property
    def doubts(self) -> list[str]:
        return [answer.why() for finding in self.findings for answer in finding.answers.values() if answer.doubt]


@dataclass
class PolicyPlan:
    policy: Policy
    rulings: dict[str, Ruling] = field(default_factory=dict)  # by pod; spared pods only if watched or in doubt
    removals: list[Ruling] = field(default_factory=list)  # in order
    in_scope: int = 0
    skipped: str | None = None  # why the policy could not be planned
    mass_match: str | None = None  # what the guard saw, whether or not the operator has accepted it
    alerts: list[Reason] = field(default_factory=list)  # guards that need a person
    stopped_owners: set[str] = field(default_factory=set)

    @property
    def counts(self) -> dict[Verdict, int]:
        found = Counter(ruling.verdict for ruling in self.rulings.values())
        found[Verdict.SPARED] += self.in_scope - len(self.rulings)
        return {verdict: found[verdict] for verdict in reversed(Verdict)}
