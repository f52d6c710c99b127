"""Reading as little of the cluster as a set of policies needs."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

from podsteward.clients.kube.client import Kubernetes
from podsteward.model.errors import ExternalError
from podsteward.model.kinds import PODS, Kind, R
from podsteward.model.snapshot import Paged, Reach, Snapshot
from podsteward.rules.reaper.conditions.value_types import PHASE_NAMES
from podsteward.rules.reaper.guards.workload import SCALABLE
from podsteward.rules.reaper.policy import Policy

MAX_NAMESPACE_LISTS = 10  # beyond this, one list of the whole cluster is quicker
EVERYWHERE = ("",)


@dataclass(frozen=True)
class PodQuery:
    namespaces: tuple[str, ...] = EVERYWHERE
    labels: str = ""
    fields: str = ""


def pod_query(policies: Sequence[Policy], granted: tuple[str, ...] = (), *, all_phases: bool = False) -> PodQuery:
    """The narrowest one list that shows every policy all the pods that it must see."""
    profiles = [(profile.scope, policy.needs(profile)) for policy in policies for profile in policy.profiles]
    reach = max((needs.reach for _, needs in profiles), default=Reach.POD)
    named = [scope.namespaces.literal for scope, _ in profiles]
    wanted = sorted({name for names in named for name in names or ()})
    if reach is Reach.CLUSTER or None in named:
        namespaces = granted or EVERYWHERE
    elif granted:
        namespaces = tuple(name for name in wanted if name in granted)
    else:
        namespaces = tuple(wanted) if len(wanted) <= MAX_NAMESPACE_LISTS else EVERYWHERE
    selectors = {str(scope.labels or "") for scope, _ in profiles}
    labels = selectors.pop() if len(selectors) == 1 and reach <= Reach.SCOPE else ""
    phases = {phase for _, needs in profiles for phase in needs.phases or PHASE_NAMES}
    unwanted = [] if all_phases or reach > Reach.POD else [phase for phase in PHASE_NAMES if phase not in phases]
    return PodQuery(namespaces, labels, ",".join(f"status.phase!={phase}" for phase in unwanted))


@dataclass
class View:
    snapshot: Snapshot
    unreadable: dict[str, str] = field(default_factory=dict)  # the policies that lack something they need, and what


def read_view(
    kubernetes: Kubernetes,
    policies: Sequence[Policy],
    granted: tuple[str, ...] = (),
    *,
    all_phases: bool = False,
) -> View:
    """Pods arrive while the snapshot is walked, and a fault in their list is raised there."""
    unreadable = {
        policy.name: f"{why}; clear that parameter, or change the policy"
        for policy in policies
        if (why := policy.why_not_granted(granted))
    }
    seeing = [policy for policy in policies if policy.name not in unreadable]
    query = pod_query(seeing, granted, all_phases=all_phases)
    objects: dict[Kind[Any], Iterable[Any]] = {}
    for kind in sorted({kind for policy in seeing for kind in policy.kinds}, key=lambda kind: kind.name):
        try:
            objects[kind] = list_in(kubernetes, kind, query.namespaces)
        except ExternalError as error:  # only the policies that need this kind sit the cycle out
            unreadable |= {policy.name: str(error) for policy in seeing if kind in policy.kinds}
    objects[PODS] = Paged(kubernetes.pod_pages(query.namespaces, query.labels, query.fields))
    return View(with_controllers(kubernetes, objects), unreadable)


def list_in(kubernetes: Kubernetes, kind: Kind[R], namespaces: Iterable[str]) -> list[R]:
    return [item for name in (namespaces if kind.namespaced else EVERYWHERE) for item in kubernetes.list(kind, name)]


def with_controllers(kubernetes: Kubernetes, objects: Mapping[Kind[Any], Iterable[Any]]) -> Snapshot:
    """A snapshot that fetches the few ReplicaSets and StatefulSets that the workload guard asks for."""
    return Snapshot(objects, {kind: cache(partial(kubernetes.get, kind)) for kind in SCALABLE.values()})
