"""Answers rooms: pings, events and addresses, each checked against the room's token."""

from aws_lambda_powertools.utilities.typing import LambdaContext

from podsteward.admin.doctor.entry import with_doctor
from podsteward.api.room_routes import api
from podsteward.fleet.events import RoomEvents
from podsteward.fleet.reports import RoomReports
from podsteward.fleet.rooms import HostCache, RoomPods
from podsteward.fleet.tokens import TokenVerifier
from podsteward.runtime.bootstrap import start
from podsteward.runtime.replies import Reply
from podsteward.store.control import SigningKeyRepository
from podsteward.store.heartbeats import HeartbeatRepository
from podsteward.store.schedulers import SchedulerRepository


@with_doctor("rooms-api")
def handler(event: object, context: LambdaContext) -> Reply:
    runtime = start(context)
    settings, table = runtime.settings, runtime.table
    schedulers = SchedulerRepository(table)
    rooms = RoomPods(runtime.kubernetes, settings.name, runtime.while_warm(HostCache))
    events = RoomEvents.of(settings, runtime.aws, rooms, runtime.seconds_left)
    tokens = runtime.while_warm(TokenVerifier, SigningKeyRepository(table))
    reports = RoomReports(schedulers, HeartbeatRepository(table), rooms, events)
    return api.answer(event, context, tokens, schedulers, rooms, reports)
