"""A stand-in for every node's kubelet: it gives each scheduled pod a status once, and finishes deletions."""

import itertools
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from ipaddress import IPv4Address
from json import JSONDecodeError

import urllib3

from podsteward.sandbox.kube import Kube, KubeError, Object
from podsteward.sandbox.pod_status import Behaviour, behaviour_of, status_of

_CONTROL_PLANE = ("kube-scheduler", "kube-controller-manager")
_FIRST_POD_ADDRESS = IPv4Address("10.64.0.1")


def has_status(pod: Object) -> bool:
    """Whether a kubelet, or a test in its place, has reported on this pod."""
    writers = pod["metadata"].get("managedFields", ())
    return any(one.get("subresource") == "status" and one["manager"] not in _CONTROL_PLANE for one in writers)


class Kubelet:
    def __init__(self, kube: Kube) -> None:
        self.choose: Callable[[Object], str] = behaviour_of  # replace it to decide pod by pod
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

    def _run(self) -> None:
        while not self._stopped.wait(0.05):
            # A new watch replays every pod, so nothing is lost when one breaks.
            with suppress(KubeError, urllib3.exceptions.HTTPError, JSONDecodeError):
                for change, pod in self._kube.watch("Pod"):
                    if change != "DELETED":
                        with _ignoring_api_errors():
                            self._sync_pod(pod)

    def _sync_pod(self, pod: Object) -> None:
        metadata = pod["metadata"]
        if metadata.get("deletionGracePeriodSeconds"):
            if self.choose(pod) != Behaviour.STUCK_TERMINATING:
                options = {"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}}
                self._kube.request("DELETE", self._kube.path("Pod", metadata["name"], metadata["namespace"]), options)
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
