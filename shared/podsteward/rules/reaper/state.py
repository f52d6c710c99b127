"""What the reaper remembers between invocations, and the other inputs of a plan.

`OwnerState`, `PolicyState` and `Notice` are stored formats: add only fields that have defaults.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from podsteward.model import room_labels
from podsteward.model.meta import Data, OwnerReference, Time
from podsteward.model.pod import Pod
from podsteward.model.refusals import RefusedRemovals
from podsteward.model.room_reports import Report
from podsteward.model.snapshot import Snapshot

REFUSAL_REMEMBERED = timedelta(hours=3)

RoomKey = tuple[str, str]  # a room's scheduler and its name


def room_key(pod: Pod) -> RoomKey | None:
    scheduler = pod.labels.get(room_labels.SCHEDULER)
    return (scheduler, pod.name) if scheduler else None


class OwnerState(Data, frozen=True):
    """One workload's recent removals, shared by all policies."""

    removed_at: Time | None = None
    removed: tuple[str, ...] = ()  # UIDs
    replicas: int = 0  # how many pods it had before them
    controllers: tuple[OwnerReference, ...] = ()  # of those pods
    templates: tuple[str, ...] = ()  # a new pod template starts the loop guard afresh
    rounds: int = 0
    round_started_at: Time | None = None
    round_active_at: Time | None = None
    stopped_at: Time | None = None  # renewed for as long as its pods stay flagged


class PolicyState(Data, frozen=True):
    fingerprint: str = ""  # of the settings that `first_seen` and `mass_match_accepted` belong to
    first_seen: Time | None = None
    last_run: Time | None = None
    mass_match_accepted: bool = False
    refused: dict[str, Time] = {}  # by the pod's UID
    uid: str = ""  # of the policy that all this is about
    refusals: RefusedRemovals = RefusedRemovals()

    def for_settings(self, fingerprint: str, now: datetime) -> "PolicyState":
        if fingerprint == self.fingerprint:
            return self
        return PolicyState(fingerprint, now, self.last_run, refused=self.refused, uid=self.uid, refusals=self.refusals)

    def recent_refusals(self, now: datetime) -> dict[str, datetime]:
        return {uid: time for uid, time in self.refused.items() if now - time < REFUSAL_REMEMBERED}


class Notice(Data, frozen=True):
    written_at: Time


@dataclass(frozen=True)
class ReaperState:
    """What has been read from the store. It is empty for a plan that is made without a stack."""

    owners: Mapping[str, OwnerState] = field(default_factory=dict)  # by workload
    policies: Mapping[str, PolicyState] = field(default_factory=dict)
    pauses: Mapping[str, str] = field(default_factory=dict)  # by policy; the whole stack's has the empty name
    reports: Mapping[RoomKey, Report | None] = field(default_factory=dict)  # each room's last
    live: bool = False  # its reader can add workloads and rooms, so one that is missing has not been read yet
    notices: Mapping[str, Mapping[str, Notice]] = field(default_factory=dict)  # by policy, then by the pod's UID

    def why_paused(self, policy: str = "") -> str | None:
        return self.pauses.get("") or self.pauses.get(policy)


@dataclass
class UnreadState:
    """The workloads and rooms that a plan asked about, and that a live `ReaperState` lacks."""

    workloads: set[str] = field(default_factory=set)
    rooms: set[RoomKey] = field(default_factory=set)

    def __bool__(self) -> bool:
        return bool(self.workloads or self.rooms)


@dataclass(frozen=True)
class PlanInput:
    """Everything besides the policies that a plan depends on."""

    now: datetime
    seed: str = ""  # of the random choices
    state: ReaperState = field(default_factory=ReaperState)
    snapshot: Snapshot = field(default_factory=Snapshot)
    unreadable: Mapping[str, str] = field(default_factory=dict)  # policies whose needs the snapshot lacks, and why
    trace_all: bool = False  # give reasons for spared pods too; otherwise they are only counted
    explained: str = ""  # the key of a pod for which every check runs, even if it is spared

    def is_explained(self, pod: Pod) -> bool:
        return bool(self.explained) and pod.key == self.explained

    def is_traced(self, pod: Pod) -> bool:
        return self.trace_all or self.is_explained(pod)
