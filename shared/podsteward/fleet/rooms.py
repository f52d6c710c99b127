"""A stack's rooms on the cluster: listing and patching their pods, and reading their nodes."""

import re
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, groupby
from typing import Any, NamedTuple

from podsteward.clients.kube.client import Kubernetes
from podsteward.clients.kube.transport import ApiStatusError
from podsteward.model import room_labels
from podsteward.model.errors import ExternalError, NotFound
from podsteward.model.kinds import NODES, PODS, Node
from podsteward.model.pod import Pod
from podsteward.model.text import quote
from podsteward.rules.rooms.allocation import host_of
from podsteward.rules.rooms.nodes import DisruptedNodes, disrupted_nodes, disruption_taints
from podsteward.rules.rooms.observe import ENDINGS, Heartbeat, Room, belongs_to
from podsteward.rules.rooms.reconcile import ReconcileInput, observe_rooms, reconcile
from podsteward.rules.rooms.scheduler import Scheduler
from podsteward.rules.rooms.versions import SchedulerRecord
from podsteward.runtime import clock
from podsteward.store.fleets import FleetRepository
from podsteward.store.heartbeats import HeartbeatRepository
from podsteward.store.schedulers import SchedulerRepository

HOSTS_KEPT_SECONDS = 300

_POD_NAME = re.compile(r"[a-z0-9][-a-z0-9.]{0,252}")
_NOT_EMPTY = ",".join([*sorted(room_labels.IN_USE), *ENDINGS])
_FULL = ",".join(["occupied", *ENDINGS])


class NotGranted(ExternalError):
    """The operator has not let this stack run rooms in the namespace."""


class HostCache:
    """Nodes' addresses, kept for a few minutes while the function is warm."""

    def __init__(self) -> None:
        self._hosts: dict[str, str] = {}
        self._expires = 0.0

    def current(self) -> dict[str, str]:
        if time.time() >= self._expires:
            self._hosts, self._expires = {}, time.time() + HOSTS_KEPT_SECONDS
        return self._hosts


class RoomPods:
    def __init__(self, kubernetes: Kubernetes, stack: str, hosts: HostCache | None = None) -> None:
        self._kubernetes = kubernetes
        self._stack = stack
        self._hosts = hosts or HostCache()

    def list(self, namespace: str, schedulers: Collection[str]) -> Sequence[Pod]:
        selector = f"{room_labels.STACK}={self._stack},{room_labels.SCHEDULER} in ({','.join(sorted(schedulers))})"
        try:
            return self._kubernetes.list(PODS, namespace, selector)
        except ApiStatusError as error:
            if error.status != 403:
                raise
            grant = f"podsteward rbac --stack {self._stack} --rooms {namespace} | kubectl apply -f -"
            raise NotGranted(f"the namespace {namespace} is not granted for rooms; grant it with `{grant}`") from error

    def list_cached(self, namespaces: Sequence[str]) -> Iterator[tuple[str, Sequence[Pod]]]:
        """Each namespace with all its rooms. Pages come in the order of `namespaces`, so each is whole."""
        selector = f"{room_labels.STACK}={self._stack},{room_labels.SCHEDULER}"
        pods, empty = chain.from_iterable(self._kubernetes.pod_pages(namespaces, selector, "")), set(namespaces)
        for namespace, rooms in groupby(pods, lambda pod: pod.metadata.namespace):
            empty.remove(namespace)
            yield namespace, [*rooms]
        yield from ((namespace, ()) for namespace in empty)

    def page_of_free(
        self, scheduler: Scheduler, labels: str, limit: int, after: str, *, backfill: bool
    ) -> tuple[Sequence[Pod], str]:
        """Rooms whose label says neither that they have ended, nor that they are in use or, to backfill, full."""
        free = (
            f"{room_labels.STACK}={self._stack},{room_labels.SCHEDULER}={scheduler.name},"
            f"{room_labels.STATUS} notin ({_FULL if backfill else _NOT_EMPTY})"
        )
        return self._kubernetes.page(PODS, scheduler.namespace, f"{free},{labels}" if labels else free, limit, after)

    def find(self, scheduler: Scheduler, name: str) -> Pod | None:
        """None unless the pod is a room of this scheduler and this stack."""
        pod = self._kubernetes.get(PODS, name, scheduler.namespace) if _POD_NAME.fullmatch(name) else None
        return pod if pod and belongs_to(scheduler, pod) and pod.labels.get(room_labels.STACK) == self._stack else None

    def get(self, scheduler: Scheduler, name: str) -> Pod:
        if not (pod := self.find(scheduler, name)):
            raise NotFound(f"the scheduler {scheduler.name} has no room {quote(name)}")
        return pod

    def host(self, pod: Pod) -> str:
        """Empty while the pod has no node, or the node has no address."""
        name, known = pod.spec.node_name, self._hosts.current()
        if name and not known.get(name):
            self._read_node(name, known)
        return known.get(name, "")

    def is_disrupted(self, node_name: str) -> bool:
        """Reads the node now, since a drain follows its cordon within seconds."""
        node = self._read_node(node_name, self._hosts.current()) if node_name else None
        return bool(node and disruption_taints(node))

    def disrupted_nodes(self) -> DisruptedNodes:
        return disrupted_nodes(self._kubernetes.list(NODES))

    def _read_node(self, name: str, hosts: dict[str, str]) -> Node | None:
        node = self._kubernetes.get(NODES, name)
        hosts[name] = host_of(node) if node else ""
        return node

    def patch(self, pod: Pod, change: Mapping[str, Any]) -> Pod | None:
        """None if the pod has changed or gone since it was read."""
        try:
            return self._kubernetes.patch(PODS, pod, change)
        except ApiStatusError as error:
            if error.status in (404, 409):
                return None
            # The server's message is left out: an admission webhook may quote the pod, and with it the room's token.
            fix = "check the cluster's admission policies"
            if "cannot patch resource" in error.message:
                fix = "apply the output of `podsteward rbac --rooms` again"
            raise ExternalError(f"Kubernetes answered {error.status} to a patch of {pod.key}; {fix}") from None


class ListedRoom(NamedTuple):
    room: Room
    pod: Pod
    heartbeat: Heartbeat | None = None


@dataclass(frozen=True)
class RoomLister:
    schedulers: SchedulerRepository
    fleets: FleetRepository
    heartbeats: HeartbeatRepository
    rooms: RoomPods

    def list(self, record: SchedulerRecord) -> Sequence[ListedRoom]:
        """By name, each with the status that a health cycle would give it now."""
        loaded = self.schedulers.load(record)
        pods = {pod.name: pod for pod in self.rooms.list(loaded.active.namespace, [record.name])}
        heartbeats, now = self.heartbeats.of_scheduler(record.name), clock.now()
        observed = observe_rooms(loaded, pods.values(), heartbeats, now)
        rooms = reconcile(loaded, observed, ReconcileInput(now, self.fleets.state(record))).rooms
        in_order = sorted(rooms, key=lambda room: room.name)
        return [ListedRoom(room, pods[room.name], heartbeats.get(room.name)) for room in in_order]
