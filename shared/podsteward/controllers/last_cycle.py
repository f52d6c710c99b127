"""What each controller's last real cycle found: one small item each, behind `podsteward status` and the alarms.

These are stored formats: add only fields that have defaults.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Literal

from msgspec.structs import replace

from podsteward.clients.aws.dynamodb import UnknownFormat
from podsteward.model.errors import BadInput, ExternalError
from podsteward.model.meta import Data, Time
from podsteward.model.operation import Reason
from podsteward.model.text import clip
from podsteward.runtime import clock
from podsteward.runtime.bootstrap import Stack
from podsteward.runtime.logging import log
from podsteward.runtime.metrics import emit
from podsteward.store.records import Records

Controller = Literal["reaper", "health"]
PARTITION = "last-cycle"
MESSAGE_BYTES = 500
MAX_NAMES = 100  # of policies, or of schedulers in trouble; with clipped messages, this bounds the item


class PolicyRun(Data, frozen=True, kw_only=True):
    at: Time
    status: str
    dry_run: bool = False
    counts: dict[str, int] = {}  # by verdict
    skipped: str = ""  # why it could not do its work
    tripped: dict[str, int] = {}  # by guard
    alerts: tuple[Reason, ...] = ()  # the first few of those


class Rollout(Data, frozen=True):
    major: int
    old: int  # the fewest old rooms so far
    moved_at: Time  # when that number last fell


class LastCycle(Data, frozen=True):
    at: Time | None = None
    seconds: float = 0
    error: str = ""
    scheduled_at: Time | None = None  # the last one that the schedule started, and that ended well
    policies: dict[str, PolicyRun] = {}  # each one's last run, which may be many cycles ago
    rollouts: dict[str, Rollout] = {}  # by scheduler, as is the next
    failed: dict[str, str] = {}


def last_cycles(stack: Stack) -> Records[LastCycle]:
    return Records(stack.table, PARTITION, LastCycle)


class CycleRecorder:
    """Around one real cycle. No fault in the watching ever fails the cycle."""

    def __init__(self, stack: Stack, controller: Controller, *, scheduled: bool) -> None:
        self.stack = stack
        self._controller = controller
        self._scheduled = scheduled
        self._seconds = 0.0

    @contextmanager
    def running(self) -> Iterator[None]:
        started = time.monotonic()
        try:
            yield
        except BadInput:  # a mistake in the event: no cycle ran
            raise
        except Exception as error:
            why = clip(str(error) or type(error).__name__, MESSAGE_BYTES)
            log.error("cycle failed", error=why)
            emit(self.stack, {"FailedCycles": 1}, Controller=self._controller)
            self._store(lambda last: replace(last, at=clock.now(), error=why))
            raise
        self._seconds = round(time.monotonic() - started, 3)

    def ended(self, edit: Callable[[LastCycle], LastCycle]) -> LastCycle | None:
        """Count a cycle that ended well, and store what it found. None if that could not be stored."""
        counts = {"FailedCycles": 0, "ScheduledCycles": int(self._scheduled), "CycleTime": self._seconds}
        emit(self.stack, counts, Controller=self._controller)

        def after(last: LastCycle) -> LastCycle:
            now = clock.now()
            scheduled_at = now if self._scheduled else last.scheduled_at
            return replace(edit(last), at=now, seconds=self._seconds, error="", scheduled_at=scheduled_at)

        return self._store(after)

    def _store(self, edit: Callable[[LastCycle], LastCycle]) -> LastCycle | None:
        records = last_cycles(self.stack)
        try:
            try:
                return records.change(self._controller, lambda last: edit(last or LastCycle()))
            except UnknownFormat:  # nothing in it is precious
                records.put(self._controller, fresh := edit(LastCycle()))
                return fresh
        except ExternalError as fault:
            log.warning("cycle not recorded", error=str(fault))
            return None
