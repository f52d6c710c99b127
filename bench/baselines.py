"""Other ways to read every pod, to compare the reaper with. Each runs in a process of its own, imports aside."""

import multiprocessing
import os
import re
import ssl
import subprocess
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import NamedTuple

import urllib3

from bench.meter import MIB, Sample, measure

JSON = "application/json"
PROTOBUF = "application/vnd.kubernetes.protobuf"
PAGE_SIZE = 500  # as kubectl and client-go ask for
_NEXT_PAGE = re.compile(rb"eyJ2Ijoi[\w-]+")  # a continue token, in either encoding, without decoding the page


class Server(NamedTuple):
    url: str
    token: str
    authority: str

    def pool(self) -> urllib3.PoolManager:
        context = ssl.create_default_context(cafile=self.authority)
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        return urllib3.PoolManager(ssl_context=context, maxsize=16)

    @property
    def headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.token}", "Accept-Encoding": "gzip"}


def curl(server: Server, *options: str) -> Sample:
    """All pods as protobuf, in one reply that is thrown away."""
    headers = ["--header", f"Authorization: Bearer {server.token}", "--header", f"Accept: {PROTOBUF}"]
    report = ["--output", os.devnull, "--write-out", "%{time_total} %{size_download}"]
    command = ["curl", "--disable", "--silent", "--fail", "--noproxy", "*", "--cacert", server.authority]
    ran = subprocess.run([*command, *headers, *report, *options, f"{server.url}/api/v1/pods"], capture_output=True)
    ran.check_returncode()
    seconds, size = map(float, ran.stdout.split())
    return Sample(seconds, read=size / MIB)


def download(server: Server, accept: str, keep: Callable[[bytes], object] = len) -> None:
    pool, headers, query = server.pool(), server.headers | {"Accept": accept}, {"limit": str(PAGE_SIZE)}
    while True:
        reply = pool.request("GET", f"{server.url}/api/v1/pods", fields=query, headers=headers)
        if reply.status != 200:
            raise RuntimeError(f"the API server answered {reply.status}")
        keep(reply.data)
        if not (token := _NEXT_PAGE.search(reply.data, 0, 1000)):
            return
        query["continue"] = token[0].decode()


def plain_download(server: Server, accept: str) -> Sample:
    return measure(os.getpid(), partial(download, server, accept))


def client_models(server: Server) -> Sample:
    from kubernetes import client

    settings = client.Configuration(host=server.url, ssl_ca_cert=server.authority)
    connection = client.ApiClient(settings, "Authorization", server.headers["Authorization"])
    connection.rest_client.pool_manager = server.pool()
    api = client.CoreV1Api(connection)

    def read() -> None:
        page = api.list_pod_for_all_namespaces(limit=PAGE_SIZE)
        while page.metadata and (token := page.metadata._continue):
            page = api.list_pod_for_all_namespaces(limit=PAGE_SIZE, _continue=token)

    return measure(os.getpid(), read)


def apart(baseline: Callable[..., Sample], *arguments: object) -> Sample:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(baseline, *arguments).result()
