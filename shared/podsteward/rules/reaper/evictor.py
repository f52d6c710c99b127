"""The evictor gives each candidate its verdict: it checks the protections, then asks the limiter for the guards."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace
from typing import ClassVar, Protocol

from podsteward.model.operation import Reason
from podsteward.model.pod import Pod
from podsteward.model.snapshot import Needs
from podsteward.rules.reaper.conditions.registry import CHAOS, STUCK_TERMINATING
from podsteward.rules.reaper.conditions.results import (
    VALUE_ERRORS,
    RuleResult,
    RuleResults,
    cannot_judge,
    is_flagged,
    pod_random,
    reap,
    spare,
)
from podsteward.rules.reaper.conditions.rule_set import RuleCheck, RuleSet
from podsteward.rules.reaper.decisions import PodDecision, ProfileDecision, Verdict
from podsteward.rules.reaper.guards.notice import NOTICE
from podsteward.rules.reaper.guards.table import Candidate, DisruptionLimiter
from podsteward.rules.reaper.moves import ANYWHERE_ELSE, NO_DESTINATION, NOT_CHOSEN, Goal, Moves
from podsteward.rules.reaper.protections import CheckContext, Protections, has_evict_annotation
from podsteward.rules.reaper.scope import Scope
from podsteward.rules.reaper.state import PlanInput
from podsteward.rules.scheduling.filters import Replacement


class CandidateSource(Protocol):
    """A strategy with its settings. It proposes pods, and leaves protections and guards to the evictor."""

    code: ClassVar[str]  # of its reasons
    moves_pods: ClassVar[bool]  # it evicts a pod so that the replacement runs elsewhere

    @property
    def needs(self) -> Needs: ...

    def propose(self, pods: list[Pod], evictor: "Evictor") -> None:
        """Pass each pod to `evict` or `spare`, in the order in which they should go."""

    def revalidate(self, pod: Pod, inputs: PlanInput) -> RuleResult:
        """Judge a chosen pod again for the executor, whose snapshot holds no more than the pod's namespace."""


@dataclass(frozen=True)
class Profile:
    """The part of a policy that one evictor serves: its rules, or one strategy."""

    name: str  # unique in its policy
    scope: Scope
    protections: Protections
    rules: RuleSet = field(default_factory=RuleSet)
    source: CandidateSource | None = None  # without one, the rules propose the candidates
    arguments: tuple[str, ...] = ()  # the source's, for the log

    @property
    def needs(self) -> Needs:
        needs = self.rules.needs | self.scope.needs | self.protections.needs
        return self.source.needs | needs if self.source else needs


class Evictor:
    """Serves one profile for one pass. It changes no pod: it only adds to `decisions`."""

    def __init__(
        self,
        profile: Profile,
        limiter: DisruptionLimiter,
        decisions: dict[str, PodDecision],
        *,
        force: bool,
        moves: Moves | None = None,
    ) -> None:
        self.inputs = limiter.inputs
        self.moves = moves if profile.source and profile.source.moves_pods else None  # None checks no destination
        self.random = pod_random(f"{self.inputs.seed}/{limiter.policy}")
        if limiter.notices and any(active.rule is CHAOS for active in profile.rules.active):
            # The pods that chance has picked stay picked, and it picks no more meanwhile, or they would pile up.
            self.random = lambda pod: 0 if pod.uid in limiter.notices else 1
        self.rules = RuleCheck(profile.rules, self.inputs, limiter.unread)
        self._profile = profile
        self._limiter = limiter
        self._decisions = decisions
        self._force = force
        self._context = CheckContext(profile.protections, self.inputs, limiter.usage.victims, limiter.unread_state)

    def run(self, pods: list[Pod]) -> None:
        """Decide on each pod that the profile's strategy, or else its rules, propose."""
        if self._profile.source:
            self._profile.source.propose(pods, self)
        else:
            for pod, results in self.rules.candidates(pods, self.random):
                self.evict(pod, results)
        if self.rules.when and (trouble := self.rules.when.trouble(len(pods))):
            self.alert("expression", trouble)

    def filter(self, pod: Pod, skip: tuple[str, ...] = ()) -> bool:
        """Whether a strategy should count the pod as evictable. `skip` has the codes of checks to leave out."""
        # The descheduler evicts an annotated terminating pod again. We do not, but we count it as it does.
        if pod.terminating and has_evict_annotation(pod):
            skip += ("terminating",)
        return not self.protections(pod, skip)

    def may_move(self, pod: Pod) -> bool:
        """Whether `evict` would look for a destination for the pod."""
        assert self.moves
        if self.moves.unchecked_verdict(pod) not in (Verdict.REMOVE, Verdict.HELD) or self.moves.is_leaving(pod):
            return False
        return not (self._profile.rules and not is_flagged(self.rules.results(pod, self.random)))

    def evict(self, pod: Pod, reasons: RuleResults, *, one_of_many: bool = False, goal: Goal = ANYWHERE_ELSE) -> bool:
        """Decide on a candidate. True if the strategy should go on as though the pod had gone."""
        if not is_flagged(reasons):
            self._record_spared(pod, reasons)
            return False
        if self._profile.source and self._profile.rules:
            by_rules = self.rules.results(pod, self.random)
            reasons = reasons | by_rules
            if not is_flagged(by_rules):
                self._record_spared(pod, reasons)
                # No other pod takes its place: a rule must never widen the descheduler's choice.
                return not self.moves and self.filter(pod)
        if self.moves and pod.key not in self._limiter.usage.chosen_by:
            return self._move(pod, reasons, goal, one_of_many=one_of_many)
        return self._goes(pod, self.decide(pod, reasons, one_of_many=one_of_many))

    def _move(self, pod: Pod, reasons: RuleResults, goal: Goal, *, one_of_many: bool) -> bool:
        assert self.moves
        moves, unchecked = self.moves, self.moves.unchecked_verdict(pod)
        if unchecked is not Verdict.SPARED and self.protections(pod):
            return self._goes(pod, self.decide(pod, reasons, one_of_many=one_of_many))
        if unchecked in (Verdict.SPARED, Verdict.PROTECTED):
            self.spare([pod], lambda pod: f"{next(iter(reasons.values())).why()}, but {NOT_CHOSEN}")
            return False
        replacement = Replacement(pod, moves.cluster)
        if not (destination := moves.find(replacement, goal)):
            self.spare_for_lack_of_place(replacement, reasons, goal)
            return False
        code, fault = next(iter(reasons.items()))
        reasons = reasons | {code: reap(lambda: f"{fault.why()}; {destination.message}")}
        name = destination.node.name if destination.node and destination.exists else None
        if goes := self._goes(pod, replace(self.decide(pod, reasons, one_of_many=one_of_many), destination=name)):
            moves.assume(pod, destination)
        return goes

    def _goes(self, pod: Pod, decision: ProfileDecision) -> bool:
        self._record(pod, decision)
        goes = decision.verdict is Verdict.REMOVE or self._goes_after_notice(pod, decision)
        return goes or (pod.terminating and self.filter(pod))

    def decide(self, pod: Pod, reasons: RuleResults, *, one_of_many: bool = False) -> ProfileDecision:
        """The verdict on a flagged pod. A pod that goes is counted against the limits."""
        if self._limiter.usage.chosen_by.get(pod.key) == self._limiter.policy:  # by an earlier profile
            return ProfileDecision(self._profile.name, Verdict.REMOVE, reasons)
        forced = self._force and STUCK_TERMINATING.flagged_in(reasons)
        protections = self.protections(pod, ("terminating",) if forced else ())
        check_guards = not protections or self.inputs.is_explained(pod)
        holds = self._limiter.holds(Candidate(pod, reasons)) if check_guards else []
        verdict = Verdict.PROTECTED if protections else Verdict.HELD if holds else Verdict.REMOVE
        if verdict is Verdict.REMOVE:
            self._limiter.admit(pod)
        return ProfileDecision(self._profile.name, verdict, reasons, protections, holds, one_of_many)

    def protections(self, pod: Pod, skip: Collection[str] = ()) -> list[Reason]:
        """Every protection that keeps the pod, with the setting that lifts it."""
        settings, failed = self._profile.protections, []
        waived = settings.waivers(pod)
        for check in settings.checks:
            try:
                if check.code not in skip and check.code not in waived and (cause := check.cause(pod, self._context)):
                    fix = settings.fix(check.code, pod)
                    failed.append(Reason(check.code, f"{cause}; to lift this, {fix}" if fix else cause))
            except VALUE_ERRORS as error:
                failed.append(Reason(check.code, cannot_judge(error).why()))
        return failed

    def spare(self, pods: Iterable[Pod], why: str | Callable[[Pod], str]) -> None:
        """Record why the strategy does not propose these pods. `why` is called only for pods that are traced."""
        assert self._profile.source
        for pod in filter(self.inputs.is_traced, pods):
            self._record_spared(pod, {self._profile.source.code: spare(why if isinstance(why, str) else why(pod))})

    def spare_for_lack_of_place(self, replacement: Replacement, reasons: RuleResults, goal: Goal) -> None:
        assert self.moves
        if self.inputs.is_traced(pod := replacement.pod):  # the message is made now, since later moves change it
            self._record_spared(pod, reasons | {NO_DESTINATION: spare(self.moves.why_not(replacement, goal))})

    def alert(self, code: str, message: str) -> None:
        """Report something that keeps the strategy from working, and needs a person."""
        self._limiter.alerts.append(Reason(code, message))

    def _goes_after_notice(self, pod: Pod, decision: ProfileDecision) -> bool:
        """A strategy must not announce another pod in place of one that only has to wait. A PDB may hold for good."""
        if decision.verdict is not Verdict.HELD:
            return False
        codes = {hold.code for hold in decision.holds}
        return codes == {NOTICE} or (pod.uid in self._limiter.notices and "pdb" not in codes)

    def _record_spared(self, pod: Pod, reasons: RuleResults) -> None:
        if self.inputs.is_explained(pod):  # also show what would keep the pod if it were flagged
            protections, holds = self.protections(pod), self._limiter.holds(Candidate(pod, reasons))
            self._record(pod, ProfileDecision(self._profile.name, Verdict.SPARED, reasons, protections, holds))
        elif self.inputs.trace_all or any(result.unreadable for result in reasons.values()):
            self._record(pod, ProfileDecision(self._profile.name, Verdict.SPARED, reasons))

    def _record(self, pod: Pod, decision: ProfileDecision) -> None:
        self._decisions.setdefault(pod.key, PodDecision(pod, [])).by_profile.append(decision)
