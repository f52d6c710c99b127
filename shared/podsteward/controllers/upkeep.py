"""What the health cycle asks for, since it cannot patch: late reports, expired allocations, and the PDB."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import msgspec

from podsteward.clients.kube.transport import ApiStatusError
from podsteward.documents.events import UpkeepEvent
from podsteward.fleet import schedulers
from podsteward.fleet.reports import apply_report
from podsteward.fleet.rooms import RoomPods, list_rooms
from podsteward.model import room_labels
from podsteward.model.cluster import BudgetSpec
from podsteward.model.errors import Conflict, ExternalError, NotFound, TransientError
from podsteward.model.kinds import BUDGETS
from podsteward.model.pod import Pod
from podsteward.rules.rooms.manifests import budget_manifest, budget_name
from podsteward.rules.rooms.observe import allocation_expired, may_release
from podsteward.rules.rooms.patches import status_patch
from podsteward.runtime import clock
from podsteward.runtime.bootstrap import Invocation
from podsteward.runtime.logging import log
from podsteward.runtime.replies import Reply, answer
from podsteward.store.heartbeats import HeartbeatRepository

WRAP_UP_SECONDS = 15  # the cycle asks again for what is left
BUDGET_ATTEMPTS = 3


def handle_event(invocation: Invocation, event: object) -> Reply:
    return answer(event, UpkeepEvent, partial(_upkeep, invocation))


def _upkeep(invocation: Invocation, event: UpkeepEvent) -> Reply:
    if invocation.stack.settings.dry_run:
        return {"summary": "The stack is in a dry run, so nothing was changed."}
    stored = None
    with suppress(NotFound):
        stored = schedulers.get(invocation.stack, event.scheduler)
    # The event may be late, so the record decides: a namesake may have been created since.
    if not stored or stored.scheduler.namespace != event.namespace or (event.deleted and stored.record.deletion):
        _set_budget(invocation, event, wanted=False)
        return {"summary": f"{event.scheduler} is deleted, and has no PodDisruptionBudget."}
    try:
        if not stored.record.deletion:
            _set_budget(invocation, event, wanted=True)
    finally:
        done = _tend_rooms(RoomPods(invocation, stored.scheduler))
    return {"summary": f"{event.scheduler} is kept up.", **done}


def _set_budget(invocation: Invocation, event: UpkeepEvent, *, wanted: bool) -> None:
    for _ in range(BUDGET_ATTEMPTS):
        try:
            return _write_budget(invocation, event, wanted=wanted)
        except ApiStatusError as refusal:
            if refusal.status == 403 and not wanted:  # a namespace that is deleted takes its grant and its budget along
                return None
            if refusal.status not in (404, 409):  # those mean that Kubernetes or another upkeep got in between
                raise
    raise TransientError(f"the PodDisruptionBudget of {event.scheduler} keeps changing")


def _write_budget(invocation: Invocation, event: UpkeepEvent, *, wanted: bool) -> None:
    kubernetes, stack = invocation.kubernetes, invocation.stack.settings.name
    manifest = budget_manifest(stack, event.scheduler, event.namespace)
    if found := kubernetes.get(BUDGETS, budget_name(stack, event.scheduler), event.namespace):
        if found.labels.get(room_labels.STACK) != stack:
            log.warning("budget left alone: it is not this stack's", budget=found.key)
            return
        if wanted and found.spec == msgspec.convert(manifest["spec"], BudgetSpec):
            return
        kubernetes.delete(BUDGETS, found)
    if wanted:
        kubernetes.create(BUDGETS, event.namespace, manifest)


def _tend_rooms(rooms: RoomPods) -> dict[str, int]:
    name, heartbeats = rooms.scheduler.name, HeartbeatRepository(rooms.stack.table)
    # Heartbeats first: a room that had pinged by then, and is missing from the later list, is gone for good.
    heard, unapplied = heartbeats.of_scheduler(name), heartbeats.unapplied(name)
    pods = {pod.name: pod for pod in list_rooms(rooms.invocation, rooms.scheduler.namespace, [name])}
    chores: list[tuple[str, str, Callable[[], object]]] = []
    for room, pod in pods.items():
        now = clock.now()
        releasable = may_release(rooms.scheduler, pod, heard.get(room), now)
        if room in unapplied:
            if (
                unapplied[room][0].status == "ready"
                and allocation_expired(rooms.scheduler, pod, now)
                and not releasable
            ):
                continue  # this old report would release it all the same
            chores.append(("reportsApplied", room, partial(apply_report, rooms, room, *unapplied[room])))
        elif releasable and not pod.terminating:
            chores.append(("allocationsReleased", room, partial(_release, rooms, pod)))
    chores += [("heartbeatsForgotten", room, partial(heartbeats.forget, name, room)) for room in heard.keys() - pods]
    done: Counter[str] = Counter()
    for kind, room, chore in chores:
        if rooms.invocation.seconds_left() < WRAP_UP_SECONDS:
            break
        try:
            with suppress(NotFound, Conflict):
                chore()
                done[kind] += 1
        except ExternalError as fault:
            log.warning("upkeep of a room failed", scheduler=name, room=room, error=str(fault))
    return dict(done)


def _release(rooms: RoomPods, pod: Pod) -> None:
    if not (released := rooms.patch(pod, status_patch("ready", clock.now()))):
        raise Conflict("the room has changed, perhaps by being confirmed")
    rooms.announce_change(pod, released)
