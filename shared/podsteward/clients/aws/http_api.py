"""Requests to a stack's HTTP API, for a caller that cannot sign them itself."""

from typing import NamedTuple

from botocore.awsrequest import AWSRequest
from botocore.httpsession import URLLib3Session
from botocore.utils import get_environ_proxies

from podsteward.clients.aws.session import Aws, aws_errors

TIMEOUT_SECONDS = 35  # API Gateway answers within 30


class HttpReply(NamedTuple):
    status: int
    headers: dict[str, str]
    body: bytes


class HttpApi:
    def __init__(self, aws: Aws, url: str) -> None:
        self._aws, self.url = aws, url

    def send(self, method: str, target: str, headers: dict[str, str], body: bytes, *, signed: bool) -> HttpReply:
        """Sent once, on a connection of its own. No redirect is followed."""
        url = self.url + target
        if signed:
            headers = self._aws.signed("execute-api", self._aws.session.region_name, url, body, headers, method)
        session = URLLib3Session(proxies=get_environ_proxies(url), timeout=TIMEOUT_SECONDS)
        try:
            with aws_errors(f"reach {self.url}"):
                reply = session.send(AWSRequest(method, url, headers, body).prepare())
                return HttpReply(reply.status_code, dict(reply.headers.items()), reply.content)
        finally:
            session.close()
