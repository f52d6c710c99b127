"""How much of the cluster a decision has to see, so that a cycle reads no more than that."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from podsteward.model.kinds import Kind


class Reach(IntEnum):
    """Which other pods matter to the verdict on one."""

    POD = 0
    SCOPE = 1
    NAMESPACE = 2
    CLUSTER = 3


@dataclass(frozen=True)
class Needs:
    kinds: frozenset[Kind[Any]] = frozenset()  # besides pods
    reach: Reach = Reach.POD
    phases: frozenset[str] | None = None  # only pods in these phases can be flagged

    def __or__(self, other: "Needs") -> "Needs":
        """Two parts of one search together."""
        return Needs(self.kinds | other.kinds, max(self.reach, other.reach), self.phases or other.phases)


def needing(*kinds: Kind[Any], reach: Reach = Reach.POD) -> Needs:
    return Needs(frozenset(kinds), reach)
