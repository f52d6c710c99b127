"""Compares each scheduler's rooms with what it should have, and queues the difference."""

from typing import Any

from podsteward.admin.doctor.entry import with_doctor
from podsteward.controllers.health.events import handle_event
from podsteward.runtime.bootstrap import LambdaContext, begin


@with_doctor("health-controller")
def handler(event: object, context: LambdaContext) -> dict[str, Any]:
    return handle_event(begin(context), event)
