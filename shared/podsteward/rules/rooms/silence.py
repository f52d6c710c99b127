"""What to do when most rooms stop pinging at once.

Either those rooms have hung or the rooms API is down, and in an outage they may be in healthy matches. So while most
rooms are silent, none expires for its silence, and no live room is removed. When the pings come back, every room gets
a whole timeout to be heard again.

A fleet that has really hung must still heal. So a few extra rooms are added. If one of them keeps pinging for a whole
timeout, the API works, and the rooms that stayed silent through that time expire. In an outage the extra rooms cannot
ping either, so nothing expires.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from msgspec.structs import replace

from podsteward.rules.rooms.observe import NEVER_PINGED, SILENT, Room
from podsteward.rules.rooms.scheduler import Scheduler
from podsteward.rules.rooms.state import ScalingState

EXTRA_ROOMS_AFTER = 2  # heartbeat timeouts of silence


@dataclass(frozen=True)
class Silence:
    rooms: Sequence[Room]  # silent rooms count as alive here, unless they are known to have hung
    state: ScalingState
    mass: bool = False
    statuses_stale: bool = False  # the statuses may be out of date, so no live room may be removed
    extra_rooms: int = 0  # rooms to add beyond the desired number


def is_silent(room: Room) -> bool:
    return room.death is not None and room.death.code in (SILENT, NEVER_PINGED)


def most_are_quiet(rooms: Sequence[Room]) -> bool:
    """One quiet room says little about the API, so a lone room counts only if it may be in a match."""
    pinging = [room for room in rooms if room.quiet is not None]
    quiet = [room for room in pinging if room.quiet]
    return len(quiet) > len(pinging) // 2 and (len(quiet) > 1 or quiet[0].was_in_use)


def is_mass_silence(rooms: Sequence[Room]) -> bool:
    """Rooms reach the timeout one after another, so those that are halfway there count too."""
    return most_are_quiet(rooms) and any(map(is_silent, rooms))


def spare_silent_rooms(rooms: Sequence[Room]) -> list[Room]:
    return [replace(room, death=None) if is_silent(room) else room for room in rooms]


def judge_silence(scheduler: Scheduler, rooms: Sequence[Room], state: ScalingState, now: datetime) -> Silence:
    timeout = scheduler.timeouts.heartbeat
    last = now if is_mass_silence(rooms) else state.last_mass_silence
    if last is None or now - last > timeout:
        state = replace(state, silent_since=None, answering_since=None)
        return Silence(rooms, state, statuses_stale=most_are_quiet(rooms))
    since = state.silent_since or max((room.last_seen for room in rooms if is_silent(room)), default=now)
    made_since = [room for room in rooms if room.created_at > since]
    answering = any(room.heard_at and room.quiet is False for room in made_since)
    answering_since = (state.answering_since or now) if answering else None
    detector = _HangDetector(made_since, answering_since, timeout)
    judged = [replace(room, death=None) if is_silent(room) and not detector.has_hung(room) else room for room in rooms]
    quiet = [room for room in judged if room.live and room.quiet]
    long_silent = sum(now - room.last_seen > EXTRA_ROOMS_AFTER * timeout for room in quiet)
    # In an outage the extra rooms never ping, so they never count as quiet, and no more are added.
    added = sum(room.live and not room.quiet and room.created_at > since for room in judged)
    wanted = min(long_silent, scheduler.max_surge.rooms(len(quiet)))
    state = replace(state, last_mass_silence=last, silent_since=since, answering_since=answering_since)
    return Silence(judged, state, mass=True, statuses_stale=bool(quiet), extra_rooms=max(0, wanted - added))


class _HangDetector:
    """Tells which silent rooms have hung, from the pings of rooms that were made after the silence began."""

    def __init__(self, made_since: Sequence[Room], answering_since: datetime | None, timeout: timedelta) -> None:
        self._answering_since, self._timeout = answering_since, timeout
        self._newest = max((room.heard_at for room in made_since if room.heard_at), default=None)
        stopped = sorted(room.heard_at for room in made_since if room.heard_at and room.quiet)
        self._hung_by = max((ping for ping in stopped if stopped[-1] - ping > timeout / 2), default=None)

    def has_hung(self, room: Room) -> bool:
        since, newest = self._answering_since, self._newest
        if since and newest and newest - max(since, room.last_seen) > self._timeout:
            return True
        # New rooms that stop pinging at different times have probably hung. That is enough to expire idle rooms only.
        return self._hung_by is not None and room.last_seen <= self._hung_by and not room.was_in_use
