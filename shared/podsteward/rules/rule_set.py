"""Finding the pods that a policy's rules flag."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

import msgspec

from podsteward.model.meta import Metadata
from podsteward.model.pod import Pod
from podsteward.model.snapshot import Snapshot
from podsteward.rules.answers import Answer, Answers, Dice, Setting, Vote, is_flagged, no_opinion, spare
from podsteward.rules.hearing import Hearing
from podsteward.rules.needs import Needs
from podsteward.rules.ordering import ORDERS
from podsteward.rules.overrides import ActiveRule, Choice
from podsteward.rules.registry import PHASE


@dataclass(frozen=True)
class RuleSet:
    rules: tuple[ActiveRule, ...]
    order: str = "name"
    like_pod_reaper: bool = False

    @property
    def needs(self) -> Needs:
        phases = next((active.default for active in self.rules if active.rule is PHASE), None)
        return Needs(phases=frozenset(phases) if phases else None)

    def describe(self) -> list[str]:
        return [
            f"{active.origin}={active.rule.value_type.show(active.default)}"
            for active in self.rules
            if active.default is not None
        ]

    def find(self, hearing: Hearing) -> None:
        surely_spared = self._quick_look(hearing.dice, hearing.now)
        flagged = []
        for pod in hearing.pods():
            if surely_spared(pod) and not hearing.is_watched(pod):
                continue
            answers = self.answers(pod, hearing.dice, hearing.now)
            if is_flagged(answers.values()):
                flagged.append((pod, answers))
            else:
                hearing.spare(pod, answers)
        rank = ORDERS[self.order]
        for pod, answers in sorted(flagged, key=lambda entry: (rank(entry[0], hearing.dice), entry[0].key)):
            hearing.flag(pod, answers)

    def recheck(self, pod: Pod, snapshot: Snapshot, now: datetime) -> Answers:
        return self.answers(pod, lambda _: 0.0, now)  # chaos has rolled already; only a chance of 0 now spares

    @cached_property
    def _annotations(self) -> frozenset[str]:
        return frozenset(name for active in self.rules for name in active.annotations)

    @cached_property
    def _default_choices(self) -> list[Choice]:
        return [active.choose(Pod(Metadata("without annotations"))) for active in self.rules]

    def _quick_look(self, dice: Dice, now: datetime) -> Callable[[Pod], bool]:
        """Settles the common pod, which has no override and which some rule spares, at little cost."""
        judges = [
            (active.rule.judge, Setting(active.default, dice, self.like_pod_reaper))
            for active in self.rules
            if active.default is not None
        ]

        def surely_spared(pod: Pod) -> bool:
            if not self._annotations.isdisjoint(pod.metadata.annotations):
                return False
            for judge, setting in judges:
                answer = judge(pod, setting, now)
                if answer.vote is Vote.SPARE:
                    return not answer.doubt
            return not judges

        return surely_spared

    def answers(self, pod: Pod, dice: Dice, now: datetime) -> Answers:
        plain = self._annotations.isdisjoint(pod.metadata.annotations)
        choices = self._default_choices if plain else [active.choose(pod) for active in self.rules]
        return {
            active.rule.code: self._answer(active, choice, pod, dice, now)
            for active, choice in zip(self.rules, choices, strict=True)
        }

    def _answer(self, active: ActiveRule, choice: Choice, pod: Pod, dice: Dice, now: datetime) -> Answer:
        if choice.value is None:
            return spare(choice.origin, doubt=True) if choice.doubt else no_opinion(choice.origin)
        answer = active.rule.judge(pod, Setting(choice.value, dice, self.like_pod_reaper), now)
        return Answer(answer.vote, _WithOrigin(answer.why, active, choice), answer.due, answer.doubt or choice.doubt)


class _WithOrigin(msgspec.Struct, gc=False):
    why: Callable[[], str]
    active: ActiveRule
    choice: Choice

    def __call__(self) -> str:
        return f"{self.why()} ({self.active.rule.value_type.show(self.choice.value)} from {self.choice.origin})"
