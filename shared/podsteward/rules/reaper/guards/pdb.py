"""Counting evictions against a PodDisruptionBudget's `disruptionsAllowed`, as the Eviction API does."""

from collections import Counter
from collections.abc import Mapping

from podsteward.model.kinds import BUDGETS, DisruptionBudget
from podsteward.model.pod import Pod
from podsteward.model.snapshot import Snapshot, group_by
from podsteward.model.text import count

MAX_UNCONFIRMED = 2000  # evictions that the disruption controller has not yet seen


def _index(snapshot: Snapshot) -> Mapping[str, list[DisruptionBudget]]:
    """Index each PDB by its namespace and one label of its selector, so that a pod is compared with few."""

    def bucket(budget: DisruptionBudget) -> str:
        labels = budget.spec.selector.match_labels.items() if budget.spec.selector else ()
        return " ".join([budget.namespace, *min(labels, default=())])

    return group_by(snapshot.all(BUDGETS), bucket)


def budgets_over(pod: Pod, snapshot: Snapshot) -> list[DisruptionBudget]:
    index = snapshot.derived(_index)
    buckets = [pod.namespace, *(f"{pod.namespace} {key} {value}" for key, value in pod.labels.items())] if index else []
    likely = (budget for bucket in buckets for budget in index.get(bucket, ()))
    return sorted((b for b in likely if b.spec.selector and b.spec.selector.matches(pod.labels)), key=lambda b: b.name)


def charged_for(pod: Pod, snapshot: Snapshot) -> list[DisruptionBudget]:
    """The budgets that evicting this pod would draw on."""
    if pod.finished or pod.terminating or pod.status.phase == "Pending":
        return []
    budgets = budgets_over(pod, snapshot)
    if len(budgets) == 1 and not pod.ready:
        spec, status = budgets[0].spec, budgets[0].status
        if spec.unhealthy_pod_eviction_policy == "AlwaysAllow" or status.current_healthy >= status.desired_healthy > 0:
            return []
    return budgets


def pdb_block_reason(pod: Pod, snapshot: Snapshot, spent: Counter[str]) -> str | None:
    budgets = charged_for(pod, snapshot)
    if not budgets:
        return None
    if len(budgets) > 1:
        names = " and ".join(budget.name for budget in budgets)
        return f"the PDBs {names} overlap, and Kubernetes evicts no pod under two; narrow their selectors"
    budget, status = budgets[0], budgets[0].status
    if status.observed_generation < budget.metadata.generation or len(status.disrupted_pods) > MAX_UNCONFIRMED:
        return f"the PDB {budget.key} has no current status; wait for the disruption controller"
    if status.disruptions_allowed > spent[budget.key]:
        return None
    used = ", which this cycle has used" if spent[budget.key] else ""
    return (
        f"the PDB {budget.key} allows {count(status.disruptions_allowed, 'disruption')}{used} "
        f"({status.current_healthy} healthy, {status.desired_healthy} needed); wait, or loosen the PDB"
    )
