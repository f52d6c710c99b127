"""A health cycle over all schedulers, or some: read what is remembered, read the rooms, then give each its turn."""

from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime
from uuid import uuid4

from podsteward.clients.kube.connection import CONCURRENCY
from podsteward.controllers.health.scheduler import Cycle, SchedulerCycle, SchedulerResult
from podsteward.fleet.rooms import NotGranted, list_rooms
from podsteward.model import room_labels
from podsteward.model.errors import BadInput, ExternalError
from podsteward.model.pod import Pod
from podsteward.model.snapshot import group_by
from podsteward.model.text import clip, printable
from podsteward.runtime import clock
from podsteward.runtime.bootstrap import Invocation
from podsteward.runtime.logging import log
from podsteward.runtime.pause import why_paused
from podsteward.store.heartbeats import HeartbeatRepository
from podsteward.store.records import Stored
from podsteward.store.schedulers import SchedulerRepository

ERROR_BYTES = 600


def run_cycle(
    invocation: Invocation, *, dry_run: bool, only: Collection[str] | None = None
) -> dict[str, SchedulerResult]:
    """Each scheduler's turn, by name. One that fails gets a report with an `error`, and the others go on."""
    stack, store, cycle_id = invocation.stack, SchedulerRepository(invocation.stack.table), uuid4().hex[:12]
    log.append_keys(cycle=cycle_id)
    log.debug("cycle started", dry_run=dry_run)
    # The time and the slots come first: a slot that runs out later must not look free beside an older list of pods.
    now, leases = clock.now(), stack.leases.all()
    records = {
        name: stored
        for name, stored in store.records.each().items()
        if (only is None or name in only) and not (isinstance(stored, Stored) and stored.value.deleted)
    }
    if not records:
        return {}
    states = store.states.each()
    refusals = {lease: stored.value for lease, stored in store.refusals.each().items() if isinstance(stored, Stored)}
    cycle = Cycle(invocation, cycle_id, dry_run, leases, refusals, why_paused(stack))
    turns: dict[str, SchedulerResult] = {}
    members: list[SchedulerCycle] = []
    for name, stored in records.items():
        try:
            if isinstance(stored, ExternalError):
                raise stored
            if isinstance(state := states.get(name), ExternalError):
                raise state
            members.append(SchedulerCycle(cycle, stored, state))
        except Exception as error:
            turns[name] = _failed(name, error)
    turns |= _take_turns(invocation, group_by(members, lambda member: member.scheduler.namespace), now)
    log.debug("cycle ended", schedulers=len(turns))
    return dict(sorted(turns.items()))


def _take_turns(
    invocation: Invocation, namespaces: Mapping[str, list[SchedulerCycle]], now: datetime
) -> dict[str, SchedulerResult]:
    heartbeats = HeartbeatRepository(invocation.stack.table)
    invocation.kubernetes  # noqa: B018  # made here, so that the threads share one

    def read(namespace: str) -> dict[str, list[Pod]]:
        pods = list_rooms(invocation, namespace, [member.name for member in namespaces[namespace]])
        return group_by(pods, lambda pod: pod.labels[room_labels.SCHEDULER])

    def take_turn(member: SchedulerCycle) -> SchedulerResult:
        try:
            try:
                pods = listings[member.scheduler.namespace].result().get(member.name, [])
                heard = heartbeats.of_scheduler(member.name) if pods else {}
            except ExternalError as fault:
                with suppress(ExternalError):
                    member.blocked(_tidy(fault), now, not_granted=isinstance(fault, NotGranted))
                raise
            return member.run(pods, heard, now)
        except Exception as error:
            return _failed(member.name, error)

    members = [member for group in namespaces.values() for member in group]
    with ThreadPoolExecutor(CONCURRENCY) as readers, ThreadPoolExecutor(CONCURRENCY // 2) as planners:
        listings = {namespace: readers.submit(read, namespace) for namespace in namespaces}
        return {member.name: turn for member, turn in zip(members, planners.map(take_turn, members), strict=True)}


def _failed(name: str, error: Exception) -> SchedulerResult:
    log.error(
        "scheduler failed", scheduler=name, error=str(error), exc_info=not isinstance(error, ExternalError | BadInput)
    )
    why = _tidy(error)
    return SchedulerResult(
        {"name": name, "phase": "blocked", "desired": None, "operation": None, "summary": why, "error": why}
    )


def _tidy(error: Exception) -> str:
    return clip(printable(str(error) or type(error).__name__), ERROR_BYTES)
