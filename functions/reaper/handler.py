"""Runs a reaper cycle on EventBridge's tick, and answers events from the console and the command line."""

import os

from podsteward.services.console import Reply
from podsteward.services.doctor.entry import with_doctor
from podsteward.services.reaper.console import handle
from podsteward.services.reaper.policies import environment_policy
from podsteward.services.stack import LambdaContext, begin


@with_doctor("reaper")
def handler(event: object, context: LambdaContext) -> Reply:
    policy = environment_policy(os.environ)
    return handle(event, begin(context), policy)
