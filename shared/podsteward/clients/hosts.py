"""Which hosts a document may make a function call."""

from collections.abc import Sequence

from podsteward.model.errors import ExternalError

LOOPBACK = "127.0.0.1"  # the only host that is sent a secret without TLS


def check_host(host: str | None, allowed: Sequence[str], parameter: str) -> None:
    """`allowed` is the value of the stack parameter. An empty one allows any host."""
    if allowed and host not in allowed:
        raise ExternalError(f"{host} is not one of {parameter}, which has {', '.join(allowed)}")
