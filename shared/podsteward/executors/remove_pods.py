"""The remove executor's work for a reaper policy."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from podsteward.controllers.reaper.policies import open_policy
from podsteward.controllers.reaper.state import OWNER_KEPT, change_policy_memory, owner_records
from podsteward.documents.pod_reaper.policy import load_environment_policy
from podsteward.executors.remove import FreshPod, RemovalOptions, remove_targets
from podsteward.model.errors import BadInput
from podsteward.model.kinds import PODS, Kind
from podsteward.model.operation import Outcome, RemovePods, Result
from podsteward.model.snapshot import Snapshot
from podsteward.rules.reaper.guards.workload import is_serving, workload_of
from podsteward.rules.reaper.needs import Reach
from podsteward.rules.reaper.policy import Policy
from podsteward.rules.reaper.revalidate import Recheck, for_recheck
from podsteward.rules.reaper.state import OwnerState, PolicyState
from podsteward.runtime import clock
from podsteward.runtime.bootstrap import Invocation
from podsteward.runtime.snapshots import EVERYWHERE, MAX_NAMESPACE_LISTS, list_in, with_controllers
from podsteward.store.policies import PolicyRepository
from podsteward.store.records import Stored

MAX_REFUSALS_KEPT = 2000
_STAYED = (Result.REFUSED, Result.SKIPPED, Result.GONE)


def remove_pods(invocation: Invocation, operation: RemovePods) -> None:
    policy = _policy_of(invocation, operation)
    method = RemovalOptions(policy.evict, policy.grace_seconds, policy.force) if policy else RemovalOptions()
    outcomes = remove_targets(invocation, operation, method, PodRevalidator(invocation, operation))
    if refused := {outcome.uid: outcome.time for outcome in outcomes if outcome.result is Result.REFUSED}:

        def with_refusals(memory: PolicyState) -> PolicyState:
            by_age = sorted((memory.recent_refusals(clock.now()) | refused).items(), key=lambda entry: entry[1])
            return replace(memory, refused=dict(by_age[-MAX_REFUSALS_KEPT:]))

        change_policy_memory(invocation.stack, operation.source, with_refusals)


def _policy_of(invocation: Invocation, operation: RemovePods) -> Policy | None:
    """The policy that made the plan, or None if it has been changed or deleted since."""
    try:
        if operation.environment is not None:
            return load_environment_policy(operation.environment)
        stored = PolicyRepository(invocation.stack.table).get(operation.source)
        return open_policy(stored) if stored and stored.revision == operation.revision else None
    except BadInput:
        return None


class PodRevalidator:
    """Checks a batch again, and tells the guards' memory of each removal before it is made.

    That write is conditional, so two executors can never both take the one replica that a workload can spare.
    """

    def __init__(self, invocation: Invocation, operation: RemovePods) -> None:
        self._invocation = invocation
        self._operation = operation
        self._records = owner_records(invocation.stack)
        self._cluster_objects: dict[Kind[Any], list[Any]] = {}
        self._written: dict[str, tuple[OwnerState, Stored[OwnerState], set[str]]] = {}

    def block_reasons(self, found: Sequence[FreshPod]) -> Mapping[str, str]:
        self._written = {}
        if not (policy := _policy_of(self._invocation, self._operation)):
            return {pod.uid: "the policy was changed or deleted after the plan" for _, pod in found}
        policy = for_recheck(policy)
        guarded = policy.guards.remember_owners and not all(pod.finished for _, pod in found)
        stored = self._records.all() if guarded else {}  # before the pods, as a cycle reads its slot first
        owners = {name: record.value for name, record in stored.items()}
        recheck = Recheck(policy, self._snapshot(policy, found), owners, now := clock.now())
        block_reasons = {pod.uid: why for target, pod in found if (why := recheck.block_reason(pod, target.chosen_as))}
        for workload, memory in recheck.remembered.items():
            going = {pod.uid for _, pod in found if workload_of(pod) == workload and pod.uid not in block_reasons}
            if written := self._records.swap(workload, stored.get(workload), memory, now + OWNER_KEPT):
                self._written[workload] = owners.get(workload, OwnerState()), written, going
            else:
                block_reasons |= dict.fromkeys(going, f"another operation is removing pods of {workload}")
        return block_reasons

    def note(self, outcomes: Sequence[Outcome]) -> None:
        """A removal that did not happen is no round of a loop, and leaves no replacement to wait for."""
        stayed = {outcome.uid for outcome in outcomes if outcome.result in _STAYED}
        for workload, (before, written, going) in self._written.items():
            if going <= stayed:
                self._records.swap(workload, written, before, clock.now() + OWNER_KEPT)
        self._written = {}

    def _snapshot(self, policy: Policy, found: Sequence[FreshPod]) -> Snapshot:
        kubernetes, pods = self._invocation.kubernetes, [pod for _, pod in found]
        chosen_as = {target.chosen_as for target, _ in found}
        profiles = [search for search in policy.profiles if search.name in chosen_as]
        namespaces = self._to_list({pod.namespace for pod in pods})
        objects: dict[Kind[Any], Iterable[Any]] = {}
        for kind in {kind for search in profiles for kind in policy.needs(search).kinds if kind.rechecked}:
            if kind.namespaced or kind not in self._cluster_objects:
                self._cluster_objects[kind] = list_in(kubernetes, kind, namespaces)
            objects[kind] = self._cluster_objects[kind]
        counts_replicas = any(search.protections.needs.reach is Reach.NAMESPACE for search in profiles)
        with_siblings = counts_replicas or (policy.guards.workload and any(map(is_serving, pods)))
        objects[PODS] = list_in(kubernetes, PODS, namespaces) if with_siblings else pods
        return with_controllers(kubernetes, objects)

    def _to_list(self, namespaces: set[str]) -> Iterable[str]:
        few = len(namespaces) <= MAX_NAMESPACE_LISTS or self._invocation.stack.settings.namespaces
        return sorted(namespaces) if few else EVERYWHERE
