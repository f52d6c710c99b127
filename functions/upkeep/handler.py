"""Releases expired allocations, applies late reports, announces rooms' changes, and keeps each scheduler's PDB."""

from aws_lambda_powertools.utilities.typing import LambdaContext

from podsteward.admin.doctor.entry import with_doctor
from podsteward.controllers.upkeep import RoomBudgets, RoomMaintenance, UpkeepController
from podsteward.fleet.events import RoomEvents
from podsteward.fleet.reports import RoomReports
from podsteward.fleet.rooms import HostCache, RoomLister, RoomPods
from podsteward.runtime.bootstrap import start
from podsteward.runtime.replies import Reply
from podsteward.store.fleets import FleetRepository
from podsteward.store.heartbeats import HeartbeatRepository
from podsteward.store.schedulers import SchedulerRepository


@with_doctor("upkeep")
def handler(event: object, context: LambdaContext) -> Reply:
    runtime = start(context)
    settings = runtime.settings
    schedulers, heartbeats = SchedulerRepository(runtime.table), HeartbeatRepository(runtime.table)
    rooms = RoomPods(runtime.kubernetes, settings.name, runtime.while_warm(HostCache))
    events = RoomEvents.of(settings, runtime.aws, rooms, runtime.seconds_left)
    reports = RoomReports(schedulers, heartbeats, rooms, events)
    maintenance = RoomMaintenance(heartbeats, rooms, reports, events, runtime.seconds_left)
    budgets = RoomBudgets(runtime.kubernetes, settings.name)
    lister = RoomLister(schedulers, FleetRepository(runtime.table), heartbeats, rooms)
    controller = UpkeepController(schedulers, budgets, maintenance, lister, events, runtime.metrics, settings.dry_run)
    return controller.handle(event)
