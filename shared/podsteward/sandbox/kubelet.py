"""A stand-in for every node's kubelet: it gives each scheduled pod a status once, and finishes deletions."""

import itertools
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from ipaddress import IPv4Address
from json import JSONDecodeError

import urllib3

from podsteward.model.durations import show_time
from podsteward.sandbox.kube import Kube, KubeError, Object

_CONTROL_PLANE = ("kube-scheduler", "kube-controller-manager")
_FIRST_POD_ADDRESS = IPv4Address("10.64.0.1")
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
    since = show_time(datetime.now(UTC) - timedelta(seconds=int(age) if age.isdecimal() else 0))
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


def has_status(pod: Object) -> bool:
    """Whether a kubelet, or a test in its place, has reported on this pod."""
    writers = pod["metadata"].get("managedFields", ())
    return any(one.get("subresource") == "status" and one["manager"] not in _CONTROL_PLANE for one in writers)


class Kubelet:
    def __init__(self, kube: Kube) -> None:
        self.choose: Callable[[Object], str] = behaviour_of  # replace it to decide pod by pod
        self.has_process: Callable[[Object], bool] = lambda pod: False  # its owner then finishes its deletion
        self._kube = kube
        self._holding = False
        self._stopped = threading.Event()
        self._started = itertools.count()

    def start(self) -> None:
        threading.Thread(target=self._run, name="kubelet", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def reset(self) -> None:
        self.choose, self._holding = behaviour_of, False

    def hold(self) -> None:
        """Leave new pods Pending until `release`."""
        self._holding = True

    def release(self, count: int | None = None) -> list[str]:
        """Start all held pods and stop holding; or start only the first `count` by name. Returns their names."""
        self._holding = count is not None
        waiting = [pod for pod in self._kube.list("Pod") if _awaits_start(pod)][:count]
        for pod in waiting:
            with _ignoring_api_errors():
                self._start(pod)
        return [pod["metadata"]["name"] for pod in waiting]

    def become(self, name: str, namespace: str, behaviour: str) -> None:
        """Change a pod's state now: make it recover, say, or start to crash."""
        pod = self._kube.get("Pod", name, namespace)
        status = status_of(pod, Behaviour(behaviour))
        status["startTime"] = pod["status"].get("startTime", status["startTime"])
        self._kube.set_status("Pod", name, namespace, status)

    def exit(self, pod: Object, code: int) -> None:
        """The pod's containers have ended with this code."""
        status = status_of(pod, Behaviour.FAILED if code else Behaviour.COMPLETED)
        for container in status["containerStatuses"]:
            container["state"]["terminated"]["exitCode"] = code
        status["startTime"] = pod["status"].get("startTime", status["startTime"])
        with _ignoring_api_errors():
            self._kube.set_status("Pod", pod["metadata"]["name"], pod["metadata"]["namespace"], status)

    def finish_deletion(self, pod: Object) -> None:
        metadata = pod["metadata"]
        if self.choose(pod) != Behaviour.STUCK_TERMINATING:
            options = {"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}}
            with _ignoring_api_errors():
                self._kube.request("DELETE", self._kube.path("Pod", metadata["name"], metadata["namespace"]), options)

    def _run(self) -> None:
        while not self._stopped.wait(0.05):
            # A new watch replays every pod, so nothing is lost when one breaks.
            with suppress(KubeError, urllib3.exceptions.HTTPError, JSONDecodeError):
                for change, pod in self._kube.watch("Pod"):
                    if change != "DELETED":
                        with _ignoring_api_errors():
                            self._sync_pod(pod)

    def _sync_pod(self, pod: Object) -> None:
        if pod["metadata"].get("deletionGracePeriodSeconds"):
            if not self.has_process(pod):
                self.finish_deletion(pod)
        elif _awaits_start(pod) and not self._holding:
            self._start(pod)

    def _start(self, pod: Object) -> None:
        metadata = pod["metadata"]
        status = status_of(pod, Behaviour(self.choose(pod)))
        status["podIP"] = str(_FIRST_POD_ADDRESS + next(self._started))
        node = self._kube.find("Node", pod["spec"]["nodeName"]) or {}
        for address in node.get("status", {}).get("addresses", ()):
            if address["type"] == "InternalIP":
                status["hostIP"] = address["address"]
        # With the resourceVersion, this patch fails if a test has set a status meanwhile.
        changes = {"metadata": {"resourceVersion": metadata["resourceVersion"]}, "status": status}
        self._kube.patch("Pod", metadata["name"], metadata["namespace"], changes, subresource="status")


def _awaits_start(pod: Object) -> bool:
    return "nodeName" in pod["spec"] and "deletionTimestamp" not in pod["metadata"] and not has_status(pod)


@contextmanager
def _ignoring_api_errors() -> Iterator[None]:
    """Keep one pod's error from stopping the others. After a 404 or a 409, the watch delivers the pod's new state."""
    try:
        yield
    except KubeError as error:
        if not error.status:  # a TLS error, which is not about this pod
            raise
        if error.status not in (404, 409):
            print(f"kubelet: {error}", file=sys.stderr)
