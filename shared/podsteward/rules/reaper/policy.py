"""The one form that environment variables, a ReaperPolicy and a DeschedulerPolicy all become."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, Protocol

from podsteward.model.kinds import BUDGETS, Kind
from podsteward.model.pod import Pod
from podsteward.model.snapshot import Needs, Reach, Snapshot, needing
from podsteward.rules.reaper.conditions.results import RuleResults
from podsteward.rules.reaper.guards.table import Guards
from podsteward.rules.reaper.protections import Protections
from podsteward.rules.reaper.schedule import Schedule
from podsteward.rules.reaper.scope import Scope

if TYPE_CHECKING:
    from podsteward.rules.reaper.hearing import Hearing

ENVIRONMENT_POLICY = "env"
_FINISHED = frozenset({"Succeeded", "Failed"})


class CandidateSource(Protocol):
    """Proposes pods, in the order in which they should go. It neither protects nor counts."""

    @property
    def needs(self) -> Needs: ...

    def describe(self) -> list[str]:
        """Its settings, for the log."""

    def find(self, hearing: "Hearing") -> None: ...

    def revalidate(self, pod: Pod, snapshot: Snapshot, now: datetime) -> RuleResults:
        """The executor's second look, at a snapshot of the pod's namespace at most. Any spare keeps the pod."""


@dataclass(frozen=True)
class Profile:
    name: str  # unique in its policy
    source: CandidateSource
    scope: Scope = field(default_factory=Scope)
    protections: Protections = field(default_factory=Protections)


@dataclass(frozen=True)
class Policy:
    name: str
    profiles: tuple[Profile, ...]
    guards: Guards = field(default_factory=Guards)
    schedule: Schedule = field(default_factory=Schedule)
    evict: bool = True
    grace_seconds: int | None = None
    force: bool = False
    dry_run: bool = False
    run_duration: timedelta | None = None
    uid: str = ""  # of the stored policy; a deleted policy's namesake has another
    revision: int = 0
    fingerprint: str = ""  # changes whenever the settings do
    warnings: tuple[str, ...] = ()

    @property
    def kinds(self) -> set[Kind[Any]]:
        """What it reads besides pods."""
        return {kind for profile in self.profiles for kind in self.needs(profile).kinds}

    @property
    def reach(self) -> Reach:
        return max((self.needs(profile).reach for profile in self.profiles), default=Reach.POD)

    def needs(self, profile: Profile) -> Needs:
        needs = profile.source.needs | profile.scope.needs | profile.protections.needs
        if needs.phases and needs.phases <= _FINISHED:  # neither PDBs nor guards of live workloads will be asked
            return needs
        return needs | self.guards.needs | (needing(BUDGETS) if self.evict else Needs())

    def why_not_granted(self, granted: tuple[str, ...]) -> str | None:
        """Why a stack that reads only these namespaces can never run the policy."""
        if not granted:
            return None
        if self.reach is Reach.CLUSTER:
            return "it must see every pod on a node, and this stack reads only WATCH_NAMESPACES"
        scopes = [profile.scope.namespaces for profile in self.profiles]
        if scopes and not any(scope.admit(name) for scope in scopes for name in granted):
            wanted = ", or ".join(dict.fromkeys(map(str, scopes)))
            return f"its namespace must be {wanted}, and this stack reads only WATCH_NAMESPACES"
        return None
