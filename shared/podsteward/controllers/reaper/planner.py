"""Read, then decide: the part that a cycle, a dry run, `plan` and `explain` share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from podsteward.clients.kube.client import Kubernetes
from podsteward.clients.kube.transport import ResourceExpired
from podsteward.model.kinds import PODS
from podsteward.rules.reaper.explain import explain_pod
from podsteward.rules.reaper.plan import PolicyPlan, plan_reaping
from podsteward.rules.reaper.policy import Policy
from podsteward.rules.reaper.state import PlanInput
from podsteward.runtime.snapshots import read_view

T = TypeVar("T")


@dataclass(frozen=True)
class Planner:
    kubernetes: Kubernetes
    granted: tuple[str, ...] = ()  # the only namespaces that may be read; empty means all

    def plan(self, policies: Sequence[Policy], inputs: PlanInput, *, all_phases: bool = True) -> list[PolicyPlan]:
        """Without `all_phases`, pods in a phase that no policy can flag are not read, and so not counted."""
        return self._decide(policies, inputs, all_phases, partial(plan_reaping, policies))

    def explain(
        self, namespace: str, name: str, policies: Sequence[Policy], inputs: PlanInput
    ) -> dict[str, Any] | None:
        """None if there is no such pod."""
        found = self.kubernetes.list(PODS, namespace, fields=f"metadata.name={name}")
        if not found:
            return None
        inputs = replace(inputs, explained=found[0].key)
        return self._decide(
            policies, inputs, True, lambda read: explain_pod(found[0], plan_reaping(policies, read), read)
        )

    def _decide(
        self, policies: Sequence[Policy], inputs: PlanInput, all_phases: bool, decide: Callable[[PlanInput], T]
    ) -> T:
        def attempt() -> T:
            view = read_view(self.kubernetes, policies, self.granted, all_phases=all_phases)
            return decide(replace(inputs, snapshot=view.snapshot, unreadable=view.unreadable))

        try:
            return attempt()
        except ResourceExpired:  # pages of two versions must never be mixed, so start again
            return attempt()
