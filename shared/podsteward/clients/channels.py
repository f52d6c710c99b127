"""Sending a message to a channel. A webhook's URL is a secret, so no error and no log line may quote it."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from http import HTTPStatus

import urllib3

from podsteward.clients.aws.secrets import read_parameter, read_secret
from podsteward.clients.aws.session import Aws
from podsteward.clients.aws.sns import Topic
from podsteward.clients.hosts import LOOPBACK, check_host
from podsteward.model.channels import Channel
from podsteward.model.errors import ExternalError

WEBHOOK_SECONDS = 5.0


@dataclass(frozen=True)
class Webhook:
    read_url: Callable[[], str]
    hosts: tuple[str, ...]  # the only ones that may be called; empty means any

    def send(self, title: str, text: str) -> None:
        logging.getLogger("urllib3").setLevel(logging.CRITICAL)  # its warning about an odd reply has the URL
        url, timeout = self._url(), urllib3.Timeout(total=WEBHOOK_SECONDS)
        try:
            with urllib3.PoolManager(retries=False, timeout=timeout) as pool:  # without retries, it follows no redirect
                reply = pool.request("POST", url.url, json={"text": f"*{title}*\n{text}"}, preload_content=False)
                reply.close()
        except urllib3.exceptions.HTTPError as error:
            raise ExternalError(f"no answer from {url.host}: {type(error).__name__}") from None
        if reply.status >= HTTPStatus.MULTIPLE_CHOICES:
            raise ExternalError(f"{url.host} answered {reply.status}; check that the webhook still exists")

    def check(self) -> None:
        """Raise unless the URL can be read and may be called. Any request to it would post a message."""
        self._url()

    def _url(self) -> urllib3.util.Url:
        try:
            url = urllib3.util.parse_url(self.read_url().strip())
        except urllib3.exceptions.LocationParseError:
            url = urllib3.util.Url()
        if not url.host or not (url.scheme == "https" or (url.scheme, url.host) == ("http", LOOPBACK)):
            raise ExternalError("its value is not an https:// URL; store the webhook's URL alone, as plain text")
        check_host(url.host, self.hosts, "WebhookHosts")
        return url


def sender_for(channel: Channel, aws: Aws, webhook_hosts: tuple[str, ...]) -> Topic | Webhook:
    if channel.topic:
        return Topic(aws, channel.topic)
    read, name = (read_parameter, channel.parameter) if channel.parameter else (read_secret, channel.secret)
    return Webhook(lambda: read(aws, name), webhook_hosts)
