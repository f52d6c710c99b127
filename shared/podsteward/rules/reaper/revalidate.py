"""The executor's check of the pods that a plan chose: are they still flagged, evictable and within the guards?"""

from collections.abc import Iterable
from dataclasses import replace

from podsteward.model.pod import Pod
from podsteward.model.snapshot import Reach
from podsteward.rules.reaper.conditions.results import Vote, is_flagged
from podsteward.rules.reaper.evictor import Evictor, Profile
from podsteward.rules.reaper.guards.notice import Notify
from podsteward.rules.reaper.guards.table import Candidate, CycleUsage, DisruptionLimiter, Guards, PolicyHolds
from podsteward.rules.reaper.guards.workload import workload_of
from podsteward.rules.reaper.policy import Policy
from podsteward.rules.reaper.protections import CannotPlan
from podsteward.rules.reaper.state import OwnerState, PlanInput


def for_revalidation(policy: Policy) -> Policy:
    """The policy without the guards that are not revalidated, and the checks that need the whole cluster."""

    def local(profile: Profile) -> Profile:
        wide = {check.code for check in profile.protections.checks if check.needs.reach is Reach.CLUSTER}
        enabled = {code: fix for code, fix in profile.protections.enabled.items() if code not in wide}
        return replace(profile, protections=replace(profile.protections, enabled=enabled))

    guards = replace(policy.guards, revalidating=True)
    return replace(policy, profiles=tuple(map(local, policy.profiles)), guards=guards, notify=Notify(), moves=None)


def for_notices(policy: Policy) -> Policy:
    """The policy without its guards: a pod is announced if it is flagged and not protected."""
    return replace(policy, guards=Guards(pdb=False), moves=None)


class Revalidation:
    """The result for one batch. `policy` comes from `for_revalidation`, and each pod with the name of its profile."""

    def __init__(self, policy: Policy, chosen: Iterable[tuple[Pod, str]], inputs: PlanInput) -> None:
        self._policy, self._inputs = policy, inputs
        self._limiter = DisruptionLimiter(
            policy.name, policy.guards, policy.schedule, inputs, CycleUsage(), PolicyHolds()
        )
        self.remembered: dict[str, OwnerState] = {}  # by workload; it must be stored before any pod is removed
        self.held: set[str] = set()  # the UIDs of the blocked pods that are still flagged and evictable
        self.block_reasons = {pod.uid: why for pod, profile in chosen if (why := self._block_reason(pod, profile))}
        self.unread = list(self._limiter.unread)  # as in a plan

    def _block_reason(self, pod: Pod, profile_name: str) -> str | None:
        profile = next((profile for profile in self._policy.profiles if profile.name == profile_name), None)
        if profile is None:
            return "the policy has changed since the plan"
        if misses := profile.scope.misses(pod, self._inputs.snapshot):
            return f"it has left the policy's scope: {'; '.join(misses)}"
        try:
            evictor = Evictor(profile, self._limiter, {}, force=self._policy.force)
        except CannotPlan as why:
            return str(why)
        results = {profile.source.code: profile.source.revalidate(pod, self._inputs)} if profile.source else {}
        # The plan has made chaos's random choice. With a roll of 0, only a chance of 0 spares the pod now.
        results |= evictor.rules.results(pod, lambda _: 0.0)
        if not is_flagged(results):
            spares = [result.why() for result in results.values() if result.vote is Vote.SPARE]
            return f"it is not flagged any more: {'; '.join(spares) or 'no rule applies'}"
        decision = evictor.decide(pod, results)
        if decision.protections:
            return f"it has become protected: {'; '.join(reason.message for reason in decision.protections)}"
        if decision.holds:
            self.held.add(pod.uid)
            return f"it is held: {'; '.join(reason.message for reason in decision.holds)}"
        self._remember(Candidate(pod, results), workload_of(pod))
        return None

    def _remember(self, candidate: Candidate, workload: str) -> None:
        state = before = self.remembered.get(workload) or self._inputs.state.owners.get(workload, OwnerState())
        for guard in self._policy.guards.active:
            if guard.remember and guard.applies_to(candidate.pod):
                state = guard.remember(candidate, self._limiter, state)
        if state != before:
            self.remembered[workload] = state
