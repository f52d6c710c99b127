from podsteward.api.inputs import Ping
from podsteward.api.replies import Acknowledgement
from podsteward.fleet import schedulers
from podsteward.fleet.reports import TOO_LATE, apply_report
from podsteward.fleet.rooms import RoomPods
from podsteward.model.errors import Conflict, ExternalError, NotFound
from podsteward.rules.rooms.observe import Report
from podsteward.runtime import clock
from podsteward.runtime.bootstrap import Invocation
from podsteward.runtime.logging import log
from podsteward.store.heartbeats import HeartbeatRepository


def take_ping(invocation: Invocation, scheduler: str, room: str, ping: Ping) -> Acknowledgement:
    heartbeats, report, now = (
        HeartbeatRepository(invocation.stack.table),
        Report(ping.status, ping.running_matches),
        clock.now(),
    )
    if heartbeats.beat(scheduler, room, report, now):
        return Acknowledgement(True)
    if not (change_id := heartbeats.begin_change(scheduler, room, report, now)):
        return Acknowledgement(False, TOO_LATE)
    try:
        rooms = RoomPods(invocation, schedulers.get(invocation.stack, scheduler).scheduler)
        apply_report(rooms, room, report, change_id, ping.metadata)
    except (NotFound, Conflict) as refusal:
        return Acknowledgement(False, str(refusal))
    except ExternalError as fault:
        log.warning("report not applied", scheduler=scheduler, room=room, status=report.status, error=str(fault))
        return Acknowledgement(False, "the report is recorded, but not on the pod yet; it will be tried again")
    return Acknowledgement(True)
