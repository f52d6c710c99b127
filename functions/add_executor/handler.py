"""Creates the pods of new rooms."""

from typing import Any

from podsteward.model.operation import AddRooms
from podsteward.services.doctor.entry import with_doctor
from podsteward.services.executor import execute
from podsteward.services.rooms.adding import add_rooms
from podsteward.services.stack import LambdaContext, begin


@with_doctor("add-executor")
def handler(event: dict[str, Any], context: LambdaContext) -> dict[str, Any]:
    invocation = begin(context)
    return execute(invocation, event, invocation.stack.add_queue, {AddRooms: add_rooms})
