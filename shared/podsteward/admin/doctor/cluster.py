"""The hops from a function to its cluster: DescribeCluster, the mode, DNS, TCP, TLS and the token."""

from collections.abc import Mapping
from typing import Any

from podsteward.admin.doctor import findings
from podsteward.admin.doctor.findings import TRY_AGAIN, CheckRunner, Finding, Hop, Severity, aws_fix
from podsteward.clients.aws.eks import EksCluster
from podsteward.clients.aws.session import Aws
from podsteward.clients.kube import probes
from podsteward.clients.kube.probes import ApiServer, TlsError, Unauthorized
from podsteward.model.errors import ExternalError
from podsteward.runtime.settings import StackSettings

_MODES_WITH_ENTRIES = ("API", "API_AND_CONFIG_MAP")
_ANYWHERE = "0.0.0.0/0"


class _NotReady(ExternalError):
    pass


class ClusterChecks:
    """Each check stores what the next one needs, such as the endpoint's addresses."""

    server: ApiServer  # once TLS has passed

    def __init__(self, aws: Aws, settings: StackSettings, function: str) -> None:
        self._eks = EksCluster(aws, settings.cluster)
        self._name = settings.cluster
        self._group = f"{settings.name}:{function}"
        self._cluster: dict[str, Any] = {}
        self._addresses: list[tuple[str, int]] = []

    def run(self, runner: CheckRunner) -> None:
        check = runner.check
        check(Hop.DESCRIBE_CLUSTER, self._describe, self._describe_fix)
        network = self._cluster.get("resourcesVpcConfig", {})
        turn_on = (
            f"run `aws eks update-cluster-config --name {self._name} "
            "--access-config authenticationMode=API_AND_CONFIG_MAP`, which cannot be undone"
        )
        check(Hop.AUTHENTICATION_MODE, self._mode, turn_on, after=[Hop.DESCRIBE_CLUSTER])
        check(Hop.DNS, self._resolve, dns_fix(network), after=[Hop.DESCRIBE_CLUSTER])
        check(Hop.TCP, self._connect, route_fix(network), after=[Hop.DNS])
        check(Hop.TLS, self._check_tls, self._tls_fix, after=[Hop.TCP])
        check(Hop.TOKEN, self._check_token, self._token_fix, after=[Hop.TLS, Hop.AUTHENTICATION_MODE])

    def _describe(self) -> str:
        self._cluster = self._eks.describe()
        state = f"the cluster {self._name} is {self._cluster.get('status')}"
        if not self._cluster.get("endpoint"):
            raise _NotReady(f"{state}, and has no endpoint")
        return state

    def _describe_fix(self, error: Exception) -> str:
        if isinstance(error, _NotReady):
            return f"run `aws eks wait cluster-active --name {self._name}`"
        return aws_fix("eks:DescribeCluster", "set ClusterName to a cluster in the stack's account and region")(error)

    def _mode(self) -> str:
        mode = self._cluster.get("accessConfig", {}).get("authenticationMode", "CONFIG_MAP")
        if mode not in _MODES_WITH_ENTRIES:
            raise ExternalError(f"the mode is {mode}, which ignores access entries")
        return f"the mode is {mode}"

    def _resolve(self) -> str:
        self._addresses = probes.resolve(self._cluster["endpoint"])
        return "the endpoint's name resolves"

    def _connect(self) -> str:
        probes.connect(self._addresses, findings.CALL_SECONDS)
        return "the endpoint takes connections"

    def _check_tls(self) -> str:
        self.server = ApiServer(self._eks.connection(), findings.CALL_SECONDS)
        self.server.check_tls()
        return "the cluster's CA signed the endpoint's certificate"

    def _tls_fix(self, error: Exception) -> str:
        if isinstance(error, TlsError):
            return (
                "exempt the endpoint from any proxy or firewall that inspects TLS; "
                "if the cluster's CA is being rotated, wait for that to end"
            )
        return "let the endpoint through any firewall or proxy on the subnets' route, and check the cluster's health"

    def _check_token(self) -> str | list[Finding]:
        if self._group in self.server.groups():
            return "the cluster accepts the token"
        detail = f"the access entry lacks the group {self._group}, to which `podsteward rbac` gives the rights"
        fix = (
            f"run `aws eks update-access-entry --cluster-name {self._name} "
            f"--principal-arn ROLE --kubernetes-groups {self._group}` for the function's role"
        )
        return [Finding(Hop.TOKEN, Severity.WARNING, detail, fix)]

    def _token_fix(self, error: Exception) -> str:
        if not isinstance(error, Unauthorized):
            return TRY_AGAIN
        return (
            "the function's role needs an access entry, and a new one takes a minute. If the role is not in "
            f"`aws eks list-access-entries --cluster-name {self._name}`, run `aws eks create-access-entry "
            f"--cluster-name {self._name} --principal-arn ROLE --kubernetes-groups {self._group}`; "
            "if the role was made anew, delete its old entry first"
        )


def dns_fix(network: Mapping[str, Any]) -> str:
    """How to fix name resolution. `network` is DescribeCluster's resourcesVpcConfig, here and below."""
    resolving = "turn on enableDnsSupport and enableDnsHostnames, and keep AmazonProvidedDNS in its DHCP options"
    if network.get("endpointPublicAccess"):
        return f"in the VPC of SubnetIds, {resolving}"
    return f"the endpoint is private: set SubnetIds to subnets of {_vpc(network)}; in that VPC, {resolving}"


def route_fix(network: Mapping[str, Any]) -> str:
    group = f"the cluster's security group {network.get('clusterSecurityGroupId', '')}".strip()
    admit = f"let {group} accept port 443 from SecurityGroupIds"
    join = f"set SubnetIds to private subnets of {_vpc(network)}, and {admit}"
    private, allowed = network.get("endpointPrivateAccess"), network.get("publicAccessCidrs") or [_ANYWHERE]
    if not network.get("endpointPublicAccess"):
        return f"the endpoint is private: {join}"
    if _ANYWHERE not in allowed:
        limited = f"the public endpoint admits only {', '.join(allowed)}"
        if private:
            return f"{limited}, so use the private one: {join}"
        return f"{limited}: set SubnetIds to subnets behind a NAT gateway, and add its address to publicAccessCidrs"
    if private:
        return f"inside {_vpc(network)} the name leads to the private endpoint: {admit}; or clear SubnetIds"
    return "the endpoint is public and open: clear SubnetIds, or give those subnets a NAT gateway"


def _vpc(network: Mapping[str, Any]) -> str:
    return f"the cluster's VPC {network.get('vpcId', '')}".strip()
