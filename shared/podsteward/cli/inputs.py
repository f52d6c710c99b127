"""What `plan` and `explain` decide from: documents, an env file, a time, and a saved or a live cluster."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import TYPE_CHECKING, Any

from podsteward.cli.output import warn
from podsteward.documents.document import Document
from podsteward.documents.files import STDIN, source_name, subfolders_with_files
from podsteward.documents.kinds import load_files
from podsteward.documents.pod_reaper.policy import OFF, load_environment_policy, read_env_file
from podsteward.documents.policy_test import PolicyTest
from podsteward.documents.snapshot import SnapshotFile, open_snapshot_file
from podsteward.documents.variables import Variables
from podsteward.model import room_labels
from podsteward.model.channels import Channel
from podsteward.model.durations import parse_time, show_time
from podsteward.model.errors import BadInput, ExternalError
from podsteward.model.kinds import BUDGETS, CONFIG_MAPS, NAMESPACES, NODES, PODS, Node
from podsteward.model.pod import Pod
from podsteward.model.projection import LEFT_OUT, NOTHING, show_field
from podsteward.model.text import split_list
from podsteward.rules.reaper.explain import explain_pod
from podsteward.rules.reaper.guards.pdb import is_budgeted
from podsteward.rules.reaper.plan import PolicyPlan, plan_reaping
from podsteward.rules.reaper.policy import Policy, projection_for
from podsteward.rules.reaper.state import PlanInput
from podsteward.rules.rooms.scheduler import Scheduler
from podsteward.runtime import clock

if TYPE_CHECKING:
    from podsteward.clients.aws.session import Aws
    from podsteward.clients.kube.client import Kubernetes
    from podsteward.clients.prometheus import Prometheus

LIVE_READ_SECONDS = 60.0


@dataclass
class Inputs:
    policies: list[Policy] = field(default_factory=list)
    schedulers: list[Scheduler] = field(default_factory=list)
    channels: list[Channel] = field(default_factory=list)
    tests: list[PolicyTest] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def skipped_folders(paths: list[str], recursive: bool) -> list[str]:
    given = {os.path.realpath(path) for path in paths}
    found = () if recursive else (folder for path in paths for folder in subfolders_with_files(path))
    return [folder for folder in found if os.path.realpath(folder) not in given]


def warn_of_skipped(paths: list[str], recursive: bool) -> None:
    if skipped := skipped_folders(paths, recursive):
        warn(f"subfolders are not read: {', '.join(skipped)}; give -R to read them")


def read_documents(paths: list[str], recursive: bool, *, with_tests: bool = False) -> list[Document[Any]]:
    warn_of_skipped(paths, recursive)
    return load_files(paths, recursive=recursive, with_tests=with_tests)


def read_inputs(
    files: list[str] | None, env_file: str | None, recursive: bool = False, *, with_tests: bool = False
) -> Inputs:
    """Raises BadInput with the problems of all the files."""
    if not files and not env_file:
        raise BadInput("there is nothing to work from; give -f DOCUMENT or --env-file FILE")
    inputs, problems = Inputs(), list[str]()
    try:
        settings = [document.settings for document in read_documents(files or [], recursive, with_tests=with_tests)]
        inputs.policies = [item for item in settings if isinstance(item, Policy)]
        inputs.schedulers = [item for item in settings if isinstance(item, Scheduler)]
        inputs.tests = [item for item in settings if isinstance(item, PolicyTest)]
        inputs.channels = [item for item in settings if isinstance(item, Channel)]
    except BadInput as error:
        problems += error.problems
    try:
        if env_file:
            variables, inputs.warnings = read_env_file(env_file)
            policy = load_environment_policy(variables, source_name(env_file))
            inputs.policies += [policy] if policy else []
            inputs.warnings += [] if policy else [f"{source_name(env_file)}: {OFF}"]
    except BadInput as error:
        problems += error.problems
    if problems:
        raise BadInput(*problems)
    return inputs


def read_now(text: str | None) -> datetime:
    try:
        return clock.now() if text is None else parse_time(text)
    except ValueError as error:
        raise BadInput(f"--now: {error}") from None


def check_stdin_once(*paths: str | None) -> None:
    if paths.count(STDIN) > 1:
        raise BadInput("standard input can be read only once; give - to one option")


def connect(kubeconfig: str | None, context: str | None) -> "Kubernetes":
    from podsteward.clients.kube.client import Kubernetes
    from podsteward.clients.kube.connection import from_kubeconfig
    from podsteward.clients.kube.transport import Transport

    connection = from_kubeconfig(kubeconfig, context, warn)
    return Kubernetes(Transport(lambda fresh: connection, lambda: LIVE_READ_SECONDS))


def prometheus_for(kubernetes: "Kubernetes") -> "Prometheus":
    """It signs with the user's own AWS credentials, and heeds the same variable as the reaper."""
    from podsteward.clients.prometheus import Prometheus

    def aws() -> "Aws":
        from podsteward.clients.aws.session import Aws

        return Aws()

    variables = Variables(os.environ)
    hosts: tuple[str, ...] = variables.read("PROMETHEUS_HOSTS", split_list, ())
    variables.finish()
    return Prometheus(kubernetes, aws, hosts)


class SavedCluster:
    def __init__(self, file: SnapshotFile, now: datetime, policies: list[Policy]) -> None:
        """`policies` are all that will be planned, so that the fields that they read are kept."""
        projection = projection_for(policies)
        self.snapshot, self._source = file.snapshot(projection), file.source
        self._saved_fields = file.saved_fields() if projection else NOTHING
        self._lacks_managed_fields = self._saved_fields is None and b'"managedFields"' not in file.data
        self._inputs = PlanInput(now, show_time(now), snapshot=self.snapshot)

    def plan(self, policies: list[Policy], *, spared: bool) -> list[PolicyPlan]:
        return self._plan(policies, replace(self._inputs, trace_all=spared))

    def explain(self, namespace: str, name: str, policies: list[Policy]) -> dict[str, Any] | None:
        pod = self.snapshot.get(PODS, name, namespace)
        inputs = replace(self._inputs, explained=f"{namespace}/{name}")
        return explain_pod(pod, self._plan(policies, inputs), inputs) if pod else None

    def rooms(self, scheduler: Scheduler) -> Iterable[Pod]:
        return self.snapshot.pods

    def nodes(self) -> Iterable[Node]:
        return self.snapshot.all(NODES)

    def _plan(self, policies: list[Policy], inputs: PlanInput) -> list[PolicyPlan]:
        unreadable = {policy.name: f"{self._source} {gap}" for policy in policies for gap in self._gaps(policy)}
        plans = plan_reaping(policies, replace(inputs, unreadable=unreadable))
        # A cluster may really have no PDB, so that is only a warning.
        warning = f"{self._source} has no PDBs, so none is heeded here; if the cluster has some, save them too (pdb)"
        for plan in () if self.snapshot.has(BUDGETS) else filter(_depends_on_budgets, plans):
            plan.policy = replace(plan.policy, warnings=(*plan.policy.warnings, warning))
        return plans

    def _gaps(self, policy: Policy) -> Iterator[str]:
        """Describe each thing that the policy needs and the file lacks."""
        for kind in (NODES, NAMESPACES, CONFIG_MAPS):  # every cluster has some
            if kind in policy.kinds and not self.snapshot.has(kind):
                yield f"has no {kind.plural}, which the policy needs; save them too"
        for key in policy.annotation_keys:
            if any(pod.annotations.get(key) == LEFT_OUT for pod in self.snapshot.pods):
                yield f"lacks the values of the annotation {key}; save it with -f POLICY, or --keep-annotation {key}"
        if self._lacks_managed_fields and any("managedFields" in path for path in policy.projection.paths):
            yield "has no managedFields, which say when an object changed; give kubectl --show-managed-fields"
        if self._saved_fields is not None and (lacking := policy.projection.not_in(self._saved_fields)):
            field = show_field(max(lacking, key=len))
            yield f"was saved without {field}, which the policy reads; save it with `podsteward snapshot -f POLICY`"


def _depends_on_budgets(plan: PolicyPlan) -> bool:
    evicts_live_pods = plan.policy.guards.pdb and any(is_budgeted(one.pod) for one in plan.removals)
    return evicts_live_pods or any(
        why.code == "no-pdb" for one in plan.decisions.values() for why in one.deciding.protections
    )


class LiveCluster:
    def __init__(self, kubeconfig: str | None, context: str | None, now: datetime) -> None:
        from podsteward.controllers.reaper.planner import Planner

        self._kubernetes = connect(kubeconfig, context)
        self._planner = Planner(self._kubernetes, prometheus=prometheus_for(self._kubernetes))
        self._inputs = PlanInput(now, show_time(now))

    def plan(self, policies: list[Policy], *, spared: bool) -> list[PolicyPlan]:
        return self._planner.plan(policies, replace(self._inputs, trace_all=spared)) if policies else []

    def explain(self, namespace: str, name: str, policies: list[Policy]) -> dict[str, Any] | None:
        return self._planner.explain(namespace, name, policies, self._inputs)

    def rooms(self, scheduler: Scheduler) -> Iterable[Pod]:
        return self._kubernetes.list(PODS, scheduler.namespace, f"{room_labels.SCHEDULER}={scheduler.name}")

    def nodes(self) -> Iterable[Node]:
        try:
            return self._kubernetes.list(NODES)
        except ExternalError as error:
            warn(f"rooms on nodes that will be drained are not seen: {error}")
            return ()


def open_cluster(
    snapshot: str | None, kubeconfig: str | None, context: str | None, now: datetime, policies: list[Policy]
) -> SavedCluster | LiveCluster:
    if snapshot and (kubeconfig or context):
        raise BadInput("--snapshot does not go with --kubeconfig or --context; give one cluster")
    return (
        SavedCluster(open_snapshot_file(snapshot), now, policies) if snapshot else LiveCluster(kubeconfig, context, now)
    )
