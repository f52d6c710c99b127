"""The reaper's one decision function. A live cycle, a dry run, `plan` and `explain` all call it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from podsteward.model.durations import show_duration, show_time
from podsteward.model.operation import Reason
from podsteward.model.pod import Pod
from podsteward.model.quantities import NotAQuantity
from podsteward.rules.reaper.admission import CycleUsage, DisruptionLimiter, PolicyHolds
from podsteward.rules.reaper.decisions import PolicyPlan, Verdict
from podsteward.rules.reaper.hearing import Hearing, PlanInput
from podsteward.rules.reaper.policy import Policy
from podsteward.rules.reaper.protections import CannotPlan
from podsteward.rules.reaper.state import PolicyState


def plan_reaping(policies: Iterable[Policy], inputs: PlanInput) -> list[PolicyPlan]:
    """Policies choose in the order of their names, and share PDBs and workloads. A pod is removed once."""
    usage, plans = CycleUsage(), []
    for policy in sorted(policies, key=lambda policy: policy.name):
        try:
            attempt = _plan_policy(policy, inputs, usage)
        except (CannotPlan, NotAQuantity) as why:
            plans.append(PolicyPlan(policy, skipped=str(why)))
            continue
        plans.append(attempt.plan)
        if not policy.dry_run:  # a policy on trial must not take pods or budget from the live ones
            usage = attempt.usage
    return plans


@dataclass(frozen=True)
class _Attempt:
    plan: PolicyPlan
    usage: CycleUsage
    in_scope: Sequence[Pod]


def _plan_policy(policy: Policy, inputs: PlanInput, usage: CycleUsage) -> _Attempt:
    """Two guards depend on the whole result. When one of them speaks, the policy is tried again with its brake set."""
    if policy.name in inputs.unreadable:
        raise CannotPlan(inputs.unreadable[policy.name])
    now = inputs.now
    state = inputs.state.policies.get(policy.name, PolicyState()).for_settings(policy.fingerprint, now)
    on_all = list(policy_holds(policy, inputs.state.paused, now, state.first_seen))
    held = PolicyHolds(on_all, refused=state.recent_refusals(now))
    attempt = _attempt(policy, inputs, usage, held)

    mass_match = _mass_match(attempt)
    if mass_match and not state.mass_match_accepted:
        held = replace(held, on_live=[Reason("mass-match", mass_match)])
        del attempt  # it may hold a ruling for every pod of the cluster
        attempt = _attempt(policy, inputs, usage, held)
    if held.refused and not attempt.plan.removals:
        del attempt
        attempt = _attempt(policy, inputs, usage, replace(held, refused={}))
    attempt.plan.mass_match = mass_match
    attempt.plan.alerts += held.on_live
    return attempt


def policy_holds(policy: Policy, paused: str | None, now: datetime, started: datetime | None) -> Iterator[Reason]:
    """What stops the whole policy from removing anything now."""
    if paused:
        yield Reason("paused", paused)
    if policy.guards.windows and (closed := policy.guards.windows.block_reason(now)):
        cron = f", and the schedule {policy.schedule.text} must fall in one" if policy.schedule.cron else ""
        yield Reason("time-window", closed + cron)
    if policy.run_duration and started and now > started + policy.run_duration:
        span = f"{show_duration(policy.run_duration)} ended at {show_time(started + policy.run_duration)}"
        yield Reason("run-duration", f"RUN_DURATION of {span}; a change to any reaper setting starts it again")


def _attempt(policy: Policy, inputs: PlanInput, usage: CycleUsage, held: PolicyHolds) -> _Attempt:
    plan = PolicyPlan(policy)
    admission = DisruptionLimiter(policy, inputs.snapshot, inputs.state.owners, inputs.now, usage.copy(), held)
    in_scope: list[Pod] = []
    for profile in policy.profiles:
        hearing = Hearing(profile, plan, admission, inputs)
        profile.source.find(hearing)
        pods = list(hearing.pods())
        in_scope = list({id(pod): pod for pod in in_scope + pods}.values()) if in_scope else pods
    plan.in_scope = len(in_scope)
    plan.stopped_owners = set(admission.stopped)
    plan.alerts += [Reason("loop", message) for _, message in sorted(admission.stopped.items())]
    return _Attempt(plan, admission.usage, in_scope)


def _mass_match(attempt: _Attempt) -> str | None:
    policy = attempt.plan.policy

    def is_running(pod: Pod) -> bool:
        return pod.status.phase == "Running" and (policy.force or not pod.terminating)

    guard, running = policy.guards.mass_match, [r for r in attempt.plan.decisions.values() if is_running(r.pod)]
    # Protected pods are in neither count: they are never removed, and would keep a match going for ever.
    protected = sum(decision.verdict is Verdict.PROTECTED for decision in running)
    flagged = sum(decision.is_wanted and decision.verdict is not Verdict.PROTECTED for decision in running)
    if guard is None or flagged < guard.min_pods:
        return None
    return guard.block_reason(policy.name, flagged, sum(map(is_running, attempt.in_scope)) - protected)
