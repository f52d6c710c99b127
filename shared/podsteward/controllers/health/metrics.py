"""A real health cycle, as metrics and as the record that `podsteward status` shows."""

from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from itertools import islice
from typing import Any

from msgspec.structs import replace

from podsteward.controllers.last_cycle import MAX_NAMES, MESSAGE_BYTES, CycleRecorder, LastCycle, Rollout
from podsteward.model.room_labels import IN_USE
from podsteward.model.text import clip
from podsteward.rules.rooms.scaling import MASS_SILENCE
from podsteward.rules.rooms.scheduler import major
from podsteward.runtime import clock
from podsteward.runtime.bootstrap import Stack
from podsteward.runtime.metrics import emit, emit_by

Report = Mapping[str, Any]  # a scheduler's, as in the controller's reply
RoomCounts = Mapping[str, Mapping[str, int]]  # by version, then by status

STUCK_AFTER = timedelta(minutes=15)
LIVE_GROUPS = {"not-ready": ("pending", "unready"), "ready": ("ready",), "in-use": tuple(IN_USE)}
GROUPS = LIVE_GROUPS | {"terminating": ("terminating",), "dead": ("terminated", "error", "expired")}


def by_group(counts: Iterable[Mapping[str, int]]) -> dict[str, int]:
    """Ten statuses as five, since each would be a metric to pay for."""
    rooms = sum(map(Counter, counts), Counter[str]())
    return {group: sum(rooms[status] for status in statuses) for group, statuses in GROUPS.items()}


def lacks_ready_rooms(desired: int, counts: RoomCounts) -> bool:
    return desired > 0 and not by_group(counts.values())["ready"]


def is_stuck(rollout: Rollout, now: datetime) -> bool:
    return now - rollout.moved_at >= STUCK_AFTER


def follow_rollout(before: Rollout | None, report: Report, now: datetime) -> Rollout | None:
    """A rollout moves when fewer old rooms are left than ever before. Waiting for matches or a pause is no rollout."""
    if "error" in report:
        return before
    active = major(report["version"])
    rooms = by_group(counts for version, counts in report["counts"].items() if major(version) != active)
    old = sum(rooms[group] for group in LIVE_GROUPS)
    if not old or report["phase"] not in ("rolling", "backing-off"):
        return None
    return before if before and before.major == active and before.old <= old else Rollout(active, old, now)


def count_operations(stack: Stack, reports: Iterable[Report]) -> None:
    kinds = Counter(f"{report['operation']['kind']}-rooms" for report in reports if report.get("enqueued"))
    emit_by(stack, "Operations", "Kind", kinds)


def tally(watch: CycleRecorder, reports: Mapping[str, Report]) -> None:
    """`reports` are those of all schedulers."""
    stack, now = watch.stack, clock.now()
    failed = {name: clip(report["error"], MESSAGE_BYTES) for name, report in reports.items() if "error" in report}
    planned = [report for name, report in reports.items() if name not in failed]
    live = {} if stack.settings.dry_run else reports  # a dry run makes no rooms, and that is no cause for alarm

    def with_findings(last: LastCycle) -> LastCycle:
        followed = {name: follow_rollout(last.rollouts.get(name), report, now) for name, report in live.items()}
        rollouts = {name: rollout for name, rollout in followed.items() if rollout}
        return replace(last, rollouts=rollouts, failed=dict(islice(failed.items(), MAX_NAMES)))

    if reports:
        emit_by(stack, "Rooms", "Status", by_group(one for report in planned for one in report["counts"].values()))
    serving = [report for report in planned if report["name"] in live]
    empty = sum(lacks_ready_rooms(report["desired"], report["counts"]) for report in serving)
    emit(stack, {"FailedSchedulers": len(failed), "SchedulersWithoutReadyRooms": empty})
    silent = sum(MASS_SILENCE in report["trouble"] for report in serving)
    emit(stack, {"GuardsTripped": silent}, Guard="heartbeat-silence")
    if last := watch.ended(with_findings):
        emit(stack, {"StuckRollouts": sum(is_stuck(rollout, now) for rollout in last.rollouts.values())})
