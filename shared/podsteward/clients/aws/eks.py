"""Finding an EKS cluster's API server, and signing the token that it accepts."""

import base64
import ssl
import time
from threading import Lock
from typing import Any

from podsteward.clients.aws.session import EKS_STS, Aws, aws_errors
from podsteward.clients.kube.connection import Connection, from_endpoint
from podsteward.model.errors import ExternalError

CLUSTER_HEADER = "x-k8s-aws-id"
REFRESH_SECONDS = 600  # EKS may rotate a cluster's CA at any time
_BEFORE_SIGN = "before-sign.sts.GetCallerIdentity"
_signing = Lock()  # clusters on one session share its STS client, and so its event handlers


class EksCluster:
    def __init__(self, aws: Aws, name: str) -> None:
        self._aws = aws
        self._name = name
        self._connection: Connection | None = None
        self._described_at = 0.0

    def describe(self) -> dict[str, Any]:
        with aws_errors(f"describe the EKS cluster {self._name}"):
            return dict(self._aws.client("eks").describe_cluster(name=self._name)["cluster"])

    def connection(self, *, fresh: bool = False) -> Connection:
        if fresh or not self._connection or time.time() - self._described_at > REFRESH_SECONDS:
            self._connection, self._described_at = self._connect(), time.time()
        return self._connection

    def _connect(self) -> Connection:
        cluster = self.describe()
        endpoint, authority = cluster.get("endpoint"), cluster.get("certificateAuthority", {}).get("data")
        if not endpoint or not authority:
            raise ExternalError(
                f"the EKS cluster {self._name} is {cluster.get('status')} and has no endpoint; wait for ACTIVE"
            )
        try:
            return from_endpoint(endpoint, base64.b64decode(authority).decode(), lambda: f"Bearer {self.token()}")
        except (ValueError, ssl.SSLError) as error:
            raise ExternalError(f"the CA of the EKS cluster {self._name} cannot be read: {error}") from error

    def token(self) -> str:
        """A presigned GetCallerIdentity URL. Signing is local: the cluster, not this function, calls STS."""

        def add_cluster_header(request: Any, **_: object) -> None:
            request.headers[CLUSTER_HEADER] = self._name

        sts = self._aws.client(EKS_STS)
        with _signing, aws_errors("sign an EKS token"):
            sts.meta.events.register(_BEFORE_SIGN, add_cluster_header)
            try:  # EKS rejects a token with either of boto3's defaults, POST and one hour
                url = sts.generate_presigned_url("get_caller_identity", HttpMethod="GET", ExpiresIn=60)
            finally:
                sts.meta.events.unregister(_BEFORE_SIGN, add_cluster_header)
        return "k8s-aws-v1." + base64.urlsafe_b64encode(url.encode()).decode().rstrip("=")
