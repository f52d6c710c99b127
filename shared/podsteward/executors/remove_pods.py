"""Removing and announcing the reaper's pods: check each batch again, and store what the guards remember."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from msgspec.structs import replace

from podsteward.clients.kube.client import Kubernetes
from podsteward.documents.pod_reaper.policy import load_environment_policy
from podsteward.executors.announce import Announcer
from podsteward.executors.notices import NoticeWriter
from podsteward.executors.remove import FreshPod, PodRemover, RemovalOptions
from podsteward.model.errors import BadInput, ExternalError, TransientError
from podsteward.model.kinds import PODS, Kind
from podsteward.model.operation import Outcome, RemovePods, Result
from podsteward.model.pod import Pod
from podsteward.model.projection import NOTHING
from podsteward.model.snapshot import Reach, Snapshot
from podsteward.rules.reaper.guards.workload import workload_of
from podsteward.rules.reaper.policy import Policy
from podsteward.rules.reaper.revalidate import Revalidation, for_notices, for_revalidation
from podsteward.rules.reaper.state import OwnerState, PlanInput, PolicyState, ReaperState, room_key
from podsteward.runtime import clock
from podsteward.runtime.snapshots import list_in, namespaces_to_list, with_lookups
from podsteward.store.policies import PolicyRepository
from podsteward.store.reaper_state import ReaperStateRepository
from podsteward.store.records import Stored

MAX_REFUSALS_KEPT = 2000
_STAYED = (Result.REFUSED, Result.SKIPPED, Result.GONE)


@dataclass(frozen=True)
class RemovePodsExecutor:
    remover: PodRemover
    policies: PolicyRepository
    states: ReaperStateRepository
    kubernetes: Kubernetes
    granted: tuple[str, ...]  # the only namespaces that may be read; empty means all
    announcer: Announcer

    def execute(self, operation: RemovePods) -> None:
        policy = self._policy_of(operation)
        kubernetes = self.kubernetes.projecting(policy.projection if policy else NOTHING)
        error = self._remove(operation, policy, kubernetes)
        if policy and operation.notices:
            error = self._write_notices(operation, policy, kubernetes) or error
        if error:  # raised last, so that the other workloads' pods have gone
            raise ExternalError(f"some pods were skipped, because a call failed: {error}")

    def _remove(self, operation: RemovePods, policy: Policy | None, kubernetes: Kubernetes) -> str:
        """Returns the first call that failed for good, if one did."""
        options = RemovalOptions(policy.evict, policy.grace_seconds, policy.force) if policy else RemovalOptions()
        revalidator = PodRevalidator(partial(self._policy_of, operation), self.states, kubernetes, self.granted)
        fallback, told = policy.notify.channel if policy else "", list[Outcome]()

        def after_batch(outcomes: Sequence[Outcome]) -> None:
            revalidator.after_batch(outcomes)
            if removed := _removed(outcomes):
                self.announcer.tell_workloads(removed, revalidator.pods)
                self.announcer.tell_bus(operation, removed)
                told.extend(removed)
                self.announcer.tell_channels(operation, told, fallback)

        remover = self.remover.reading_with(kubernetes)
        outcomes = remover.remove(operation, options, revalidator.block_reasons, after_batch)
        if len(_removed(outcomes)) > len(told):  # an earlier delivery has removed some
            self.announcer.tell_channels(operation, _removed(outcomes), fallback)
        if policy:
            self.states.change_policy(policy.name, policy.uid, partial(_with_refusals, outcomes))
        return revalidator.error

    def _write_notices(self, operation: RemovePods, policy: Policy, kubernetes: Kubernetes) -> str:
        def read_policy() -> Policy | None:
            return for_notices(current) if (current := self._policy_of(operation)) else None

        revalidator, recorder = (
            PodRevalidator(read_policy, self.states, kubernetes, self.granted),
            self.remover.recorder,
        )
        writer = NoticeWriter(
            operation, policy, kubernetes, recorder, self.announcer, self.states.notices, revalidator.block_reasons
        )
        writer.write(partial(self.remover.why_stop, operation))
        return writer.error or revalidator.error

    def _policy_of(self, operation: RemovePods) -> Policy | None:
        """The policy that made the plan, or None if it has been changed or deleted since."""
        try:
            if operation.environment is not None:
                return load_environment_policy(operation.environment)
            stored = self.policies.get(operation.source)
            return stored.load() if stored and stored.revision == operation.revision else None
        except BadInput:
            return None


def _removed(outcomes: Sequence[Outcome]) -> list[Outcome]:
    return [outcome for outcome in outcomes if outcome.result is Result.REMOVED]


def _with_refusals(outcomes: Sequence[Outcome], state: PolicyState) -> PolicyState:
    refused = {outcome.uid: outcome.time for outcome in outcomes if outcome.result is Result.REFUSED}
    by_age = sorted((state.recent_refusals(clock.now()) | refused).items(), key=lambda entry: entry[1])
    return replace(state, refused=dict(by_age[-MAX_REFUSALS_KEPT:]), refusals=state.refusals.after_operation(outcomes))


@dataclass
class PodRevalidator:
    """Checks a batch again, and stores each removal in its workload's state before it is made.

    That write is conditional, so two executors can never both take the one replica that a workload can spare.
    """

    read_policy: Callable[[], Policy | None]
    states: ReaperStateRepository
    kubernetes: Kubernetes
    granted: tuple[str, ...]
    error: str = ""  # the first call that failed for good
    pods: dict[str, Pod] = field(default_factory=dict)  # of the last batch, by UID
    _listed: dict[Kind[Any], Sequence[Any]] = field(default_factory=dict)  # cluster-wide kinds serve all batches
    _written: dict[str, tuple[OwnerState, Stored[OwnerState], set[str]]] = field(default_factory=dict)

    def block_reasons(self, found: Sequence[FreshPod]) -> Mapping[str, str]:
        self._written, self.pods = {}, {pod.uid: pod for _, pod in found}
        if not (policy := self.read_policy()):
            return {pod.uid: "the policy was changed or deleted after the plan" for _, pod in found}
        policy = for_revalidation(policy)
        workloads = sorted({workload_of(pod) for _, pod in found if policy.guards.keep_state_of(pod)})
        stored = self.states.owners(workloads)  # read before the pods, so that the write sees any race
        owners = {name: record.value for name, record in stored.items()}
        reports = self.states.reports(room for _, pod in found if (room := room_key(pod)))
        notices = self.states.notices.of_pods(policy, self.pods) if policy.guards.notice else {}
        state = ReaperState(owners, reports=reports, notices={policy.name: notices})
        snapshot, now = self._snapshot(policy, found), clock.now()
        inputs = PlanInput(now, state=state, snapshot=snapshot)
        chosen = [(pod, target.chosen_as) for target, pod in found]
        while (revalidation := Revalidation(policy, chosen, inputs)).unread:
            inputs = with_lookups(self.kubernetes, inputs, revalidation.unread)
        for lookup in inputs.snapshot.lookups.values():
            if lookup.transient:
                raise TransientError(lookup.error)
            self.error = self.error or lookup.error
        block_reasons = revalidation.block_reasons
        self.states.notices.withdraw(policy, (notices.keys() & block_reasons) - revalidation.held)
        for workload, remembered in revalidation.remembered.items():
            going = {pod.uid for _, pod in found if workload_of(pod) == workload and pod.uid not in block_reasons}
            if why := self._store(workload, stored.get(workload), remembered, going):
                block_reasons |= dict.fromkeys(going, why)
        return block_reasons

    def _store(self, workload: str, seen: Stored[OwnerState] | None, state: OwnerState, going: set[str]) -> str | None:
        """Why the workload's pods must stay, if their removal could not be stored."""
        try:
            written = self.states.swap_owner(workload, seen, state, clock.now())
        except TransientError:
            raise
        except ExternalError as error:
            self.error = self.error or str(error)
            return f"the state of {workload} could not be stored: {error}"
        if not written:
            return f"another operation is removing pods of {workload}"
        self._written[workload] = seen.value if seen else OwnerState(), written, going
        return None

    def after_batch(self, outcomes: Sequence[Outcome]) -> None:
        """If none of a workload's pods went, undo the loop guard's count and the wait for a replacement."""
        stayed = {outcome.uid for outcome in outcomes if outcome.result in _STAYED}
        for workload, (before, written, going) in self._written.items():
            if going <= stayed:
                self.states.swap_owner(workload, written, before, clock.now())
        self._written = {}

    def _snapshot(self, policy: Policy, found: Sequence[FreshPod]) -> Snapshot:
        pods, chosen_as = [pod for _, pod in found], {target.chosen_as for target, _ in found}
        profiles = [profile for profile in policy.profiles if profile.name in chosen_as]
        namespaces = namespaces_to_list(sorted({pod.namespace for pod in pods}), self.granted)
        kinds = {kind for profile in profiles for kind in policy.needs(profile).kinds if kind.revalidated}
        for kind in kinds:
            if kind.namespaced or kind not in self._listed:
                self._listed[kind] = list_in(self.kubernetes, kind, namespaces)
        needs = [profile.protections.needs for profile in profiles]
        needs += [guard.needs for guard in policy.guards.active if any(map(guard.applies_to, pods))]
        if any(one.reach > Reach.POD for one in needs):
            pods = list_in(self.kubernetes.projecting(NOTHING), PODS, namespaces)  # no expression sees these
        return Snapshot({kind: self._listed[kind] for kind in kinds} | {PODS: pods}, live=True)
