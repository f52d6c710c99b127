"""Removes the pods and rooms that a cycle chose, after checking each again."""

from typing import Any

from podsteward.model.operation import RemovePods, RemoveRooms
from podsteward.services.doctor.entry import with_doctor
from podsteward.services.executor import Runners, execute
from podsteward.services.reaper.removal import remove_pods
from podsteward.services.rooms.removal import remove_rooms
from podsteward.services.stack import LambdaContext, begin

RUNNERS: Runners = {RemovePods: remove_pods, RemoveRooms: remove_rooms}


@with_doctor("remove-executor")
def handler(event: dict[str, Any], context: LambdaContext) -> dict[str, Any]:
    invocation = begin(context)
    return execute(invocation, event, invocation.stack.remove_queue, RUNNERS)
