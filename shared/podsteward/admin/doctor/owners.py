"""Whether a function may read the owners that its policies' expressions need. Only the pods can tell their kinds."""

from collections.abc import Iterator, Sequence

from podsteward.admin.doctor.findings import CALL_SECONDS, Finding, Hop, Severity
from podsteward.admin.doctor.permissions import rbac_command
from podsteward.clients.kube.client import Kubernetes
from podsteward.clients.kube.probes import ApiServer, Permission
from podsteward.clients.kube.transport import Transport
from podsteward.controllers.reaper.planner import Planner
from podsteward.model.errors import ExternalError
from podsteward.model.kinds import OWNER
from podsteward.rules.reaper.plan import PolicyPlan, plan_reaping
from podsteward.rules.reaper.policy import Policy
from podsteward.rules.reaper.state import PlanInput
from podsteward.runtime import clock
from podsteward.runtime.settings import StackSettings

PODS_SAMPLED = 5000  # a whole large cluster would take longer than a check may
KINDS_CHECKED = 20


def client_for(server: ApiServer) -> Kubernetes:
    return Kubernetes(Transport(lambda fresh: server.connection, lambda: CALL_SECONDS))


def check_owners(server: ApiServer, settings: StackSettings, policies: Sequence[Policy]) -> Iterator[Finding]:
    kubernetes = client_for(server)
    planner = Planner(kubernetes, settings.namespaces)
    try:
        inputs = planner.read(policies, PlanInput(clock.now()), most_pods=PODS_SAMPLED)
    except ExternalError as error:
        yield Finding(Hop.OWNERS, Severity.SKIPPED, f"the kinds of the pods' owners are unknown: {error}")
        return
    found = [one for plan in plan_reaping(policies, inputs) for one in _problems(plan, kubernetes, server, settings)]
    sample = f" of the first {PODS_SAMPLED:,} pods" if len(inputs.snapshot.pods) == PODS_SAMPLED else ""
    yield from found or [Finding(Hop.OWNERS, Severity.OK, f"may read the owners{sample} that expressions need now")]


def _problems(
    plan: PolicyPlan, kubernetes: Kubernetes, server: ApiServer, settings: StackSettings
) -> Iterator[Finding]:
    needed_by = f"needed by policy/{plan.policy.name}"
    if plan.skipped:
        yield Finding(Hop.OWNERS, Severity.SKIPPED, f"policy/{plan.policy.name} is skipped: {plan.skipped}")
    namespaces = {ref.kind: ref.namespace for ref in plan.unread if ref.kind.variable == OWNER}
    for kind, namespace in list(namespaces.items())[:KINDS_CHECKED]:
        try:
            served = kubernetes.discovery.served(kind)
        except ExternalError as error:
            fix = "the pods of such an owner are spared; remove them by hand, or leave them out of the scope"
            yield Finding(Hop.OWNERS, Severity.WARNING, f"{error}; {needed_by}", fix)
            continue
        permission = Permission(served.plural, "get", served.group)
        if not server.allows(permission, namespace if served.namespaced else ""):
            fix = rbac_command(settings, f"--owners {permission.qualified}", *(f"-n {n}" for n in settings.namespaces))
            yield Finding(Hop.OWNERS, Severity.FAILED, f"may not {permission}; {needed_by}", fix)
