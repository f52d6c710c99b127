"""Sends notices and removals to the teams' chat channels."""

from functools import partial

from aws_lambda_powertools.utilities.typing import LambdaContext

from podsteward.admin.doctor.entry import with_doctor
from podsteward.clients.channels import sender_for
from podsteward.controllers.notifier import Notifier
from podsteward.runtime.bootstrap import start
from podsteward.runtime.replies import Reply
from podsteward.store.channels import ChannelRepository, Outbox
from podsteward.store.leases import LeaseRepository


@with_doctor("notifier")
def handler(event: object, context: LambdaContext) -> Reply:
    runtime = start(context)
    settings, table = runtime.settings, runtime.table
    senders = partial(sender_for, aws=runtime.aws, webhook_hosts=settings.webhook_hosts)
    return Notifier(
        ChannelRepository(table), Outbox(table), LeaseRepository(table), senders, settings.cluster, runtime.seconds_left
    ).handle(event)
