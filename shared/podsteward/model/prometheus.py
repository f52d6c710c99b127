"""A query to Prometheus for the load of each node, and its result."""

from collections.abc import Mapping

from podsteward.model.meta import Data
from podsteward.model.text import quote

TOKEN_KEY = "prometheusAuthToken"  # in the Secret, as the descheduler reads it


class Server(Data, frozen=True):
    url: str
    token_secret: str = ""  # NAMESPACE/NAME
    signing_region: str = ""  # for Amazon Managed Service for Prometheus


class Query(Data, frozen=True):
    server: Server
    text: str


class QueryResult(Data, frozen=True):
    samples: tuple[tuple[str, str], ...] = ()  # each one's `instance` label and value, as Prometheus wrote them
    error: str = ""

    def shares(self) -> Mapping[str, float]:
        """The value of each instance. Raises ValueError unless each has exactly one, from 0 to 1."""
        if self.error or not self.samples:
            raise ValueError(self.error or "the query gives no sample; check it, and that Prometheus has fresh data")
        shares: dict[str, float] = {}
        for instance, value in self.samples:
            if not instance:
                raise ValueError("a sample has no label `instance`; make the query put the node's name there")
            if instance in shares:
                raise ValueError(f"{quote(instance)} has several samples; aggregate the query by (instance)")
            shares[instance] = float(value)
            if not 0 <= shares[instance] <= 1:  # NaN fails this too
                raise ValueError(f"{quote(instance)} has the value {value}; make the query give a share from 0 to 1")
        return shares
