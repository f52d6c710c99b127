"""Compares each scheduler's rooms with what it should have, and queues the difference."""

from aws_lambda_powertools.utilities.typing import LambdaContext

from podsteward.admin.doctor.entry import with_doctor
from podsteward.clients.aws.functions import LambdaFunction
from podsteward.clients.aws.sqs import Queue
from podsteward.controllers.dispatch import Dispatcher
from podsteward.controllers.health.cycle import HealthCycle, NodeCache, ReconciliationWriter
from podsteward.controllers.health.events import HealthController
from podsteward.controllers.recorder import CycleRecorder
from podsteward.fleet.forwarders import Forwarders
from podsteward.fleet.rooms import RoomPods
from podsteward.fleet.schedulers import SchedulerEditor
from podsteward.model.operation import AddRooms, RemoveRooms
from podsteward.runtime.bootstrap import start
from podsteward.runtime.replies import Reply
from podsteward.store.allocations import RefusedAllocationRepository
from podsteward.store.announced import AnnouncedRepository
from podsteward.store.control import PauseRepository
from podsteward.store.cycles import LastCycleRepository
from podsteward.store.fleets import FleetRepository
from podsteward.store.heartbeats import HeartbeatRepository
from podsteward.store.leases import LeaseRepository
from podsteward.store.operations import OperationRepository
from podsteward.store.schedulers import SchedulerRepository


@with_doctor("health-controller")
def handler(event: object, context: LambdaContext) -> Reply:
    runtime = start(context)
    settings, aws, table = runtime.settings, runtime.aws, runtime.table
    schedulers, fleets, leases = SchedulerRepository(table), FleetRepository(table), LeaseRepository(table)
    rooms = RoomPods(runtime.kubernetes, settings.name)
    dispatcher = Dispatcher(
        leases, {AddRooms: Queue(aws, settings.add_queue), RemoveRooms: Queue(aws, settings.remove_queue)}
    )
    upkeep = LambdaFunction(aws, settings.upkeep_function)
    writer = ReconciliationWriter(schedulers, fleets, OperationRepository(table), dispatcher, upkeep)
    cycle = HealthCycle(
        schedulers,
        fleets,
        HeartbeatRepository(table),
        RefusedAllocationRepository(table),
        leases,
        PauseRepository(table),
        rooms,
        NodeCache(rooms),
        AnnouncedRepository(table),
        Forwarders(table, LambdaFunction(aws, settings.forwarder_function)),
        writer,
    )
    return HealthController(
        cycle,
        SchedulerEditor(schedulers, rooms),
        CycleRecorder(LastCycleRepository(table, "health"), runtime.metrics),
        settings.dry_run,
        runtime.seconds_left,
    ).handle(event)
