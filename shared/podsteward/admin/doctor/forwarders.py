"""Whether the forwarder function can connect to each forwarder. No call is sent."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from podsteward.admin.doctor.findings import CALL_SECONDS, Finding, Hop, Severity
from podsteward.clients.aws.dynamodb import Table, UnknownFormat
from podsteward.clients.forwarder import ForwarderClient
from podsteward.controllers.forwarder import FORWARDERS_AT_ONCE
from podsteward.model.errors import BadInput, ExternalError, TransientError
from podsteward.model.text import quote
from podsteward.rules.rooms.scheduler import Forwarder
from podsteward.store.schedulers import SchedulerRepository

_UNREACHABLE = (
    "check that it runs, and that the stack's SubnetIds and SecurityGroupIds reach it; "
    "a name under cluster.local does not resolve outside the cluster, so give it an internal load balancer"
)


def check_forwarders(table: Table, names: Sequence[str] | None, hosts: tuple[str, ...]) -> str | list[Finding]:
    schedulers, found = SchedulerRepository(table), []
    for name in schedulers.each() if names is None else names:
        with suppress(BadInput, UnknownFormat):  # the health controller reports a scheduler that does not load
            found += [(name, forwarder) for forwarder in schedulers.active(name).forwarders]

    def check(scheduler: str, forwarder: Forwarder) -> Finding:
        title = f"the forwarder {quote(forwarder.name)} of {scheduler}"
        try:
            with ForwarderClient(forwarder, hosts) as client:
                client.check(CALL_SECONDS)
        except ExternalError as error:
            fix = _UNREACHABLE if isinstance(error, TransientError) else "correct its address, or ForwarderHosts"
            return Finding(Hop.FORWARDERS, Severity.FAILED, f"{title}: {error}", fix)
        return Finding(Hop.FORWARDERS, Severity.OK, f"{title} can be reached")

    with ThreadPoolExecutor(FORWARDERS_AT_ONCE) as pool:
        return list(pool.map(lambda pair: check(*pair), found)) or "no scheduler has a forwarder"
