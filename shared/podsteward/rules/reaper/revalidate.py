"""The executor's second look at pods that a plan chose: are they still flagged, evictable and within the guards?"""

from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime

from msgspec import structs

from podsteward.model.pod import Pod
from podsteward.model.snapshot import Snapshot
from podsteward.rules.reaper.admission import CycleUsage, DisruptionLimiter, PolicyHolds, can_loop
from podsteward.rules.reaper.conditions.results import Vote, is_flagged
from podsteward.rules.reaper.guards.workload import IN_FLIGHT, is_serving, workload_of
from podsteward.rules.reaper.hearing import protections_against
from podsteward.rules.reaper.needs import Reach
from podsteward.rules.reaper.plan import policy_holds
from podsteward.rules.reaper.policy import Policy, Profile
from podsteward.rules.reaper.protections import CannotPlan, Gate
from podsteward.rules.reaper.state import OwnerState


def for_recheck(policy: Policy) -> Policy:
    """Without what the plan has settled (caps, mass match, checks over the whole cluster) or the server will (PDBs)."""

    def local(search: Profile) -> Profile:
        wide = {check.code for check in search.protections.checks if check.needs.reach is Reach.CLUSTER}
        enabled = {code: fix for code, fix in search.protections.enabled.items() if code not in wide}
        return replace(search, protections=replace(search.protections, enabled=enabled))

    guards = replace(policy.guards, caps=(), mass_match=None)
    return replace(policy, profiles=tuple(map(local, policy.profiles)), guards=guards, evict=False)


class Recheck:
    """Asked pod by pod. `remembered` gathers what the guards must know before those that pass are removed."""

    def __init__(self, policy: Policy, snapshot: Snapshot, owners: Mapping[str, OwnerState], now: datetime) -> None:
        """`policy` comes from `for_recheck`."""
        self.remembered: dict[str, OwnerState] = {}
        self._policy = policy
        self._snapshot = snapshot
        self._owners = owners
        self._now = now
        brakes = PolicyHolds(list(policy_holds(policy, None, now, None)))
        self._admission = DisruptionLimiter(policy, snapshot, owners, now, CycleUsage(), brakes)

    def block_reason(self, pod: Pod, search_name: str) -> str | None:
        search = next((search for search in self._policy.profiles if search.name == search_name), None)
        if search is None:
            return "the policy has changed since the plan"
        if misses := search.scope.misses(pod, self._snapshot):
            return f"it has left the policy's scope: {'; '.join(misses)}"
        try:
            answers = search.source.recheck(pod, self._snapshot, self._now)
            gate = Gate(search.protections, self._snapshot, self._now)
        except CannotPlan as why:
            return str(why)
        if not is_flagged(answers.values()):
            spares = [answer.why() for answer in answers.values() if answer.vote is Vote.SPARE]
            return f"it is not flagged any more: {'; '.join(spares) or 'no rule applies'}"
        if failed := protections_against(pod, answers, self._policy, gate):
            return f"it has become protected: {'; '.join(reason.message for reason in failed)}"
        if holds := self._admission.holds(pod, answers):
            return f"it is held: {'; '.join(reason.message for reason in holds)}"
        self._admission.admit(pod)
        self._remember(pod, can_loop(pod, answers))
        return None

    def _remember(self, pod: Pod, loops: bool) -> None:
        guards, workload = self._policy.guards, workload_of(pod)
        before = self.remembered.get(workload) or self._owners.get(workload, OwnerState())
        memory = guards.loop.after_removing(pod, before, self._now) if guards.loop and loops else before
        if guards.workload and is_serving(pod):
            health = self._admission.health(workload)
            recent = memory.removed if memory.removed_at and self._now - memory.removed_at < IN_FLIGHT else ()
            removed = tuple(dict.fromkeys((*recent, pod.uid)))
            memory = structs.replace(
                memory, removed_at=self._now, removed=removed, replicas=health.replicas, controllers=health.controllers
            )
        if memory != before:
            self.remembered[workload] = memory
