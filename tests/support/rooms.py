"""Builders for schedulers and rooms."""

from datetime import UTC, datetime, timedelta
from random import Random
from types import SimpleNamespace

import msgspec

from podsteward.documents.parsing import RawDocument
from podsteward.documents.scheduler.load import SCHEDULER, at_version, load_scheduler
from podsteward.fleet.free_rooms import FreeRooms
from podsteward.fleet.rooms import RoomPods
from podsteward.model.durations import show_time
from podsteward.model.pod import Pod
from podsteward.model.selectors import parse_selector
from podsteward.rules.rooms.allocation import ANY_ROOM
from podsteward.rules.rooms.observe import read_room
from podsteward.rules.rooms.scaling import ScalingInput, plan_scaling
from podsteward.rules.rooms.state import FleetStatus
from podsteward.rules.rooms.versions import LoadedScheduler, LoadedVersion, SchedulerRecord, SchedulerVersion

NOW = datetime(2027, 1, 1, 12, tzinfo=UTC)
OLD, NEW = "v1.0.0", "v2.0.0"
RUNNING = {"running": {}}


def ago(seconds):
    return NOW - timedelta(seconds=seconds)


def document(image="game:1", *, version=None, **settings):
    """A scheduler document named arena; `settings` are its top-level keys."""
    size = {"cpu": "10m", "memory": "16Mi"}
    container = {
        "name": "game",
        "image": image,
        "imagePullPolicy": "IfNotPresent",
        "requests": size,
        "limits": dict(size),
        "ports": [{"name": "play", "protocol": "udp", "port": 7777}],
    }
    spec = {"terminationGracePeriod": "100s", "containers": [container]} | ({"version": version} if version else {})
    base = {"name": "arena", "game": "arena", "maxSurge": "25%", "portRange": {"start": 40000, "end": 60000}}
    return base | {"spec": spec} | settings


def raw(data):
    return RawDocument("arena.yaml", data)


def scheduler(**settings):
    """With NEW as its active version."""
    return load_scheduler(raw(document(version=NEW, **settings)))


def version_of(version, **settings):
    """A stored version, whose image is its own."""
    data = stored_form(document(f"game:{version}", **settings), version)
    return LoadedVersion(data, load_scheduler(raw(data)))


def first_version(**settings):
    """A scheduler that was created long ago, at OLD."""
    first = version_of(OLD, **settings)
    return LoadedScheduler(
        SchedulerRecord.create("arena", SchedulerVersion(OLD, "first", ago(9000)), first.document), {OLD: first}
    )


def occupancy(target=0.5, threshold=0.99, **limits):
    return _autoscaling("roomOccupancy", {"readyTarget": target, "downThreshold": threshold}, limits)


def buffer(amount, **limits):
    return _autoscaling("fixedBuffer", {"amount": amount}, limits)


def service_level(unmet_share=0.001, **limits):
    return _autoscaling("serviceLevel", {"unmetShare": unmet_share}, limits)


def _autoscaling(kind, parameters, limits):
    return {
        "enabled": True,
        "min": 1,
        "max": 1000,
        **limits,
        "policy": {"type": kind, "parameters": {kind: parameters}},
    }


def room_pod(
    name="room",
    status="ready",
    version=NEW,
    *,
    age=30,
    ready=None,
    ready_changed=None,
    phase=None,
    states=None,
    labels=None,
    annotations=None,
    deleted=False,
):
    """`status` is the label, or `pending`, `error` or `unlabelled` (a Ready pod) for a pod without one."""
    waiting = {"pending": "ContainerCreating", "error": "CrashLoopBackOff"}.get(status)
    label = {} if waiting or status == "unlabelled" else {"podsteward/status": status}
    states = states or [{"waiting": {"reason": waiting}} if waiting else RUNNING]
    condition = {
        "type": "Ready",
        "status": str(not waiting if ready is None else ready),
        "lastTransitionTime": show_time(ago(age if ready_changed is None else ready_changed)),
    }
    manifest = {
        "metadata": {
            "name": name,
            "namespace": "arena",
            "uid": f"uid-{name}",
            "creationTimestamp": show_time(ago(age)),
            "deletionTimestamp": show_time(NOW) if deleted else None,
            "labels": {"podsteward/scheduler": "arena", "podsteward/version": version, **label, **(labels or {})},
            "annotations": annotations or {},
        },
        "status": {
            "phase": phase or ("Pending" if status == "pending" else "Running"),
            "conditions": [condition],
            "containerStatuses": [{"name": f"c{index}", "state": state} for index, state in enumerate(states)],
        },
    }
    return msgspec.convert(manifest, Pod)


def fleet(**groups):
    """Pods from counts such as `old_ready=3, new_pending=1`, named old-ready-000 and so on."""
    return [
        room_pod(f"{group.replace('_', '-')}-{index:03}", group.split("_")[1], OLD if group.startswith("old") else NEW)
        for group, number in groups.items()
        for index in range(number)
    ]


def cycle(subject, pods, *, now=NOW, heartbeats=None, **inputs):
    return plan_scaling(
        subject, [read_room(subject, pod, now, heartbeats) for pod in pods], ScalingInput(now, **inputs)
    )


def free_rooms(subject, pods, request=ANY_ROOM, random=None):
    """Over a stand-in for the API server, which pages the pods by name."""

    def page(kind, namespace, labels, limit, after):
        selector, stack = parse_selector(labels), {"podsteward/stack": "podsteward"}
        found = [pod for pod in pods if pod.name > after and selector.matches(pod.labels | stack)]
        found.sort(key=lambda pod: pod.name)
        return found[:limit], found[limit - 1].name if len(found) > limit else ""

    rooms = RoomPods(SimpleNamespace(page=page), "podsteward")
    return FreeRooms(rooms, subject, request, NOW, lambda: None, random or Random(0))


def fleet_status(**fields):
    return FleetStatus(cycle_at=NOW, version=NEW, phase="steady", summary="", **fields)


def candidates(subject, pods, random, request=ANY_ROOM, losses=0, **status):
    """The rooms in the order in which an allocation would try them."""
    return list(free_rooms(subject, pods, request, random).best_first(losses, lambda: fleet_status(**status)))


def asked(plan):
    """A plan's operation as a signed number: 5 adds five rooms, and -5 removes five."""
    operation = plan.step and plan.step.report()
    return 0 if not operation else operation["amount"] * (1 if operation["kind"] == "add" else -1)


def removed(plan):
    return plan.step.report().get("rooms", []) if plan.step else []


def trouble(plan):
    return tuple(problem.message for problem in plan.problems)


def stored_form(data, version):
    return at_version(SCHEDULER.read(raw(data)).data, version)
