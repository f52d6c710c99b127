"""Whether an evictable pod may go in this cycle: PDBs and guards, against what has been chosen so far."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from podsteward.model.durations import show_time
from podsteward.model.operation import MAX_TARGETS, Reason
from podsteward.model.pod import Pod
from podsteward.model.snapshot import Snapshot
from podsteward.rules.reaper.conditions.registry import CHAOS
from podsteward.rules.reaper.conditions.results import RuleResults, Vote
from podsteward.rules.reaper.guards.pdb import charged_for, pdb_block_reason
from podsteward.rules.reaper.guards.table import Cap, CapCounter
from podsteward.rules.reaper.guards.workload import Health, health_of, is_serving, workload_of
from podsteward.rules.reaper.policy import Policy
from podsteward.rules.reaper.state import OwnerState

OPERATION_SIZE = Cap("cycle", MAX_TARGETS, "the size limit of an operation; the rest waits for the next cycle")
_NO_STATE = OwnerState()


@dataclass
class CycleUsage:
    """What all policies together have chosen in this cycle."""

    chosen_by: dict[str, str] = field(default_factory=dict)  # pod, and its policy
    budgets_spent: Counter[str] = field(default_factory=Counter)
    ready_chosen: Counter[str] = field(default_factory=Counter)  # by workload

    def copy(self) -> "CycleUsage":
        return CycleUsage(dict(self.chosen_by), self.budgets_spent.copy(), self.ready_chosen.copy())


@dataclass(frozen=True)
class PolicyHolds:
    """Holds that are settled before any one pod is looked at."""

    on_all: Sequence[Reason] = ()
    on_live: Sequence[Reason] = ()
    refused: Mapping[str, datetime] = field(default_factory=dict)


def can_loop(pod: Pod, results: RuleResults) -> bool:
    """Chance is no sign that removal fails to help, and finished pods are only litter."""
    by_chance = CHAOS.code in results and results[CHAOS.code].vote is Vote.REAP
    return pod.controller is not None and not (by_chance or pod.finished or pod.terminating)


class DisruptionLimiter:
    def __init__(
        self,
        policy: Policy,
        snapshot: Snapshot,
        owners: Mapping[str, OwnerState],
        now: datetime,
        usage: CycleUsage,
        held: PolicyHolds,
    ) -> None:
        self.usage = usage
        self.stopped: dict[str, str] = {}  # the workloads that the loop guard has given up on, and its message
        self._policy = policy
        self._snapshot = snapshot
        self._owners = owners
        self._now = now
        self._brakes = held
        self._tally = CapCounter((*policy.guards.caps, OPERATION_SIZE))
        self._health: dict[tuple[str, bool], Health] = {}

    def holds(self, pod: Pod, results: RuleResults) -> list[Reason]:
        """Everything that keeps this pod for a later cycle."""
        if other := self.usage.chosen_by.get(pod.key):
            return [Reason("other-policy", f"the policy {other} removes it in this cycle")]
        block_reasons = (*self._block_reasons(pod, results), *self._tally.reached(pod))
        braked = [*self._brakes.on_all, *(() if pod.finished else self._brakes.on_live)]
        holds = braked + [Reason(code, message) for code, message in block_reasons if message]
        if (guard := self._policy.guards.workload) and is_serving(pod):
            workload = workload_of(pod)
            health = self.health(workload, ask=not holds)  # so that the caps bound the number of requests
            if message := guard.block_reason(pod, health, self.usage.ready_chosen[workload]):
                holds.append(Reason("workload", message))
        return holds

    def admit(self, pod: Pod) -> None:
        self._tally.add(pod)
        self.usage.chosen_by[pod.key] = self._policy.name
        # A delete is not refused by a PDB, yet it leaves less for another policy's evictions.
        self.usage.budgets_spent.update(budget.key for budget in charged_for(pod, self._snapshot))
        if is_serving(pod):
            self.usage.ready_chosen[workload_of(pod)] += 1

    def health(self, workload: str, *, ask: bool = True) -> Health:
        if (workload, ask) not in self._health:
            state = self._owners.get(workload, _NO_STATE)
            self._health[workload, ask] = health_of(workload, self._snapshot, state, self._now, ask=ask)
        return self._health[workload, ask]

    def _block_reasons(self, pod: Pod, results: RuleResults) -> Iterator[tuple[str, str | None]]:
        guards, workload = self._policy.guards, workload_of(pod)
        if pod.terminating and pod.metadata.finalizers:
            names = ", ".join(pod.metadata.finalizers)
            yield "finalizer", f"the finalizer {names} holds it, and no delete helps; its controller must release it"
        if refused_at := self._brakes.refused.get(pod.uid):
            yield "refused", f"Kubernetes refused its removal at {show_time(refused_at)}, so other pods go first"
        if self._policy.evict:
            yield "pdb", pdb_block_reason(pod, self._snapshot, self.usage.budgets_spent)
        if guards.loop and (state := self._owners.get(workload)) and can_loop(pod, results):
            message = guards.loop.block_reason(pod, state, self._now)
            if message and guards.loop.is_stopped(pod, state, self._now):
                self.stopped[workload] = message
            yield "loop", message
