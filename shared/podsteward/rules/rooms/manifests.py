"""What is written to the cluster for rooms: each room's pod, the patches of its status, and the PDB."""

from base64 import b32encode
from collections.abc import Mapping, Sequence
from datetime import datetime
from hashlib import sha256
from random import Random
from typing import Any

import msgspec
from msgspec.structs import replace

from podsteward.model import room_labels
from podsteward.model.durations import show_time
from podsteward.model.pod import DO_NOT_DISRUPT, SAFE_TO_EVICT, Pod
from podsteward.model.room_labels import LAST_REPORT, USED
from podsteward.model.room_reports import Report, noted_report
from podsteward.model.selectors import MAX_NAME_LENGTH
from podsteward.rules.rooms.host_ports import choose_host_ports
from podsteward.rules.rooms.observe import allocation_expired, later_endings, max_matches_of, reported_status, shows
from podsteward.rules.rooms.scheduler import Scheduler
from podsteward.rules.rooms.slots import Allocation, after_report, allocations_of, encode_allocations

SUFFIX_LENGTH = 8
# maxUnavailable and percentages need a controller with a scale, and rooms have none. A minimum that is never met does
# the same job, and also covers a room whose readiness probe is failing.
NEVER_MET = 1_000_000


def room_name(scheduler: str, operation_id: str, index: int) -> str:
    """The same on every delivery of an operation, so that no room is made twice."""
    suffix = b32encode(sha256(f"{operation_id}/{index}".encode()).digest()).decode().lower()[:SUFFIX_LENGTH]
    return f"{scheduler[: MAX_NAME_LENGTH - SUFFIX_LENGTH - 1]}-{suffix}"


def room_manifest(
    scheduler: Scheduler,
    name: str,
    stack: str,
    environment: Mapping[str, str],
    validates: str = "",
    host_ports: Sequence[int] = (),
) -> dict[str, Any]:
    """With `validates`, the id of a change, it is its validation room. Without `host_ports`, it draws some."""
    room_template = scheduler.room_template
    spec = msgspec.json.decode(msgspec.json.encode(room_template.pod_spec))  # a quick deep copy
    maestro = {"MAESTRO_SCHEDULER_NAME": scheduler.name, "MAESTRO_ROOM_ID": name}
    for container in (*(spec.get("initContainers") or ()), *spec["containers"]):
        own = [entry for entry in container.get("env") or () if entry["name"] not in {*environment, *maestro}]
        # Kubernetes expands $(NAME) only from earlier entries.
        container["env"] = [*_variables(environment), *own, *_variables(maestro)]
    if len(host_ports) != len(room_template.host_ports):
        host_ports = choose_host_ports(room_template, (), 1, Random(name))[0]
    for wanted, port in zip(room_template.host_ports, host_ports, strict=True):
        spec["containers"][wanted.container]["ports"][wanted.port]["hostPort"] = port
    labels = {
        "heritage": "maestro",
        "maestro-scheduler": scheduler.name,
        "version": scheduler.version,
        **room_template.labels,
        room_labels.SCHEDULER: scheduler.name,
        room_labels.VERSION: scheduler.version,
        room_labels.STACK: stack,
    }
    annotations = {
        SAFE_TO_EVICT: "true",
        **room_template.annotations,
        room_labels.FORMAT: room_labels.CURRENT_FORMAT,
        room_labels.READINESS: room_template.readiness,
        room_labels.MAX_MATCHES: str(scheduler.max_matches),
    }
    if validates:
        labels[room_labels.VALIDATION], annotations[room_labels.VALIDATES] = "true", validates
    metadata = {"name": name, "namespace": scheduler.namespace, "labels": labels, "annotations": annotations}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def _variables(values: Mapping[str, str]) -> list[dict[str, str]]:
    return [{"name": name, "value": value} for name, value in values.items()]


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


def status_patch(status: str, now: datetime, *, matches: int = 0, idempotency_key: str = "") -> dict[str, Any]:
    """A merge patch. Its annotations keep Karpenter and the cluster autoscaler away from a room in use."""
    in_use = status in room_labels.IN_USE
    annotations: dict[str, str | None] = {
        room_labels.STATUS_SINCE: show_time(now),
        room_labels.RUNNING_MATCHES: str(matches) if matches else None,
        SAFE_TO_EVICT: "false" if in_use else "true",
        DO_NOT_DISRUPT: "true" if in_use else None,
    }
    if in_use:
        annotations[USED] = "true"
    if status == "allocated":
        annotations |= {room_labels.ALLOCATED_AT: show_time(now), room_labels.IDEMPOTENCY_KEY: idempotency_key or None}
    elif not in_use:  # the key lasts through the match, so that a late retry finds the same room
        annotations |= dict.fromkeys((room_labels.ALLOCATED_AT, room_labels.IDEMPOTENCY_KEY, room_labels.ALLOCATIONS))
    return {"metadata": {"labels": {room_labels.STATUS: status}, "annotations": annotations}}


def allocation_patch(pod: Pod, allocation: Allocation) -> dict[str, Any]:
    """Reserve an empty room, or a slot of one in use. An expired allocation under the same key is renewed."""
    key, now, allocations = allocation.idempotency_key, allocation.allocated_at, allocations_of(pod)
    if earlier := next((one for one in allocations if key and one.idempotency_key == key), None):
        allocation = replace(earlier, allocated_at=now)
    patch = {} if noted_report(pod).in_use else status_patch("allocated", now, idempotency_key=key)
    return slots_patch([*(one for one in allocations if one is not earlier), allocation], patch)


def slots_patch(allocations: Sequence[Allocation], patch: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """Record the allocations, on top of `patch`. A whole room is released only when its latest one has expired."""
    annotations: dict[str, str | None] = {room_labels.ALLOCATIONS: encode_allocations(allocations) or None}
    if allocations:
        annotations[room_labels.ALLOCATED_AT] = show_time(max(one.allocated_at for one in allocations))
    return _annotating(patch or {}, annotations)


def report_patch(
    scheduler: Scheduler, pod: Pod, report: Report, change_id: str, now: datetime, labels: str | None = None
) -> dict[str, Any] | None:
    """The patch for a ping's report, or None if the label says that the room has ended and it reports no match.

    A report that changes nothing is still written to the pod. That moves the pod's resourceVersion, so that a delayed
    patch of an earlier ping fails.
    """
    label = pod.labels.get(room_labels.STATUS, "")
    # The heartbeat refuses a match after a reported end, so here such a label was set by hand.
    if label in later_endings(report.status) and not report.in_use:
        return None
    report = reported_status(*report, max_matches_of(scheduler, pod))
    allocations = after_report(pod, report, scheduler.timeouts.allocation, now)
    if report.status == "ready" and label == "allocated" and allocation_expired(scheduler, pod, now):
        allocations = ()
    elif report.status == "ready" and (label == "allocated" or allocations):
        report = Report("allocated")  # its last match may have ended while another is on its way
    patch = {} if shows(pod, report) else status_patch(report.status, now, matches=report.matches)
    if allocations != allocations_of(pod) or room_labels.ALLOCATIONS in pod.annotations:
        patch = slots_patch(allocations, patch)
    own = {} if labels is None else {room_labels.OWN_LABELS: labels or None}
    return _annotating(patch, {LAST_REPORT: change_id} | own)


def _annotating(patch: Mapping[str, Any], annotations: Mapping[str, str | None]) -> dict[str, Any]:
    metadata = patch.get("metadata", {})
    return {"metadata": {**metadata, "annotations": {**metadata.get("annotations", {}), **annotations}}}
