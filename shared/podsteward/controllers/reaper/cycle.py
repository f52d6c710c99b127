"""One reaper cycle: find the policies that are due, plan, and enqueue at most one operation for each."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from enum import Enum, auto
from functools import partial
from typing import Any

from msgspec.structs import replace

from podsteward.controllers.dispatch import Dispatcher, header
from podsteward.controllers.reaper.logging import log_plan, log_policy
from podsteward.controllers.reaper.planner import Planner
from podsteward.model.errors import ExternalError
from podsteward.model.operation import Reason, RemovePods, Target
from podsteward.model.refusals import RefusedRemovals
from podsteward.model.text import clip_for_json
from podsteward.rules.reaper.decisions import PodDecision
from podsteward.rules.reaper.guards.workload import workload_of
from podsteward.rules.reaper.plan import PolicyPlan
from podsteward.rules.reaper.policy import ENVIRONMENT_POLICY, Policy
from podsteward.rules.reaper.state import PlanInput, PolicyState, ReaperState
from podsteward.runtime import clock
from podsteward.runtime.logging import enabled, log
from podsteward.store import keys
from podsteward.store.leases import Lease, LeaseRepository
from podsteward.store.policies import LoadedPolicies
from podsteward.store.reaper_state import ReaperStateRepository

REASON_BYTES = 1200  # for a pod's owner and all its reasons, so that a full operation fits one message
OWNER_BYTES = 380  # a namespace, a kind and a name at their longest; a tenant can write more
REASON_FRAME_BYTES = 50  # a reason's code and keys
STOP_RENEWED_EVERY = timedelta(hours=1)


class Mode(Enum):
    LIVE = auto()
    DRY_RUN = auto()  # the stack is in a dry run: schedules advance, but nothing is enqueued
    PREVIEW = auto()  # the event asks what would happen: nothing at all is written


class PolicyStatus(Enum):
    """What became of a policy in a cycle. Each value is the form that people are shown."""

    DISABLED = "disabled: {}"
    NOT_DUE = "not due: its schedule is {}"
    WAITING = "waiting: the operation {} is unfinished"
    SKIPPED = "skipped"
    NOTHING_TO_REMOVE = "nothing to remove"
    DRY_RUN = "dry run: nothing was enqueued"
    DROPPED = "dropped: another cycle was first"
    ENQUEUED = "enqueued"


@dataclass(frozen=True)
class PolicyResult:
    status: PolicyStatus
    detail: str = ""
    operation: str | None = None  # the id of the one that was enqueued

    def __str__(self) -> str:
        return str(self.status.value).format(self.detail)


@dataclass
class CycleResult:
    dry_run: bool
    pauses: Mapping[str, str]
    plans: list[PolicyPlan] = field(default_factory=list)
    policies: dict[str, PolicyResult] = field(default_factory=dict)
    refused: int = 0  # the live policies whose removals keep being refused, whether or not they ran


@dataclass(frozen=True)
class _ReaperInput:
    mode: Mode
    tick: datetime | None
    leases: Mapping[str, Lease]
    state: ReaperState
    now: datetime

    def lease(self, policy: Policy) -> Lease:
        return self.leases[keys.policy_lease(policy.name)]

    def state_of(self, policy: Policy) -> PolicyState:
        return self.state.policies.get(policy.name, PolicyState(uid=policy.uid))

    def is_dry(self, policy: Policy) -> bool:
        return self.mode is not Mode.LIVE or policy.dry_run


@dataclass(frozen=True)
class ReaperCycle:
    id: str  # also the seed of the plan's random choices
    planner: Planner
    states: ReaperStateRepository
    leases: LeaseRepository
    dispatcher: Dispatcher
    variables: dict[str, str]  # those of the environment policy, which the executor gets in the message

    def run(self, loaded: LoadedPolicies, mode: Mode, tick: datetime | None) -> CycleResult:
        """`tick` is EventBridge's time. An invocation by hand has none, and runs every policy."""
        leases = self.leases.all()  # before anything that a plan is made from
        cycle = _ReaperInput(mode, tick, leases, self.states.load(loaded.policies, clock.now()), clock.now())
        result = CycleResult(mode is not Mode.LIVE, cycle.state.pauses)
        log.debug("cycle started", dry_run=result.dry_run)
        for name, problem in loaded.broken.items():
            log.error("policy disabled: it does not load", policy=name, error=problem)
            result.policies[name] = PolicyResult(PolicyStatus.DISABLED, problem)

        due = []
        for policy in loaded.policies:
            if postponed := self._postponed(cycle, policy):
                result.policies[policy.name] = postponed
            else:
                log_policy(policy)
                due.append(policy)

        if due:
            state = self.states.with_notices(cycle.state, due)
            inputs = PlanInput(cycle.now, self.id, state, trace_all=enabled(logging.DEBUG))
            result.plans = self.planner.plan(due, inputs, all_phases=inputs.trace_all or tick is None)

        plans = {plan.policy.name: plan for plan in result.plans}
        live = (policy for policy in loaded.policies if not cycle.is_dry(policy))
        result.refused = sum(_standing(cycle.state_of(one), plans.get(one.name)).persistent for one in live)

        errors: list[ExternalError] = []
        telling: list[RemovePods] = []
        for plan in result.plans:
            with _collecting(errors, plan.policy.name):
                result.policies[plan.policy.name] = self._carry_out(cycle, plan, telling)
        for operation in telling:
            with _collecting(errors, operation.source):
                self.dispatcher.enqueue(operation)
        log.debug("cycle ended", policies={name: str(one) for name, one in result.policies.items()})
        if errors:  # raised last, so that one policy's failure does not stop the others
            raise errors[0]
        return result

    def explain(self, namespace: str, name: str, policies: Sequence[Policy]) -> dict[str, Any] | None:
        """What a cycle would decide for this pod now, or None if there is no such pod."""
        state = self.states.with_notices(self.states.load(policies, clock.now()), policies)
        inputs = PlanInput(clock.now(), self.id, state)
        return self.planner.explain(namespace, name, policies, inputs)

    def _postponed(self, cycle: _ReaperInput, policy: Policy) -> PolicyResult | None:
        """Why the policy does not run in this cycle, if it does not."""
        state = cycle.state_of(policy).for_settings(policy.fingerprint, cycle.now)
        if state != cycle.state_of(policy) and cycle.mode is not Mode.PREVIEW:
            update = partial(PolicyState.for_settings, fingerprint=policy.fingerprint, now=cycle.now)
            self.states.change_policy(policy.name, policy.uid, update, take_over=True)
        if cycle.tick and not policy.schedule.is_due(cycle.tick, state.last_run, state.first_seen or cycle.now):
            return PolicyResult(PolicyStatus.NOT_DUE, policy.schedule.text)
        if cycle.lease(policy).busy(cycle.now) and not cycle.is_dry(policy):
            return PolicyResult(PolicyStatus.WAITING, cycle.lease(policy).operation)
        return None

    def _carry_out(self, cycle: _ReaperInput, plan: PolicyPlan, telling: list[RemovePods]) -> PolicyResult:
        """An operation that concerns a channel goes into `telling`, to be enqueued once all of them hold their leases.

        The notifier then sees from the leases when the last has ended.
        """
        policy = plan.policy
        log_plan(plan, dry_run=cycle.is_dry(policy))
        if plan.skipped:
            return PolicyResult(PolicyStatus.SKIPPED)
        if cycle.mode is not Mode.PREVIEW:
            self._save_state(cycle, plan)
        if not (plan.removals or plan.notices):
            return PolicyResult(PolicyStatus.NOTHING_TO_REMOVE)
        if cycle.is_dry(policy):
            return PolicyResult(PolicyStatus.DRY_RUN)
        operation = RemovePods(
            **header(self.id, cycle.lease(policy), policy.name, clock.now()),
            targets=tuple(target_of(one, plan.channels.get(one.pod.uid, "")) for one in plan.removals),
            notices=tuple(target_of(one, plan.channels.get(one.pod.uid, "")) for one in plan.notices),
            revision=policy.revision,
            environment=self.variables if policy.name == ENVIRONMENT_POLICY else None,
        )
        if not self.dispatcher.acquire(cycle.lease(policy), operation):
            return PolicyResult(PolicyStatus.DROPPED)
        if operation.channels:
            telling.append(operation)
        else:
            self.dispatcher.enqueue(operation)
        return PolicyResult(PolicyStatus.ENQUEUED, operation=operation.id)

    def _save_state(self, cycle: _ReaperInput, plan: PolicyPlan) -> None:
        """This comes before the operation is sent, so that a duplicate tick does not run the policy twice."""
        policy, now = plan.policy, cycle.now
        self.states.notices.withdraw(policy, plan.withdrawn)
        # An interval that ends outside the time windows stays due until one opens, or it might miss them every day.
        windows = policy.guards.windows
        stays_due = windows and not policy.schedule.cron and not windows.is_open(now)
        tick = None if stays_due else cycle.tick

        def after_run(state: PolicyState) -> PolicyState:
            accepted = state.mass_match_accepted and plan.mass_match is not None
            # A slow cycle may end after the next one. Moving the time back would make that one's tick due again.
            latest = max(filter(None, (tick, state.last_run)), default=None)
            return replace(state, last_run=latest, mass_match_accepted=accepted, refusals=_standing(state, plan))

        if after_run(cycle.state_of(policy)) != cycle.state_of(policy):
            self.states.change_policy(policy.name, policy.uid, after_run)
        for owner, state in () if cycle.is_dry(policy) else sorted(plan.stopped_owners.items()):
            if state.stopped_at is None or now - state.stopped_at > STOP_RENEWED_EVERY:
                self.states.change_owner(owner, partial(replace, stopped_at=now), now)


@contextmanager
def _collecting(errors: list[ExternalError], policy: str) -> Iterator[None]:
    try:
        yield
    except ExternalError as error:
        log.error("policy failed", policy=policy, error=str(error))
        errors.append(error)


def _standing(state: PolicyState, plan: PolicyPlan | None) -> RefusedRemovals:
    """The policy's refusals, without those that its plan shows to be over."""
    if plan is None or plan.skipped or not state.refusals.operations:
        return state.refusals
    return state.refusals.after_plan(plan.flagged, removes=bool(plan.removals))


def target_of(decision: PodDecision, channel: str = "") -> Target:
    """Its reasons say why the pod is flagged, and not what holds it for now."""
    holds = {hold for one in decision.by_profile for hold in one.holds}
    pod, reasons = decision.pod, [reason for reason in decision.reasons if reason not in holds][:12]
    owner = clip_for_json(workload_of(pod), OWNER_BYTES)
    share = min((REASON_BYTES - len(owner.encode())) // len(reasons) - REASON_FRAME_BYTES, 400)
    clipped = tuple(Reason(reason.code, clip_for_json(reason.message, share)) for reason in reasons)
    return Target(pod.namespace, pod.name, pod.uid, clipped, decision.deciding.profile, channel, owner)
