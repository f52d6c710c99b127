"""Read, then decide: the part that a cycle, a dry run, `plan` and `explain` share."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any

from podsteward.clients.kube.client import Kubernetes
from podsteward.clients.kube.transport import ResourceExpired
from podsteward.clients.prometheus import Prometheus
from podsteward.model.errors import ExternalError
from podsteward.model.kinds import OWNER, PODS, Kind
from podsteward.model.snapshot import ObjectRef, Snapshot, group_by
from podsteward.rules.reaper.explain import explain_pod
from podsteward.rules.reaper.plan import PolicyPlan, plan_reaping
from podsteward.rules.reaper.policy import Policy, projection_for
from podsteward.rules.reaper.state import PlanInput
from podsteward.runtime.snapshots import list_in, pod_query, with_lookups
from podsteward.store.reaper_state import ReaperStateRepository

FIRST_BATCH = 32  # a little over the default cap of 25 live pods
OWNER_SECONDS = 30  # for all the owners that expressions need; the pods of those that are late are spared


@dataclass(frozen=True)
class Planner:
    kubernetes: Kubernetes
    granted: tuple[str, ...] = ()  # the only namespaces that may be read; empty means all
    states: ReaperStateRepository | None = None  # a plan without a stack has none
    prometheus: Prometheus | None = None

    def plan(self, policies: Sequence[Policy], inputs: PlanInput, *, all_phases: bool = True) -> list[PolicyPlan]:
        """Without `all_phases`, pods in a phase that no policy can flag are not read, and so not counted."""
        return self._plan(policies, inputs, all_phases=all_phases)[0]

    def explain(
        self, namespace: str, name: str, policies: Sequence[Policy], inputs: PlanInput
    ) -> dict[str, Any] | None:
        """None if there is no such pod."""
        found = self.kubernetes.list(PODS, namespace, fields=f"metadata.name={name}")
        if not found:
            return None
        plans, inputs = self._plan(policies, replace(inputs, explained=found[0].key))
        # The plan's own copy has the fields that expressions read, and is the one that was judged.
        judged = next((plan.decisions[found[0].key].pod for plan in plans if found[0].key in plan.decisions), found[0])
        return explain_pod(judged, plans, inputs)

    def _plan(
        self, policies: Sequence[Policy], inputs: PlanInput, *, all_phases: bool = True
    ) -> tuple[list[PolicyPlan], PlanInput]:
        """List, plan, read by name what the plan still needs, and plan again until it needs nothing.

        Of 3,000 flagged workloads, a cap may let 25 go. So a round reads only the first that each policy asks for, and
        the next plan asks for more only if its caps still have room. The rounds grow, so there are few.
        """
        inputs, batch = self.read(policies, inputs, all_phases=all_phases), FIRST_BATCH
        kubernetes = self.kubernetes.projecting(projection_for(policies))
        while True:
            plans = plan_reaping(policies, inputs)
            owners = [ref for plan in plans for ref in plan.unread if ref.kind.variable == OWNER]
            unread = [ref for plan in plans for ref in plan.unread[:batch]]
            unread_state = [plan.unread_state for plan in plans if plan.unread_state]
            if not unread and not unread_state:
                return plans, inputs
            del plans  # they may hold a decision for every pod of the cluster
            if unread_state:
                assert self.states  # only a state that came from the store is live
                inputs = replace(inputs, state=self.states.extend(inputs.state, unread_state))
            if owners:  # the rules need every one of these, and they decide what the guards need
                inputs = with_lookups(kubernetes, inputs, _in_turns(owners), OWNER_SECONDS)
            else:
                inputs, batch = with_lookups(kubernetes, inputs, unread), 4 * batch

    def read(
        self, policies: Sequence[Policy], inputs: PlanInput, *, all_phases: bool = True, most_pods: int | None = None
    ) -> PlanInput:
        """`inputs` with a snapshot. If a policy's resources cannot be listed, that policy is skipped.

        `most_pods` is for the doctor, which removes nothing and needs only a sample.
        """
        unreadable = {
            policy.name: f"{why}; clear that parameter, or change the policy"
            for policy in policies
            if (why := policy.why_not_granted(self.granted))
        }
        policies = [policy for policy in policies if policy.name not in unreadable]
        query = pod_query(policies, self.granted, all_phases=all_phases)
        kubernetes = self.kubernetes.projecting(projection_for(policies))
        listed: dict[Kind[Any], Sequence[Any]] = {}
        for kind in sorted({kind for policy in policies for kind in policy.kinds}, key=lambda kind: kind.name):
            try:
                listed[kind] = list_in(kubernetes, kind, query.namespaces)
            except ExternalError as error:
                unreadable |= {policy.name: str(error) for policy in policies if kind in policy.kinds}
        if any(policy.name not in unreadable for policy in policies):
            try:
                listed[PODS] = list(islice(chain.from_iterable(kubernetes.pod_pages(*query)), most_pods))
            except ResourceExpired:  # pages of two versions must never be mixed, so start again
                listed[PODS] = list(islice(chain.from_iterable(kubernetes.pod_pages(*query)), most_pods))
        queries = [query for policy in policies if policy.name not in unreadable for query in policy.queries]
        results = self.prometheus.run(queries) if queries and self.prometheus else {}
        return replace(inputs, snapshot=Snapshot(listed, live=True, results=results), unreadable=unreadable)


def _in_turns(refs: Sequence[ObjectRef]) -> list[ObjectRef]:
    """One of each namespace, then the next of each, so that a namespace with thousands does not use up the time."""
    by_namespace = group_by(refs, lambda ref: ref.namespace).values()
    turns = ((turn, ref) for own in by_namespace for turn, ref in enumerate(own))
    return [ref for _, ref in sorted(turns, key=lambda entry: entry[0])]
