"""The rights that each function needs. Tests check them against k8s/ and template.yaml."""

from dataclasses import dataclass
from typing import Any

from podsteward.clients.kube.probes import Permission
from podsteward.model import kinds
from podsteward.model.kinds import Kind
from podsteward.rules.reaper.policy import Policy
from podsteward.rules.reaper.revalidate import for_revalidation
from podsteward.store import keys

Permissions = frozenset[Permission]


def _on(kind: Kind[Any], *verbs: str) -> Permissions:
    return frozenset(Permission(kind.plural, verb, kind.group) for verb in verbs)


def _listing(*listed: Kind[Any]) -> Permissions:
    return frozenset(one for kind in listed for one in _on(kind, "list"))


WATCH_PODS = _on(kinds.PODS, "watch")
_EVICT = frozenset({Permission("pods/eviction", "create")})
_DELETE = _on(kinds.PODS, "delete")
_EVENTS = _on(kinds.EVENTS, "create")
_ADDRESSES = _on(kinds.NODES, "get")
_CONTROLLERS = frozenset(right for kind in kinds.CONTROLLER_KINDS.values() for right in _on(kind, "get"))
_CONTEXT = _listing(kinds.NAMESPACES, kinds.NODES, kinds.CLAIMS, kinds.BUDGETS, kinds.PRIORITY_CLASSES) | _CONTROLLERS


@dataclass(frozen=True)
class FunctionNeeds:
    for_every_policy: Permissions = frozenset()
    for_some_policies: Permissions = frozenset()
    for_rooms: Permissions = frozenset()
    sends_to: tuple[str, ...] = ()  # queues: add, remove
    fed_by: tuple[str, ...] = ()
    invokes: str = ""  # the variable that names the function
    publishes: bool = False  # on the event bus
    partition: str = keys.LEASES  # one that it may read and write
    also_reads: tuple[str, ...] = ()  # further partitions, which only some documents need
    also_writes: tuple[str, ...] = ()
    lists_schedulers: bool = True  # otherwise it may only get one by name


REAPER, REMOVE_EXECUTOR, NOTIFIER, FORWARDER = "reaper", "remove-executor", "notifier", "forwarder"
_HEARTBEATS, _REFUSED = keys.heartbeats(keys.DOCTOR), keys.refused_allocations(keys.DOCTOR)

NEEDS = {
    REAPER: FunctionNeeds(
        for_every_policy=_on(kinds.PODS, "list", "watch"),
        for_some_policies=_CONTEXT | _listing(kinds.NODE_METRICS, kinds.POD_METRICS),
        sends_to=("remove",),
        invokes="NOTIFIER_FUNCTION",
    ),
    REMOVE_EXECUTOR: FunctionNeeds(
        for_every_policy=_on(kinds.PODS, "get", "list") | _EVENTS,
        for_some_policies=_CONTEXT | _EVICT | _DELETE,
        for_rooms=_on(kinds.PODS, "get", "list") | _DELETE | _EVENTS,
        fed_by=("remove",),
        invokes="NOTIFIER_FUNCTION",
        publishes=True,
    ),
    NOTIFIER: FunctionNeeds(),
    FORWARDER: FunctionNeeds(),
    "health-controller": FunctionNeeds(
        for_rooms=_listing(kinds.PODS, kinds.NODES) | WATCH_PODS,
        sends_to=("add", "remove"),
        invokes="UPKEEP_FUNCTION",
        also_reads=(_REFUSED,),
    ),
    "add-executor": FunctionNeeds(for_rooms=_on(kinds.PODS, "create", "get") | _EVENTS, fed_by=("add",)),
    "rooms-api": FunctionNeeds(
        for_rooms=_on(kinds.PODS, "get", "patch") | _ADDRESSES,
        publishes=True,
        partition=_HEARTBEATS,
        lists_schedulers=False,
    ),
    "management-api": FunctionNeeds(
        for_rooms=_on(kinds.PODS, "get", "list", "patch") | _ADDRESSES,
        invokes="HEALTH_FUNCTION",
        also_writes=(_REFUSED,),
        publishes=True,
        partition=_HEARTBEATS,
    ),
    "upkeep": FunctionNeeds(
        for_rooms=_on(kinds.PODS, "get", "list", "patch") | _on(kinds.BUDGETS, "get", "create", "delete") | _ADDRESSES,
        publishes=True,
        partition=_HEARTBEATS,
        lists_schedulers=False,
    ),
}


def permissions_for(policy: Policy, function: str) -> Permissions:
    """Which of the function's `for_some_policies`, and of the opt-in rights, this policy needs."""
    controllers = _CONTROLLERS if policy.guards.workload else frozenset()
    if function == REAPER:
        return controllers | _listing(*policy.kinds)
    revalidated = (kind for kind in for_revalidation(policy).kinds if kind.revalidated)
    removing = _DELETE if not policy.evict else _EVICT | _DELETE if policy.force else _EVICT
    return controllers | _listing(*revalidated) | removing
