"""A health cycle over all schedulers, or some: read what is remembered, read the rooms, then give each its turn."""

from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime
from uuid import uuid4

from podsteward.clients.kube.connection import CONCURRENCY
from podsteward.controllers.health.scheduler import Cycle, SchedulerCycle, Turn
from podsteward.fleet.rooms import NotGranted, list_rooms
from podsteward.model import room_labels
from podsteward.model.errors import BadInput, Fault
from podsteward.model.pod import Pod
from podsteward.model.snapshot import group_by
from podsteward.model.text import clip, printable
from podsteward.runtime import clock
from podsteward.runtime.bootstrap import Invocation
from podsteward.runtime.logging import log
from podsteward.runtime.pause import why_paused
from podsteward.store.heartbeats import Heartbeats
from podsteward.store.records import Stored
from podsteward.store.schedulers import SchedulerStore

ERROR_BYTES = 600


def run_cycle(invocation: Invocation, *, dry_run: bool, only: Collection[str] | None = None) -> dict[str, Turn]:
    """Each scheduler's turn, by name. One that fails gets a report with an `error`, and the others go on."""
    stack, store, cycle_id = invocation.stack, SchedulerStore(invocation.stack.table), uuid4().hex[:12]
    log.append_keys(cycle=cycle_id)
    log.debug("cycle started", dry_run=dry_run)
    # The time and the slots come first: a slot that runs out later must not look free beside an older list of pods.
    now, slots = clock.now(), stack.slots.all()
    ledgers = {
        name: stored
        for name, stored in store.ledgers.each().items()
        if (only is None or name in only) and not (isinstance(stored, Stored) and stored.value.deleted)
    }
    if not ledgers:
        return {}
    states = store.states.each()
    refusals = {slot: stored.value for slot, stored in store.refusals.each().items() if isinstance(stored, Stored)}
    cycle = Cycle(invocation, cycle_id, dry_run, slots, refusals, why_paused(stack))
    turns: dict[str, Turn] = {}
    members: list[SchedulerCycle] = []
    for name, stored in ledgers.items():
        try:
            if isinstance(stored, Fault):
                raise stored
            if isinstance(state := states.get(name), Fault):
                raise state
            members.append(SchedulerCycle(cycle, stored, state))
        except Exception as error:
            turns[name] = _failed(name, error)
    turns |= _take_turns(invocation, group_by(members, lambda member: member.scheduler.namespace), now)
    log.debug("cycle ended", schedulers=len(turns))
    return dict(sorted(turns.items()))


def _take_turns(
    invocation: Invocation, namespaces: Mapping[str, list[SchedulerCycle]], now: datetime
) -> dict[str, Turn]:
    heartbeats = Heartbeats(invocation.stack.table)
    invocation.kubernetes  # noqa: B018  # made here, so that the threads share one

    def read(namespace: str) -> dict[str, list[Pod]]:
        pods = list_rooms(invocation, namespace, [member.name for member in namespaces[namespace]])
        return group_by(pods, lambda pod: pod.labels[room_labels.SCHEDULER])

    def take_turn(member: SchedulerCycle) -> Turn:
        try:
            try:
                pods = listings[member.scheduler.namespace].result().get(member.name, [])
                heard = heartbeats.of_scheduler(member.name) if pods else {}
            except Fault as fault:
                with suppress(Fault):
                    member.blocked(_tidy(fault), now, not_granted=isinstance(fault, NotGranted))
                raise
            return member.run(pods, heard, now)
        except Exception as error:
            return _failed(member.name, error)

    members = [member for group in namespaces.values() for member in group]
    with ThreadPoolExecutor(CONCURRENCY) as readers, ThreadPoolExecutor(CONCURRENCY // 2) as planners:
        listings = {namespace: readers.submit(read, namespace) for namespace in namespaces}
        return {member.name: turn for member, turn in zip(members, planners.map(take_turn, members), strict=True)}


def _failed(name: str, error: Exception) -> Turn:
    log.error("scheduler failed", scheduler=name, error=str(error), exc_info=not isinstance(error, Fault | BadInput))
    why = _tidy(error)
    return Turn({"name": name, "phase": "blocked", "desired": None, "operation": None, "summary": why, "error": why})


def _tidy(error: Exception) -> str:
    return clip(printable(str(error) or type(error).__name__), ERROR_BYTES)
