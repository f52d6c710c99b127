"""Read, then decide: the part that a cycle, a dry run, `plan` and `explain` share."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from podsteward.clients.kube.client import Kubernetes
from podsteward.model.kinds import PODS
from podsteward.rules.reaper.explain import explain_pod
from podsteward.rules.reaper.plan import PolicyPlan, plan_reaping
from podsteward.rules.reaper.policy import Policy
from podsteward.rules.reaper.state import PlanInput
from podsteward.runtime.snapshots import read_cluster, with_lookups

FIRST_BATCH = 32  # a little over the default cap of 25 live pods


@dataclass(frozen=True)
class Planner:
    kubernetes: Kubernetes
    granted: tuple[str, ...] = ()  # the only namespaces that may be read; empty means all

    def plan(self, policies: Sequence[Policy], inputs: PlanInput, *, all_phases: bool = True) -> list[PolicyPlan]:
        """Without `all_phases`, pods in a phase that no policy can flag are not read, and so not counted."""
        return self._plan(policies, inputs, all_phases=all_phases)[0]

    def explain(
        self, namespace: str, name: str, policies: Sequence[Policy], inputs: PlanInput
    ) -> dict[str, Any] | None:
        """None if there is no such pod."""
        found = self.kubernetes.list(PODS, namespace, fields=f"metadata.name={name}")
        return explain_pod(found[0], *self._plan(policies, replace(inputs, explained=found[0].key))) if found else None

    def _plan(
        self, policies: Sequence[Policy], inputs: PlanInput, *, all_phases: bool = True
    ) -> tuple[list[PolicyPlan], PlanInput]:
        """List, plan, read by name what the plan still needs, and plan again until it needs nothing.

        Of 3,000 flagged workloads, a cap may let 25 go. So a round reads only the first that each policy asks for, and
        the next plan asks for more only if its caps still have room. The rounds grow, so there are few.
        """
        inputs, batch = (
            read_cluster(self.kubernetes, policies, inputs, self.granted, all_phases=all_phases),
            FIRST_BATCH,
        )
        while True:
            plans = plan_reaping(policies, inputs)
            if not (unread := [ref for plan in plans for ref in plan.unread[:batch]]):
                return plans, inputs
            del plans  # they may hold a decision for every pod of the cluster
            inputs, batch = with_lookups(self.kubernetes, inputs, unread), 4 * batch
