"""The contents of the sandbox's cluster: filling it, waiting for it to settle, and emptying it again."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial

from podsteward.model import room_labels
from podsteward.sandbox import builders
from podsteward.sandbox.kube import Kube, KubeError, Object, wait_until
from podsteward.sandbox.kubelet import has_status

NODES = [builders.node(f"node-{zone}", zone=f"us-east-1{zone}", number=n) for n, zone in enumerate("abc", start=1)]

_BUILT_IN_NAMESPACES = ("default", "kube-system", "kube-public", "kube-node-lease")
# Owners are deleted first, or they would recreate their dependents.
_WORKLOADS = ("Deployment", "StatefulSet", "DaemonSet", "Job", "ReplicaSet", "ControllerRevision", "Pod")
_WORKLOAD_SUPPORT = ("PodDisruptionBudget", "PersistentVolumeClaim", "ResourceQuota", "LimitRange", "Event")
_IN_OWN_NAMESPACES = ("RoleBinding", "Role", "ConfigMap", "Secret", "Service", "ServiceAccount")
_CLUSTER_WIDE = ("PersistentVolume", "StorageClass", "ValidatingAdmissionPolicyBinding", "ValidatingAdmissionPolicy")
_NOT_BUILT_IN = "!kubernetes.io/bootstrapping"


def apply_rbac(kube: Kube, manifests: Iterable[Object]) -> None:
    """Apply roles and their bindings, and wait until the authorizer has seen them."""
    applied = [kube.apply(manifest) for manifest in manifests]
    rules = {role["metadata"]["name"]: role["rules"][0] for role in applied if role.get("rules")}
    for binding in applied:
        if rule := rules.get(binding.get("roleRef", {}).get("name")):
            group, namespace = binding["subjects"][0]["name"], binding["metadata"].get("namespace", "")
            ask = partial(kube.allows, group, rule["verbs"][0], rule["resources"][0], namespace)
            name = rule.get("resourceNames", [""])[0]
            wait_until(partial(ask, api_group=rule["apiGroups"][0], name=name), f"the permissions of {group}")


def replace_cluster_rbac(kube: Kube, manifests: Sequence[Object]) -> None:
    """Apply the manifests and delete other roles. Deleting all first could make the authorizer deny a later request."""
    wanted = {(manifest["kind"], manifest["metadata"]["name"]) for manifest in manifests}
    for kind in ("ClusterRoleBinding", "ClusterRole"):
        for name in kube.names(kind, labels=_NOT_BUILT_IN):
            if (kind, name) not in wanted:
                kube.delete(kind, name)
    apply_rbac(kube, manifests)


def is_settled(kube: Kube, namespace: str = "") -> bool:
    """Whether workloads have their pods, each pod has a status or is unschedulable, and PDBs are current."""
    workloads = [one for kind in ("Deployment", "StatefulSet", "DaemonSet") for one in kube.list(kind, namespace)]
    pods = kube.list("Pod", namespace)
    return (
        all(_has_its_pods(kube, workload) for workload in workloads)
        and all(_pod_is_settled(pod) for pod in pods)
        and all(_budget_is_current(kube, budget) for budget in kube.list("PodDisruptionBudget", namespace))
    )


def _is_observed(item: Object) -> bool:
    return bool(item["status"].get("observedGeneration") == item["metadata"]["generation"])


def _selected(kube: Kube, item: Object) -> list[Object]:
    selector = item["spec"].get("selector", {})
    terms = [f"{key}={value}" for key, value in selector.get("matchLabels", {}).items()]
    for term in selector.get("matchExpressions", ()):
        key, operator, values = term["key"], term["operator"], ",".join(term.get("values", ()))
        terms.append({"Exists": key, "DoesNotExist": f"!{key}"}.get(operator, f"{key} {operator.lower()} ({values})"))
    pods = kube.list("Pod", item["metadata"]["namespace"], labels=",".join(terms))
    return [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]


def _has_its_pods(kube: Kube, workload: Object) -> bool:
    wanted = workload["spec"].get("replicas", workload["status"].get("desiredNumberScheduled", 0))
    return _is_observed(workload) and len(_selected(kube, workload)) >= wanted


def _has_condition(pod: Object, kind: str, status: str) -> bool:
    return any(one["type"] == kind and one["status"] == status for one in pod["status"].get("conditions", ()))


def _pod_is_settled(pod: Object) -> bool:
    return has_status(pod) or _has_condition(pod, "PodScheduled", "False") or "deletionTimestamp" in pod["metadata"]


def _budget_is_current(kube: Kube, budget: Object) -> bool:
    if room_labels.SCHEDULER in budget["metadata"].get("labels", ()):
        return _is_observed(budget)  # Kubernetes does not recount a rooms' PDB when a pod loses its label
    healthy = sum(_has_condition(pod, "Ready", "True") for pod in _selected(kube, budget))
    status = budget["status"]
    return _is_observed(budget) and not status.get("disruptedPods") and status["currentHealthy"] == healthy


def wipe(kube: Kube) -> None:
    """Delete what tests made. The namespace controller would take seconds for each namespace, so this does its work."""
    namespaces = [item["metadata"]["name"] for item in kube.list("Namespace")]
    own = [name for name in namespaces if name not in _BUILT_IN_NAMESPACES]
    for name in own:
        with suppress(KubeError):  # it may be terminating already
            kube.delete("Namespace", name)  # from here on, no controller can create anything in it
    wait_until(lambda: not _delete_all(kube, _WORKLOADS, namespaces), "workloads to go")
    _delete_all(kube, _WORKLOAD_SUPPORT, namespaces)
    _delete_all(kube, _IN_OWN_NAMESPACES, own)
    for name in own:
        finished = builders.manifest("Namespace", name, spec={"finalizers": []})
        kube.request("PUT", kube.path("Namespace", name, subresource="finalize"), finished)
    for kind in _CLUSTER_WIDE:
        kube.delete(kind, "")
    for name in kube.names("PriorityClass"):
        if not name.startswith("system-"):
            kube.delete("PriorityClass", name)


def _delete_all(kube: Kube, kinds: Iterable[str], namespaces: list[str]) -> bool:
    """Returns whether there was anything to delete."""
    found_any = False
    for kind in kinds:
        found = [item["metadata"] for item in kube.list(kind) if item["metadata"]["namespace"] in namespaces]
        found_any |= bool(found)
        for metadata in found:
            if metadata.get("finalizers"):
                with suppress(KubeError):  # it may have gone meanwhile
                    kube.patch(kind, metadata["name"], metadata["namespace"], {"metadata": {"finalizers": None}})
        for namespace in {metadata["namespace"] for metadata in found}:
            kube.delete(kind, "", namespace, grace=0)
    return found_any


def restore_nodes(kube: Kube, versions: set[str]) -> set[str]:
    """Put the usual nodes back, unless they still have these resource versions. Returns their versions."""
    if versions and {node["metadata"]["resourceVersion"] for node in kube.list("Node")} == versions:
        return versions
    kube.delete("Node", "")
    return {kube.create(node)["metadata"]["resourceVersion"] for node in NODES}
