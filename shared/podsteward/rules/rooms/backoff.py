"""Counting rooms that fail and adds that are refused, and backing off after them."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from msgspec.structs import replace

from podsteward.model.operation import Reason
from podsteward.rules.rooms import observe
from podsteward.rules.rooms.observe import Room
from podsteward.rules.rooms.scheduler import major
from podsteward.rules.rooms.state import Failures, Losses, Refusals

FIRST_DELAY = timedelta(seconds=10)
LONGEST_DELAY = timedelta(minutes=5)
SETTLED_AFTER = timedelta(seconds=30)  # a room that serves at this age did not crash on start
SAME_WAVE = timedelta(seconds=10)
FORGOTTEN_AFTER = timedelta(minutes=15)
OLD_ROOMS_HELD_FOR = timedelta(minutes=2)  # after a new room has failed
FAILED_ROOMS_TO_ROLL_BACK = 3
MAX_COUNTED = 2000  # limits the size of the stored state

_FAILED = (observe.CRASHED, observe.NEVER_STARTED, observe.NEVER_PINGED, observe.SILENT, observe.UNSCHEDULABLE)


def count_failures(version: str, rooms: Sequence[Room], before: Failures, now: datetime) -> Failures:
    current = rooms_of(version, rooms)
    if before.major != major(version):
        before = Failures(major(version))
    elif _has_recovered(current, before, now):
        before = Failures(before.major, counted=before.counted, losses=before.losses)
    if before.losses and now - before.losses.since > FORGOTTEN_AFTER and not hold_on_old_rooms(before, now):
        before = replace(before, losses=None)
    failed = {room.name: (room, room.death) for room in current if room.death and has_failed(room, now)}
    counted = tuple(sorted(failed)[:MAX_COUNTED])
    fresh = [failed[name] for name in sorted(set(counted) - set(before.counted))]
    if not fresh:
        return replace(before, counted=counted)
    # A wave is a set of rooms that were made together, and of which most failed. Each wave doubles the back-off.
    wave_start = min(room.created_at for room, _ in fresh) - SAME_WAVE
    most_failed = len(failed) > sum(room.serving and room.created_at >= wave_start for room in current)
    new_wave = most_failed and any(not before.newest_room or room.created_at > before.newest_room for room, _ in fresh)
    # An unschedulable room is the cluster's fault, and does not count against the version.
    counted_against = [(room, death) for room, death in fresh if death.code != observe.UNSCHEDULABLE]
    return Failures(
        major=before.major,
        rooms=before.rooms + len(counted_against),
        waves=before.waves + 1 if new_wave else before.waves,
        newest_room=max(room.created_at for room in current) if new_wave else before.newest_room,
        last_at=now,
        cause=cause_of(fresh[0][1]),
        counted=counted,
        losses=_add_losses(before.losses, counted_against, now) if counted_against else before.losses,
    )


def rooms_of(version: str, rooms: Sequence[Room]) -> list[Room]:
    """Those of the same major version."""
    number = major(version)
    return [room for room in rooms if major(room.version) == number]


def _add_losses(before: Losses | None, failed: Sequence[tuple[Room, Reason]], now: datetime) -> Losses:
    if not before or now - before.since > FORGOTTEN_AFTER:
        before = Losses(now, now, "")
    in_use = sum(room.was_in_use for room, _ in failed)
    return Losses(before.since, now, cause_of(failed[0][1]), before.rooms + len(failed), before.in_use + in_use)


def cause_of(death: Reason) -> str:
    return f"{death.message}, before any match" if death.code in (observe.FINISHED, observe.ENDED) else death.message


def has_failed(room: Room, now: datetime) -> bool:
    """A server that crashes, or soon exits unused, has failed. One that exits after a match or a long wait has not."""
    code = room.death.code if room.death else ""
    unused = not room.ever_used and now - room.created_at < FORGOTTEN_AFTER
    return code in _FAILED or (code in (observe.FINISHED, observe.ENDED) and unused)


def _has_recovered(current: Sequence[Room], failures: Failures, now: datetime) -> bool:
    if not failures.last_at:
        return False
    since = failures.newest_room or failures.last_at
    settled = (room.serving and since < room.created_at <= now - SETTLED_AFTER for room in current)
    return now - failures.last_at > FORGOTTEN_AFTER or any(settled)


def hold_on_old_rooms(failures: Failures, now: datetime) -> datetime | None:
    """Until when a rollout must keep its old rooms, or None if it need not."""
    until = failures.losses.last_at + OLD_ROOMS_HELD_FOR if failures.losses else now
    return until if now < until else None


def retry_after_failures(failures: Failures, now: datetime) -> datetime | None:
    """Until when adds must wait, or None. The first wave is replaced at once, as it may have been one bad node."""
    return _retry_at(failures.last_at, failures.waves - 1, now)


def retry_after_refusals(refusals: Refusals, subject: str, now: datetime) -> datetime | None:
    return _retry_at(refusals.last_at, refusals.times, now) if refusals.subject == subject else None


def _retry_at(last: datetime | None, times: int, now: datetime) -> datetime | None:
    if not last or times < 1:
        return None
    retry_at = last + min(FIRST_DELAY * (1 << min(times - 1, 10)), LONGEST_DELAY)
    return retry_at if now < retry_at else None
