"""A fake API server for pods, in place of ApiClient's connection pool. It has its own protobuf encoder."""

import json
from io import BytesIO
from urllib.parse import parse_qsl, urlsplit

from kubernetes.client import Configuration
from urllib3 import HTTPResponse

from podsteward.clients.kube.connection import Connection
from podsteward.clients.kube.transport import Transport


def connection_to(pool, host="https://127.0.0.1", authorization=lambda: None):
    """A real ApiClient whose requests go to `pool.request`."""
    connection = Connection(Configuration(host, verify_ssl=False, proxy="", no_proxy=""), authorization)
    connection.api_client.rest_client.pool_manager = pool
    return connection


def field(number, content):
    length, prefix = len(content), bytearray()
    while length >= 128:
        prefix.append(length & 127 | 128)
        length >>= 7
    return bytes([number << 3 | 2, *prefix, length]) + content


def pod_bytes(name, uid, version, labels, namespace="shop"):
    texts = [field(number, str(text).encode()) for number, text in ((1, name), (3, namespace), (5, uid), (6, version))]
    entries = [field(11, field(1, key.encode()) + field(2, value.encode())) for key, value in labels.items()]
    return field(1, b"".join(texts + entries))


def enveloped(content):
    return b"k8s\0" + field(2, content)


def frame(change, content):
    event = field(1, change.encode()) + field(2, field(1, enveloped(content)))
    return len(event).to_bytes(4) + event


class Server:
    """The resource version counts every write to the cluster, so some versions belong to no pod.

    A pod is in the namespace `shop`, unless its name is written as `namespace/name`.
    """

    def __init__(self):
        self.host, self.version, self.pods, self.history = "https://127.0.0.1", 1, {}, []
        self.bookmarks = True
        self.lag = 0  # how many versions the watch cache is behind
        self.tamper = b"".join  # turns a watch's frames into its body
        self.during_watch = lambda: None
        self.during_list = lambda: None
        self.may_watch = True
        self.page_size = 100
        self.requests = []
        self._listed = {}  # by version, for the later pages

    def transport(self):
        return Transport(lambda _: connection_to(self, self.host), lambda: 60)

    def put(self, name, app):
        self.version += 1
        before = self.pods.get(name)
        self.pods[name] = {"uid": before["uid"] if before else self.version, "version": self.version, "app": app}
        self.history.append((self.version, name, before, self.pods[name]))

    def delete(self, name):
        self.version += 1
        if before := self.pods.pop(name, None):
            self.history.append((self.version, name, before, None))

    def request(self, method, url, *, preload_content, **_):
        query = dict(parse_qsl(urlsplit(url).query))
        app = query.get("labelSelector", "").removeprefix("app=")
        namespace = urlsplit(url).path.partition("/namespaces/")[2].removesuffix("/pods")
        self.requests.append("watch" if "watch" in query else "version" if query["limit"] == "1" else "list")
        if "watch" in query and not self.may_watch:
            return HTTPResponse(BytesIO(b'{"message": "forbidden"}'), status=403, preload_content=preload_content)
        if "watch" in query:
            self.during_watch()
            body = self.tamper(list(self._frames(int(query["resourceVersion"]), namespace, app)))
        elif query["limit"] == "1":
            size = sum(namespace in ("", _place(name)[0]) for name in self.pods)
            others = {"remainingItemCount": size - 1} if size > 1 else {}
            body = json.dumps({"metadata": {"resourceVersion": str(self.version), **others}}).encode()
        else:
            self.during_list()
            body = self._page(namespace, app, query.get("continue"))
        return HTTPResponse(BytesIO(body), status=200, preload_content=preload_content)

    def _page(self, namespace, app, token):
        if not token:
            self._listed[self.version] = sorted(self.pods.items(), key=lambda item: "/".join(_place(item[0])))
        version, start = map(int, token.split()) if token else (self.version, 0)
        listed = [(name, pod) for name, pod in self._listed[version] if namespace in ("", _place(name)[0])]
        end = start + self.page_size
        items = [self._encoded(name, pod) for name, pod in listed[start:end] if app in ("", pod["app"])]
        following = field(3, f"{version} {end}".encode()) if end < len(listed) else b""
        head = field(1, field(2, str(version).encode()) + following)
        return enveloped(head + b"".join(field(2, item) for item in items))

    def _frames(self, since, namespace, app):
        cached = self.version - self.lag
        for version, name, *states in self.history:
            before, after = (pod if pod and app in ("", pod["app"]) else None for pod in states)
            if since < version <= cached and (before or after) and namespace in ("", _place(name)[0]):
                change = "MODIFIED" if before and after else "ADDED" if after else "DELETED"
                yield frame(change, self._encoded(name, (after or before) | {"version": version}))
        if self.bookmarks and cached > since:
            yield frame("BOOKMARK", pod_bytes("", "", cached, {}))

    def _encoded(self, name, pod):
        namespace, name = _place(name)
        return pod_bytes(name, pod["uid"], pod["version"], {"app": pod["app"]}, namespace)


def _place(name):
    namespace, _, name = name.rpartition("/")
    return namespace or "shop", name
