"""Releases expired allocations, applies reports whose patch failed, and keeps each scheduler's PDB."""

from aws_lambda_powertools.utilities.typing import LambdaContext

from podsteward.admin.doctor.entry import with_doctor
from podsteward.clients.aws.eventbridge import EventBus
from podsteward.controllers.upkeep import RoomBudgets, RoomMaintenance, UpkeepController
from podsteward.fleet.reports import RoomReports
from podsteward.fleet.rooms import HostCache, RoomEvents, RoomPods
from podsteward.runtime.bootstrap import start
from podsteward.runtime.replies import Reply
from podsteward.store.heartbeats import HeartbeatRepository
from podsteward.store.schedulers import SchedulerRepository


@with_doctor("upkeep")
def handler(event: object, context: LambdaContext) -> Reply:
    runtime = start(context)
    settings = runtime.settings
    schedulers, heartbeats = SchedulerRepository(runtime.table), HeartbeatRepository(runtime.table)
    rooms = RoomPods(runtime.kubernetes, settings.name, runtime.while_warm(HostCache))
    events = RoomEvents(EventBus(runtime.aws, settings.event_bus), rooms)
    reports = RoomReports(schedulers, heartbeats, rooms, events)
    maintenance = RoomMaintenance(heartbeats, rooms, reports, events, runtime.seconds_left)
    budgets = RoomBudgets(runtime.kubernetes, settings.name)
    return UpkeepController(schedulers, budgets, maintenance, settings.dry_run).handle(event)
