"""The mass-match guard: a policy that flags most of its pods has met an outage or a typo, so it removes none."""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import islice

from podsteward.model.pod import Pod
from podsteward.rules.reaper.decisions import PodDecision, Verdict


@dataclass(frozen=True)
class MassMatchGuard:
    percent: int = 50
    min_pods: int = 10

    def block_reason(self, policy: str, decisions: Collection[PodDecision], pods: list[Pod], force: bool) -> str | None:
        """Running pods are also counted by themselves, so that a long queue of Pending ones cannot hide an outage."""
        for phases in (("Running",), ("Running", "Pending")):
            flagged, total = _count_matches(decisions, pods, phases, force, self.percent)
            if flagged >= self.min_pods and flagged * 100 > total * self.percent:
                return (
                    f"{flagged} of {total} {' or '.join(phases).lower()} pods in scope are flagged, over "
                    f"{self.percent}%, which looks like an outage or a typo; if that is intended, run "
                    f"`podsteward resume --policy {policy}`"
                )
        return None


def _count_matches(
    decisions: Collection[PodDecision], pods: list[Pod], phases: tuple[str, ...], force: bool, percent: int
) -> tuple[int, int]:
    """The flagged pods in these phases, and all. Protected pods never go, so they would keep the guard tripped.

    Counting stops once there are so many pods that the flagged ones are not over `percent`.
    """

    def counts(pod: Pod) -> bool:
        return pod.status.phase in phases and (force or not pod.terminating)

    decided = [decision for decision in decisions if counts(decision.pod)]
    evictable = [decision for decision in decided if decision.verdict is not Verdict.PROTECTED]
    flagged = sum(1 for decision in evictable if decision.is_match)
    protected = len(decided) - len(evictable)
    enough = protected + flagged * 100 // percent + 1
    return flagged, sum(1 for _ in islice(filter(counts, pods), enough)) - protected
