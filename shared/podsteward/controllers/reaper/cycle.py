"""One reaper cycle: find the policies that are due, decide, and enqueue at most one operation for each."""

import logging
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import partial

from msgspec.structs import replace

from podsteward.controllers.dispatch import dispatch, header
from podsteward.controllers.reaper.logging import log_plan, log_policy
from podsteward.controllers.reaper.planner import Planner
from podsteward.controllers.reaper.policies import Loaded
from podsteward.controllers.reaper.state import change_owner_memory, change_policy_memory, load_state
from podsteward.documents.pod_reaper.policy import policy_variables
from podsteward.model.errors import ExternalError
from podsteward.model.operation import Reason, RemovePods, Target
from podsteward.model.text import clip
from podsteward.rules.reaper.decisions import PodDecision, PolicyPlan
from podsteward.rules.reaper.hearing import every_pod, no_pod
from podsteward.rules.reaper.policy import ENVIRONMENT_POLICY, Policy
from podsteward.rules.reaper.state import PolicyState, ReaperState
from podsteward.runtime import clock
from podsteward.runtime.bootstrap import Invocation
from podsteward.runtime.logging import enabled, log
from podsteward.store.leases import Lease

REASON_BYTES = 1200  # for all of a pod's reasons together, so that a full operation fits one message
STOP_RENEWED_EVERY = timedelta(hours=1)


@dataclass
class CycleResult:
    dry_run: bool
    paused: str | None
    plans: list[PolicyPlan] = field(default_factory=list)
    statuses: dict[str, str] = field(default_factory=dict)  # what became of each policy, in words
    operations: dict[str, str] = field(default_factory=dict)  # by policy


def decider_for(invocation: Invocation, policies: list[Policy]) -> Planner:
    memory = load_state(invocation.stack, owners=any(policy.guards.remember_owners for policy in policies))
    return Planner(invocation.kubernetes, clock.now(), invocation.id, memory, invocation.stack.settings.namespaces)


def run_cycle(invocation: Invocation, loaded: Loaded, tick: datetime | None, *, rehearsal: bool) -> CycleResult:
    """`tick` is EventBridge's time; by hand there is none, and every policy runs. A rehearsal changes nothing."""
    return _Cycle(invocation, loaded, tick, rehearsal).run()


class _Cycle:
    def __init__(self, invocation: Invocation, loaded: Loaded, tick: datetime | None, rehearsal: bool) -> None:
        self._invocation = invocation
        self._stack = invocation.stack
        self._loaded = loaded
        self._tick = tick
        self._rehearsal = rehearsal
        self._leases = self._stack.leases.all()  # before anything that a plan is made from
        self._decider = decider_for(invocation, loaded.policies)
        self._memory: ReaperState = self._decider.memory
        self._now = self._decider.now
        self._result = CycleResult(rehearsal or self._stack.settings.dry_run, self._memory.paused)

    def run(self) -> CycleResult:
        result = self._result
        log.debug("cycle started", dry_run=result.dry_run)
        for name, problem in self._loaded.broken.items():
            log.error("policy disabled: it does not load", policy=name, error=problem)
            result.statuses[name] = f"disabled: {problem}"
        policies = [policy for policy in self._loaded.policies if self._takes_part(policy)]
        for policy in policies:
            log_policy(policy)
        if policies:
            telling = enabled(logging.DEBUG)
            traced = every_pod if telling else no_pod
            result.plans = self._decider.plan(policies, traced, all_phases=telling or self._tick is None)
        faults = [fault for plan in result.plans if (fault := self._carry_out(plan))]
        log.debug("cycle ended", policies=result.statuses)
        if faults:  # raised last, so that one policy's bad luck does not cost the others their turn
            raise faults[0]
        return result

    def _recalled(self, policy: Policy) -> PolicyState:
        return self._memory.policies.get(policy.name, PolicyState())

    def _lease(self, policy: Policy) -> Lease:
        return self._leases.get(policy.lease, Lease(policy.lease))

    def _is_dry(self, policy: Policy) -> bool:
        return self._result.dry_run or policy.dry_run

    def _takes_part(self, policy: Policy) -> bool:
        memory = self._recalled(policy).for_settings(policy.fingerprint, self._now)
        if memory != self._recalled(policy) and not self._rehearsal:
            change_policy_memory(self._stack, policy.name, lambda old: old.for_settings(policy.fingerprint, self._now))
        if self._tick and not policy.schedule.is_due(self._tick, memory.last_run, memory.first_seen or self._now):
            self._result.statuses[policy.name] = f"not due: its schedule is {policy.schedule.text}"
        elif self._lease(policy).busy(self._now) and not self._is_dry(policy):
            self._result.statuses[policy.name] = f"waiting: the operation {self._lease(policy).operation} is unfinished"
        return policy.name not in self._result.statuses

    def _carry_out(self, plan: PolicyPlan) -> ExternalError | None:
        name = plan.policy.name
        log_plan(plan, dry_run=self._is_dry(plan.policy))
        try:
            if not self._rehearsal and not plan.skipped:
                self._remember(plan)
            self._result.statuses[name] = self._enqueue(plan)
        except ExternalError as fault:
            log.error("policy failed", policy=name, error=str(fault))
            return fault
        return None

    def _remember(self, plan: PolicyPlan) -> None:
        """Before the operation is sent, so that a tick that is delivered twice spends its caps once."""

        # An interval that ends outside the time windows waits for one, or it might miss them every day.
        windows = plan.policy.guards.windows
        waits = windows and not plan.policy.schedule.cron and not windows.is_open(self._now)
        tick = None if waits else self._tick

        def after_run(memory: PolicyState) -> PolicyState:
            accepted = memory.mass_match_accepted and plan.mass_match is not None
            # A slow cycle may end after the next one. Going back would make that one's tick due again.
            latest = max(filter(None, (tick, memory.last_run)), default=None)
            return replace(memory, last_run=latest, mass_match_accepted=accepted)

        if after_run(self._recalled(plan.policy)) != self._recalled(plan.policy):
            change_policy_memory(self._stack, plan.policy.name, after_run)
        for owner in () if self._is_dry(plan.policy) else sorted(plan.stopped_owners):
            stopped_at = self._memory.owners[owner].stopped_at
            if stopped_at is None or self._now - stopped_at > STOP_RENEWED_EVERY:
                change_owner_memory(self._stack, owner, partial(replace, stopped_at=self._now), self._now)

    def _enqueue(self, plan: PolicyPlan) -> str:
        policy = plan.policy
        if plan.skipped or not plan.removals:
            return "skipped" if plan.skipped else "nothing to remove"
        if self._is_dry(policy):
            return "dry run: nothing was enqueued"
        operation = RemovePods(
            **header(self._invocation.id, self._lease(policy), policy.name),
            targets=tuple(map(_target, plan.removals)),
            revision=self._loaded.revisions.get(policy.name, 0),
            environment=policy_variables(self._invocation.environment) if policy.name == ENVIRONMENT_POLICY else None,
        )
        if not dispatch(self._stack, self._lease(policy), operation):
            return "dropped: another cycle was first"
        self._result.operations[policy.name] = operation.id
        return "enqueued"


def _target(decision: PodDecision) -> Target:
    pod, reasons = decision.pod, decision.reasons[:12]
    share = min(REASON_BYTES // len(reasons), 400)
    clipped = tuple(Reason(reason.code, clip(reason.message, share)) for reason in reasons)
    return Target(pod.namespace, pod.name, pod.uid, clipped, decision.deciding.search)
