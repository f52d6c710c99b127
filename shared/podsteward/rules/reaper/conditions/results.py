"""What a rule is given, and what it answers."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from functools import lru_cache
from hashlib import blake2b
from typing import Generic, TypeVar

import msgspec

from podsteward.model.pod import Pod

T = TypeVar("T")
PodRandom = Callable[[Pod], float]


class Vote(StrEnum):
    REAP = "reap"
    SPARE = "spare"
    NO_OPINION = "no opinion"


class RuleResult(msgspec.Struct, frozen=True, gc=False):
    vote: Vote
    why: Callable[[], str]  # most answers are never read, so the text is made on demand
    due: datetime | None = None  # when a spare turns into a reap, if the pod stays as it is
    unreadable: bool = False  # something on the pod could not be read, which deserves a warning


def reap_if(flagged: bool, why: Callable[[], str], due: datetime | None = None) -> RuleResult:
    return RuleResult(Vote.REAP, why) if flagged else RuleResult(Vote.SPARE, why, due)


@lru_cache(1024)  # most pods get the same few answers
def reap(why: str) -> RuleResult:
    return RuleResult(Vote.REAP, lambda: why)


@lru_cache(1024)
def spare(why: str, *, unreadable: bool = False) -> RuleResult:
    return RuleResult(Vote.SPARE, lambda: why, unreadable=unreadable)


@lru_cache(1024)
def no_opinion(why: str) -> RuleResult:
    return RuleResult(Vote.NO_OPINION, lambda: why)


RuleResults = dict[str, RuleResult]  # by reason code


def is_flagged(results: RuleResults) -> bool:
    """Any spare wins; otherwise one reap is enough; no opinion leaves the pod alone."""
    votes = {result.vote for result in results.values()}
    return Vote.REAP in votes and Vote.SPARE not in votes


@dataclass(frozen=True)
class Setting(Generic[T]):
    """A rule's value for one pod."""

    value: T
    random: PodRandom
    like_pod_reaper: bool = False  # no next best clock for a missing timestamp, and every init container counts


def pod_random(seed: str) -> PodRandom:
    """A number in [0, 1) for each pod, which does not depend on the order in which pods are asked."""

    def roll(pod: Pod) -> float:
        return int.from_bytes(blake2b(f"{seed}/{pod.key}/{pod.uid}".encode(), digest_size=6).digest()) / 2**48

    return roll
