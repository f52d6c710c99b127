"""A room's allocations, which its pod records in one annotation.

Each allocation reserves one slot. A room reports only how many matches it runs, so when that number rises by one, the
oldest reservation counts as confirmed. A confirmed allocation takes no slot, since its match is in the room's count.
It stays on record for its idempotency key and its metadata.

If one match ends and another starts between two pings, the number does not rise. The reservation then stays until it
expires, so a slot may be idle for a while, but is never given twice.
"""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

import msgspec
from msgspec.structs import replace

from podsteward.model import room_labels
from podsteward.model.durations import parse_time
from podsteward.model.meta import Data, Time
from podsteward.model.pod import Pod
from podsteward.model.room_reports import Report, noted_report
from podsteward.rules.rooms.scheduler import MAX_MATCHES, Scheduler

MAX_METADATA_BYTES = 4096  # so that a full room's allocations fit into its pod's annotations
CONFIRMED_KEPT = 2 * MAX_MATCHES  # a room that is never empty would otherwise collect them for ever


class Allocation(Data, frozen=True):
    id: str
    allocated_at: Time
    idempotency_key: str = ""
    metadata: dict[str, Any] = {}
    confirmed: bool = False

    def has_expired(self, timeout: timedelta, now: datetime) -> bool:
        return not self.confirmed and now - self.allocated_at > timeout


class Handover(Data, frozen=True):
    """An allocation's metadata, on its way to the room."""

    id: str
    metadata: dict[str, Any]
    until: Time | None = None  # unless the room confirms it


def encode_allocations(allocations: Sequence[Allocation]) -> str:
    return msgspec.json.encode(allocations).decode() if allocations else ""


def recorded_allocations(pod: Pod) -> tuple[Allocation, ...]:
    """Oldest first. A room that was allocated by an earlier release has only a time and a key."""
    annotations = pod.annotations
    with suppress(KeyError, msgspec.DecodeError, RecursionError):  # other text counts as absent
        found = msgspec.json.decode(annotations[room_labels.ALLOCATIONS], type=tuple[Allocation, ...])
        if len(found) <= CONFIRMED_KEPT + MAX_MATCHES and all(1970 < one.allocated_at.year < 9000 for one in found):
            return found
    try:
        since = parse_time(annotations[room_labels.ALLOCATED_AT])
    except (KeyError, ValueError):
        return ()
    key, confirmed = annotations.get(room_labels.IDEMPOTENCY_KEY, ""), noted_report(pod).status != "allocated"
    return (Allocation(pod.uid, since, key, confirmed=confirmed),)


def allocations_of(pod: Pod) -> tuple[Allocation, ...]:
    """None if the room's label says that it is free, so that setting the label by hand releases them."""
    return recorded_allocations(pod) if pod.labels.get(room_labels.STATUS) in room_labels.IN_USE else ()


def reserved_slots(allocations: Sequence[Allocation]) -> int:
    return sum(not one.confirmed for one in allocations)


def after_report(pod: Pod, report: Report, timeout: timedelta, now: datetime) -> tuple[Allocation, ...]:
    """The pod's allocations once this report is on it. The room is there to say so, so expired ones go."""
    if report.status != "ready" and not report.in_use:
        return ()
    allocations = allocations_of(pod)
    started = max(0, report.matches - noted_report(pod).matches)
    confirmed = [one for one in allocations if one.confirmed] if report.matches else []
    waiting = [one for one in allocations if not one.confirmed]
    confirmed += [replace(one, confirmed=True) for one in waiting[:started]]
    # Which matches have ended is not known, so the oldest are taken to be over.
    over, running = confirmed[-CONFIRMED_KEPT : -report.matches], confirmed[-report.matches :]
    waiting = [one for one in waiting[started:] if not one.has_expired(timeout, now)]
    return (*(replace(one, metadata={}) for one in over), *running, *waiting)


def handovers_of(scheduler: Scheduler, pod: Pod) -> str:
    """As JSON, oldest first. Empty if no allocation has metadata."""
    allocations, timeout = allocations_of(pod), scheduler.timeouts.allocation
    handovers = [
        Handover(one.id, one.metadata, None if one.confirmed else one.allocated_at + timeout)
        for one in allocations
        if one.metadata
    ]
    return msgspec.json.encode(handovers).decode() if handovers else ""


def decode_handovers(text: str, now: datetime) -> list[Handover]:
    """Those that have not expired."""
    handovers = msgspec.json.decode(text, type=list[Handover]) if text else []
    return [one for one in handovers if one.until is None or now <= one.until]
