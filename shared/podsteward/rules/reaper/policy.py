"""The one form that environment variables, a ReaperPolicy and a DeschedulerPolicy all become."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import or_
from typing import Any

from podsteward.model.kinds import NAMESPACES, Kind
from podsteward.model.projection import NOTHING, Projection
from podsteward.model.prometheus import Query
from podsteward.model.snapshot import Needs, Reach
from podsteward.rules.reaper.evictor import Profile
from podsteward.rules.reaper.guards.notice import Notify
from podsteward.rules.reaper.guards.table import Guards
from podsteward.rules.reaper.moves import MoveSettings
from podsteward.rules.reaper.schedule import Schedule

ENVIRONMENT_POLICY = "env"


@dataclass(frozen=True)
class Policy:
    name: str
    profiles: tuple[Profile, ...]
    guards: Guards
    schedule: Schedule = field(default_factory=Schedule)
    evict: bool = True
    grace_seconds: int | None = None
    force: bool = False
    dry_run: bool = False
    uid: str = ""  # of the stored policy; a policy that is deleted and applied again gets a new one
    revision: int = 0
    fingerprint: str = ""  # changes whenever the settings do
    warnings: tuple[str, ...] = ()
    lost_text: tuple[str, ...] = ()  # those of the warnings that say that a stored number may once have been text
    notify: Notify = field(default_factory=Notify)
    moves: MoveSettings | None = None  # with them, a strategy that moves a pod first checks its destination

    @property
    def kinds(self) -> set[Kind[Any]]:
        """What it reads besides pods."""
        return {kind for profile in self.profiles for kind in self.needs(profile).kinds}

    @property
    def queries(self) -> list[Query]:
        """What it asks Prometheus."""
        return [query for profile in self.profiles if profile.source for query in profile.source.needs.queries]

    @property
    def projection(self) -> Projection:
        """The fields that its expressions read."""
        return reduce(or_, (profile.rules.needs.projection for profile in self.profiles), NOTHING)

    @property
    def annotation_keys(self) -> list[str]:
        """The annotations whose values its scope and its rules compare, besides those of podsteward and its peers."""
        selectors = filter(None, (profile.scope.annotations for profile in self.profiles))
        keys = [part.key for selector in selectors for part in selector.match_expressions if part.values]
        return keys + [key for profile in self.profiles for key in profile.rules.annotation_keys]

    @property
    def reach(self) -> Reach:
        return max((self.needs(profile).reach for profile in self.profiles), default=Reach.POD)

    def needs(self, profile: Profile) -> Needs:
        needs = profile.needs | Needs((NAMESPACES,) if self.notify.namespace_label else ())
        if self.moves and profile.source and profile.source.moves_pods:
            needs |= Needs(reach=Reach.CLUSTER)
        only_finished = needs.phases is not None and needs.phases <= {"Succeeded", "Failed"}
        for guard in self.guards.active:
            if not (only_finished and guard.live_only):
                needs |= guard.needs
        return needs

    def why_not_granted(self, granted: tuple[str, ...]) -> str | None:
        """Why the policy cannot run in a stack that may read only these namespaces, if it cannot."""
        if not granted:
            return None
        if replace(self, moves=None).reach is Reach.CLUSTER:  # destinations are judged by the pods that can be seen
            return "it must see every pod on a node, and this stack reads only WATCH_NAMESPACES"
        scopes = [profile.scope.namespaces for profile in self.profiles]
        if scopes and not any(scope.admit(name) for scope in scopes for name in granted):
            wanted = ", or ".join(dict.fromkeys(map(str, scopes)))
            return f"its namespace must be {wanted}, and this stack reads only WATCH_NAMESPACES"
        return None


def projection_for(policies: Iterable[Policy]) -> Projection:
    return reduce(or_, (policy.projection for policy in policies), NOTHING)
