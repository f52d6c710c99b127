"""One search at work. Its finder proposes pods here, and this gives each a verdict."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime

from podsteward.model.operation import Reason
from podsteward.model.pod import Pod
from podsteward.model.snapshot import Snapshot
from podsteward.rules.reaper.admission import DisruptionLimiter
from podsteward.rules.reaper.conditions.registry import STUCK_TERMINATING
from podsteward.rules.reaper.conditions.results import RuleResults, Vote, pod_random
from podsteward.rules.reaper.decisions import PodDecision, PolicyPlan, ProfileDecision, Verdict
from podsteward.rules.reaper.policy import Policy, Profile
from podsteward.rules.reaper.protections import Gate
from podsteward.rules.reaper.state import ReaperState


def no_pod(pod: Pod) -> bool:
    return False


def every_pod(pod: Pod) -> bool:
    return True


@dataclass(frozen=True)
class PlanInput:
    """Everything besides the policies that a plan depends on."""

    snapshot: Snapshot
    now: datetime
    seed: str = ""  # the random source
    state: ReaperState = field(default_factory=ReaperState)
    traced: Callable[[Pod], bool] = no_pod  # spared pods are only counted, unless they are watched
    thorough: bool = False  # also say what would protect or hold a watched pod, were it flagged
    unreadable: Mapping[str, str] = field(default_factory=dict)  # policies whose needs the snapshot lacks, and why


def protections_against(pod: Pod, results: RuleResults, policy: Policy, gate: Gate) -> list[Reason]:
    stuck = results.get(STUCK_TERMINATING.code)
    forced = policy.force and stuck is not None and stuck.vote is Vote.REAP
    return [reason for reason in gate.failed(pod) if not (forced and reason.code == "terminating")]


class Hearing:
    def __init__(self, profile: Profile, plan: PolicyPlan, admission: DisruptionLimiter, inputs: PlanInput) -> None:
        self.snapshot = inputs.snapshot
        self.now = inputs.now
        self.random = pod_random(f"{inputs.seed}/{plan.policy.name}")
        self.is_traced = inputs.traced
        self.gate = Gate(profile.protections, self.snapshot, self.now, admission.usage.chosen_by, self.in_full)
        self.usage = admission.usage
        self.in_scope: list[Pod] = []
        self._coming = iter(profile.scope.select(self.snapshot))
        self._profile = profile
        self._plan = plan
        self._admission = admission
        self._thorough = inputs.thorough

    def pods(self) -> Iterator[Pod]:
        """The pods in scope. The first walk runs while their pages are still arriving."""
        yield from self.in_scope[:]
        for pod in self._coming:
            self.in_scope.append(pod)
            yield pod

    def in_full(self, pod: Pod) -> bool:
        """Whether this pod is being explained, so that its reasons should name every node."""
        return self._thorough and self.is_traced(pod)

    def alert(self, code: str, message: str) -> None:
        """Something that keeps the search from working, and needs a person."""
        self._plan.alerts.append(Reason(code, message))

    def spare(self, pod: Pod, results: RuleResults) -> None:
        if not self.is_traced(pod) and not any(result.unreadable for result in results.values()):
            return
        what_if = self._what_if(pod, results) if self._thorough else ((), ())
        self._record(pod, ProfileDecision(self._profile.name, Verdict.SPARED, results, *what_if))

    def flag(self, pod: Pod, results: RuleResults, *, one_of_many: bool = False) -> bool:
        """True if the pod goes in this cycle, now or by an earlier search of this policy."""
        if self.usage.chosen_by.get(pod.key) == self._plan.policy.name:
            self._record(pod, ProfileDecision(self._profile.name, Verdict.REMOVE, results))
            return True
        protections = protections_against(pod, results, self._plan.policy, self.gate)
        asked = not protections or self.in_full(pod)
        holds = self._admission.holds(pod, results) if asked else []
        verdict = Verdict.PROTECTED if protections else Verdict.HELD if holds else Verdict.REMOVE
        decision = self._record(
            pod, ProfileDecision(self._profile.name, verdict, results, protections, holds, one_of_many)
        )
        if verdict is Verdict.REMOVE:
            self._admission.admit(pod)
            self._plan.removals.append(decision)
        return verdict is Verdict.REMOVE

    def _what_if(self, pod: Pod, results: RuleResults) -> tuple[list[Reason], list[Reason]]:
        return self.gate.failed(pod), self._admission.holds(pod, results)

    def _record(self, pod: Pod, one: ProfileDecision) -> PodDecision:
        decision = self._plan.decisions.setdefault(pod.key, PodDecision(pod))
        decision.by_profile.append(one)
        return decision
