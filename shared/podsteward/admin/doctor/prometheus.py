"""Whether the reaper gets a usable answer to each of its policies' queries to Prometheus."""

from collections.abc import Iterator, Sequence

from podsteward.admin.doctor.findings import CALL_SECONDS, Finding, Hop, Severity
from podsteward.clients.prometheus import Prometheus
from podsteward.model.text import count
from podsteward.rules.reaper.policy import Policy

_FIX = "do as the finding says; until then, LowNodeUtilization evicts no pod"


def check_queries(prometheus: Prometheus, policies: Sequence[Policy]) -> Iterator[Finding]:
    results = prometheus.run((query for policy in policies for query in policy.queries), 2 * CALL_SECONDS)
    for policy in policies:
        for query in dict.fromkeys(policy.queries):
            try:
                samples = count(len(results[query].shares()), "sample")
            except ValueError as error:
                yield Finding(Hop.PROMETHEUS, Severity.FAILED, f"policy/{policy.name}: {error}", _FIX)
            else:
                yield Finding(
                    Hop.PROMETHEUS, Severity.OK, f"policy/{policy.name} gets {samples} from {query.server.url}"
                )
