"""The reaper's one decision function. A live cycle, a dry run, `plan` and `explain` all call it.

It makes no request. If a guard needs an object that the snapshot lacks, the pod is held and the plan names the object
in `unread`. Stored state that is missing goes into `unread_state`. The caller may then read both, and plan again.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from heapq import nsmallest
from typing import Any

from podsteward.model.operation import MAX_TARGETS, Reason
from podsteward.model.pod import Pod
from podsteward.model.quantities import NotAQuantity
from podsteward.model.snapshot import ObjectRef
from podsteward.model.text import clip
from podsteward.rules.reaper.conditions.results import pod_random
from podsteward.rules.reaper.decisions import MESSAGE_BYTES, PodDecision, Verdict
from podsteward.rules.reaper.evictor import Evictor
from podsteward.rules.reaper.guards.notice import let_off, to_announce
from podsteward.rules.reaper.guards.table import CycleUsage, DisruptionLimiter, PolicyHolds
from podsteward.rules.reaper.moves import Moves
from podsteward.rules.reaper.policy import Policy
from podsteward.rules.reaper.protections import CannotPlan
from podsteward.rules.reaper.state import OwnerState, PlanInput, PolicyState, UnreadState

RETRIED_TOGETHER = timedelta(minutes=5)  # pods that were refused this close together share a turn


@dataclass
class PolicyPlan:
    policy: Policy
    usage: CycleUsage  # what this policy and the live ones before it have chosen
    decisions: dict[str, PodDecision] = field(default_factory=dict)  # by pod; most spared pods are only counted
    unchecked: dict[str, PodDecision] | None = None  # the same before destinations took pods away, if they did
    removals: list[PodDecision] = field(default_factory=list)  # in order
    notices: list[PodDecision] = field(default_factory=list)  # the held pods to announce
    channels: dict[str, str] = field(default_factory=dict)  # for those pods and the removals, by UID
    withdrawn: set[str] = field(default_factory=set)  # the UIDs of announced pods that are gone, spared or protected
    in_scope: int = 0
    skipped: str | None = None  # why the policy could not be planned
    mass_match: str | None = None  # what the guard saw, whether or not the operator has accepted it
    alerts: list[Reason] = field(default_factory=list)  # problems that need a person
    stopped_owners: dict[str, OwnerState] = field(default_factory=dict)  # that the loop guard has given up on
    unread: list[ObjectRef] = field(default_factory=list)  # in the order in which their pods would go
    unread_state: UnreadState = field(default_factory=UnreadState)

    @property
    def flagged(self) -> set[str]:
        """The UIDs of the pods that go, or that only a guard holds."""
        return {one.pod.uid for one in self.decisions.values() if one.verdict in (Verdict.REMOVE, Verdict.HELD)}

    @property
    def counts(self) -> dict[Verdict, int]:
        found = Counter(decision.verdict for decision in self.decisions.values())
        found[Verdict.SPARED] += self.in_scope - len(self.decisions)
        return {verdict: found[verdict] for verdict in reversed(Verdict)}


def plan_reaping(policies: Iterable[Policy], inputs: PlanInput) -> list[PolicyPlan]:
    """Policies choose in the order of their names, and share PDBs and workloads. A pod is removed once."""
    usage, plans = CycleUsage(), []
    for policy in sorted(policies, key=lambda policy: policy.name):
        try:
            plans.append(_plan_policy(policy, inputs, usage))
        except (CannotPlan, NotAQuantity) as why:
            plans.append(PolicyPlan(policy, usage, skipped=str(why)))
        if not policy.dry_run:  # a dry run must not take pods or budget from the live policies
            usage = plans[-1].usage
    return plans


def _plan_policy(policy: Policy, inputs: PlanInput, usage: CycleUsage) -> PolicyPlan:
    """Choose the policy's pods. Two guards depend on the whole choice, and can make it choose again."""
    if policy.name in inputs.unreadable:
        raise CannotPlan(inputs.unreadable[policy.name])
    state = inputs.state.policies.get(policy.name, PolicyState()).for_settings(policy.fingerprint, inputs.now)
    held = PolicyHolds(state.first_seen, state.recent_refusals(inputs.now))
    plan, in_scope = _choose(policy, inputs, usage, held)
    if plan.unread_state:  # the pods that wait for it are held or protected, which would mislead the steps below
        return plan
    unread = plan.unread

    guard = policy.guards.mass_match
    # Pods without a destination count too: a taint on most nodes by mistake is what the guard is for.
    matches = plan.unchecked if plan.unchecked and plan.flagged else plan.decisions
    mass_match = guard.block_reason(policy.name, matches.values(), in_scope, policy.force) if guard else None
    del matches
    if mass_match and not state.mass_match_accepted:
        held = replace(held, mass_match=mass_match)
        del plan  # it may hold a decision for every pod of the cluster
        plan, _ = _choose(policy, inputs, usage, held)
    if held.refused and not plan.removals:  # nothing else waits, so pods that were refused get another try
        for refused in _still_held_on_retry(plan, held.refused):
            del plan
            plan, _ = _choose(policy, inputs, usage, replace(held, refused=refused))
            if plan.removals:
                break
    plan.mass_match, plan.unread = mass_match, unread or plan.unread
    if held.mass_match:
        plan.alerts.append(Reason("mass-match", held.mass_match))
    _add_notices(plan, inputs)
    return plan


def _add_notices(plan: PolicyPlan, inputs: PlanInput) -> None:
    policy, standing = plan.policy, inputs.state.notices.get(plan.policy.name, {})
    if policy.guards.notice:
        due, room = to_announce(plan.decisions.values(), standing), MAX_TARGETS - len(plan.removals)
        roll = pod_random(inputs.seed)  # pods whose notices keep failing must not always be the ones that fit
        plan.notices = due if len(due) <= room else nsmallest(room, due, key=lambda one: roll(one.pod))
        plan.withdrawn = standing.keys() - (plan.flagged - let_off(plan.decisions.values()))
    if policy.notify:
        told = (one.pod for one in plan.removals + plan.notices)
        plan.channels = {pod.uid: policy.notify.channel_for(pod, inputs.snapshot) for pod in told}


def _still_held_on_retry(plan: PolicyPlan, refused: Mapping[str, datetime]) -> list[dict[str, datetime]]:
    """The refusals that hold in each further pass. The last pass has none.

    The longest refused pods are tried first, or pods that are always refused would fill the caps in every cycle.
    """
    waiting = [
        refused[one.pod.uid]
        for one in plan.decisions.values()
        if one.verdict is Verdict.HELD and [hold.code for hold in one.deciding.holds] == ["refused"]
    ]
    if not waiting or max(waiting) <= (retried_until := min(waiting) + RETRIED_TOGETHER):
        return [{}]
    return [{uid: time for uid, time in refused.items() if time > retried_until}, {}]


def _choose(policy: Policy, inputs: PlanInput, usage: CycleUsage, held: PolicyHolds) -> tuple[PolicyPlan, list[Pod]]:
    """One pass over the policy's profiles: the plan, and the pods in scope."""
    plan = PolicyPlan(policy, usage.copy())
    limiter = DisruptionLimiter(policy.name, policy.guards, policy.schedule, inputs, plan.usage, held)
    plan.unchecked = _without_destinations(policy, limiter) if policy.moves and policy.moves.only_takes_away else None
    moves = Moves(policy.moves, inputs, plan.usage, plan.unchecked) if policy.moves else None
    in_scope: list[Pod] = []
    for profile in policy.profiles:
        pods = profile.scope.select(inputs.snapshot)
        # Rules or a strategy propose candidates. The evictor checks protections, then limits, and decides.
        Evictor(profile, limiter, plan.decisions, force=policy.force, moves=moves).run(pods)
        in_scope = list({id(pod): pod for pod in in_scope + pods}.values()) if in_scope else pods
    plan.in_scope = len(in_scope)
    plan.removals = [plan.decisions[pod.key] for pod in plan.usage.victims[len(usage.victims) :]]
    plan.stopped_owners = {workload: inputs.state.owners[workload] for workload in limiter.stopped}
    plan.unread, plan.unread_state = list(limiter.unread), limiter.unread_state
    plan.alerts = limiter.alerts + [Reason("loop", message) for _, message in sorted(limiter.stopped.items())]
    return plan, in_scope


def _without_destinations(policy: Policy, limiter: DisruptionLimiter) -> dict[str, PodDecision]:
    """The decisions if no destination were checked. The check may only take pods away from this choice.

    Otherwise a strategy would go on to the next pod when one has no place, and flag a pod that it used to spare.
    """
    trial = replace(limiter, inputs=replace(limiter.inputs, trace_all=False, explained=""), usage=limiter.usage.copy())
    trial.unread, trial.unread_state = limiter.unread, limiter.unread_state
    decisions: dict[str, PodDecision] = {}
    for profile in policy.profiles:
        Evictor(profile, trial, decisions, force=policy.force).run(profile.scope.select(trial.inputs.snapshot))
    return decisions


def ordered_decisions(plans: Sequence[PolicyPlan], *, spared: bool = False) -> list[tuple[str, PodDecision]]:
    """Each decision with its policy's name: removals in their order, then held, protected and spared pods by name."""
    ordered = [(plan.policy.name, decision) for plan in plans for decision in plan.removals]
    rest = [(plan.policy.name, plan.decisions[key]) for plan in plans for key in sorted(plan.decisions)]
    for verdict in (Verdict.HELD, Verdict.PROTECTED, *([Verdict.SPARED] if spared else [])):
        ordered += [(policy, decision) for policy, decision in rest if decision.verdict is verdict]
    return ordered


def policy_report(plan: PolicyPlan) -> dict[str, Any]:
    counts = {verdict.value: number for verdict, number in plan.counts.items()}
    totals = "{remove} to remove, {held} held, {protected} protected, {spared} spared".format_map(counts)
    unreadable = sorted(f"{key}: {why}" for key, decision in plan.decisions.items() for why in decision.unreadable)
    return {
        "name": plan.policy.name,
        "summary": f"skipped: {plan.skipped}" if plan.skipped else totals,
        "schedule": plan.policy.schedule.text,
        "dryRun": plan.policy.dry_run,
        "counts": counts,
        "notices": len(plan.notices),
        "alerts": [clip(alert.message, MESSAGE_BYTES) for alert in plan.alerts[:20]],
        "warnings": [*plan.policy.warnings, *(clip(why, MESSAGE_BYTES) for why in unreadable[:20])],
    }
