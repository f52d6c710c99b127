"""The way to an API server: its address, a pool of TLS connections, and a source of credentials."""

import ssl
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import urllib3

from podsteward.model.errors import BadInput

CONCURRENCY = 16


@dataclass(frozen=True)
class Connection:
    host: str
    pool: urllib3.PoolManager
    authorization: Callable[[], str | None]  # makes a fresh header value


def trusting(certificate_authority: str) -> urllib3.PoolManager:
    context = ssl.create_default_context(cadata=certificate_authority)
    # Python 3.13 demands key identifiers that the CAs of older EKS clusters lack. Chain and host checks stay on.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return urllib3.PoolManager(ssl_context=context, maxsize=CONCURRENCY)


def from_kubeconfig(path: str | None = None, context: str | None = None) -> Connection:
    """As kubectl would connect: the given file, else $KUBECONFIG, else ~/.kube/config."""
    from kubernetes import client, config  # slow to import, and no function needs it

    settings = client.Configuration()
    settings.connection_pool_maxsize = CONCURRENCY
    try:
        config.load_kube_config(path, context, client_configuration=settings, persist_config=False)  # type: ignore[no-untyped-call]
        pool = client.ApiClient(settings).rest_client.pool_manager
    except Exception as error:  # the loader lets YAML, type and file errors through
        problem = " ".join(str(error).split())[:200]
        raise BadInput(f"{path or 'kubeconfig'}: {problem}; give --kubeconfig, --context or --snapshot") from error
    if settings.verify_ssl:
        relaxed = urllib3.util.create_urllib3_context()
        relaxed.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if not settings.ssl_ca_cert:
            relaxed.load_default_certs()
        pool.connection_pool_kw["ssl_context"] = relaxed

    def authorization() -> str | None:
        schemes: dict[str, Any] = dict(settings.auth_settings())
        return next((scheme["value"] for scheme in schemes.values() if scheme["value"]), None)

    return Connection(settings.host.rstrip("/"), pool, authorization)
