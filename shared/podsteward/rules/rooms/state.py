"""A fleet's stored state: what the next cycle needs, and the status that people are shown."""

from collections.abc import Sequence
from enum import StrEnum
from typing import Literal, Self

import msgspec

from podsteward.model.meta import Data, Time
from podsteward.model.operation import Reason
from podsteward.model.refusals import RefusedRemovals

Phase = Literal["steady", "scaling", "canary", "rolling", "draining", "backing-off", "paused", "deleting", "blocked"]


class Trouble(StrEnum):
    """The code of each line of a fleet's `trouble`."""

    MASS_SILENCE = "heartbeat-silence"
    FAILING_ROOMS = "failing-rooms"
    REFUSED_ROOMS = "refused-rooms"
    HUNG_ROOMS = "hung-rooms"
    ROLLED_BACK = "rolled-back"
    UNLISTED = "rooms-unlisted"


class Losses(Data, frozen=True):
    """Rooms of one major version that failed in a quarter of an hour, however many others stayed up."""

    since: Time
    last_at: Time
    cause: str
    rooms: int = 0
    in_use: int = 0  # those of them that were in a match


class Failures(Data, frozen=True):
    """Rooms of one major version that failed to start or crashed, since a new room last stayed up."""

    major: int = 0
    rooms: int = 0  # those that count against the version
    waves: int = 0  # times in a row that most new rooms failed
    newest_room: Time | None = None  # rooms made after this belong to the next wave
    last_at: Time | None = None
    cause: str = ""
    counted: tuple[str, ...] = ()  # failed rooms that still exist
    losses: Losses | None = None


class Refusals(Data, frozen=True):
    """Add operations in a row that the API server refused, and refused removals. The executors write this."""

    subject: str = ""  # the version, or for a validation room the id of the change
    times: int = 0
    last_at: Time | None = None
    cause: str = ""
    operation: str = ""
    scheduler_uid: str = ""
    removals: RefusedRemovals = RefusedRemovals()

    def stand_for(self, subject: str) -> bool:
        """Whether the last add was refused, and was for this subject."""
        return self.times > 0 and self.subject == subject


class Forecast(Data, frozen=True, array_like=True):
    at: Time
    demand: int
    rise: float  # above the recent average
    trend: int  # the change that was expected within one start-up time
    rooms: int


class Hold(Data, frozen=True):
    rooms: int
    until: Time
    cause: Literal["refusals", "falling", "fall"]


class DemandHistory(Data, frozen=True):
    """What serviceLevel has learned. Its size is bounded; `rules.rooms.service_level` says how it is used."""

    seen_at: Time
    used_at: Time
    peak_since: Time
    recent: float = 0  # two moving averages of the rooms in use
    usual: float = 0
    peak: int = 0  # the largest size since `peak_since`, and in the period before
    earlier_peak: int = 0
    used_seconds: float = 0
    startup_seconds: float | None = None
    forecasts: tuple[Forecast, ...] = ()
    hold: Hold | None = None
    # These sums fade. The first two are room-seconds.
    wanted: float = 0
    unmet: float = 0
    errors: tuple[float, ...] = ()
    rise_squares: float = 0
    rise_products: float = 0


class VersionStats(Data, frozen=True):
    """One side of a canary's comparison. The last three count from the canary's start."""

    version: str = ""
    serving: int = 0
    in_use: int = 0
    failed: int = 0
    failed_in_use: int = 0
    room_seconds: float = 0


class CanaryStatus(Data, frozen=True):
    since: Time
    canary: VersionStats = VersionStats()
    stable: VersionStats = VersionStats()
    failures: Failures = Failures()  # for the back-off
    counted: tuple[str, ...] = ()  # failed rooms of either side that still exist
    cause: str = ""  # of the canary's last failure
    healthy_since: Time | None = None  # its `duration` counts from here
    summary: str = ""


class ScalingState(Data, frozen=True):
    adds_in_a_row: int = 0
    surged: bool = False  # the rollout's last step was an add
    last_shrunk: Time | None = None
    last_mass_silence: Time | None = None
    silent_since: Time | None = None  # the last ping of the rooms with which the mass silence began
    answering_since: Time | None = None  # rooms made in the mass silence have been pinging since then
    failures: Failures = Failures()
    added_for_nodes: int = 0  # rooms above the desired number that were added to replace those of disrupted nodes
    demand: DemandHistory | None = None


class FleetStatus(Data, frozen=True, kw_only=True):
    cycle_at: Time
    version: str  # the active one, as this cycle saw it
    revision: str = ""  # the stamp of the scheduler's record, as this cycle left it
    phase: Phase
    summary: str
    desired: int = 0
    rooms: dict[str, dict[str, int]] = {}  # version, then status
    trouble: tuple[str, ...] = ()
    trouble_codes: tuple[str, ...] = ()  # one for each line of `trouble`, or none
    validation: str = ""  # how the validation of a new version stands
    canary: CanaryStatus | None = None
    buffer: int = 0  # the rooms that serviceLevel wants above those in use
    emptiest_nodes: tuple[str, ...] = ()  # with packed placement; allocation comes to them last
    low_water_mark: str = ""  # a room's name; see `rules.rooms.allocation.low_water_mark`

    def with_trouble(self, reasons: Sequence[Reason]) -> Self:
        codes, messages = tuple(str(one.code) for one in reasons), tuple(one.message for one in reasons)
        return msgspec.structs.replace(self, trouble=messages, trouble_codes=codes)

    def count(self, *statuses: str) -> int:
        return sum(by_status.get(status, 0) for by_status in self.rooms.values() for status in statuses)

    def versions_of(self, *statuses: str) -> list[str]:
        """The version of each room that has one of the statuses."""
        counts = ((version, by_status.get(one, 0)) for version, by_status in self.rooms.items() for one in statuses)
        return [version for version, number in counts for _ in range(number)]


class FleetState(Data, frozen=True):
    status: FleetStatus
    scaling: ScalingState = msgspec.field(default=ScalingState(), name="memory")
    listed_at: Time | None = None  # when the rooms could last be read
    upkeep_at: Time | None = None
    scheduler_uid: str = ""
