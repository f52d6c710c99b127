"""What rooms report in their pings.

A ping that changes nothing is one write to DynamoDB. Any other is recorded there first and then put on the pod, so a
report whose patch fails is not lost: the next ping or upkeep applies it, and meanwhile the health cycle sees it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec

from podsteward.fleet.events import RoomEvents
from podsteward.fleet.rooms import RoomPods
from podsteward.model.errors import Conflict, ExternalError, TransientError
from podsteward.model.meta import Labels
from podsteward.model.pod import Pod
from podsteward.model.room_reports import Report
from podsteward.rules.rooms.announcements import STATUS_NOTICE, version_of
from podsteward.rules.rooms.labels import encode_labels
from podsteward.rules.rooms.manifests import report_patch
from podsteward.rules.rooms.scheduler import Scheduler
from podsteward.rules.rooms.slots import Handover, decode_handovers, handovers_of
from podsteward.runtime import clock
from podsteward.runtime.logging import log
from podsteward.store.heartbeats import HeartbeatRepository
from podsteward.store.schedulers import SchedulerRepository

PATCH_ATTEMPTS = 5
TOO_LATE = "the room has reported its end, and cannot go back"

Metadata = Mapping[str, Any]


class PingResult(NamedTuple):
    applied: bool  # otherwise the report is recorded, but not yet on the pod
    handovers: Sequence[Handover] = ()


@dataclass(frozen=True)
class RoomReports:
    schedulers: SchedulerRepository
    heartbeats: HeartbeatRepository
    rooms: RoomPods
    events: RoomEvents

    def receive(
        self, scheduler: str, room: str, report: Report, metadata: Metadata, labels: Labels | None = None
    ) -> PingResult:
        """Raises NotFound or Conflict if the report will never be on the pod. Without `labels`, the room's stay."""
        now, own = clock.now(), None if labels is None else encode_labels(labels)
        said = msgspec.json.encode(metadata).decode() if metadata else ""
        # Only a forwarder hears the metadata of an unchanged ping, and a larger item costs more to write.
        kept = said if self.events.forwarders.deployed else ""
        if heartbeat := self.heartbeats.beat(scheduler, room, report, now, own, kept):
            return PingResult(True, decode_handovers(heartbeat.allocations, now))
        if not (change_id := self.heartbeats.begin_change(scheduler, room, report, now, own, said)):
            raise Conflict(TOO_LATE)
        try:
            active = self.schedulers.active(scheduler)
            pod = self.apply(active, room, change_id)
        except ExternalError as error:
            log.warning("report not applied", scheduler=scheduler, room=room, status=report.status, error=str(error))
            return PingResult(False)
        return PingResult(True, decode_handovers(handovers_of(active, pod), now))

    def publish(self, scheduler: str, room: str, kind: str, fields: Metadata) -> None:
        """An event that the room itself has sent."""
        active = self.schedulers.active(scheduler)
        pod = self.rooms.get(active, room)
        if kind == STATUS_NOTICE and self.events.forwarders.serves(active):
            self.heartbeats.mark_outdated(scheduler, room)
        self.events.publish(active, kind, pod, fields)

    def apply(self, scheduler: Scheduler, room: str, change_id: str) -> Pod:
        """Put a recorded report on its pod, unless a later one has taken its place."""
        for _ in range(PATCH_ATTEMPTS):
            # The pod is read first. A later report that the check below misses then either makes our patch conflict,
            # or is applied after it.
            pod = self.rooms.get(scheduler, room)
            heartbeat = self.heartbeats.of_room(scheduler.name, room)
            if not heartbeat or not (report := heartbeat.report) or heartbeat.change_id != change_id:
                return pod
            if not (change := report_patch(scheduler, pod, report, change_id, clock.now(), heartbeat.labels)):
                raise Conflict(TOO_LATE)
            if pod.terminating and report.status in ("ready", "occupied"):
                raise Conflict("the room is being removed")
            if patched := self.rooms.patch(pod, change):
                self.events.publish_change(scheduler, pod, patched, heartbeat)
                if (handovers := handovers_of(scheduler, patched)) != heartbeat.allocations:
                    self.heartbeats.hand_over(scheduler.name, room, handovers, version_of(patched))
                self.heartbeats.finish_change(scheduler.name, room, change_id)
                return patched
        raise TransientError(f"the pod {scheduler.namespace}/{room} keeps changing")
