"""What the kubelet stand-in reports for a pod that behaves in a given way."""

from datetime import UTC, datetime, timedelta
from enum import StrEnum

from podsteward.sandbox.kube import Object

BEHAVIOUR_ANNOTATION = "sandbox/behaviour"
AGE_ANNOTATION = "sandbox/age-seconds"


class Behaviour(StrEnum):
    READY = "ready"
    UNREADY = "unready"
    PENDING = "pending"
    CRASH_LOOP = "crash-loop"
    IMAGE_PULL_ERROR = "image-pull-error"
    EVICTED = "evicted"
    COMPLETED = "completed"
    FAILED = "failed"
    STUCK_TERMINATING = "stuck-terminating"


# The pod's phase, and its containers' state with its details.
_OUTCOMES: dict[Behaviour, tuple[str, str, Object]] = {
    Behaviour.PENDING: ("Pending", "waiting", {"reason": "ContainerCreating"}),
    Behaviour.IMAGE_PULL_ERROR: ("Pending", "waiting", {"reason": "ImagePullBackOff", "message": "no such image"}),
    Behaviour.CRASH_LOOP: ("Running", "waiting", {"reason": "CrashLoopBackOff", "message": "it keeps exiting"}),
    Behaviour.EVICTED: ("Failed", "terminated", {"reason": "ContainerStatusUnknown", "exitCode": 137}),
    Behaviour.COMPLETED: ("Succeeded", "terminated", {"reason": "Completed", "exitCode": 0}),
    Behaviour.FAILED: ("Failed", "terminated", {"reason": "Error", "exitCode": 1}),
}


def behaviour_of(pod: Object) -> Behaviour:
    """Read the behaviour from the annotation, or else from an image's name, as in game:v2-crash-loop."""
    annotation = pod["metadata"].get("annotations", {}).get(BEHAVIOUR_ANNOTATION)
    asked = annotation or " ".join(container["image"] for container in pod["spec"]["containers"])
    return next((one for one in Behaviour if one is not Behaviour.READY and one in asked), Behaviour.READY)


def status_of(pod: Object, behaviour: Behaviour) -> Object:
    age = pod["metadata"].get("annotations", {}).get(AGE_ANNOTATION, "")
    since = f"{datetime.now(UTC) - timedelta(seconds=int(age) if age.isdecimal() else 0):%Y-%m-%dT%H:%M:%SZ}"
    phase, state, details = _OUTCOMES.get(behaviour, ("Running", "running", {}))
    times = {"running": {"startedAt": since}, "terminated": {"startedAt": since, "finishedAt": since}}.get(state, {})
    ready = behaviour in (Behaviour.READY, Behaviour.STUCK_TERMINATING)
    container: Object = {"ready": ready, "restartCount": 0, "state": {state: details | times}}
    if behaviour is Behaviour.CRASH_LOOP:
        container |= {"restartCount": 7, "lastState": {"terminated": {"reason": "Error", "exitCode": 1}}}
    conditions = {"PodScheduled": True, "Initialized": True, "ContainersReady": ready, "Ready": ready}
    status = {
        "phase": phase,
        "startTime": since,
        "conditions": [
            {"type": kind, "status": str(holds), "lastTransitionTime": since} for kind, holds in conditions.items()
        ],
        "containerStatuses": [
            {"name": spec["name"], "image": spec["image"], **container} for spec in pod["spec"]["containers"]
        ],
    }
    if behaviour is Behaviour.EVICTED:
        status |= {"reason": "Evicted", "message": "The node ran short of memory."}
    return status
