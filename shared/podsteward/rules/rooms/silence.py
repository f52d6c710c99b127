"""When most rooms stop pinging: is it the rooms API, or have they hung? Only a room made since can tell."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from msgspec.structs import replace

from podsteward.rules.rooms.observe import NEVER_PINGED, SILENT, Room
from podsteward.rules.rooms.scheduler import Scheduler
from podsteward.rules.rooms.state import ScalingState

STAND_IN_AFTER = 2  # heartbeat timeouts


@dataclass(frozen=True)
class Silence:
    rooms: Sequence[Room]  # those that get the benefit of the doubt are alive here
    state: ScalingState
    mass: bool = False
    in_doubt: bool = False  # the statuses may be out of date, so no living room may go
    stand_ins: int = 0  # rooms to add, however many there are


def is_silent(room: Room) -> bool:
    return room.death is not None and room.death.code in (SILENT, NEVER_PINGED)


def most_are_quiet(rooms: Sequence[Room]) -> bool:
    """One room says little about the API, so a lone one gets the benefit of the doubt only for its match."""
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
    # When the API comes back, every room gets a whole timeout to be heard again.
    if last is None or now - last > timeout:
        return Silence(rooms, replace(state, silent_since=None, answering_since=None), in_doubt=most_are_quiet(rooms))
    since = state.silent_since or max((room.last_sign for room in rooms if is_silent(room)), default=now)
    made_since = [room for room in rooms if room.created_at > since]
    answering = any(room.heard_at and room.quiet is False for room in made_since)
    answering_since = (state.answering_since or now) if answering else None
    proof = _Proof(made_since, answering_since, timeout)
    judged = [replace(room, death=None) if is_silent(room) and not proof.has_hung(room) else room for room in rooms]
    quiet = [room for room in judged if room.live and room.quiet]
    long_silent = sum(now - room.last_sign > STAND_IN_AFTER * timeout for room in quiet)
    # In an outage the stand-ins never ping, so they never turn quiet, and no more are made.
    standing_in = sum(room.live and not room.quiet and room.created_at > since for room in judged)
    wanted = min(long_silent, scheduler.max_surge.rooms(len(quiet)))
    state = replace(state, last_mass_silence=last, silent_since=since, answering_since=answering_since)
    return Silence(judged, state, mass=True, in_doubt=bool(quiet), stand_ins=max(0, wanted - standing_in))


class _Proof:
    """That the API took the pings of new rooms while a silent one sent none. One ping may be a flicker of an outage."""

    def __init__(self, made_since: Sequence[Room], answering_since: datetime | None, timeout: timedelta) -> None:
        self._answering_since, self._timeout = answering_since, timeout
        self._newest = max((room.heard_at for room in made_since if room.heard_at), default=None)
        stopped = sorted(room.heard_at for room in made_since if room.heard_at and room.quiet)
        self._hung_by = max((ping for ping in stopped if stopped[-1] - ping > timeout / 2), default=None)

    def has_hung(self, room: Room) -> bool:
        since, newest = self._answering_since, self._newest
        if since and newest and newest - max(since, room.last_sign) > self._timeout:
            return True
        # New rooms pinged and fell silent too, one well after another. That is weaker, so it ends no match.
        return self._hung_by is not None and room.last_sign <= self._hung_by and not room.was_in_use
