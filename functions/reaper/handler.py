"""Runs a reaper cycle on EventBridge's tick, and answers events from the console and the command line."""

import os

import kubernetes.client  # noqa: F401  (every cycle lists pods, so load these two while Lambda initializes)
from aws_lambda_powertools.utilities.typing import LambdaContext

import podsteward.clients.kube.protobuf  # noqa: F401
from podsteward.admin.doctor.entry import with_doctor
from podsteward.clients.aws.functions import LambdaFunction
from podsteward.clients.aws.sqs import Queue
from podsteward.clients.prometheus import Prometheus
from podsteward.controllers.dispatch import Dispatcher
from podsteward.controllers.reaper.cycle import ReaperCycle
from podsteward.controllers.reaper.events import ReaperController, read_environment_policy
from podsteward.controllers.reaper.planner import Planner
from podsteward.controllers.recorder import CycleRecorder
from podsteward.documents.pod_reaper.policy import policy_variables
from podsteward.model.operation import RemovePods
from podsteward.runtime.bootstrap import start
from podsteward.runtime.replies import Reply
from podsteward.store.channels import Outbox
from podsteward.store.control import PauseRepository
from podsteward.store.cycles import LastCycleRepository
from podsteward.store.dry_runs import DryRunRepository
from podsteward.store.history import HistoryRepository
from podsteward.store.leases import LeaseRepository
from podsteward.store.policies import PolicyRepository
from podsteward.store.reaper_state import ReaperStateRepository


@with_doctor("reaper")
def handler(event: object, context: LambdaContext) -> Reply:
    environment_policy = read_environment_policy(os.environ)
    runtime = start(context)
    settings, table = runtime.settings, runtime.table
    leases, states = LeaseRepository(table), ReaperStateRepository(table)
    prometheus = Prometheus(runtime.kubernetes, lambda: runtime.aws, settings.prometheus_hosts)
    cycle = ReaperCycle(
        id=context.aws_request_id,
        planner=Planner(runtime.kubernetes, settings.namespaces, states, prometheus),
        states=states,
        leases=leases,
        dispatcher=Dispatcher(leases, {RemovePods: Queue(runtime.aws, settings.remove_queue)}),
        variables=policy_variables(os.environ),
    )
    return ReaperController(
        cycle,
        environment_policy,
        PolicyRepository(table),
        PauseRepository(table),
        HistoryRepository(table),
        CycleRecorder(LastCycleRepository(table, "reaper"), runtime.metrics),
        settings.dry_run,
        Outbox(table),
        LambdaFunction(runtime.aws, settings.notifier_function),
        DryRunRepository(table),
    ).handle(event)
