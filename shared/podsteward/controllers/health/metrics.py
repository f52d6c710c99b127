"""A real health cycle, as metrics and as the record that `podsteward status` shows."""

from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta

from msgspec.structs import replace

from podsteward.controllers.health.cycle import SchedulerResult, WriteResult
from podsteward.controllers.recorder import MESSAGE_BYTES, CycleRecorder
from podsteward.model.room_labels import IN_USE
from podsteward.model.text import clip
from podsteward.rules.rooms.fleet import Add
from podsteward.rules.rooms.scheduler import major
from podsteward.rules.rooms.state import FleetStatus, Trouble
from podsteward.runtime import clock
from podsteward.runtime.metrics import Metrics
from podsteward.store.cycles import LastCycle, Rollout

STUCK_AFTER = timedelta(minutes=15)
ALL_MESSAGES_BYTES = 80_000  # shared by the schedulers that failed, so that the stored item can name them all
SHORTEST_MESSAGE_BYTES = 20
LIVE_GROUPS = {"not-ready": ("pending", "unready"), "ready": ("ready",), "in-use": tuple(IN_USE)}
GROUPS = LIVE_GROUPS | {"terminating": ("terminating",), "dead": ("terminated", "error", "expired")}


def by_group(counts: Iterable[Mapping[str, int]]) -> dict[str, int]:
    """Sum the ten statuses into five groups, since each metric costs money."""
    rooms = sum(map(Counter, counts), Counter[str]())
    return {group: sum(rooms[status] for status in statuses) for group, statuses in GROUPS.items()}


def count_old_rooms(status: FleetStatus, active: int) -> int:
    current = (active, major(status.canary.stable.version)) if status.canary else (active,)
    rooms = by_group(counts for version, counts in status.rooms.items() if major(version) not in current)
    return sum(rooms[group] for group in LIVE_GROUPS)


def lacks_ready_rooms(status: FleetStatus) -> bool:
    return status.desired > 0 and not status.count("ready")


def is_stuck(rollout: Rollout, now: datetime) -> bool:
    return now - rollout.moved_at >= STUCK_AFTER


def follow_rollout(before: Rollout | None, status: FleetStatus | None, now: datetime) -> Rollout | None:
    """A rollout has moved when fewer old rooms are left than ever before.

    A fleet that waits for matches to end, or is paused, has no rollout. `status` is None if the scheduler failed.
    """
    if status is None:
        return before
    active = major(status.version)
    old = count_old_rooms(status, active)
    if not old or status.phase not in ("rolling", "backing-off"):
        return None
    return before if before and before.major == active and before.old <= old else Rollout(active, old, now)


def count_operations(metrics: Metrics, results: Iterable[SchedulerResult]) -> None:
    enqueued = filter(None, (result.reconciliation for result in results if result.written is WriteResult.ENQUEUED))
    kinds = Counter("add-rooms" if isinstance(one.plan.step, Add) else "remove-rooms" for one in enqueued)
    metrics.emit_by("Operations", "Kind", kinds)


def _clipped(errors: Mapping[str, str]) -> dict[str, str]:
    share = max(SHORTEST_MESSAGE_BYTES, ALL_MESSAGES_BYTES // max(1, len(errors)))
    return {name: clip(error, min(share, MESSAGE_BYTES)) for name, error in errors.items()}


def record_cycle(
    recorder: CycleRecorder, results: Mapping[str, SchedulerResult], *, dry_run: bool, scheduled: bool
) -> None:
    """`results` are those of all schedulers."""
    metrics, now = recorder.metrics, clock.now()
    statuses = {name: one.reconciliation.state.status for name, one in results.items() if one.reconciliation}
    failed = _clipped({name: one.error for name, one in results.items() if name not in statuses})
    live = () if dry_run else results.keys()  # a dry run makes no rooms, and that is no cause for alarm

    def with_results(last: LastCycle) -> LastCycle:
        followed = {name: follow_rollout(last.rollouts.get(name), statuses.get(name), now) for name in live}
        rollouts = {name: rollout for name, rollout in followed.items() if rollout}
        return replace(last, rollouts=rollouts, failed=failed)

    if results:
        rooms = by_group(one for status in statuses.values() for one in status.rooms.values())
        metrics.emit_by("Rooms", "Status", rooms)
    serving = [status for name, status in statuses.items() if name in live]
    metrics.emit({"FailedSchedulers": len(failed), "SchedulersWithoutReadyRooms": sum(map(lacks_ready_rooms, serving))})
    silent = sum(Trouble.MASS_SILENCE in status.trouble_codes for status in serving)
    metrics.emit({"GuardsTripped": silent}, Guard="heartbeat-silence")
    if last := recorder.succeeded(with_results, scheduled=scheduled):
        metrics.emit({"StuckRollouts": sum(is_stuck(rollout, now) for rollout in last.rollouts.values())})
