"""Evictability: each protection is its own check, and the gate runs them all."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property

from podsteward.model import room_labels
from podsteward.model.durations import show_duration
from podsteward.model.kinds import BUDGETS, CLAIMS, NAMESPACES, NODES, PRIORITY_CLASSES
from podsteward.model.operation import Reason
from podsteward.model.pod import Pod
from podsteward.model.selectors import Selector
from podsteward.model.snapshot import Needs, Reach, Snapshot, needing
from podsteward.model.text import count
from podsteward.rules.reaper.guards.pdb import budgets_over
from podsteward.rules.scheduling.indexes import NodeIndex
from podsteward.rules.scheduling.node_fit import NodeFit

EVICT_ANNOTATION = "descheduler.alpha.kubernetes.io/evict"
PREFER_NO_EVICTION = "descheduler.alpha.kubernetes.io/prefer-no-eviction"
DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
CRITICAL_PRIORITY = 2_000_000_000


class CannotPlan(Exception):
    """The snapshot does not allow a sound decision, so the policy removes nothing in this cycle."""


@dataclass(frozen=True)
class Protections:
    """`enabled` maps each code that is on to the setting that lifts it. The other fields are the checks' arguments."""

    enabled: Mapping[str, str] = field(default_factory=dict)
    priority_threshold: int | str = CRITICAL_PRIORITY  # a number, or a PriorityClass's name
    storage_classes: tuple[str, ...] = ()  # narrows `pvc`
    labels: Selector = field(default_factory=Selector)
    namespace_labels: Selector = field(default_factory=Selector)
    min_replicas: int = 0
    min_pod_age: timedelta = timedelta()
    failed_bare_pods_may_go: bool = False
    autoscaler_annotations: bool = True  # `no-eviction` honours Karpenter's and the cluster autoscaler's too
    finished_pods_may_go: bool = False  # a finished pod has no work to protect
    fit_nodes: Selector = field(default_factory=Selector)  # where `node-fit` looks
    promises_room: bool = True  # `node-fit` subtracts the room that earlier victims will take

    @property
    def checks(self) -> list["Protection"]:
        return [check for check in PROTECTIONS if check.always or check.code in self.enabled]

    @property
    def needs(self) -> Needs:
        needs = needing(CLAIMS) if self.storage_classes else Needs()
        needs |= needing(PRIORITY_CLASSES) if isinstance(self.priority_threshold, str) else Needs()
        for check in self.checks:
            needs |= check.needs
        return needs


class Gate:
    """One policy's protections over one snapshot."""

    def __init__(
        self,
        settings: Protections,
        snapshot: Snapshot,
        now: datetime,
        victims: Collection[str] = (),
        in_full: Callable[[Pod], bool] = lambda pod: False,
    ) -> None:
        """`victims` grows as the cycle chooses pods. `in_full` says whose reasons may be as long as they need."""
        self.settings = settings
        self.snapshot = snapshot
        self.now = now
        self.threshold = self._threshold()
        self.in_full = in_full
        self._victims = victims if settings.promises_room else ()
        self._checks = settings.checks

    @cached_property
    def fit(self) -> NodeFit:
        nodes = (
            node for node in self.snapshot.all(NODES) if node.ready and self.settings.fit_nodes.matches(node.labels)
        )
        return NodeFit(self.snapshot, NodeIndex(nodes), self._victims)

    def failed(self, pod: Pod, but: Collection[str] = ()) -> list[Reason]:
        """Every check that the pod fails. None means that it is evictable."""
        waived = self.waiver(pod)
        causes = ((check, check.cause(pod, self)) for check in self._checks if not (check.code in but or waived(check)))
        return [Reason(check.code, self._with_fix(check, cause)) for check, cause in causes if cause]

    def waiver(self, pod: Pod) -> Callable[["Protection"], str | None]:
        """Says why a check does not apply to this pod, if it does not."""
        annotated = has_evict_annotation(pod)
        finished = pod.finished and self.settings.finished_pods_may_go

        def waived(check: Protection) -> str | None:
            if annotated and check.annotation_lifts:
                return f"lifted by the annotation {EVICT_ANNOTATION}"
            return "the pod has finished" if finished and check.guards_work else None

        return waived

    def _with_fix(self, check: "Protection", cause: str) -> str:
        switch = self.settings.enabled.get(check.code)
        return f"{cause}; to lift this, {switch}" if switch else cause

    def _threshold(self) -> int:
        threshold = self.settings.priority_threshold
        if isinstance(threshold, int):
            return threshold
        if found := self.snapshot.get(PRIORITY_CLASSES, threshold):
            return found.value
        raise CannotPlan(f"the PriorityClass {threshold} does not exist; create it, or give the threshold as a number")


def has_evict_annotation(pod: Pod) -> bool:
    return pod.annotations.get(EVICT_ANNOTATION, "false").strip().lower() != "false"


def _mirror(pod: Pod, gate: Gate) -> str | None:
    return "is the mirror of a static pod" if "kubernetes.io/config.mirror" in pod.annotations else None


def _static(pod: Pod, gate: Gate) -> str | None:
    source = pod.annotations.get("kubernetes.io/config.source", "api")
    return None if source == "api" else f"is a static pod, which its kubelet reads from a {source} source"


def _terminating(pod: Pod, gate: Gate) -> str | None:
    if not pod.terminating:
        return None
    finalizers = f", held by the finalizer {', '.join(pod.metadata.finalizers)}" if pod.metadata.finalizers else ""
    return f"is already terminating{finalizers}; only a policy with maxTerminating and force acts on it"


def _room_in_use(pod: Pod, gate: Gate) -> str | None:
    status = pod.labels.get(room_labels.STATUS)
    return f"is a game room that is {status}; nothing lifts this" if status in room_labels.IN_USE else None


def _critical(pod: Pod, gate: Gate) -> str | None:
    priority, name = pod.spec.priority, pod.spec.priority_class_name
    named_critical = priority is None and name in ("system-cluster-critical", "system-node-critical")
    return (
        f"has the system-critical priority {name or priority}"
        if named_critical or (priority or 0) >= CRITICAL_PRIORITY
        else None
    )


def _priority(pod: Pod, gate: Gate) -> str | None:
    if pod.spec.priority is None or pod.spec.priority < gate.threshold:
        return None
    return f"has priority {pod.spec.priority}, not below the threshold of {gate.threshold}"


def _no_owner(pod: Pod, gate: Gate) -> str | None:
    if pod.metadata.owner_references or (gate.settings.failed_bare_pods_may_go and pod.status.phase == "Failed"):
        return None
    return "has no owner that would replace it"


def _local_storage(pod: Pod, gate: Gate) -> str | None:
    volumes = [
        f"{v.name} ({'emptyDir' if v.empty_dir else 'hostPath'})"
        for v in pod.spec.volumes
        if v.empty_dir or v.host_path
    ]
    return f"keeps data on its node, in the volume {', '.join(volumes)}" if volumes else None


def _daemonset(pod: Pod, gate: Gate) -> str | None:
    owners = pod.metadata.owner_references
    return next((f"belongs to the DaemonSet {owner.name}" for owner in owners if owner.kind == "DaemonSet"), None)


def _pvc(pod: Pod, gate: Gate) -> str | None:
    for name in (v.persistent_volume_claim.claim_name for v in pod.spec.volumes if v.persistent_volume_claim):
        if not gate.settings.storage_classes:
            return f"mounts the claim {name}"
        claim = gate.snapshot.get(CLAIMS, name, pod.namespace)
        if claim is None or claim.spec.storage_class_name is None:
            return f"mounts the claim {name}, whose storage class is not known"
        if claim.spec.storage_class_name in gate.settings.storage_classes:
            return f"mounts the claim {name}, of the protected storage class {claim.spec.storage_class_name}"
    return None


def _no_pdb(pod: Pod, gate: Gate) -> str | None:
    return None if budgets_over(pod, gate.snapshot) else "is under no PodDisruptionBudget"


def _resource_claims(pod: Pod, gate: Gate) -> str | None:
    names = [claim.name for claim in pod.spec.resource_claims]
    return f"holds the resource claim {', '.join(names)}" if names else None


def _label_selector(pod: Pod, gate: Gate) -> str | None:
    return None if gate.settings.labels.matches(pod.labels) else f"has labels that do not match {gate.settings.labels}"


def _namespace_selector(pod: Pod, gate: Gate) -> str | None:
    selector, namespace = gate.settings.namespace_labels, gate.snapshot.get(NAMESPACES, pod.namespace)
    return None if namespace and selector.matches(namespace.labels) else f"is in a namespace without {selector}"


def _pods_per_owner(snapshot: Snapshot) -> Counter[str]:
    return Counter(owner.uid for pod in snapshot.pods for owner in pod.metadata.owner_references)


def _min_replicas(pod: Pod, gate: Gate) -> str | None:
    if len(owners := pod.metadata.owner_references) != 1:
        return None
    replicas, least = gate.snapshot.derived(_pods_per_owner)[owners[0].uid], gate.settings.min_replicas
    if replicas >= least:
        return None
    return f"its {owners[0].kind} {owners[0].name} has {count(replicas, 'pod')}, fewer than {least}"


def _min_pod_age(pod: Pod, gate: Gate) -> str | None:
    start, least = pod.status.start_time, gate.settings.min_pod_age
    if start and gate.now - start >= least:
        return None
    age = f"started {show_duration(gate.now - start)} ago" if start else "has not started"
    return f"{age}, and the minimum age is {show_duration(least)}"


def _no_eviction(pod: Pod, gate: Gate) -> str | None:
    asking = [PREFER_NO_EVICTION] if PREFER_NO_EVICTION in pod.annotations else []
    if gate.settings.autoscaler_annotations:
        asking += [DO_NOT_DISRUPT] if pod.annotations.get(DO_NOT_DISRUPT, "false").strip().lower() != "false" else []
        asking += [SAFE_TO_EVICT] if pod.annotations.get(SAFE_TO_EVICT, "").strip().lower() == "false" else []
    return f"asks to stay, with the annotation {', '.join(asking)}" if asking else None


def _node_fit(pod: Pod, gate: Gate) -> str | None:
    if gate.fit.elsewhere(pod):
        return None
    return f"fits no other node: {gate.fit.why_not(pod, in_full=gate.in_full(pod))}"


@dataclass(frozen=True)
class Protection:
    code: str
    cause: Callable[[Pod, Gate], str | None]
    needs: Needs = field(default_factory=Needs)
    always: bool = False
    annotation_lifts: bool = True
    guards_work: bool = True


PROTECTIONS = (
    Protection("mirror", _mirror, guards_work=False),
    Protection("static", _static, guards_work=False),
    Protection("terminating", _terminating, always=True, annotation_lifts=False, guards_work=False),
    Protection("room-in-use", _room_in_use, always=True, annotation_lifts=False, guards_work=False),
    Protection("critical", _critical),
    Protection("priority", _priority),
    Protection("no-owner", _no_owner),
    Protection("local-storage", _local_storage),
    Protection("daemonset", _daemonset),
    Protection("pvc", _pvc),
    Protection("no-pdb", _no_pdb, needing(BUDGETS)),
    Protection("resource-claims", _resource_claims),
    Protection("label-selector", _label_selector, guards_work=False),
    Protection(
        "namespace-selector", _namespace_selector, needing(NAMESPACES), annotation_lifts=False, guards_work=False
    ),
    Protection("min-replicas", _min_replicas, needing(reach=Reach.NAMESPACE)),
    Protection("min-pod-age", _min_pod_age, guards_work=False),
    Protection("no-eviction", _no_eviction),
    Protection("node-fit", _node_fit, needing(NODES, reach=Reach.CLUSTER), annotation_lifts=False),
)
