"""The notice guard: a flagged pod is announced first, and stays until its notice has run.

A cycle only chooses the pods to announce. The executor writes each notice and then stores it, so the time counts from
when the owner could first have read it. A cycle that finds the pod spared or protected withdraws the notice.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta

from podsteward.model.durations import show_duration, show_time
from podsteward.model.kinds import NAMESPACES
from podsteward.model.pod import Pod
from podsteward.model.snapshot import Snapshot
from podsteward.rules.reaper.conditions.registry import CHAOS
from podsteward.rules.reaper.decisions import PodDecision, Verdict
from podsteward.rules.reaper.state import Notice

NOTICE = "notice"
# While one of these holds a pod, nobody knows whether the policy will ever remove it.
_NOT_YET = frozenset({"paused", "run-duration", "mass-match", "finalizer", "loop"})


@dataclass(frozen=True)
class Notify:
    """The channel that hears of a policy's notices and removals."""

    channel: str = ""
    namespace_label: str = ""  # where a namespace has it, its value names the channel

    def __bool__(self) -> bool:
        return bool(self.channel or self.namespace_label)

    def channel_for(self, pod: Pod, snapshot: Snapshot) -> str:
        namespace = snapshot.get(NAMESPACES, pod.namespace) if self.namespace_label else None
        return (namespace.labels.get(self.namespace_label) if namespace else None) or self.channel


def notice_block_reason(period: timedelta, notice: Notice | None, now: datetime) -> str | None:
    if notice is None:
        return f"it is announced first, and stays for {show_duration(period)} from then (notice)"
    if now < (end := notice.written_at + period):
        return f"it was announced at {show_time(notice.written_at)}, and stays until {show_time(end)} (notice)"
    return None


def to_announce(decisions: Iterable[PodDecision], notices: Mapping[str, Notice]) -> list[PodDecision]:
    """The held pods that have no notice yet. Caps, PDBs and windows only delay a removal, so they delay no notice."""

    def is_due(decision: PodDecision) -> bool:
        codes = {hold.code for hold in decision.deciding.holds}
        if decision.deciding.one_of_many:  # if anything else holds it, the strategy has gone on to another pod
            return codes == {NOTICE}
        return NOTICE in codes and codes.isdisjoint(_NOT_YET)

    return [one for one in decisions if one.verdict is Verdict.HELD and one.pod.uid not in notices and is_due(one)]


def let_off(decisions: Iterable[PodDecision]) -> set[str]:
    """The UIDs of chaos's pods that a guard holds when their notice has run. Without a notice, they would stay too."""
    held = (one for one in decisions if one.verdict is Verdict.HELD and CHAOS.flagged_in(one.deciding.results))
    return {one.pod.uid for one in held if all(hold.code != NOTICE for hold in one.deciding.holds)}
