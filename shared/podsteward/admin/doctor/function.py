"""The doctor inside one function: checking every hop that it depends on, and replying to {"doctor": true}."""

import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from functools import partial
from operator import call
from typing import Literal

from aws_lambda_powertools.utilities.typing import LambdaContext

from podsteward.admin.doctor import findings
from podsteward.admin.doctor.channels import check_channels
from podsteward.admin.doctor.cluster import ClusterChecks
from podsteward.admin.doctor.findings import REDEPLOY, TRY_AGAIN, CheckRunner, Finding, Hop, Severity, aws_fix
from podsteward.admin.doctor.needs import FORWARDER, NEEDS, NOTIFIER, REAPER, FunctionNeeds
from podsteward.admin.doctor.owners import check_owners, client_for
from podsteward.admin.doctor.permissions import DocumentChecks, PermissionChecks
from podsteward.admin.doctor.prometheus import check_queries
from podsteward.clients.aws.dynamodb import Table
from podsteward.clients.aws.eventbridge import EventBus
from podsteward.clients.aws.functions import LambdaFunction
from podsteward.clients.aws.session import Aws
from podsteward.clients.aws.sqs import Queue
from podsteward.clients.prometheus import Prometheus
from podsteward.controllers.dispatch import header
from podsteward.documents.pod_reaper.policy import policy_variables
from podsteward.documents.schema import Schema
from podsteward.documents.variables import Variables
from podsteward.model.kinds import OWNER
from podsteward.model.operation import AddRooms, RemovePods
from podsteward.runtime import clock
from podsteward.runtime.replies import Reply, answer
from podsteward.runtime.settings import StackSettings, load_stack_settings
from podsteward.store import keys
from podsteward.store.channels import ChannelRepository
from podsteward.store.leases import Lease

_CORRECT_SETTINGS = f"correct the stack's parameter of that name (MaxPods for MAX_PODS), and {REDEPLOY}"
DOCTOR = "doctor"  # no lease of this name is ever acquired, so executors drop its operations


class DoctorEvent(Schema):
    doctor: Literal[True]
    schedulers: list[str] | None = None  # for the functions that may not list them
    environment: dict[str, str] | None = None  # the reaper's variables, for the remove executor


def answer_doctor(function: str, event: object, context: LambdaContext) -> Reply:
    runner, environment = CheckRunner(lambda: context.get_remaining_time_in_millis() / 1000), dict(os.environ)

    def reply(asked: DoctorEvent) -> Reply:
        runner.check(Hop.SETTINGS, partial(_check_settings, NEEDS[function], environment), _CORRECT_SETTINGS)
        if not findings.is_healthy(runner.findings):
            runner.findings.append(Finding(Hop.SETTINGS, Severity.SKIPPED, "every other hop waits for settings"))
        elif function == NOTIFIER:
            _check_notifier(runner, load_stack_settings(environment))
        elif function == FORWARDER:
            _check_forwarder(runner, load_stack_settings(environment), asked)
        else:
            _check_hops(runner, function, asked, environment)
        found = findings.in_order(runner.findings)
        return {
            "summary": findings.summary_of(found),
            "function": function,
            "healthy": findings.is_healthy(found),
            "findings": [asdict(finding) for finding in found],
        } | ({"environment": policy_variables(environment)} if function == REAPER else {})

    return answer(event, DoctorEvent, reply)


def _check_settings(needs: FunctionNeeds, environment: Mapping[str, str]) -> str:
    load_stack_settings(environment)
    variables = Variables(environment)
    for name in filter(None, [needs.invokes, *(f"{q.upper()}_QUEUE_URL" for q in needs.sends_to + needs.fed_by)]):
        variables.require(name)
    if needs.publishes:
        variables.require("EVENT_BUS_NAME")
    variables.finish()
    return "the stack's settings are valid"


def _check_notifier(runner: CheckRunner, settings: StackSettings) -> None:
    """It has no way into the cluster, and needs none."""
    aws = Aws(timeout=findings.CALL_SECONDS)
    channels = ChannelRepository(Table(aws, settings.table))
    runner.check_aws(Hop.TABLE_READ, "dynamodb:Query", channels.states, "the table can be read")
    runner.check(Hop.CHANNELS, partial(check_channels, channels, aws, settings), TRY_AGAIN, after=[Hop.TABLE_READ])


def _check_forwarder(runner: CheckRunner, settings: StackSettings, event: DoctorEvent) -> None:
    from podsteward.admin.doctor.forwarders import check_forwarders  # only this function has grpcio

    table = Table(Aws(timeout=findings.CALL_SECONDS), settings.table)
    read = partial(table.get, keys.FORWARDER_STATES, keys.DOCTOR)
    runner.check_aws(Hop.TABLE_READ, "dynamodb:GetItem", read, "the table can be read")
    check = partial(check_forwarders, table, event.schedulers, settings.forwarder_hosts)
    runner.check(Hop.FORWARDERS, check, TRY_AGAIN, after=[Hop.TABLE_READ])


def _check_hops(runner: CheckRunner, function: str, event: DoctorEvent, environment: Mapping[str, str]) -> None:
    needs, settings, aws = NEEDS[function], load_stack_settings(environment), Aws(timeout=findings.CALL_SECONDS)
    table, cluster = Table(aws, settings.table), ClusterChecks(aws, settings, function)
    documents = DocumentChecks(table, settings.namespaces, needs)

    def check_documents() -> None:
        variables = environment if function == REAPER else event.environment
        if variables is not None and needs.for_every_policy:
            runner.check(Hop.ENVIRONMENT_POLICY, lambda: documents.load_environment(variables), _CORRECT_SETTINGS)
        _check_table(runner, table, needs)
        fix = aws_fix("dynamodb:Query" if needs.lists_schedulers else "dynamodb:GetItem")
        runner.check(Hop.DOCUMENTS, lambda: documents.load_stored(event.schedulers), fix, after=[Hop.TABLE_READ])

    def check_next_function() -> None:
        for name in filter(None, [environment.get(needs.invokes), settings.forwarder_function]):
            invoke = LambdaFunction(aws, name).check_invocable
            runner.check_aws(Hop.NEXT_FUNCTION, "lambda:InvokeFunction", invoke, f"may invoke {name}")

    def check_bus() -> None:
        if needs.publishes:
            put = EventBus(aws, settings.event_bus).check_writable
            runner.check_aws(Hop.EVENT_BUS, "events:PutEvents", put, f"may put events on {settings.event_bus}")

    # These run side by side, so that several unreachable services cost only one time-out.
    check_queues = partial(_check_queues, runner, aws, settings, needs)
    branches = [partial(cluster.run, runner), check_queues, check_documents, check_bus]
    branches += [] if needs.for_every_policy else [check_next_function]
    with ThreadPoolExecutor(len(branches)) as pool:
        list(pool.map(call, branches))

    def permissions() -> list[Finding]:
        return PermissionChecks(cluster.server, settings, function, documents).findings()

    runner.check(Hop.PERMISSIONS, permissions, TRY_AGAIN, after=[Hop.TOKEN])
    if any(policy.notify for policy in documents.policies):  # otherwise a VPC needs no way to the notifier
        check_next_function()
    if function == REAPER and (asking := [policy for policy in documents.policies if policy.queries]):

        def queries() -> list[Finding]:
            prometheus = Prometheus(client_for(cluster.server), lambda: aws, settings.prometheus_hosts)
            return list(check_queries(prometheus, asking))

        runner.check(Hop.PROMETHEUS, queries, TRY_AGAIN, after=[Hop.TOKEN])
    if reading := [policy for policy in documents.policies if policy.projection.under(OWNER)]:
        runner.check(
            Hop.OWNERS, lambda: list(check_owners(cluster.server, settings, reading)), TRY_AGAIN, after=[Hop.TOKEN]
        )


def _check_queues(runner: CheckRunner, aws: Aws, settings: StackSettings, needs: FunctionNeeds) -> None:
    queues = {"add": Queue(aws, settings.add_queue), "remove": Queue(aws, settings.remove_queue)}
    for name in needs.sends_to:
        fields = header(DOCTOR, Lease(DOCTOR), DOCTOR, clock.now())
        empty = AddRooms(**fields, version="", amount=0) if name == "add" else RemovePods(**fields, targets=())
        runner.check_aws(Hop(f"{name}-queue"), "sqs:SendMessage", partial(queues[name].send, empty), "takes messages")
    for name in needs.fed_by:
        runner.check_aws(Hop(f"{name}-queue"), "sqs:GetQueueAttributes", queues[name].depth, "can be read")


def _check_table(runner: CheckRunner, table: Table, needs: FunctionNeeds) -> None:
    def read() -> None:
        for partition in (needs.partition, *needs.also_reads):
            table.get(partition, keys.DOCTOR)

    def write() -> None:
        # This writes nothing: the condition never holds, and DynamoDB checks the permission first.
        never = "attribute_exists(pk) AND attribute_not_exists(pk)"
        for partition in (needs.partition, *needs.also_writes):
            table.update(partition, keys.DOCTOR, "REMOVE expiresAt", never)

    runner.check_aws(Hop.TABLE_READ, "dynamodb:GetItem", read, "the table can be read")
    runner.check_aws(Hop.TABLE_WRITE, "dynamodb:UpdateItem", write, "the table can be written", after=[Hop.TABLE_READ])
