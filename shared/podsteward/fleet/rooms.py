"""One scheduler's rooms on the cluster: finding one, patching it, and telling the event bus."""

import re
import time
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from typing import Any

from podsteward.clients.aws.eventbridge import put_event
from podsteward.clients.kube.transport import ApiStatusError
from podsteward.model import room_labels
from podsteward.model.errors import ExternalError, NotFound
from podsteward.model.kinds import NODES, PODS
from podsteward.model.pod import Pod
from podsteward.model.text import quote
from podsteward.rules.rooms.allocation import host_of, ports_of
from podsteward.rules.rooms.observe import belongs_to
from podsteward.rules.rooms.scheduler import Scheduler
from podsteward.runtime.bootstrap import Invocation, Stack
from podsteward.runtime.logging import log

EVENT_FORMAT = 1
HOSTS_KEPT_SECONDS = 300
_POD_NAME = re.compile(r"[a-z0-9][-a-z0-9.]{0,252}")


class NotGranted(ExternalError):
    """The operator has not let this stack run rooms in the namespace."""


def list_rooms(invocation: Invocation, namespace: str, schedulers: Collection[str]) -> Sequence[Pod]:
    stack = invocation.stack.settings.name
    selector = f"{room_labels.STACK}={stack},{room_labels.SCHEDULER} in ({','.join(sorted(schedulers))})"
    try:
        return invocation.kubernetes.list(PODS, namespace, selector)
    except ApiStatusError as refusal:
        if refusal.status != 403:
            raise
        grant = f"podsteward rbac --stack {stack} --rooms {namespace} | kubectl apply -f -"
        raise NotGranted(f"the namespace {namespace} is not granted for rooms; grant it with `{grant}`") from refusal


class RoomPods:
    def __init__(self, invocation: Invocation, scheduler: Scheduler) -> None:
        self.invocation = invocation
        self.stack = invocation.stack
        self.scheduler = scheduler

    def find(self, name: str) -> Pod | None:
        """Never another scheduler's or stack's pod, or one that is not a room."""
        if not _POD_NAME.fullmatch(name):
            return None
        pod = self.invocation.kubernetes.get(PODS, name, self.scheduler.namespace)
        ours = pod and belongs_to(self.scheduler, pod) and pod.labels.get(room_labels.STACK) == self.stack.settings.name
        return pod if ours else None

    def get(self, name: str) -> Pod:
        if not (pod := self.find(name)):
            raise NotFound(f"the scheduler {self.scheduler.name} has no room {quote(name)}")
        return pod

    def host(self, pod: Pod) -> str:
        """Empty while the pod has no node, or the node no address."""
        name, known = pod.spec.node_name, _hosts(self.stack, int(time.time() // HOSTS_KEPT_SECONDS))
        if name and not known.get(name):
            node = self.invocation.kubernetes.get(NODES, name)
            known[name] = host_of(node) if node else ""
        return known.get(name, "")

    def patch(self, pod: Pod, change: Mapping[str, Any]) -> Pod | None:
        """None if the pod has changed or gone since it was read."""
        try:
            return self.invocation.kubernetes.patch(PODS, pod, change)
        except ApiStatusError as refusal:
            if refusal.status in (404, 409):
                return None
            # An admission webhook's message may quote the pod, and with it the room's token.
            raise ExternalError(
                f"Kubernetes answered {refusal.status} to a patch of {pod.key}; {_hint(refusal)}"
            ) from None

    def announce_change(self, before: Pod, after: Pod, metadata: Mapping[str, Any] | None = None) -> None:
        (was, had), (status, matches) = _state(before), _state(after)
        if (was, had) != (status, matches):
            log.info("room changed", scheduler=self.scheduler.name, room=after.name, status=status, matches=matches)
            fields = {"status": status, "previousStatus": was, "runningMatches": matches, "metadata": metadata or {}}
            self.announce("Room Status Changed", after, fields)

    def announce(self, kind: str, pod: Pod, fields: Mapping[str, Any]) -> bool:
        """Never fails: False means that the event is lost. Nobody hears of a validation room."""
        if room_labels.VALIDATION in pod.labels:
            return True
        try:
            room = {
                "formatVersion": EVENT_FORMAT,
                "game": self.scheduler.game,
                "scheduler": self.scheduler.name,
                "version": pod.labels.get(room_labels.VERSION, ""),
                "roomId": pod.name,
                "host": self.host(pod),
                "ports": ports_of(pod),
            }
            put_event(self.stack.aws, self.stack.settings.event_bus, kind, room | dict(fields))
        except ExternalError as fault:
            log.warning("event lost", scheduler=self.scheduler.name, room=pod.name, kind=kind, error=str(fault))
            return False
        return True


def _state(pod: Pod) -> tuple[str, int]:
    matches = pod.annotations.get(room_labels.RUNNING_MATCHES, "")
    return pod.labels.get(room_labels.STATUS, ""), int(matches[:9]) if matches.isdecimal() else 0


def _hint(refusal: ApiStatusError) -> str:
    if "cannot patch resource" in refusal.message:
        return "apply the output of `podsteward rbac --rooms` again"
    return "check the cluster's admission policies"


@lru_cache(maxsize=4)
def _hosts(stack: Stack, period: int) -> dict[str, str]:
    """By node. The arguments are only the cache's key."""
    return {}
