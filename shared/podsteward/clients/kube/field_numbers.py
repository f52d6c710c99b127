"""Where each field of the model is in Kubernetes' protobuf messages (`generated.proto` in k8s.io/api).

Kubernetes never changes or reuses a field's number. A new field of the pod model needs its number here.
"""

from podsteward.model import meta, pod, selectors

# A pair is a field of an embedded message, which JSON shows inline.
Numbers = dict[str, int | tuple[int, int]]
NEVER_SENT = 2**29 - 1  # for a field of our own

FIELD_NUMBERS: dict[type, Numbers] = {
    pod.Pod: {"metadata": 1, "spec": 2, "status": 3, "projected": NEVER_SENT},
    meta.Metadata: {
        "name": 1,
        "namespace": 3,
        "uid": 5,
        "resource_version": 6,
        "generation": 7,
        "creation_timestamp": 8,
        "deletion_timestamp": 9,
        "deletion_grace_period_seconds": 10,
        "labels": 11,
        "annotations": 12,
        "owner_references": 13,
        "finalizers": 14,
    },
    meta.OwnerReference: {"kind": 1, "name": 3, "uid": 4, "api_version": 5, "controller": 6},
    meta.Condition: {"type": 1, "status": 2, "last_transition_time": 4, "reason": 5, "message": 6},
    pod.PodSpec: {
        "volumes": 1,
        "containers": 2,
        "node_selector": 7,
        "node_name": 10,
        "affinity": 18,
        "init_containers": 20,
        "tolerations": 22,
        "priority_class_name": 24,
        "priority": 25,
        "overhead": 32,
        "topology_spread_constraints": 33,
        "scheduling_gates": 38,
        "resource_claims": 39,
        "resources": 40,
    },
    pod.Container: {"name": 1, "image": 2, "ports": 6, "resources": 8, "restart_policy": 24},
    pod.Port: {"name": 1, "host_port": 2, "container_port": 3, "protocol": 4, "host_ip": 5},
    pod.Resources: {"requests": 2},
    pod.SchedulingGate: {"name": 1},
    pod.ResourceClaim: {"name": 1},
    pod.Volume: {"name": 1, "host_path": (2, 1), "empty_dir": (2, 2), "persistent_volume_claim": (2, 10)},
    pod.VolumeSource: {},
    pod.EmptyDir: {"medium": 1},
    pod.ClaimSource: {"claim_name": 1},
    pod.PodStatus: {
        "phase": 1,
        "conditions": 2,
        "reason": 4,
        "start_time": 7,
        "container_statuses": 8,
        "qos_class": 9,
        "init_container_statuses": 10,
        "nominated_node_name": 11,
        "ephemeral_container_statuses": 13,
    },
    pod.ContainerStatus: {"name": 1, "state": 2, "last_state": 3, "restart_count": 5},
    pod.ContainerState: {"waiting": 1, "running": 2, "terminated": 3},
    pod.Waiting: {"reason": 1, "message": 2},
    pod.Running: {"started_at": 1},
    pod.Terminated: {"exit_code": 1, "reason": 3, "finished_at": 6},
    pod.Toleration: {"key": 1, "operator": 2, "value": 3, "effect": 4},
    pod.Affinity: {"node_affinity": 1, "pod_affinity": 2, "pod_anti_affinity": 3},
    pod.NodeAffinity: {
        "required_during_scheduling_ignored_during_execution": 1,
        "preferred_during_scheduling_ignored_during_execution": 2,
    },
    pod.NodeSelector: {"node_selector_terms": 1},
    pod.NodeSelectorTerm: {"match_expressions": 1, "match_fields": 2},
    pod.PreferredTerm: {"weight": 1, "preference": 2},
    pod.PodAffinity: {
        "required_during_scheduling_ignored_during_execution": 1,
        "preferred_during_scheduling_ignored_during_execution": 2,
    },
    pod.WeightedTerm: {"weight": 1, "pod_affinity_term": 2},
    pod.PodAffinityTerm: {"label_selector": 1, "namespaces": 2, "topology_key": 3, "namespace_selector": 4},
    pod.SpreadConstraint: {
        "max_skew": 1,
        "topology_key": 2,
        "when_unsatisfiable": 3,
        "label_selector": 4,
        "min_domains": 5,
        "node_affinity_policy": 6,
        "node_taints_policy": 7,
        "match_label_keys": 8,
    },
    selectors.Selector: {"match_labels": 1, "match_expressions": 2},
    selectors.Requirement: {"key": 1, "operator": 2, "values": 3},
}
