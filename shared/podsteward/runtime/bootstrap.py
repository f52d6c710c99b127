"""A deployed stack's parts, and one invocation's hold on them."""

import os
from collections.abc import Callable, Mapping
from functools import cached_property, lru_cache
from typing import Protocol

from podsteward.clients.aws.dynamodb import Table
from podsteward.clients.aws.eks import EksCluster
from podsteward.clients.aws.session import Aws, with_quick_queries
from podsteward.clients.aws.sqs import Queue
from podsteward.clients.kube.client import Kubernetes
from podsteward.clients.kube.pod_cache import PodCaches, WarmKubernetes
from podsteward.clients.kube.transport import Transport
from podsteward.runtime.logging import log
from podsteward.runtime.settings import StackSettings, load_stack_settings
from podsteward.store.history import HistoryRepository
from podsteward.store.leases import LeaseRepository

RESERVE_SECONDS = 5  # kept back from Kubernetes calls, to record what happened before Lambda stops the function


class Stack:
    """Lives as long as a warm container, or one command. Making it calls nothing."""

    def __init__(self, settings: StackSettings, aws: Aws) -> None:
        self.settings = settings
        self.aws = aws
        self.cluster = EksCluster(aws, settings.cluster)
        self.table = Table(aws, settings.table)
        self.leases = LeaseRepository(self.table)
        self.history = HistoryRepository(self.table)
        self.add_queue = Queue(aws, settings.add_queue)
        self.remove_queue = Queue(aws, settings.remove_queue)
        self.caches: PodCaches = {}


class LambdaContext(Protocol):
    @property
    def aws_request_id(self) -> str: ...

    @property
    def function_name(self) -> str: ...

    def get_remaining_time_in_millis(self) -> int: ...


class Invocation:
    def __init__(
        self, stack: Stack, id: str, seconds_left: Callable[[], float], environment: Mapping[str, str]
    ) -> None:
        self.stack = stack
        self.id = id
        self.seconds_left = seconds_left
        self.environment = environment

    @cached_property
    def kubernetes(self) -> Kubernetes:
        cluster = self.stack.cluster
        transport = Transport(
            lambda fresh: cluster.connection(fresh=fresh), lambda: self.seconds_left() - RESERVE_SECONDS
        )
        return WarmKubernetes(transport, self.stack.caches, log.info)


def begin(context: LambdaContext) -> Invocation:
    """What each handler calls first."""
    environment = dict(os.environ)
    log.clear_state()
    log.append_keys(function=context.function_name, request=context.aws_request_id)
    stack = _stack_for(load_stack_settings(environment), environment.get("AWS_ACCESS_KEY_ID"))
    log.setLevel(stack.settings.log_level)
    return Invocation(stack, context.aws_request_id, lambda: context.get_remaining_time_in_millis() / 1000, environment)


@lru_cache(maxsize=32)
def _stack_for(settings: StackSettings, identity: str | None) -> Stack:
    return Stack(settings, _aws_for(identity, os.environ.get("AWS_ENDPOINT_URL")))


@lru_cache(maxsize=32)
def _aws_for(identity: str | None, endpoint: str | None) -> Aws:
    """The arguments are only the cache's key: a session keeps the credentials and endpoint that it was made with."""
    return with_quick_queries(Aws())
