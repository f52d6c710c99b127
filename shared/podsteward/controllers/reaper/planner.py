"""Read, then decide: the part that a cycle, a dry run, `plan` and `explain` share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, TypeVar

from podsteward.clients.kube.client import Kubernetes
from podsteward.clients.kube.transport import ResourceExpired
from podsteward.model.kinds import PODS
from podsteward.model.pod import Pod
from podsteward.rules.reaper.decisions import PolicyPlan
from podsteward.rules.reaper.explain import explain_pod
from podsteward.rules.reaper.hearing import PlanInput, no_pod
from podsteward.rules.reaper.plan import plan_reaping
from podsteward.rules.reaper.policy import Policy
from podsteward.rules.reaper.state import ReaperState
from podsteward.runtime.snapshots import read_view

T = TypeVar("T")


@dataclass(frozen=True)
class Planner:
    kubernetes: Kubernetes
    now: datetime
    seed: str
    memory: ReaperState = field(default_factory=ReaperState)
    granted: tuple[str, ...] = ()

    def plan(
        self, policies: Sequence[Policy], traced: Callable[[Pod], bool] = no_pod, *, all_phases: bool = True
    ) -> list[PolicyPlan]:
        """Without `all_phases`, pods in a phase that no policy can flag are not read, and so not counted."""
        return self._decide(policies, traced, all_phases, lambda situation: plan_reaping(policies, situation))

    def explain(self, namespace: str, name: str, policies: Sequence[Policy]) -> dict[str, Any] | None:
        """None if there is no such pod."""
        found = self.kubernetes.list(PODS, namespace, fields=f"metadata.name={name}")
        if not found:
            return None
        return self._decide(policies, no_pod, True, lambda situation: explain_pod(found[0], policies, situation))

    def _decide(
        self,
        policies: Sequence[Policy],
        traced: Callable[[Pod], bool],
        all_phases: bool,
        decide: Callable[[PlanInput], T],
    ) -> T:
        def attempt() -> T:
            view = read_view(self.kubernetes, policies, self.granted, all_phases=all_phases)
            return decide(
                PlanInput(view.snapshot, self.now, self.seed, self.memory, traced, unreadable=view.unreadable)
            )

        try:
            return attempt()
        except ResourceExpired:  # pages of two versions must never be mixed, so start again
            return attempt()
