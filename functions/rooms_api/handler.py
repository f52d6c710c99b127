"""Answers rooms: pings, events and addresses, each checked against the room's token."""

from typing import Any

from podsteward.admin.doctor.entry import with_doctor
from podsteward.api.room_routes import answer
from podsteward.runtime.bootstrap import LambdaContext, begin


@with_doctor("rooms-api")
def handler(event: object, context: LambdaContext) -> dict[str, Any]:
    return answer(begin(context), event)
