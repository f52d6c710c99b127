"""What a pod's own status says about why its room does not work."""

from podsteward.model.operation import Reason
from podsteward.model.pod import ContainerStatus, Pod
from podsteward.model.text import clip, printable

CRASHED = "room-error"
FINISHED = "room-finished"
DETAIL_BYTES = 200

_HOPELESS = frozenset(
    {
        "ContainerStatusUnknown",
        "CrashLoopBackOff",
        "ErrImageNeverPull",
        "ErrImagePull",
        "ErrImagePullBackOff",
        "ErrInvalidImageName",
        "ImagePullBackOff",
        "InvalidImageName",
        "RunContainerError",
    }
)


def breakdown(pod: Pod) -> Reason | None:
    """Why the pod has failed or finished, if it has."""
    status = pod.status
    if status.phase == "Succeeded":
        return Reason(FINISHED, "the pod has finished")
    ended = None
    for container in status.container_statuses:
        state = container.state
        if state.running:
            continue
        if state.reason in _HOPELESS or (state.terminated and state.terminated.exit_code):
            return Reason(CRASHED, _describe(container, status.reason))
        if state.terminated:
            ended = Reason(FINISHED, _describe(container))
    for container in status.init_container_statuses:
        failed = status.phase == "Failed" and container.state.terminated and container.state.terminated.exit_code
        if failed or container.state.reason in _HOPELESS:
            return Reason(CRASHED, _describe(container))
    if status.phase in ("Failed", "Unknown"):
        return Reason(CRASHED, _tidy(f"the pod's phase is {status.phase}", status.reason))
    return ended


def is_unschedulable(pod: Pod) -> bool:
    scheduled = pod.condition("PodScheduled")
    return scheduled is not None and scheduled.status == "False"


def why_not_ready(pod: Pod) -> str:
    for container in (*pod.status.init_container_statuses, *pod.status.container_statuses):
        if container.state.waiting:
            return _describe(container)
    for condition in pod.status.conditions:
        if condition.type in ("PodScheduled", "Ready") and condition.status == "False" and condition.reason:
            return _tidy(condition.reason, condition.message)
    return "the pod is not Ready"


def _describe(container: ContainerStatus, pod_reason: str = "") -> str:
    state = container.state
    if state.terminated:
        return _tidy(pod_reason, f"container {container.name} exited with {state.terminated.exit_code}", state.reason)
    return _tidy(f"container {container.name}", state.reason, state.waiting.message if state.waiting else "")


def _tidy(*parts: str) -> str:
    return clip(printable(": ".join(filter(None, parts))), DETAIL_BYTES)
