"""Protections keep a pod from being removed at all. Each is a function with one entry in `PROTECTIONS`."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache

from podsteward.model import room_labels
from podsteward.model.durations import show_duration
from podsteward.model.kinds import BUDGETS, CLAIMS, NAMESPACES, NODES, PRIORITY_CLASSES
from podsteward.model.meta import is_plausible
from podsteward.model.pod import DO_NOT_DISRUPT, SAFE_TO_EVICT, SAFE_TO_EVICT_VOLUMES, Pod, Volume
from podsteward.model.room_reports import noted_report
from podsteward.model.selectors import Selector
from podsteward.model.snapshot import Needs, Reach, Snapshot
from podsteward.model.text import count
from podsteward.rules.reaper.guards.pdb import budgets_over
from podsteward.rules.reaper.state import PlanInput, UnreadState, room_key
from podsteward.rules.scheduling.indexes import NodeIndex
from podsteward.rules.scheduling.node_fit import NodeFit

EVICT_ANNOTATION = "descheduler.alpha.kubernetes.io/evict"
PREFER_NO_EVICTION = "descheduler.alpha.kubernetes.io/prefer-no-eviction"
CRITICAL_PRIORITY = 2_000_000_000
FARGATE_PROFILE = "eks.amazonaws.com/fargate-profile"
_BY_PRIORITY = ("critical", "priority")


class CannotPlan(Exception):
    """The snapshot does not allow a sound decision, so the policy removes nothing in this cycle."""


@dataclass(frozen=True)
class LocalStorage:
    """The local volumes that `local-storage` ignores."""

    names: tuple[str, ...] = ()  # or patterns
    media: tuple[str, ...] = ()
    annotated: bool = False  # those that the pod names in the cluster autoscaler's annotation

    def excepts(self, volume: Volume, pod: Pod) -> bool:
        if volume.empty_dir and volume.empty_dir.medium.partition("-")[0] in self.media:  # as in HugePages-2Mi
            return True
        if self.annotated and volume.name in _safe_volumes(pod.annotations.get(SAFE_TO_EVICT_VOLUMES, "")):
            return True
        return any(fnmatchcase(volume.name, pattern) for pattern in self.names)


@lru_cache(maxsize=16)  # it is asked once for each of a pod's volumes
def _safe_volumes(annotation: str) -> frozenset[str]:
    return frozenset(name.strip() for name in annotation.split(","))


@dataclass(frozen=True)
class Protections:
    """`enabled` maps each code that is on to the setting that lifts it. The other fields are the checks' arguments."""

    enabled: Mapping[str, str] = field(default_factory=dict)
    priority_threshold: int | str = CRITICAL_PRIORITY  # a number, or a PriorityClass's name
    local_storage: LocalStorage = LocalStorage()
    storage_classes: tuple[str, ...] = ()  # narrows `pvc`
    labels: Selector = field(default_factory=Selector)
    namespace_labels: Selector = field(default_factory=Selector)
    min_replicas: int = 0
    min_pod_age: timedelta = timedelta()
    failed_bare_pods_may_go: bool = False
    failed_bare_fix: str = ""  # the setting that lets them go, if there is one
    fargate_pods_may_go: bool = False  # despite the priority that Fargate gives them
    fargate_fix: str = ""
    autoscaler_annotations: bool = True  # `no-eviction` honours Karpenter's and the cluster autoscaler's too
    finished_pods_may_go: bool = False  # a finished pod has no work to protect
    fit_nodes: Selector = field(default_factory=Selector)  # where `node-fit` looks
    nominates_nodes: bool = True  # `node-fit` subtracts what earlier victims will request on their new nodes

    @cached_property
    def checks(self) -> list["Protection"]:
        return [check for check in PROTECTIONS if check.always or check.code in self.enabled]

    @property
    def needs(self) -> Needs:
        needs = Needs((CLAIMS,) if self.storage_classes else ())
        needs |= Needs((PRIORITY_CLASSES,) if isinstance(self.priority_threshold, str) else ())
        for check in self.checks:
            needs |= check.needs
        return needs

    def waivers(self, pod: Pod) -> dict[str, str]:
        """The codes of the checks that do not apply to this pod, and why."""
        waived: dict[str, str] = {}
        if pod.finished and self.finished_pods_may_go:
            waived |= {check.code: "the pod has finished" for check in self.checks if check.live_only}
        if self.fargate_pods_may_go and _critical_by_fargate(pod):
            waived |= dict.fromkeys(_BY_PRIORITY, "the policy sets Fargate's priority aside")
        if has_evict_annotation(pod):
            lifted = f"lifted by the annotation {EVICT_ANNOTATION}"
            waived |= {check.code: lifted for check in self.checks if check.annotation_lifts}
        return waived

    def fix(self, code: str, pod: Pod) -> str | None:
        """The narrowest setting that lifts this protection from this pod."""
        if self.fargate_fix and code in _BY_PRIORITY and _critical_by_fargate(pod):
            return f"{self.fargate_fix}, which leaves the pods of kube-system protected"
        if self.failed_bare_fix and code == "no-owner" and pod.status.phase == "Failed":
            return self.failed_bare_fix
        return self.enabled.get(code)


class CheckContext:
    """What the checks read besides the pod. `victims` are the pods chosen so far, and grow during a plan."""

    def __init__(self, settings: Protections, inputs: PlanInput, victims: Sequence[Pod], unread: UnreadState) -> None:
        self.settings = settings
        self.inputs = inputs
        self.unread = unread
        self.snapshot = inputs.snapshot
        self._victims = victims if settings.nominates_nodes else ()
        if isinstance(threshold := settings.priority_threshold, int):
            self.threshold = threshold
        elif found := inputs.snapshot.get(PRIORITY_CLASSES, threshold):
            self.threshold = found.value
        else:
            raise CannotPlan(f"the PriorityClass {threshold} does not exist; create it, or give a number instead")

    @cached_property
    def fit(self) -> NodeFit:
        nodes = [node for node in self.snapshot.all(NODES) if self.settings.fit_nodes.matches(node.labels)]
        return NodeFit(self.snapshot, NodeIndex(node for node in nodes if node.ready), self._victims)


def has_evict_annotation(pod: Pod) -> bool:
    return pod.annotations.get(EVICT_ANNOTATION, "false").strip().lower() != "false"


def _critical_by_fargate(pod: Pod) -> bool:
    """Fargate overwrites each pod's priority class, so it means nothing there. Pods in kube-system stay critical."""
    on_fargate = FARGATE_PROFILE in pod.labels and pod.spec.priority_class_name == "system-node-critical"
    return on_fargate and pod.namespace != "kube-system"


def _mirror(pod: Pod, context: CheckContext) -> str | None:
    return "is the mirror of a static pod" if "kubernetes.io/config.mirror" in pod.annotations else None


def _static(pod: Pod, context: CheckContext) -> str | None:
    source = pod.annotations.get("kubernetes.io/config.source", "api")
    return None if source == "api" else f"is a static pod, which its kubelet reads from a {source} source"


def _terminating(pod: Pod, context: CheckContext) -> str | None:
    if not pod.terminating:
        return None
    finalizers = f", held by the finalizer {', '.join(pod.metadata.finalizers)}" if pod.metadata.finalizers else ""
    return f"is already terminating{finalizers}; only a policy with maxTerminating and force acts on it"


def _room_in_use(pod: Pod, context: CheckContext) -> str | None:
    if room_labels.STATUS in pod.labels and (noted := noted_report(pod)).in_use:
        return f"is a game room that is {'in a match' if noted.status == 'ready' else noted.status}; nothing lifts this"
    if not (room := room_key(pod)):
        return None
    state = context.inputs.state
    if state.live and room not in state.reports:
        context.unread.rooms.add(room)
        return "is a game room whose last report has not been read yet"
    if (report := state.reports.get(room)) and report.in_use:
        return "is a game room whose last report says that it is in use; nothing lifts this"
    return None


def _critical(pod: Pod, context: CheckContext) -> str | None:
    priority, name = pod.spec.priority, pod.spec.priority_class_name
    if _critical_by_fargate(pod):
        return f"runs on Fargate, which gives every pod the system-critical priority {name}"
    named_critical = priority is None and name in ("system-cluster-critical", "system-node-critical")
    is_critical = named_critical or (priority or 0) >= CRITICAL_PRIORITY
    return f"has the system-critical priority {name or priority}" if is_critical else None


def _priority(pod: Pod, context: CheckContext) -> str | None:
    if pod.spec.priority is None or pod.spec.priority < context.threshold:
        return None
    return f"has priority {pod.spec.priority}, not below the threshold of {context.threshold}"


def _no_owner(pod: Pod, context: CheckContext) -> str | None:
    if pod.metadata.owner_references or (context.settings.failed_bare_pods_may_go and pod.status.phase == "Failed"):
        return None
    return "has no owner that would replace it"


def _local_storage(pod: Pod, context: CheckContext) -> str | None:
    local = (volume for volume in pod.spec.volumes if volume.empty_dir or volume.host_path)
    kept = (volume for volume in local if not context.settings.local_storage.excepts(volume, pod))
    volumes = [f"{volume.name} ({'emptyDir' if volume.empty_dir else 'hostPath'})" for volume in kept]
    return f"keeps data on its node, in the volume {', '.join(volumes)}" if volumes else None


def _daemonset(pod: Pod, context: CheckContext) -> str | None:
    owners = pod.metadata.owner_references
    return next((f"belongs to the DaemonSet {owner.name}" for owner in owners if owner.kind == "DaemonSet"), None)


def _pvc(pod: Pod, context: CheckContext) -> str | None:
    for name in (v.persistent_volume_claim.claim_name for v in pod.spec.volumes if v.persistent_volume_claim):
        if not context.settings.storage_classes:
            return f"mounts the claim {name}"
        claim = context.snapshot.get(CLAIMS, name, pod.namespace)
        if claim is None or claim.spec.storage_class_name is None:
            return f"mounts the claim {name}, whose storage class is not known"
        if claim.spec.storage_class_name in context.settings.storage_classes:
            return f"mounts the claim {name}, of the protected storage class {claim.spec.storage_class_name}"
    return None


def _no_pdb(pod: Pod, context: CheckContext) -> str | None:
    return None if budgets_over(pod, context.snapshot) else "is under no PodDisruptionBudget"


def _resource_claims(pod: Pod, context: CheckContext) -> str | None:
    names = [claim.name for claim in pod.spec.resource_claims]
    return f"holds the resource claim {', '.join(names)}" if names else None


def _label_selector(pod: Pod, context: CheckContext) -> str | None:
    selector = context.settings.labels
    return None if selector.matches(pod.labels) else f"has labels that do not match {selector}"


def _namespace_selector(pod: Pod, context: CheckContext) -> str | None:
    selector, namespace = context.settings.namespace_labels, context.snapshot.get(NAMESPACES, pod.namespace)
    return None if namespace and selector.matches(namespace.labels) else f"is in a namespace without {selector}"


def _pods_per_owner(snapshot: Snapshot) -> Counter[str]:
    return Counter(owner.uid for pod in snapshot.pods for owner in pod.metadata.owner_references)


def _min_replicas(pod: Pod, context: CheckContext) -> str | None:
    if len(owners := pod.metadata.owner_references) != 1:
        return None
    replicas, least = context.snapshot.derived(_pods_per_owner)[owners[0].uid], context.settings.min_replicas
    if replicas >= least:
        return None
    return f"its {owners[0].kind} {owners[0].name} has {count(replicas, 'pod')}, fewer than {least}"


def _min_pod_age(pod: Pod, context: CheckContext) -> str | None:
    start, least = pod.status.start_time, context.settings.min_pod_age
    if start and not is_plausible(start):
        return "has a start time that is out of range, so its age is not known"
    if start and context.inputs.now - start >= least:
        return None
    age = f"started {show_duration(context.inputs.now - start)} ago" if start else "has not started"
    return f"{age}, and the minimum age is {show_duration(least)}"


def _no_eviction(pod: Pod, context: CheckContext) -> str | None:
    asking = [PREFER_NO_EVICTION] if PREFER_NO_EVICTION in pod.annotations else []
    if context.settings.autoscaler_annotations:
        asking += [DO_NOT_DISRUPT] if pod.annotations.get(DO_NOT_DISRUPT, "false").strip().lower() != "false" else []
        asking += [SAFE_TO_EVICT] if pod.annotations.get(SAFE_TO_EVICT, "").strip().lower() == "false" else []
    return f"asks to stay, with the annotation {', '.join(asking)}" if asking else None


def _node_fit(pod: Pod, context: CheckContext) -> str | None:
    if context.fit.elsewhere(pod):
        return None
    return f"fits no other node: {context.fit.why_not(pod, in_full=context.inputs.is_explained(pod))}"


@dataclass(frozen=True)
class Protection:
    code: str
    cause: Callable[[Pod, CheckContext], str | None]
    needs: Needs = field(default_factory=Needs)
    always: bool = False  # no setting turns it off
    annotation_lifts: bool = True
    live_only: bool = True  # it protects running work, so `finished_pods_may_go` lifts it


PROTECTIONS = (
    Protection("mirror", _mirror, live_only=False),
    Protection("static", _static, live_only=False),
    Protection("terminating", _terminating, always=True, annotation_lifts=False, live_only=False),
    Protection("room-in-use", _room_in_use, always=True, annotation_lifts=False, live_only=False),
    Protection("critical", _critical),
    Protection("priority", _priority),
    Protection("no-owner", _no_owner),
    Protection("local-storage", _local_storage),
    Protection("daemonset", _daemonset),
    Protection("pvc", _pvc),
    Protection("no-pdb", _no_pdb, Needs((BUDGETS,))),
    Protection("resource-claims", _resource_claims),
    Protection("label-selector", _label_selector, live_only=False),
    Protection(
        "namespace-selector", _namespace_selector, Needs((NAMESPACES,)), annotation_lifts=False, live_only=False
    ),
    Protection("min-replicas", _min_replicas, Needs(reach=Reach.NAMESPACE)),
    Protection("min-pod-age", _min_pod_age, live_only=False),
    Protection("no-eviction", _no_eviction),
    Protection("node-fit", _node_fit, Needs((NODES,), Reach.CLUSTER), annotation_lifts=False),
)
