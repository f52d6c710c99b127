"""The settings and clients from which a handler builds its use cases.

Only handlers import this module. Everything else is given the few things that it uses.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeVar, cast

from aws_lambda_powertools.utilities.typing import LambdaContext

from podsteward.clients.aws.dynamodb import Table
from podsteward.clients.aws.eks import EksCluster
from podsteward.clients.aws.session import Aws, with_quick_queries
from podsteward.clients.kube.client import Kubernetes
from podsteward.clients.kube.pod_cache import PodCache
from podsteward.clients.kube.transport import Transport
from podsteward.runtime.logging import log
from podsteward.runtime.metrics import Metrics
from podsteward.runtime.settings import StackSettings, load_stack_settings

RESERVE_SECONDS = 5  # kept back from Kubernetes calls, to record what happened before Lambda stops the function

T = TypeVar("T")


class _WarmState:
    """Lives as long as the function stays warm. Creating it makes no call."""

    def __init__(self, settings: StackSettings, aws: Aws) -> None:
        self.aws = aws
        self.cluster = EksCluster(aws, settings.cluster)
        self.pod_cache = PodCache(log.info)
        self.kept: dict[object, Any] = {}


@dataclass(frozen=True)
class Runtime:
    settings: StackSettings
    aws: Aws
    table: Table
    kubernetes: Kubernetes  # connects at its first request
    metrics: Metrics
    seconds_left: Callable[[], float]
    _warm: _WarmState

    def while_warm(self, make: Callable[..., T], *arguments: object) -> T:
        """The object that `make` created in an earlier invocation, or else a new one."""
        if make not in self._warm.kept:
            self._warm.kept[make] = make(*arguments)
        return cast(T, self._warm.kept[make])


def start(context: LambdaContext) -> Runtime:
    log.clear_state()
    log.append_keys(function=context.function_name, request=context.aws_request_id)
    settings = load_stack_settings(os.environ)
    log.setLevel(settings.log_level)
    warm = _warm_state(settings, os.environ.get("AWS_ACCESS_KEY_ID"))

    def seconds_left() -> float:
        return context.get_remaining_time_in_millis() / 1000

    transport = Transport(lambda fresh: warm.cluster.connection(fresh=fresh), lambda: seconds_left() - RESERVE_SECONDS)
    kubernetes = Kubernetes(transport, warm.pod_cache)
    table = Table(warm.aws, settings.table)
    return Runtime(settings, warm.aws, table, kubernetes, Metrics(settings.name), seconds_left, warm)


@lru_cache(maxsize=32)
def _warm_state(settings: StackSettings, identity: str | None) -> _WarmState:
    return _WarmState(settings, _session(identity, os.environ.get("AWS_ENDPOINT_URL")))


@lru_cache(maxsize=32)
def _session(identity: str | None, endpoint: str | None) -> Aws:
    """The arguments are only the cache's key: a session keeps the credentials and endpoint that it was made with."""
    return with_quick_queries(Aws())
