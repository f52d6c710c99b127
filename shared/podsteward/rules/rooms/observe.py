"""Reading a room's status from its pod's label, the pod's own state, and its heartbeat."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

import msgspec

from podsteward.model import room_labels
from podsteward.model.durations import parse_time, show_duration
from podsteward.model.meta import is_plausible
from podsteward.model.operation import Reason
from podsteward.model.pod import ContainerStatus, Pod
from podsteward.model.room_labels import USED
from podsteward.model.room_reports import Report, annotated_count, noted_report
from podsteward.model.text import clip, printable
from podsteward.rules.rooms.labels import own_labels_of
from podsteward.rules.rooms.scheduler import MAX_MATCHES, RoomTimeouts, Scheduler
from podsteward.rules.rooms.slots import Allocation, allocations_of, reserved_slots

# The reason codes of a dead room.
CRASHED = "room-error"
FINISHED = "room-finished"
NEVER_STARTED = "room-never-started"
NEVER_PINGED = "room-never-pinged"
UNSCHEDULABLE = "room-unschedulable"
UNREADY = "room-unready"
SILENT = "room-silent"
ENDED = "room-terminated"

SERVING = room_labels.IN_USE | {"ready"}
ENDINGS = ("terminating", "terminated")
SHOWN_STATUSES = ("pending", "unready", *sorted(SERVING), *ENDINGS, "error", "expired")
PATCH_TIME = timedelta(seconds=10)  # a report that is older and still not on the pod has been dropped
DETAIL_BYTES = 200
CLOCK_SKEW = timedelta(minutes=5)

_PULL_ERRORS = ("ErrImageNeverPull", "ErrImagePull", "ErrImagePullBackOff", "ImagePullBackOff")
_NAME_ERRORS = ("ErrInvalidImageName", "InvalidImageName")
_FATAL_REASONS = {*_PULL_ERRORS, *_NAME_ERRORS, "ContainerStatusUnknown", "CrashLoopBackOff", "RunContainerError"}


class Heartbeat(NamedTuple):
    seen_at: datetime
    report: Report | None = None  # the last one
    applied: bool = False  # it has been put on the pod, which may have been edited since
    metadata: str = ""  # as JSON; of a ping that changed something, or that forwarders will hear of
    labels: str | None = None  # the room's own, as its pod records them; None if it has never set any
    allocations: str = ""  # a copy of what the pod's allocations hand over, for the reply to an unchanged ping
    change_id: str = ""  # until the report is applied
    outdated: bool = False  # the room has sent a status notice since

    @property
    def in_use(self) -> bool:
        return self.report is not None and self.report.in_use


Heartbeats = Mapping[str, Heartbeat]


class Room(msgspec.Struct, gc=False):
    name: str
    uid: str
    version: str
    created_at: datetime
    status: str = "pending"
    matches: int = 0
    reserved: int = 0  # slots whose allocation the room has not confirmed
    max_matches: int = 1  # the limit that it was made with
    death: Reason | None = None  # why it is dead; a room that is already being deleted has none
    node: str = ""
    displaced: bool = False  # its node is about to be drained
    labels: str = ""  # those that it has set on itself, as JSON
    validation: bool = False
    validates: str = ""
    leaving: bool = False  # the pod is being deleted
    has_reported: bool = False
    quiet: bool | None = None  # has missed pings for half the timeout; None if none is expected
    needs_upkeep: bool = False  # an allocation has expired, or its pod does not show its last report
    heard_at: datetime | None = None
    serving_since: datetime | None = None
    was_in_use: bool = False  # by its last report, even if it is dead now
    ever_used: bool = False
    allocated: bool = False  # its present use began with an allocation
    hung: bool = False  # in use and long unready, with no heartbeat that could expire it

    @property
    def last_seen(self) -> datetime:
        return self.heard_at or self.created_at

    @property
    def live(self) -> bool:
        return self.death is None and self.status != "terminating"

    @property
    def serving(self) -> bool:
        return self.death is None and self.status in SERVING

    @property
    def starting(self) -> bool:
        return self.live and not self.serving and not self.has_reported

    @property
    def in_use(self) -> bool:
        return self.death is None and self.status in room_labels.IN_USE

    @property
    def taken_slots(self) -> int:
        return min(max(1, self.matches + self.reserved), self.max_matches) if self.in_use else 0

    @property
    def shown_status(self) -> str:
        return "expired" if self.death and self.status not in ("error", "terminated") else self.status


def belongs_to(scheduler: Scheduler, pod: Pod) -> bool:
    return pod.labels.get(room_labels.SCHEDULER) == scheduler.name and pod.namespace == scheduler.namespace


def read_room(scheduler: Scheduler, pod: Pod, now: datetime, heartbeats: Heartbeats | None = None) -> Room:
    """Without `heartbeats`, no room is judged by its silence."""
    metadata = pod.metadata
    room = Room(
        metadata.name,
        metadata.uid,
        metadata.labels.get(room_labels.VERSION, ""),
        _plausible(metadata.creation_timestamp, now) or now,
        max_matches=max_matches_of(scheduler, pod),
        node=pod.spec.node_name,
        labels=own_labels_of(pod),
        has_reported=room_labels.STATUS in metadata.labels,
        validation=room_labels.VALIDATION in metadata.labels,
        validates=metadata.annotations.get(room_labels.VALIDATES, ""),
    )
    if metadata.deletion_timestamp:
        room.status, room.leaving = "terminating", True
        return room
    heartbeat = heartbeats.get(room.name) if heartbeats else None
    pings = _pings(scheduler, pod)
    correction = overruling_report(pod, heartbeat, room.max_matches)
    reported, room.matches = correction or reported_status(*noted_report(pod), room.max_matches)
    _judge(room, pod, reported, pings, heartbeat, scheduler.timeouts, now)
    room.heard_at = heartbeat.seen_at if heartbeat else None
    room.was_in_use = reported in room_labels.IN_USE
    room.ever_used = room.was_in_use or USED in metadata.annotations
    room.allocated = room_labels.ALLOCATED_AT in metadata.annotations
    room.reserved = reserved_slots(allocations_of(pod)) if room.in_use else 0
    room.hung = room.in_use and not pings and _unready_for(pod, now) > scheduler.timeouts.heartbeat
    if room.serving and (scheduler.min_ready or (scheduler.service_level and _is_young(room, scheduler, now))):
        room.serving_since = _serving_since(room, pod, now)
    if pings and heartbeats is not None and room.serving:
        _judge_silence(room, now - room.last_seen, scheduler.timeouts)
    dropped = heartbeat and heartbeat.report and not heartbeat.applied and now - heartbeat.seen_at > PATCH_TIME
    edited = heartbeat and heartbeat.applied and correction
    expired = may_release(scheduler, pod, heartbeat, now) or (
        room.reserved and releasable_slots(scheduler, pod, heartbeat, now)
    )
    room.needs_upkeep = bool(edited or (room.live and (dropped or expired)))
    return room


def _is_young(room: Room, scheduler: Scheduler, now: datetime) -> bool:
    """Whether it may have begun to serve since the last cycle."""
    return now - room.created_at < scheduler.timeouts.startup + timedelta(minutes=5)


def max_matches_of(scheduler: Scheduler, pod: Pod) -> int:
    recorded = annotated_count(pod, room_labels.MAX_MATCHES)
    return recorded if 1 <= recorded <= MAX_MATCHES else scheduler.first_max_matches or scheduler.max_matches


def overruling_report(pod: Pod, heartbeat: Heartbeat | None, max_matches: int) -> Report | None:
    """The last report, if the pod says otherwise and the report counts.

    A report of a match always counts. Any other counts once it has been applied, unless the pod says that the room is
    in use or nearer its end: an allocation is only on the pod.
    """
    if not heartbeat or not heartbeat.report:
        return None
    report = reported_status(*heartbeat.report, max_matches)
    if shows(pod, report):
        return None
    if report.in_use:
        return report
    noted = noted_report(pod)
    return report if heartbeat.applied and not (noted.in_use or noted.status in later_endings(report.status)) else None


def shows(pod: Pod, report: Report) -> bool:
    """The count of an ending room is left as it is, since a patch would restart its deletion timeout."""
    same_matches = pod.annotations.get(room_labels.RUNNING_MATCHES, "0") == str(report.matches)
    return pod.labels.get(room_labels.STATUS) == report.status and (same_matches or report.status in ENDINGS)


def later_endings(status: str) -> tuple[str, ...]:
    """The statuses from which a room never goes back to this one."""
    return ENDINGS[ENDINGS.index(status) + 1 :] if status in ENDINGS else ENDINGS


def allocation_expired(scheduler: Scheduler, pod: Pod, now: datetime) -> bool:
    if pod.labels.get(room_labels.STATUS) != "allocated":
        return False
    allocated_at = _annotated_time(pod, room_labels.ALLOCATED_AT, now)
    return allocated_at is not None and now - allocated_at > scheduler.timeouts.allocation


def may_release(scheduler: Scheduler, pod: Pod, heartbeat: Heartbeat | None, now: datetime) -> bool:
    """Whether an expired allocation may be released. A room that has not pinged lately may be in a match."""
    if not allocation_expired(scheduler, pod, now) or (heartbeat and heartbeat.in_use):
        return False
    allocated_at = _annotated_time(pod, room_labels.ALLOCATED_AT, now) or now
    return _could_have_confirmed(scheduler, pod, heartbeat, allocated_at, now)


def releasable_slots(scheduler: Scheduler, pod: Pod, heartbeat: Heartbeat | None, now: datetime) -> list[Allocation]:
    """The same for each reserved slot. A report that is not yet on the pod may be the one that confirms it."""
    if heartbeat and heartbeat.report and not heartbeat.applied:
        return []
    expired = (one for one in allocations_of(pod) if one.has_expired(scheduler.timeouts.allocation, now))
    return [one for one in expired if _could_have_confirmed(scheduler, pod, heartbeat, one.allocated_at, now)]


def _could_have_confirmed(
    scheduler: Scheduler, pod: Pod, heartbeat: Heartbeat | None, allocated_at: datetime, now: datetime
) -> bool:
    lately = now - scheduler.timeouts.heartbeat / 2
    return not _pings(scheduler, pod) or (heartbeat is not None and heartbeat.seen_at >= max(allocated_at, lately))


def _pings(scheduler: Scheduler, pod: Pod) -> bool:
    recorded = pod.annotations.get(room_labels.READINESS)
    return (recorded if recorded in ("ping", "probe") else scheduler.room_template.readiness) == "ping"


def _serving_since(room: Room, pod: Pod, now: datetime) -> datetime | None:
    """When the pod became Ready, or the room's first ping if that is later and still on record."""
    condition = pod.condition("Ready")
    ready_at = condition.last_transition_time if condition and pod.ready else None
    pinged_at = None if room.ever_used else _annotated_time(pod, room_labels.STATUS_SINCE, now)
    times = (pod.metadata.creation_timestamp, ready_at, pinged_at)
    return max(filter(None, (_plausible(time, now) for time in times)), default=None)


def _judge(
    room: Room, pod: Pod, reported: str, pings: bool, heartbeat: Heartbeat | None, timeouts: RoomTimeouts, now: datetime
) -> None:
    in_use = reported in room_labels.IN_USE
    broken = failure_of(pod)
    if broken and not (in_use and _may_still_play(pod, heartbeat, timeouts, now)):
        room.status, room.death = "error" if broken.code == CRASHED else "terminated", broken
    elif reported == "terminated":
        room.status, room.death = reported, Reason(ENDED, "it reported that it has terminated")
    elif reported == "terminating":
        room.status = reported
        since = _annotated_time(pod, room_labels.STATUS_SINCE, now)
        if now - (since or (heartbeat.seen_at if heartbeat else room.created_at)) > timeouts.deletion:
            room.death = Reason(ENDED, f"it has been terminating for over {show_duration(timeouts.deletion)}")
    elif in_use:
        room.status = reported
    elif pod.ready and (reported == "ready" or not pings):
        room.status = "ready"
    else:
        _judge_waiting(room, pod, reported == "ready" or (not pings and _was_ready(pod)), timeouts, now)


def _judge_waiting(room: Room, pod: Pod, has_served: bool, timeouts: RoomTimeouts, now: datetime) -> None:
    room.status = "unready" if has_served or pod.ready else "pending"
    if has_served:
        if _unready_for(pod, now) > timeouts.heartbeat:
            waited = show_duration(timeouts.heartbeat)
            room.death = Reason(UNREADY, f"unready for over {waited}: {why_not_ready(pod)}")
    elif now - room.created_at > timeouts.startup:
        late = f"not ready within {show_duration(timeouts.startup)}"
        if pod.ready:
            room.death = Reason(
                NEVER_PINGED, f"{late}: the pod is Ready but never pinged; does it need readiness: probe?"
            )
        else:
            code = UNSCHEDULABLE if is_unschedulable(pod) else NEVER_STARTED
            room.death = Reason(code, f"{late}: {why_not_ready(pod)}")


def _judge_silence(room: Room, silence: timedelta, timeouts: RoomTimeouts) -> None:
    room.quiet = silence * 2 > timeouts.heartbeat
    if silence > timeouts.heartbeat:
        room.death = Reason(SILENT, f"no ping for over {show_duration(timeouts.heartbeat)}")


def _may_still_play(pod: Pod, heartbeat: Heartbeat | None, timeouts: RoomTimeouts, now: datetime) -> bool:
    """Only a sidecar may have failed, so a room in use is kept until the heartbeat timeout."""
    if pod.finished or not any(container.state.running for container in pod.status.container_statuses):
        return False
    heard = heartbeat is not None and now - heartbeat.seen_at <= timeouts.heartbeat
    return heard or _unready_for(pod, now) <= timeouts.heartbeat


def _was_ready(pod: Pod) -> bool:
    """Whether an unready pod was Ready before. If it never was, its Ready=False is older than its containers."""
    condition = pod.condition("Ready")
    changed = condition.last_transition_time if condition else None
    return changed is not None and any(
        container.restart_count or (running and running.started_at and running.started_at < changed)
        for container in pod.status.container_statuses
        for running in [container.state.running]
    )


def _unready_for(pod: Pod, now: datetime) -> timedelta:
    condition = pod.condition("Ready")
    if condition and condition.status == "True":
        return timedelta()
    changed = _plausible(condition.last_transition_time, now) if condition else None
    return now - (changed or _plausible(pod.metadata.creation_timestamp, now) or now)


def _plausible(time: datetime | None, now: datetime) -> datetime | None:
    """A time that cannot be true counts as absent. It could overflow a sum, or make a rollout wait for ever."""
    return time if time and is_plausible(time) and time <= now + CLOCK_SKEW else None


def _annotated_time(pod: Pod, annotation: str, now: datetime) -> datetime | None:
    try:
        return _plausible(parse_time(pod.annotations.get(annotation, "")), now)
    except ValueError:
        return None


def reported_status(pinged: str, running_matches: int, max_matches: int) -> Report:
    """The status and the number of matches that a ping stands for. An occupied room has at least one match."""
    if pinged not in ("ready", "active", "occupied"):
        return Report(pinged, running_matches)
    matches = running_matches if pinged == "ready" else max(1, running_matches)
    return Report("ready" if matches == 0 else "active" if matches < max_matches else "occupied", matches)


def failure_of(pod: Pod) -> Reason | None:
    """Why the pod has failed or finished, if it has."""
    status = pod.status
    if status.phase == "Succeeded":
        return Reason(FINISHED, "the pod has finished")
    ended = None
    for container in status.container_statuses:
        state = container.state
        if state.running:
            continue
        if state.reason in _FATAL_REASONS or (state.terminated and state.terminated.exit_code):
            return Reason(CRASHED, _describe(container, status.reason))
        if state.terminated:
            ended = Reason(FINISHED, _describe(container))
    for container in status.init_container_statuses:
        failed = status.phase == "Failed" and container.state.terminated and container.state.terminated.exit_code
        if failed or container.state.reason in _FATAL_REASONS:
            return Reason(CRASHED, _describe(container))
    if status.phase in ("Failed", "Unknown"):
        return Reason(CRASHED, _tidy(f"the pod's phase is {status.phase}", status.reason))
    return ended


def is_unschedulable(pod: Pod) -> bool:
    scheduled = pod.condition("PodScheduled")
    return scheduled is not None and scheduled.status == "False"


def why_not_ready(pod: Pod) -> str:
    for container in (*pod.status.init_container_statuses, *pod.status.container_statuses):
        if container.state.waiting:
            return _describe(container)
    for condition in pod.status.conditions:
        if condition.type in ("PodScheduled", "Ready") and condition.status == "False" and condition.reason:
            return _tidy(condition.reason, condition.message)
    return "the pod is not Ready"


def _describe(container: ContainerStatus, pod_reason: str = "") -> str:
    state = container.state
    if state.terminated:
        return _tidy(pod_reason, f"container {container.name} exited with {state.terminated.exit_code}", state.reason)
    return _tidy(f"container {container.name}", state.reason, state.waiting.message if state.waiting else "")


def _tidy(*parts: str) -> str:
    return clip(printable(": ".join(filter(None, parts))), DETAIL_BYTES)
