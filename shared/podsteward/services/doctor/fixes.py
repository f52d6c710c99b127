"""What to do about a failed hop, where that depends on how it failed."""

from collections.abc import Callable, Mapping
from typing import Any

from podsteward.adapters.aws_probes import Trouble, trouble_behind

REDEPLOY = "run `sam build` and `sam deploy` again"
TRY_AGAIN = "run the doctor again; if this stays, look at the service's health"
_ANYWHERE = "0.0.0.0/0"


def aws_fix(action: str, if_missing: str = "") -> Callable[[Exception], str]:
    """`action` is as in IAM."""
    service = action.partition(":")[0]
    endpoint = f"a VPC endpoint for {service} ({'gateway' if service == 'dynamodb' else 'interface'})"
    fixes = {
        Trouble.UNREACHABLE: f"give the subnets in SubnetIds a NAT gateway or {endpoint}, "
        "and let SecurityGroupIds out on port 443",
        Trouble.DENIED: f"allow {action} to the function's role, as template.yaml does; if it is allowed there, "
        "look for a service control policy, permissions boundary or VPC endpoint policy that denies it",
        Trouble.MISSING: if_missing or "it was deleted outside CloudFormation: make it again, or deploy a new stack",
        Trouble.OTHER: TRY_AGAIN,
    }
    return lambda error: fixes[trouble_behind(error)]


def dns_fix(network: Mapping[str, Any]) -> str:
    """`network` is DescribeCluster's resourcesVpcConfig, here and below."""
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
