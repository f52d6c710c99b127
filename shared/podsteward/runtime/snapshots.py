"""Reading as little of the cluster as a set of policies needs."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from podsteward.clients.deadline import read_all
from podsteward.clients.kube.client import Kubernetes
from podsteward.clients.kube.connection import CONCURRENCY
from podsteward.model.errors import ExternalError, TransientError
from podsteward.model.kinds import Kind
from podsteward.model.meta import R
from podsteward.model.snapshot import Lookup, ObjectRef, Reach
from podsteward.rules.reaper.conditions.registry import PHASE_NAMES
from podsteward.rules.reaper.policy import Policy
from podsteward.rules.reaper.state import PlanInput

MAX_NAMESPACE_LISTS = 10  # beyond this, one list of the whole cluster is quicker
EVERYWHERE = ("",)
LOOKUP_SECONDS = 10  # for one round of reads by name, so that a request that hangs does not use up the cycle


class PodQuery(NamedTuple):
    namespaces: tuple[str, ...] = EVERYWHERE
    labels: str = ""
    fields: str = ""


def namespaces_to_list(wanted: Sequence[str], granted: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(wanted) if granted or len(wanted) <= MAX_NAMESPACE_LISTS else EVERYWHERE


def pod_query(policies: Sequence[Policy], granted: tuple[str, ...] = (), *, all_phases: bool = False) -> PodQuery:
    """The narrowest one list that shows every policy all the pods that it must see."""
    profiles = [(profile.scope, policy.needs(profile)) for policy in policies for profile in policy.profiles]
    reach = max((needs.reach for _, needs in profiles), default=Reach.POD)
    named = [scope.namespaces.literal for scope, _ in profiles]
    wanted = sorted({name for names in named for name in names or ()})
    if reach is Reach.CLUSTER or None in named:
        namespaces = granted or EVERYWHERE
    else:
        namespaces = namespaces_to_list([name for name in wanted if not granted or name in granted], granted)
    selectors = {str(scope.labels or "") for scope, _ in profiles}
    labels = selectors.pop() if len(selectors) == 1 and reach <= Reach.SCOPE else ""
    phases = {phase for _, needs in profiles for phase in needs.phases or PHASE_NAMES}
    unwanted = [] if all_phases or reach > Reach.POD else [phase for phase in PHASE_NAMES if phase not in phases]
    return PodQuery(namespaces, labels, ",".join(f"status.phase!={phase}" for phase in unwanted))


def list_in(kubernetes: Kubernetes, kind: Kind[R], namespaces: Iterable[str]) -> list[R]:
    return [item for name in (namespaces if kind.namespaced else EVERYWHERE) for item in kubernetes.list(kind, name)]


def with_lookups(
    kubernetes: Kubernetes, inputs: PlanInput, refs: Iterable[ObjectRef], seconds: float | None = None
) -> PlanInput:
    lookups = {**inputs.snapshot.lookups, **look_up(kubernetes, refs, seconds or LOOKUP_SECONDS)}
    return replace(inputs, snapshot=replace(inputs.snapshot, lookups=lookups))


def look_up(kubernetes: Kubernetes, refs: Iterable[ObjectRef], seconds: float | None) -> dict[ObjectRef, Lookup]:
    """Read objects by name, side by side. A failure or a late reply is an error of that one object."""

    def get(ref: ObjectRef) -> Lookup:
        try:
            return Lookup(kubernetes.get(*ref))
        except ExternalError as error:
            return Lookup(error=str(error), transient=isinstance(error, TransientError))

    late = Lookup(error=f"no answer from Kubernetes within {seconds} seconds", transient=True)
    return read_all(get, refs, at_once=CONCURRENCY, seconds=seconds, if_late=lambda ref: late)
