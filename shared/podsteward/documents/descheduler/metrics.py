"""Where LowNodeUtilization gets measured loads from: `metricsProviders`, and its own `metricsUtilization`."""

import re
from collections.abc import Iterator, Sequence
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

import pydantic

from podsteward.documents.descheduler.block import Block, Note
from podsteward.documents.schema import Name, Text, matching
from podsteward.model.prometheus import Server

Source = Literal["KubernetesMetrics", "Prometheus"]
PROMETHEUS = "Prometheus"
_REGION = r"[a-z]{2,4}(?:-[a-z]+)+-[0-9]"
_AMAZON_HOST = re.compile(
    rf"(?:[-a-z0-9]+\.)?aps-workspaces(?:-fips)?\.({_REGION})\.(?:(?:vpce\.)?amazonaws\.com(?:\.cn)?|api\.aws)"
)
_IN_CLUSTER = re.compile(r"[^.]+|.*\.svc(\.cluster\.local)?\.?")
Url = Annotated[
    Text,
    matching(
        r"https?://[A-Za-z0-9][-A-Za-z0-9._]*(:[0-9]{1,5})?(/[-A-Za-z0-9._~%/:]*)?",
        "a URL such as https://prometheus.example.com, without a password or a query",
    ),
]


class SecretReference(Block):
    namespace: Name
    name: Annotated[Text, matching(r"[a-z0-9][-a-z0-9.]{0,252}", "the name of a Secret")]


class AuthToken(Block):
    secret_reference: SecretReference


class SigV4(Block):
    region: Annotated[Text, matching(_REGION, "a region such as eu-west-1")]


class PrometheusBlock(Block):
    url: Url
    auth_token: AuthToken | None = None
    sigv4: SigV4 | None = pydantic.Field(None, alias="sigv4", description="Only for a host that is not Amazon's own")

    @pydantic.model_validator(mode="after")
    def _one_way_to_sign_in(self) -> Self:
        server = self.build()
        if server.token_secret and server.signing_region:
            raise ValueError("Amazon's managed service takes SigV4, and no token; remove authToken")
        return self

    @property
    def host(self) -> str:
        return urlsplit(self.url).hostname or ""

    def build(self) -> Server:
        secret, amazon = (
            self.auth_token.secret_reference if self.auth_token else None,
            _AMAZON_HOST.fullmatch(self.host),
        )
        return Server(
            url=self.url.rstrip("/").removesuffix("/api/v1/query"),
            token_secret=f"{secret.namespace}/{secret.name}" if secret else "",
            signing_region=self.sigv4.region if self.sigv4 else amazon[1] if amazon else "",
        )


class MetricsProvider(Block):
    source: Source
    prometheus: PrometheusBlock | None = None

    @pydantic.model_validator(mode="after")
    def _settings_suit_source(self) -> Self:
        if bool(self.prometheus) != (self.source == PROMETHEUS):
            raise ValueError(
                "source: Prometheus and the key prometheus, with its url, go together; give both or neither"
            )
        return self


def _once_each(providers: tuple[MetricsProvider, ...]) -> tuple[MetricsProvider, ...]:
    sources = [provider.source for provider in providers]
    if twice := [source for source in sources if sources.count(source) > 1]:
        raise ValueError(f"has {twice[0]} twice; keep one entry")
    return providers


MetricsProviders = Annotated[tuple[MetricsProvider, ...], pydantic.AfterValidator(_once_each)]


def prometheus_of(providers: Sequence[MetricsProvider]) -> Server | None:
    return next((provider.prometheus.build() for provider in providers if provider.prometheus), None)


def provider_warnings(providers: Sequence[MetricsProvider]) -> Iterator[Note]:
    for index, provider in enumerate(providers):
        if provider.prometheus and _IN_CLUSTER.fullmatch(provider.prometheus.host):
            why = "is an address inside the cluster, where the reaper does not run; give one that its VPC can reach"
            yield ["metricsProviders", index, "prometheus", "url"], why


class QueryBlock(Block):
    query: Text


class MetricsUtilization(Block):
    source: Source | None = None
    metrics_server: bool = False
    prometheus: QueryBlock | None = None

    @pydantic.model_validator(mode="after")
    def _one_source(self) -> Self:
        if self.metrics_server == bool(self.source):
            raise ValueError("needs exactly one of source and metricsServer; write source: KubernetesMetrics")
        if bool(self.prometheus) != (self.source == PROMETHEUS):
            raise ValueError("source: Prometheus and prometheus.query go together; give both or neither")
        return self

    @property
    def lacks_provider(self) -> str:
        """The problem of a policy that has no provider for this source."""
        entry = "{source: Prometheus, prometheus: {url: URL}}" if self.prometheus else "{source: KubernetesMetrics}"
        return f"needs a provider; add the top-level metricsProviders: [{entry}]"
