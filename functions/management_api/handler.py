"""Answers operators and matchmakers: schedulers, versions, operations and allocation, behind IAM."""

from aws_lambda_powertools.utilities.typing import LambdaContext

from podsteward.admin.doctor.entry import with_doctor
from podsteward.api.http import signer_of
from podsteward.api.management_routes import api
from podsteward.clients.aws.functions import LambdaFunction
from podsteward.fleet.allocation import Allocator
from podsteward.fleet.events import RoomEvents
from podsteward.fleet.reports import RoomReports
from podsteward.fleet.rooms import HostCache, RoomLister, RoomPods
from podsteward.fleet.schedulers import SchedulerEditor, SchedulerOperations
from podsteward.fleet.trigger import HealthTrigger
from podsteward.model.authors import Author
from podsteward.runtime.bootstrap import start
from podsteward.runtime.replies import Reply
from podsteward.store.allocations import ClaimRepository, RefusedAllocationRepository
from podsteward.store.control import DebounceRepository
from podsteward.store.fleets import FleetRepository
from podsteward.store.heartbeats import HeartbeatRepository
from podsteward.store.leases import LeaseRepository
from podsteward.store.operations import OperationRepository
from podsteward.store.schedulers import SchedulerRepository


@with_doctor("management-api")
def handler(event: object, context: LambdaContext) -> Reply:
    runtime = start(context)
    settings, table = runtime.settings, runtime.table
    schedulers, fleets, heartbeats = SchedulerRepository(table), FleetRepository(table), HeartbeatRepository(table)
    rooms = RoomPods(runtime.kubernetes, settings.name, runtime.while_warm(HostCache))
    events = RoomEvents.of(settings, runtime.aws, rooms, runtime.seconds_left)
    health_controller = LambdaFunction(runtime.aws, settings.health_function)
    trigger = HealthTrigger(health_controller, DebounceRepository(table), settings.dry_run)
    claims, refused = ClaimRepository(table), RefusedAllocationRepository(table)
    return api.answer(
        event,
        context,
        schedulers,
        fleets,
        trigger,
        events,
        events.forwarders,
        SchedulerEditor(schedulers, rooms, Author(signer_of(event))),
        SchedulerOperations(schedulers, OperationRepository(table), LeaseRepository(table)),
        Allocator(schedulers, heartbeats, claims, refused, fleets, rooms, events, trigger, runtime.seconds_left),
        RoomLister(schedulers, fleets, heartbeats, rooms),
        RoomReports(schedulers, heartbeats, rooms, events),
    )
