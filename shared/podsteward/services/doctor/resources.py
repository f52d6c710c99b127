"""The hops from a function to the stack's own resources: its queues, the function that it invokes, and the table."""

from functools import partial

from podsteward.adapters.aws_probes import PROBE_KEY, try_invoking, try_writing, waiting_messages
from podsteward.adapters.slots import Slot
from podsteward.model.operation import AddRooms, RemovePods
from podsteward.services.dispatch import header
from podsteward.services.doctor.findings import Examination, Hop
from podsteward.services.doctor.fixes import aws_fix
from podsteward.services.doctor.needs import FunctionNeeds
from podsteward.services.stack import Stack

DOCTOR = "doctor"  # as a slot it is never claimed, so executors drop its operations


def queue_hop(queue: str) -> Hop:
    return Hop(f"{queue}-queue")


def examine_queues(examination: Examination, stack: Stack, needs: FunctionNeeds) -> None:
    for queue in needs.sends_to:
        examination.check(queue_hop(queue), partial(_send_nothing, stack, queue), aws_fix("sqs:SendMessage"))
    for queue in needs.fed_by:
        examination.check(queue_hop(queue), partial(_look_at, stack, queue), aws_fix("sqs:GetQueueAttributes"))


def _send_nothing(stack: Stack, queue: str) -> str:
    fields = header(DOCTOR, Slot(DOCTOR), DOCTOR)
    if queue == "add":
        stack.add_queue.send(AddRooms(**fields, version="", amount=0))
    else:
        stack.remove_queue.send(RemovePods(**fields, targets=()))
    return "takes messages"


def _look_at(stack: Stack, queue: str) -> str:
    waiting_messages(stack.aws, stack.settings.add_queue if queue == "add" else stack.settings.remove_queue)
    return "can be read"


def examine_next_function(examination: Examination, stack: Stack, name: str) -> None:
    def probe() -> str:
        try_invoking(stack.aws, name)
        return f"may invoke {name}"

    examination.check(Hop.NEXT_FUNCTION, probe, aws_fix("lambda:InvokeFunction"))


def examine_table(examination: Examination, stack: Stack, needs: FunctionNeeds) -> None:
    def read() -> str:
        stack.table.get(needs.partition, PROBE_KEY)
        return "the table can be read"

    def write() -> str:
        try_writing(stack.table, needs.partition)
        return "the table can be written"

    examination.check(Hop.TABLE_READ, read, aws_fix("dynamodb:GetItem"))
    examination.check(Hop.TABLE_WRITE, write, aws_fix("dynamodb:UpdateItem"), after=[Hop.TABLE_READ])
