"""When to stop acting on what the rooms seem to say: mass silence, failing starts, and refused adds."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from msgspec.structs import replace

from podsteward.rooms.memory import Failures, Refusals
from podsteward.rooms.pod_trouble import CRASHED, FINISHED
from podsteward.rooms.room import NEVER_PINGED, NEVER_STARTED, SILENT, UNSCHEDULABLE, Room
from podsteward.rooms.scheduler import Scheduler, major

FIRST_DELAY = timedelta(seconds=10)
LONGEST_DELAY = timedelta(minutes=5)
SETTLED_AFTER = timedelta(seconds=30)  # a room that serves at this age did not crash on start
SAME_WAVE = timedelta(seconds=10)
FORGOTTEN_AFTER = timedelta(minutes=15)
FAILED_ROOMS_TO_ROLL_BACK = 3
MAX_COUNTED = 2000  # bounds the stored record

_UNHEARD = (SILENT, NEVER_PINGED)
_FAILED = (CRASHED, NEVER_STARTED, NEVER_PINGED, UNSCHEDULABLE)


def is_mass_silence(rooms: Sequence[Room]) -> bool:
    """Rooms reach the timeout one after another, so those that are halfway there count too."""
    quiet = [room.quiet for room in rooms if room.quiet is not None]
    return sum(quiet) > max(1, len(quiet) // 2) and any(room.death and room.death.code in _UNHEARD for room in rooms)


def spare_the_unheard(rooms: Sequence[Room]) -> list[Room]:
    return [replace(room, death=None) if room.death and room.death.code in _UNHEARD else room for room in rooms]


def note_failures(scheduler: Scheduler, rooms: Sequence[Room], before: Failures, now: datetime) -> Failures:
    current = [room for room in rooms if not scheduler.is_old(room.version)]
    if before.major != major(scheduler.version):
        before = Failures(major(scheduler.version))
    elif _has_recovered(current, before, now):
        before = Failures(before.major, counted=before.counted)
    failed = {room.name: (room, room.death) for room in current if room.death and _has_failed(room, now)}
    counted = tuple(sorted(failed)[:MAX_COUNTED])
    fresh = [failed[name] for name in sorted(set(counted) - set(before.counted))]
    if not fresh:
        return replace(before, counted=counted)
    wave_start = min(room.created_at for room, _ in fresh) - SAME_WAVE
    most_failed = len(failed) > sum(room.serving and room.created_at >= wave_start for room in current)
    new_wave = most_failed and any(not before.newest_room or room.created_at > before.newest_room for room, _ in fresh)
    return Failures(
        major=before.major,
        rooms=before.rooms + sum(death.code != UNSCHEDULABLE for _, death in fresh),  # a full cluster is no bad version
        waves=before.waves + new_wave,
        newest_room=max(room.created_at for room in current) if new_wave else before.newest_room,
        last_at=now,
        cause=fresh[0][1].message,
        counted=counted,
    )


def _has_failed(room: Room, now: datetime) -> bool:
    """A server that exits cleanly after its match is healthy; one that does so at once, unused, is not."""
    code = room.death.code if room.death else ""
    return code in _FAILED or (code == FINISHED and not room.has_reported and now - room.created_at < SETTLED_AFTER)


def _has_recovered(current: Sequence[Room], failures: Failures, now: datetime) -> bool:
    if not failures.last_at:
        return False
    since = failures.newest_room or failures.last_at
    settled = (room.serving and since < room.created_at <= now - SETTLED_AFTER for room in current)
    return now - failures.last_at > FORGOTTEN_AFTER or any(settled)


def is_bad_version(scheduler: Scheduler, rooms: Sequence[Room], failures: Failures) -> bool:
    """More of its rooms have failed than are alive."""
    alive = sum(room.live and not scheduler.is_old(room.version) for room in rooms)
    return failures.waves > 0 and failures.rooms >= FAILED_ROOMS_TO_ROLL_BACK and failures.rooms > alive


def retry_after_failures(failures: Failures, now: datetime) -> datetime | None:
    """When adding may go on, if not now. The first wave is replaced at once: it may have been one bad node."""
    return _retry_at(failures.last_at, failures.waves - 1, now)


def retry_after_refusals(refusals: Refusals, subject: str, now: datetime) -> datetime | None:
    return _retry_at(refusals.last_at, refusals.times, now) if refusals.subject == subject else None


def _retry_at(last: datetime | None, times: int, now: datetime) -> datetime | None:
    if not last or times < 1:
        return None
    retry_at = last + min(FIRST_DELAY * (1 << min(times - 1, 10)), LONGEST_DELAY)
    return retry_at if now < retry_at else None
