"""Where players reach a room."""

import msgspec

from podsteward.model.cluster import Node
from podsteward.model.pod import Pod

_BEST_FIRST = ("ExternalDNS", "ExternalIP", "InternalDNS", "InternalIP")


class OpenPort(msgspec.Struct, frozen=True):
    name: str
    protocol: str
    port: int


def host_of(node: Node) -> str:
    """Empty if the node has no address."""
    addresses = node.status.addresses
    return next((one.address for kind in _BEST_FIRST for one in addresses if one.type == kind and one.address), "")


def ports_of(pod: Pod) -> list[OpenPort]:
    ports = (port for container in (*pod.spec.containers, *pod.spec.init_containers) for port in container.ports)
    return [OpenPort(port.name, port.protocol, port.host_port) for port in ports if port.host_port]
