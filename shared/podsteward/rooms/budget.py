"""The PodDisruptionBudget that keeps node drains away from a scheduler's rooms in use."""

from typing import Any

from podsteward.model import room_labels

# maxUnavailable and percentages need a controller with a scale, and rooms have none. A minimum that is never met does
# the same job, and also covers a room whose readiness probe is failing.
NEVER_MET = 1_000_000


def budget_name(stack: str, scheduler: str) -> str:
    return f"{scheduler}.{stack.lower()}"


def budget_manifest(stack: str, scheduler: str, namespace: str) -> dict[str, Any]:
    labels = {room_labels.STACK: stack, room_labels.SCHEDULER: scheduler}
    in_use = {"key": room_labels.STATUS, "operator": "In", "values": sorted(room_labels.IN_USE)}
    return {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {
            "name": budget_name(stack, scheduler),
            "namespace": namespace,
            "labels": labels,
            "annotations": {room_labels.FORMAT: room_labels.CURRENT_FORMAT},
        },
        "spec": {"minAvailable": NEVER_MET, "selector": {"matchLabels": labels, "matchExpressions": [in_use]}},
    }
