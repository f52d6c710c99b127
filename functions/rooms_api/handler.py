"""Answers rooms: pings, events and addresses, each checked against the room's token."""

from typing import Any

from podsteward.services.api.room_routes import answer
from podsteward.services.doctor.entry import with_doctor
from podsteward.services.stack import LambdaContext, begin


@with_doctor("rooms-api")
def handler(event: object, context: LambdaContext) -> dict[str, Any]:
    return answer(begin(context), event)
