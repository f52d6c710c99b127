"""Creates the pods of new rooms."""

from typing import Any

import aws_lambda_powertools.utilities.batch  # noqa: F401  (after pydantic, it would also load every event's model)
from aws_lambda_powertools.utilities.typing import LambdaContext

from podsteward.admin.doctor.entry import with_doctor
from podsteward.clients.aws.sqs import Queue
from podsteward.executors.add import AddRoomsExecutor, RoomCreator
from podsteward.executors.batches import OutcomeRecorder
from podsteward.executors.consumer import Consumer
from podsteward.fleet.tokens import TokenIssuer
from podsteward.model.operation import AddRooms
from podsteward.runtime.bootstrap import start
from podsteward.runtime.replies import Reply
from podsteward.store.control import SigningKeyRepository
from podsteward.store.fleets import FleetRepository
from podsteward.store.history import HistoryRepository
from podsteward.store.leases import LeaseRepository
from podsteward.store.operations import OperationRepository
from podsteward.store.schedulers import SchedulerRepository


@with_doctor("add-executor")
def handler(event: dict[str, Any], context: LambdaContext) -> Reply:
    runtime = start(context)
    settings, table, kubernetes = runtime.settings, runtime.table, runtime.kubernetes
    recorder = OutcomeRecorder(HistoryRepository(table), kubernetes, settings.name)
    tokens = TokenIssuer(SigningKeyRepository(table), settings.api_url)
    creator = RoomCreator(kubernetes, recorder, tokens, settings.name, runtime.seconds_left)
    add_rooms = AddRoomsExecutor(
        creator, SchedulerRepository(table), FleetRepository(table), OperationRepository(table)
    )
    return Consumer(
        {AddRooms: add_rooms.execute},
        Queue(runtime.aws, settings.add_queue),
        LeaseRepository(table),
        runtime.metrics,
        settings.dry_run,
        runtime.seconds_left,
    ).handle(event)
