"""The doctor's findings, and the runner that gives each check a time limit and skips those that cannot pass."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass
from enum import StrEnum
from threading import Thread
from typing import TypeVar

from podsteward.clients.aws.session import failure_kind
from podsteward.model.errors import BadInput, ExternalError
from podsteward.model.text import clip, count

CALL_SECONDS = 4.0  # for one connection or reply
CHECK_SECONDS = 9.0  # for a whole check, since name resolution has no time-out of its own
REPLY_SECONDS = 2.0  # kept back from the function's time, to answer in
T = TypeVar("T")
REDEPLOY = "run `sam build` and `sam deploy` again"
TRY_AGAIN = "run the doctor again; if this stays, look at the service's health"


class Hop(StrEnum):
    """In the order of the report."""

    INVOKE = "invoke"
    SETTINGS = "settings"
    ENVIRONMENT_POLICY = "environment-policy"
    DESCRIBE_CLUSTER = "describe-cluster"
    AUTHENTICATION_MODE = "authentication-mode"
    DNS = "dns"
    TCP = "tcp"
    TLS = "tls"
    TOKEN = "token"
    PERMISSIONS = "permissions"
    OWNERS = "owners"
    PROMETHEUS = "prometheus"
    ADD_QUEUE = "add-queue"
    REMOVE_QUEUE = "remove-queue"
    NEXT_FUNCTION = "next-function"
    EVENT_BUS = "event-bus"
    TABLE_READ = "table-read"
    TABLE_WRITE = "table-write"
    DOCUMENTS = "documents"
    CHANNELS = "channels"
    FORWARDERS = "forwarders"
    SCHEDULES = "schedules"
    EVENT_SOURCES = "event-sources"
    DEAD_LETTERS = "dead-letters"
    DRY_RUN = "dry-run"
    PAUSE = "pause"


class Severity(StrEnum):
    FAILED = "failed"
    WARNING = "warning"
    SKIPPED = "skipped"
    OK = "ok"


@dataclass(frozen=True)
class Finding:
    hop: Hop
    status: Severity
    detail: str
    fix: str = ""


Probe = Callable[[], str | Sequence[Finding]]  # text means success, and describes it
Fix = str | Callable[[Exception], str]


class CheckRunner:
    """Runs checks and collects their findings. Threads may share one if each checks different hops."""

    def __init__(self, seconds_left: Callable[[], float]) -> None:
        self.findings: list[Finding] = []
        self._seconds_left = seconds_left
        self._blocked_by: dict[Hop, Hop] = {}

    def check(self, hop: Hop, probe: Probe, fix: Fix, after: Iterable[Hop] = ()) -> None:
        """Run `probe`, unless a hop in `after` has failed or was skipped. The hop fails if the probe raises."""
        if cause := next((self._blocked_by[earlier] for earlier in after if earlier in self._blocked_by), None):
            self._blocked_by[hop] = cause
            self.findings.append(Finding(hop, Severity.SKIPPED, f"waits for {cause}"))
            return
        try:
            found = _within(max(0, min(CHECK_SECONDS, self._seconds_left() - REPLY_SECONDS)), probe)
        except Exception as error:  # whatever one hop meets, the others are still reported
            self._blocked_by[hop] = hop
            detail = str(error) if isinstance(error, ExternalError | BadInput | TimeoutError) else repr(error)
            found = [Finding(hop, Severity.FAILED, clip(detail, 2000), fix if isinstance(fix, str) else fix(error))]
        self.findings += [Finding(hop, Severity.OK, found)] if isinstance(found, str) else found

    def check_aws(self, hop: Hop, action: str, call: Callable[[], object], ok: str, after: Iterable[Hop] = ()) -> None:
        """Check that one AWS call succeeds. `action` is its IAM action, and `ok` describes success."""

        def probe() -> str:
            call()
            return ok

        self.check(hop, probe, aws_fix(action), after)


def _within(seconds: float, work: Callable[[], T]) -> T:
    """Run `work`, and raise TimeoutError if it takes longer. Its thread is then abandoned."""
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except Exception as error:
            outcome.set_exception(error)

    Thread(target=run, daemon=True).start()
    if not wait([outcome], seconds).done:
        raise TimeoutError(f"no answer within {seconds:.0f} s")
    return outcome.result()


def in_order(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: (list(Hop).index(finding.hop), list(Severity).index(finding.status)))


def is_healthy(findings: Iterable[Finding]) -> bool:
    return all(finding.status is not Severity.FAILED for finding in findings)


def summary_of(findings: Sequence[Finding]) -> str:
    failed = dict.fromkeys(finding.hop for finding in findings if finding.status is Severity.FAILED)
    totals = Counter(finding.status for finding in findings)
    parts = [
        f"Failed: {', '.join(failed)}." if failed else "Nothing failed.",
        f"{count(totals[Severity.WARNING], 'warning')}." if totals[Severity.WARNING] else "",
        f"{count(totals[Severity.SKIPPED], 'check')} skipped." if totals[Severity.SKIPPED] else "",
    ]
    return " ".join(filter(None, parts))


def aws_fix(action: str, if_missing: str = "") -> Callable[[Exception], str]:
    """How to fix a failed AWS call, by its error. `action` is its IAM action, such as sqs:SendMessage."""
    service = action.partition(":")[0]
    endpoint = f"a VPC endpoint for {service} ({'gateway' if service == 'dynamodb' else 'interface'})"
    fixes = {
        "unreachable": f"give the subnets in SubnetIds a NAT gateway or {endpoint}, "
        "and let SecurityGroupIds out on port 443",
        "denied": f"allow {action} to the function's role, as template.yaml does; if it is allowed there, "
        "look for a service control policy, permissions boundary or VPC endpoint policy that denies it",
        "missing": if_missing or "it was deleted outside CloudFormation: make it again, or deploy a new stack",
        "other": TRY_AGAIN,
    }
    return lambda error: fixes[failure_kind(error)]
