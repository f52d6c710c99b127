"""Runs a reaper cycle on EventBridge's tick, and answers events from the console and the command line."""

import os

from podsteward.admin.doctor.entry import with_doctor
from podsteward.controllers.reaper.events import handle
from podsteward.controllers.reaper.policies import environment_policy
from podsteward.runtime.bootstrap import LambdaContext, begin
from podsteward.runtime.replies import Reply


@with_doctor("reaper")
def handler(event: object, context: LambdaContext) -> Reply:
    policy = environment_policy(os.environ)
    return handle(event, begin(context), policy)
