"""The executor's second look at pods that a plan chose: are they still flagged, evictable and within the guards?"""

from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime

from msgspec import structs

from podsteward.model.pod import Pod
from podsteward.model.snapshot import Reach, Snapshot
from podsteward.rules.reaper.admission import CycleUsage, DisruptionLimiter, PolicyHolds, can_loop
from podsteward.rules.reaper.conditions.results import Vote, is_flagged
from podsteward.rules.reaper.guards.workload import IN_FLIGHT, is_serving, workload_of
from podsteward.rules.reaper.hearing import protections_against
from podsteward.rules.reaper.plan import policy_holds
from podsteward.rules.reaper.policy import Policy, Profile
from podsteward.rules.reaper.protections import CannotPlan, Gate
from podsteward.rules.reaper.state import OwnerState


def for_revalidation(policy: Policy) -> Policy:
    """Without what the plan has settled (caps, mass match, checks over the whole cluster) or the server will (PDBs)."""

    def local(profile: Profile) -> Profile:
        wide = {check.code for check in profile.protections.checks if check.needs.reach is Reach.CLUSTER}
        enabled = {code: fix for code, fix in profile.protections.enabled.items() if code not in wide}
        return replace(profile, protections=replace(profile.protections, enabled=enabled))

    guards = replace(policy.guards, caps=(), mass_match=None)
    return replace(policy, profiles=tuple(map(local, policy.profiles)), guards=guards, evict=False)


class Revalidation:
    """Asked pod by pod. `remembered` gathers what the guards must know before those that pass are removed."""

    def __init__(self, policy: Policy, snapshot: Snapshot, owners: Mapping[str, OwnerState], now: datetime) -> None:
        """`policy` comes from `for_recheck`."""
        self.remembered: dict[str, OwnerState] = {}
        self._policy = policy
        self._snapshot = snapshot
        self._owners = owners
        self._now = now
        held = PolicyHolds(list(policy_holds(policy, None, now, None)))
        self._admission = DisruptionLimiter(policy, snapshot, owners, now, CycleUsage(), held)

    def block_reason(self, pod: Pod, profile_name: str) -> str | None:
        profile = next((profile for profile in self._policy.profiles if profile.name == profile_name), None)
        if profile is None:
            return "the policy has changed since the plan"
        if misses := profile.scope.misses(pod, self._snapshot):
            return f"it has left the policy's scope: {'; '.join(misses)}"
        try:
            results = profile.source.revalidate(pod, self._snapshot, self._now)
            gate = Gate(profile.protections, self._snapshot, self._now)
        except CannotPlan as why:
            return str(why)
        if not is_flagged(results.values()):
            spares = [result.why() for result in results.values() if result.vote is Vote.SPARE]
            return f"it is not flagged any more: {'; '.join(spares) or 'no rule applies'}"
        if failed := protections_against(pod, results, self._policy, gate):
            return f"it has become protected: {'; '.join(reason.message for reason in failed)}"
        if holds := self._admission.holds(pod, results):
            return f"it is held: {'; '.join(reason.message for reason in holds)}"
        self._admission.admit(pod)
        self._remember(pod, can_loop(pod, results))
        return None

    def _remember(self, pod: Pod, loops: bool) -> None:
        guards, workload = self._policy.guards, workload_of(pod)
        before = self.remembered.get(workload) or self._owners.get(workload, OwnerState())
        state = guards.loop.after_removing(pod, before, self._now) if guards.loop and loops else before
        if guards.workload and is_serving(pod):
            health = self._admission.health(workload)
            recent = state.removed if state.removed_at and self._now - state.removed_at < IN_FLIGHT else ()
            removed = tuple(dict.fromkeys((*recent, pod.uid)))
            state = structs.replace(
                state, removed_at=self._now, removed=removed, replicas=health.replicas, controllers=health.controllers
            )
        if state != before:
            self.remembered[workload] = state
