"""The settings of one version of a scheduler."""

import math
import re
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta, tzinfo
from fractions import Fraction
from functools import cached_property, lru_cache
from typing import Any, Literal

from podsteward.model.text import quote
from podsteward.model.windows import Window

FIRST_VERSION = "v1.0.0"
MAX_MATCHES = 35
_VERSION = re.compile(r"v?([0-9]{1,9})(?:\.([0-9]{1,9}))?(?:\.[0-9]{1,9})?")
_ADDRESS = re.compile(r"(?:dns:///)?([A-Za-z0-9][-\w.]{0,252}|\[[0-9A-Fa-f:]{2,39}\]):([0-9]{1,5})", re.ASCII)
MAX_FORWARDER_TIMEOUT = timedelta(seconds=20)  # a third of the function's time
BAD_ADDRESS = "its address is not HOST:PORT; correct it in the scheduler"

Readiness = Literal["ping", "probe"]


@lru_cache(maxsize=1024)
def version_numbers(version: str) -> tuple[int, int]:
    """The major and minor number. Text that is not a version gives (-1, -1), and so counts as old."""
    parts = _VERSION.fullmatch(version)
    return (int(parts[1]), int(parts[2] or 0)) if parts else (-1, -1)


def major(version: str) -> int:
    return version_numbers(version)[0]


@dataclass(frozen=True)
class OccupancyPolicy:
    ready_target: Fraction
    down_threshold: Fraction = Fraction(99, 100)


@dataclass(frozen=True)
class BufferPolicy:
    amount: int


@dataclass(frozen=True)
class ServiceLevelPolicy:
    unmet_share: float


Policy = OccupancyPolicy | BufferPolicy | ServiceLevelPolicy


@dataclass(frozen=True)
class IntOrPercent:
    amount: int
    percent: bool = False

    def rooms(self, total: int) -> int:
        return max(1, math.ceil(Fraction(self.amount * total, 100)) if self.percent else self.amount)


@dataclass(frozen=True)
class LimitSchedule:
    """Limits that stand in for autoscaling's own while the window is open."""

    name: str
    window: Window
    zone: tzinfo = UTC
    min: int | None = None
    max: float | None = None  # infinite for no limit


@dataclass(frozen=True)
class Autoscaler:
    policy: Policy
    min: int = 1
    max: int | None = None
    cooldown: timedelta = timedelta()
    schedules: tuple[LimitSchedule, ...] = ()
    max_scale_down: IntOrPercent | None = None


@dataclass(frozen=True)
class Capacity:
    """The settings by which one version sizes the fleet."""

    version: str
    autoscaling: Autoscaler | None
    rooms_replicas: int


@dataclass(frozen=True)
class Canary:
    rooms: IntOrPercent
    duration: timedelta | None = None  # None: until it is promoted by hand


@dataclass(frozen=True)
class RoomTimeouts:
    startup: timedelta = timedelta(seconds=120)
    heartbeat: timedelta = timedelta(seconds=240)
    deletion: timedelta = timedelta(seconds=120)
    allocation: timedelta = timedelta(seconds=300)


@dataclass(frozen=True)
class HostPort:
    """One port of the pod, by position, that gets a host port from `start` to `end`, both included."""

    container: int
    port: int
    start: int
    end: int


@dataclass(frozen=True)
class RoomTemplate:
    """All that a room is made from. A version is major exactly when this changes."""

    pod_spec: dict[str, Any] = field(default_factory=dict)
    labels: dict[str, str] = field(default_factory=dict)
    annotations: dict[str, str] = field(default_factory=dict)
    host_ports: tuple[HostPort, ...] = ()
    readiness: Readiness = "ping"


@dataclass(frozen=True)
class KeptDrain:
    """The previous version's drain setting, which still applies to rooms made before a switch or a rollback."""

    version: str
    left_at: datetime
    timeout_seconds: int | None = None


@dataclass(frozen=True)
class Forwarder:
    """A gRPC service that hears of the scheduler's rooms."""

    name: str  # unique within the scheduler
    address: str
    timeout: timedelta = timedelta(seconds=1)
    metadata: dict[str, Any] = field(default_factory=dict)

    @property
    def host(self) -> str:
        """Empty unless the address is HOST:PORT. gRPC would also take the name of a local socket."""
        found = _ADDRESS.fullmatch(self.address)
        return found[1].lower() if found and 0 < int(found[2]) < 2**16 else ""


@dataclass(frozen=True)
class Scheduler:
    name: str
    game: str
    namespace: str
    version: str = FIRST_VERSION
    room_template: RoomTemplate = field(default_factory=RoomTemplate)
    max_surge: IntOrPercent = IntOrPercent(25, percent=True)
    rooms_replicas: int = 0
    autoscaling: Autoscaler | None = None  # None when it is absent or disabled
    max_matches: int = 1  # of new rooms
    first_max_matches: int | None = None  # of rooms whose pod does not say; None if the limit has never changed
    drains: bool = False
    drain_timeout: timedelta | None = None
    kept_drain: KeptDrain | None = None
    min_ready: timedelta = timedelta()
    timeouts: RoomTimeouts = RoomTimeouts()
    forwarders: tuple[Forwarder, ...] = ()  # the enabled ones
    document_warnings: tuple[str, ...] = ()  # about parts of the document that have no effect on any stack
    packed: bool = False
    canary: Canary | None = None
    stable_version: str = ""  # while this version is a canary, the one that the fleet runs
    after_canary: bool = False  # the old rooms are those of a canary that was rolled back
    kept_capacity: tuple[Capacity, ...] = ()  # of the versions that were rolled back

    @property
    def fleet_version(self) -> str:
        """The version of the rooms that autoscaling adds."""
        return self.stable_version or self.version

    @property
    def capacities(self) -> tuple[Capacity, ...]:
        return Capacity(self.version, self.autoscaling, self.rooms_replicas), *self.kept_capacity

    @cached_property
    def service_level(self) -> ServiceLevelPolicy | None:
        """The strictest that applies."""
        policies = (one.autoscaling.policy for one in self.capacities if one.autoscaling)
        levels = [policy for policy in policies if isinstance(policy, ServiceLevelPolicy)]
        return min(levels, key=lambda policy: policy.unmet_share, default=None)

    @property
    def warnings(self) -> tuple[str, ...]:
        """For where the stack is not known."""
        return self.warnings_on(forwarding=False)

    def warnings_on(self, forwarding: bool) -> tuple[str, ...]:
        if forwarding or not self.forwarders:
            unusable = [f"the forwarder {quote(one.name)}: {BAD_ADDRESS}" for one in self.forwarders if not one.host]
            return (*self.document_warnings, *unusable[:3])
        names = ", ".join(quote(forwarder.name) for forwarder in self.forwarders[:3])
        unheard = f"forwarders ({names}) get gRPC calls only from a stack that is deployed with Forwarders=true"
        return (*self.document_warnings, f"{unheard}; every stack puts the same events on its EventBridge bus")

    def is_old(self, version: str) -> bool:
        return major(version) != major(self.fleet_version) and not self.is_canary(version)

    def is_canary(self, version: str) -> bool:
        return bool(self.stable_version) and major(version) == major(self.version)
