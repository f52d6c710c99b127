"""Puts the harness between the real handlers and the sandbox, for as many runs as are wanted."""

import os
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, redirect_stdout
from functools import partial
from random import Random
from unittest.mock import patch
from uuid import UUID

from botocore.httpsession import URLLib3Session
from moto.backends import get_backend
from msgspec.structs import replace

from podsteward.admin.deployment import Deployment
from podsteward.clients import channels, idle, prometheus
from podsteward.clients.aws import eks
from podsteward.clients.kube import pod_cache
from podsteward.controllers import dispatch
from podsteward.controllers.health import events as health
from podsteward.controllers.health import listing
from podsteward.executors import add, notices, remove
from podsteward.fleet import allocation
from podsteward.fleet.rooms import RoomPods
from podsteward.runtime import bootstrap, clock
from tests.faults.grpc_wire import GrpcWire
from tests.faults.http_wire import PROMETHEUS, WEBHOOK, HttpWire
from tests.faults.plans import Plan
from tests.faults.quick_aws import shortcuts, to_aws
from tests.faults.run import Run
from tests.support.forwarders import ServerPool

PARAMETERS = {"DryRun": "false", "Forwarders": "true"}
MAX_CYCLES = 2  # of a controller that an allocation has woken; more would only repeat the same calls


class Rig:
    """`sandbox` must be without controllers: a story's own stand-ins take their place."""

    def __init__(self, sandbox):
        self.sandbox = sandbox
        self.sources = [sandbox.queue(function) for function in ("add_executor", "remove_executor")]
        self.untouched = set()
        with patch.dict(os.environ, sandbox.operator_env, clear=True):
            deployment = Deployment(sandbox.stack.name)
            self.table = deployment.table
            # The client is made while the environment points to the sandbox.
            self._own_session = deployment.aws.client("dynamodb")._endpoint.http_session
        account, region = sandbox.stack.account, sandbox.stack.region
        self._table = get_backend("dynamodb")[account][region].get_table(self.table.name)
        self._queues = get_backend("sqs")[account][region].queues
        self._prepared = set()
        self._calm_runs = {}

    def without_faults(self, story):
        """It is played only once, since it is the same each time."""
        if story not in self._calm_runs:
            self._calm_runs[story] = self.play(story, Plan(), 0)
        return self._calm_runs[story]

    def play(self, story, plan, seed):
        if story not in self._prepared:
            self._prepared.add(story)
            story.prepare(self.sandbox)
        self._empty_aws()
        run = Run(self, story, plan, seed)
        with ExitStack() as undo:
            undo.enter_context(patch.dict(os.environ))
            undo.enter_context(redirect_stdout(_Log(run)))
            for replacement in (*self._wires(run), *_simulated_time(run), *_replayable(seed), *shortcuts()):
                undo.enter_context(replacement)
            run.play()
        return run

    def _empty_aws(self):
        self._table.items.clear()
        for queue in self._queues.values():  # PurgeQueue works once a minute
            queue._messages, queue._pending_messages = [], set()
        self.sandbox.aws.calls.clear()
        self.sandbox.aws.queued_invocations.clear()

    def _wires(self, run):
        over_http = URLLib3Session.send

        def send(session, request):
            assert request.url.startswith(self.sandbox.aws.url), "a call was about to leave the sandbox"
            account = self.sandbox.stack.account
            deliver = partial(to_aws, account=account, table=self._table, over_http=partial(over_http, session))
            # A story may write to the table in the middle of a function's call. That write must meet no fault.
            is_function_s = run.lambdas.current and session is not self._own_session
            return run.aws.send(request, deliver) if is_function_s else deliver(request)

        def warm_state(*key):
            """Invocations that overlap have a container each, and one that dies takes its container with it."""
            container = run.lambdas.current.container
            return container.get(key) or container.setdefault(key, new_warm_state(*key))

        new_warm_state = bootstrap._warm_state.__wrapped__
        yield patch.object(URLLib3Session, "send", send)
        yield run.network.below_urllib3()
        yield patch.object(channels, "urllib3", HttpWire(run, WEBHOOK, channels.WEBHOOK_SECONDS).as_urllib3())
        yield patch.object(prometheus, "urllib3", HttpWire(run, PROMETHEUS, prometheus.QUERY_SECONDS).as_urllib3())
        yield GrpcWire(run).in_place()
        yield patch.object(eks, "from_endpoint", run.kubernetes.connect)
        yield patch.object(pod_cache, "MIN_PODS", 0 if run.story.watches else pod_cache.MIN_PODS)
        yield patch.object(listing, "MIN_ROOMS", 1 if run.story.watches else listing.MIN_ROOMS)
        yield from (patch.object(executor, "BATCH_SIZE", run.story.batch_size) for executor in (add, notices, remove))
        yield patch.object(health, "MAX_CYCLES", MAX_CYCLES)
        yield patch.object(bootstrap, "_warm_state", warm_state)


def _simulated_time(run):
    really_sleep, really_list = time.sleep, RoomPods.list

    def sleep(seconds):
        invocation = run.lambdas.current
        (invocation.wait if invocation and invocation.thread is threading.current_thread() else really_sleep)(seconds)

    def as_simulated(pod):
        """The API server lets nobody set the time of creation."""
        made_at = run.cluster.made_at.get(pod.name, pod.metadata.creation_timestamp)
        return replace(pod, metadata=replace(pod.metadata, creation_timestamp=made_at))

    if run.story.exact_times:
        yield patch.object(RoomPods, "list", lambda *given: [as_simulated(pod) for pod in really_list(*given)])
    yield patch.object(time, "sleep", sleep)
    yield patch.object(clock, "now", run.timeline.now)
    yield patch.object(idle, "now", lambda: run.timeline.now().timestamp())
    yield patch("moto.sqs.models.unix_time", lambda: run.timeline.now().timestamp())
    yield patch("moto.sqs.models.unix_time_millis", lambda: run.timeline.now().timestamp() * 1000)


def _replayable(seed):
    """Operations get their ids from the seed, back-offs lose their jitter, and a thread pool's jobs run in turn."""
    ids, really_submit = Random(f"ids {seed}"), ThreadPoolExecutor.submit

    def submit(pool, work, /, *arguments, **options):
        if isinstance(pool, ServerPool):  # a server that ran a job itself could not read the job's request
            return really_submit(pool, work, *arguments, **options)
        future = Future()
        try:
            future.set_result(work(*arguments, **options))
        except BaseException as error:  # as in a real pool, the other jobs go on
            future.set_exception(error)
        return future

    yield patch.object(dispatch, "uuid4", lambda: UUID(int=ids.getrandbits(128)))
    yield patch.object(allocation, "Random", lambda: ids)
    yield patch("botocore.retries.standard.ExponentialBackoff.delay_amount", lambda _, context: context.attempt_number)
    yield patch.object(ThreadPoolExecutor, "submit", submit)


class _Log:
    """The functions log a traceback only for what they did not expect."""

    def __init__(self, run):
        self._run = run

    def write(self, line):
        invocation = self._run.lambdas.current
        if invocation and not invocation.dead and '"exception":' in line:
            self._run.oracle.broken("no-crash", line.strip()[:3000])

    def flush(self):
        pass
