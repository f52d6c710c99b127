"""Sends Maestro's gRPC calls to a scheduler's forwarders."""

from aws_lambda_powertools.utilities.typing import LambdaContext

from podsteward.admin.doctor.entry import with_doctor
from podsteward.controllers.forwarder import ForwarderController
from podsteward.runtime.bootstrap import start
from podsteward.runtime.replies import Reply
from podsteward.store.announced import AnnouncedRepository
from podsteward.store.heartbeats import HeartbeatRepository
from podsteward.store.schedulers import SchedulerRepository


@with_doctor("forwarder")
def handler(event: object, context: LambdaContext) -> Reply:
    runtime = start(context)
    table = runtime.table
    return ForwarderController(
        table,
        SchedulerRepository(table),
        AnnouncedRepository(table),
        HeartbeatRepository(table),
        runtime.settings.forwarder_hosts,
        runtime.metrics,
        runtime.seconds_left,
    ).handle(event)
