"""One function's checkup: every hop that it depends on, and the reply to {"doctor": true}."""

import os
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from functools import partial
from typing import Literal

from aws_lambda_powertools.utilities.typing import LambdaContext

from podsteward.admin.doctor import findings
from podsteward.admin.doctor.cluster import ClusterChecks
from podsteward.admin.doctor.documents import DocumentChecks
from podsteward.admin.doctor.findings import REDEPLOY, TRY_AGAIN, CheckRunner, Finding, Hop, Severity, aws_fix
from podsteward.admin.doctor.needs import NEEDS, REAPER, FunctionNeeds
from podsteward.admin.doctor.permissions import PermissionChecks
from podsteward.clients.aws.dynamodb import Table
from podsteward.clients.aws.probes import SingleAttemptAws, try_invoking, try_writing
from podsteward.clients.aws.session import Aws
from podsteward.clients.aws.sqs import Queue
from podsteward.controllers.dispatch import header
from podsteward.documents.pod_reaper.policy import policy_variables
from podsteward.documents.schema import Schema
from podsteward.documents.variables import Variables
from podsteward.model.operation import AddRooms, RemovePods
from podsteward.runtime.replies import Reply, answer
from podsteward.runtime.settings import StackSettings, load_stack_settings
from podsteward.store import keys
from podsteward.store.leases import Lease

_CORRECT_SETTINGS = f"correct the stack's parameter of that name (MaxPods for MAX_PODS), and {REDEPLOY}"
DOCTOR = "doctor"  # no lease of this name is ever acquired, so executors drop its operations


class DoctorEvent(Schema):
    doctor: Literal[True]
    schedulers: list[str] | None = None  # for the functions that may not list them
    environment: dict[str, str] | None = None  # the reaper's variables, for the remove executor


def answer_doctor(function: str, event: object, context: LambdaContext) -> Reply:
    runner = CheckRunner(lambda: context.get_remaining_time_in_millis() / 1000)
    return answer(event, DoctorEvent, lambda asked: _FunctionChecks(function, asked, dict(os.environ), runner).reply())


class _FunctionChecks:
    # These are set once the settings have passed.
    _settings: StackSettings
    _aws: Aws

    def __init__(self, function: str, event: DoctorEvent, environment: Mapping[str, str], runner: CheckRunner) -> None:
        self._function = function
        self._needs = NEEDS[function]
        self._event = event
        self._environment = environment
        self._runner = runner

    def reply(self) -> Reply:
        runner = self._runner
        runner.check(Hop.SETTINGS, self._load_settings, _CORRECT_SETTINGS)
        if findings.is_healthy(runner.findings):
            self._examine()
        else:
            runner.findings.append(Finding(Hop.SETTINGS, Severity.SKIPPED, "every other hop waits for settings"))
        found = findings.in_order(runner.findings)
        return {
            "summary": findings.summary_of(found),
            "function": self._function,
            "healthy": findings.is_healthy(found),
            "findings": [asdict(finding) for finding in found],
        } | ({"environment": policy_variables(self._environment)} if self._function == REAPER else {})

    def _load_settings(self) -> str:
        settings, needs = load_stack_settings(self._environment), self._needs
        variables = Variables(self._environment)
        for name in filter(None, [needs.invokes, *(f"{q.upper()}_QUEUE_URL" for q in needs.sends_to + needs.fed_by)]):
            variables.require(name)
        variables.finish()
        self._settings, self._aws = settings, SingleAttemptAws(findings.CALL_SECONDS)
        return "the stack's settings are valid"

    def _examine(self) -> None:
        runner, settings, aws, needs = self._runner, self._settings, self._aws, self._needs
        table = Table(aws, settings.table)
        queues = {"add": Queue(aws, settings.add_queue), "remove": Queue(aws, settings.remove_queue)}
        route, documents = (
            ClusterChecks(aws, settings, self._function),
            DocumentChecks(table, settings.namespaces, needs),
        )
        # Side by side, so that several black holes cost the time of one.
        branches: list[Callable[[], None]] = [
            lambda: route.examine(runner),
            lambda: examine_queues(runner, queues, needs),
            lambda: self._examine_documents(table, documents),
        ]
        if needs.invokes:
            name = self._environment[needs.invokes]
            branches.append(lambda: examine_next_function(runner, aws, name))
        with ThreadPoolExecutor(len(branches)) as pool:
            list(pool.map(lambda branch: branch(), branches))

        def permissions() -> list[Finding]:
            return PermissionChecks(route.server, settings, self._function, documents).findings()

        runner.check(Hop.PERMISSIONS, permissions, TRY_AGAIN, after=[Hop.TOKEN])

    def _examine_documents(self, table: Table, documents: DocumentChecks) -> None:
        check = self._runner.check
        variables = self._environment if self._function == REAPER else self._event.environment
        if variables is not None and self._needs.for_every_policy:
            check(Hop.ENVIRONMENT_POLICY, lambda: documents.load_environment(variables), _CORRECT_SETTINGS)
        examine_table(self._runner, table, self._needs)
        fix = aws_fix("dynamodb:Query" if self._needs.lists_schedulers else "dynamodb:GetItem")
        check(Hop.DOCUMENTS, lambda: documents.load_stored(self._event.schedulers), fix, after=[Hop.TABLE_READ])


def queue_hop(queue: str) -> Hop:
    return Hop(f"{queue}-queue")


def examine_queues(runner: CheckRunner, queues: Mapping[str, Queue], needs: FunctionNeeds) -> None:
    for queue in needs.sends_to:
        runner.check(queue_hop(queue), partial(_send_nothing, queues[queue], queue), aws_fix("sqs:SendMessage"))
    for queue in needs.fed_by:
        runner.check(queue_hop(queue), partial(_look_at, queues[queue]), aws_fix("sqs:GetQueueAttributes"))


def _send_nothing(queue: Queue, name: str) -> str:
    fields = header(DOCTOR, Lease(DOCTOR), DOCTOR)
    queue.send(AddRooms(**fields, version="", amount=0) if name == "add" else RemovePods(**fields, targets=()))
    return "takes messages"


def _look_at(queue: Queue) -> str:
    queue.depth()
    return "can be read"


def examine_next_function(runner: CheckRunner, aws: Aws, name: str) -> None:
    def probe() -> str:
        try_invoking(aws, name)
        return f"may invoke {name}"

    runner.check(Hop.NEXT_FUNCTION, probe, aws_fix("lambda:InvokeFunction"))


def examine_table(runner: CheckRunner, table: Table, needs: FunctionNeeds) -> None:
    def read() -> str:
        table.get(needs.partition, keys.DOCTOR)
        return "the table can be read"

    def write() -> str:
        try_writing(table, needs.partition, keys.DOCTOR)
        return "the table can be written"

    runner.check(Hop.TABLE_READ, read, aws_fix("dynamodb:GetItem"))
    runner.check(Hop.TABLE_WRITE, write, aws_fix("dynamodb:UpdateItem"), after=[Hop.TABLE_READ])
