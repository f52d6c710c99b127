"""Removes the pods and rooms that a cycle chose, after checking each again."""

from typing import Any

from podsteward.admin.doctor.entry import with_doctor
from podsteward.executors.consumer import Runners, execute
from podsteward.executors.remove_pods import remove_pods
from podsteward.executors.remove_rooms import remove_rooms
from podsteward.model.operation import RemovePods, RemoveRooms
from podsteward.runtime.bootstrap import LambdaContext, begin

RUNNERS: Runners = {RemovePods: remove_pods, RemoveRooms: remove_rooms}


@with_doctor("remove-executor")
def handler(event: dict[str, Any], context: LambdaContext) -> dict[str, Any]:
    invocation = begin(context)
    return execute(invocation, event, invocation.stack.remove_queue, RUNNERS)
