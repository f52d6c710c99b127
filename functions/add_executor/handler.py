"""Creates the pods of new rooms."""

from typing import Any

from podsteward.admin.doctor.entry import with_doctor
from podsteward.executors.add import add_rooms
from podsteward.executors.consumer import execute
from podsteward.model.operation import AddRooms
from podsteward.runtime.bootstrap import LambdaContext, begin


@with_doctor("add-executor")
def handler(event: dict[str, Any], context: LambdaContext) -> dict[str, Any]:
    invocation = begin(context)
    return execute(invocation, event, invocation.stack.add_queue, {AddRooms: add_rooms})
