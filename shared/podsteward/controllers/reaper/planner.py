"""Read, then decide: the part that a cycle, a dry run, `plan` and `explain` share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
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
from podsteward.runtime.snapshots import View, read_view

T = TypeVar("T")


@dataclass(frozen=True)
class Planner:
    kubernetes: Kubernetes
    granted: tuple[str, ...] = ()  # the only namespaces that may be read; empty means all

    def plan(
        self,
        policies: Sequence[Policy],
        state: ReaperState,
        now: datetime,
        seed: str,
        traced: Callable[[Pod], bool] = no_pod,
        *,
        all_phases: bool = True,
    ) -> list[PolicyPlan]:
        """Without `all_phases`, pods in a phase that no policy can flag are not read, and so not counted."""
        return self._decide(
            policies,
            all_phases,
            lambda view: plan_reaping(
                policies, PlanInput(view.snapshot, now, seed, state, traced, unreadable=view.unreadable)
            ),
        )

    def explain(
        self, namespace: str, name: str, policies: Sequence[Policy], state: ReaperState, now: datetime, seed: str
    ) -> dict[str, Any] | None:
        """None if there is no such pod."""
        found = self.kubernetes.list(PODS, namespace, fields=f"metadata.name={name}")
        if not found:
            return None
        return self._decide(
            policies,
            True,
            lambda view: explain_pod(
                found[0], policies, PlanInput(view.snapshot, now, seed, state, unreadable=view.unreadable)
            ),
        )

    def _decide(self, policies: Sequence[Policy], all_phases: bool, decide: Callable[[View], T]) -> T:
        try:
            return decide(read_view(self.kubernetes, policies, self.granted, all_phases=all_phases))
        except ResourceExpired:  # pages of two versions must never be mixed, so start again
            return decide(read_view(self.kubernetes, policies, self.granted, all_phases=all_phases))
