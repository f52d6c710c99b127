"""Removes the pods and rooms that a cycle chose, after checking each again."""

from typing import Any

import aws_lambda_powertools.utilities.batch  # noqa: F401  (after pydantic, it would also load every event's model)
from aws_lambda_powertools.utilities.typing import LambdaContext

from podsteward.admin.doctor.entry import with_doctor
from podsteward.clients.aws.eventbridge import EventBus
from podsteward.clients.aws.functions import LambdaFunction
from podsteward.clients.aws.sqs import Queue
from podsteward.controllers.notifier import start_notifier
from podsteward.executors.announce import Announcer
from podsteward.executors.batches import OutcomeRecorder
from podsteward.executors.consumer import Consumer
from podsteward.executors.remove import PodRemover
from podsteward.executors.remove_pods import RemovePodsExecutor
from podsteward.executors.remove_rooms import RemoveRoomsExecutor
from podsteward.fleet.rooms import RoomPods
from podsteward.model.operation import Operation, RemovePods, RemoveRooms
from podsteward.runtime.bootstrap import start
from podsteward.runtime.replies import Reply
from podsteward.store.channels import Outbox
from podsteward.store.control import PauseRepository
from podsteward.store.fleets import FleetRepository
from podsteward.store.heartbeats import HeartbeatRepository
from podsteward.store.history import HistoryRepository
from podsteward.store.leases import LeaseRepository
from podsteward.store.operations import OperationRepository
from podsteward.store.policies import PolicyRepository
from podsteward.store.reaper_state import ReaperStateRepository
from podsteward.store.schedulers import SchedulerRepository


@with_doctor("remove-executor")
def handler(event: dict[str, Any], context: LambdaContext) -> Reply:
    runtime = start(context)
    settings, table, kubernetes = runtime.settings, runtime.table, runtime.kubernetes
    recorder = OutcomeRecorder(HistoryRepository(table), kubernetes, settings.name)
    heartbeats = HeartbeatRepository(table)
    remover = PodRemover(kubernetes, recorder, PauseRepository(table), heartbeats, runtime.seconds_left)
    announcer = Announcer(
        kubernetes, recorder, EventBus(runtime.aws, settings.event_bus), Outbox(table), settings.cluster
    )
    remove_pods = RemovePodsExecutor(
        remover, PolicyRepository(table), ReaperStateRepository(table), kubernetes, settings.namespaces, announcer
    )
    rooms = RoomPods(kubernetes, settings.name)
    remove_rooms = RemoveRoomsExecutor(
        remover, SchedulerRepository(table), heartbeats, OperationRepository(table), FleetRepository(table), rooms
    )

    def tell_channels(operation: Operation) -> None:
        if isinstance(operation, RemovePods) and operation.channels:
            start_notifier(LambdaFunction(runtime.aws, settings.notifier_function))

    return Consumer(
        {RemovePods: remove_pods.execute, RemoveRooms: remove_rooms.execute},
        Queue(runtime.aws, settings.remove_queue),
        LeaseRepository(table),
        runtime.metrics,
        settings.dry_run,
        runtime.seconds_left,
        tell_channels,
    ).handle(event)
