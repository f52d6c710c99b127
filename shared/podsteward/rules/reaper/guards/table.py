"""A policy's guards, and the two that are plain arithmetic: caps and mass match."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from podsteward.model.pod import Pod
from podsteward.model.snapshot import Needs, Reach
from podsteward.model.text import count
from podsteward.model.windows import Windows
from podsteward.rules.reaper.guards.loop import LoopGuard
from podsteward.rules.reaper.guards.workload import WorkloadGuard, workload_of

_GROUPS: dict[str, Callable[[Pod], str]] = {
    "cycle": lambda pod: "this cycle",
    "namespace": lambda pod: f"the namespace {pod.namespace}",
    "node": lambda pod: pod.spec.node_name and f"the node {pod.spec.node_name}",
    "owner": workload_of,
}


@dataclass(frozen=True)
class Cap:
    per: str  # cycle, namespace, node or owner
    limit: int
    setting: str  # what to raise
    counts_finished: bool = True

    def group(self, pod: Pod) -> str:
        """What this pod would count against; empty if the cap does not apply to it."""
        return _GROUPS[self.per](pod) if self.counts_finished or not pod.finished else ""


class CapCounter:
    """The one place that counts a policy's removals. Only a pod that goes is counted."""

    def __init__(self, caps: tuple[Cap, ...]) -> None:
        self._caps = caps
        self._used: Counter[tuple[Cap, str]] = Counter()

    def reached(self, pod: Pod) -> Iterator[tuple[str, str]]:
        """The code and message of each cap that leaves no room for this pod."""
        for cap in self._caps:
            if (group := cap.group(pod)) and self._used[cap, group] >= cap.limit:
                yield f"cap-{cap.per}", f"{group} has reached its cap of {count(cap.limit, 'pod')} ({cap.setting})"

    def add(self, pod: Pod) -> None:
        self._used.update((cap, group) for cap in self._caps if (group := cap.group(pod)))


@dataclass(frozen=True)
class MassMatchGuard:
    percent: int = 50
    min_pods: int = 10

    def block_reason(self, policy: str, flagged: int, running: int) -> str | None:
        if flagged < self.min_pods or flagged * 100 <= running * self.percent:
            return None
        return (
            f"{flagged} of {running} running pods in scope are flagged, over {self.percent}%, which looks like an "
            f"outage or a typo; if it is meant, go on with `podsteward resume --policy {policy}`"
        )


@dataclass(frozen=True)
class Guards:
    caps: tuple[Cap, ...] = ()
    workload: WorkloadGuard | None = None
    loop: LoopGuard | None = None
    mass_match: MassMatchGuard | None = None
    windows: Windows | None = None

    @property
    def remember_owners(self) -> bool:
        return bool(self.workload or self.loop)

    @property
    def needs(self) -> Needs:
        return Needs(reach=Reach.NAMESPACE if self.workload else Reach.SCOPE if self.mass_match else Reach.POD)
