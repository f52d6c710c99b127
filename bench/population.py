"""Fills a sandbox with pods in seconds, where creating each through the API would take minutes.

The API server makes one specimen of each shape and state, with its defaults and managed fields. Copies of the stored
bytes, each with its own names, addresses and times, then go straight into the sandbox's etcd.
"""

import base64
import random
import re
import time
import uuid
from collections.abc import Iterator, Mapping
from datetime import datetime
from itertools import count, islice
from typing import Any, NamedTuple

import msgspec
import urllib3

from bench import specimens
from podsteward.sandbox import Sandbox, builders
from podsteward.sandbox.kube import wait_until

PODS_ON_A_NODE = 30
WORKLOADS_IN_A_NAMESPACE = 20
REPLICAS = (2, 3, 3, 5, 5, 8, 10, 20, 40, 100)
WRITES_IN_A_TRANSACTION = 100
WEEK = 7 * 24 * 3600


class Specimen(NamedTuple):
    stored: bytes
    name: str
    uid: str
    created: int


class Stored(NamedTuple):
    namespace: str
    name: str
    data: bytes


class Population:
    def __init__(self, sandbox: Sandbox) -> None:
        self._kube = sandbox.kube
        self._random = random.Random(1)
        self._serials = count()
        log = sandbox.processes.log("etcd").read_text()
        self._etcd = re.findall(r"advertise client URLs = (http://127\.0\.0\.1:\d+)", log)[-1]
        sandbox.namespace(specimens.NAMESPACE)
        self._specimens = {
            (shape, state): self._specimen(specimens.manifest(shape, state))
            for shape in specimens.SHAPES
            for state in specimens.STATES
        }
        self._supply = self._pods(sandbox)
        self.pods: list[tuple[str, str]] = []

    def grow_to(self, size: int) -> None:
        self._store(islice(self._supply, size - len(self.pods)))

    def add_rooms(self, schedulers: Mapping[str, str], each: int) -> None:
        """`schedulers` has their namespaces by name, both as long as the placeholders."""
        room = self._specimen(specimens.room())
        places = [{specimens.NAMESPACE: namespace, specimens.APP: name} for name, namespace in schedulers.items()]
        self._store(self._copy(room, place) for place in places for _ in range(each))

    def _store(self, pods: Iterator[Stored]) -> None:
        while batch := list(islice(pods, WRITES_IN_A_TRANSACTION)):
            puts = [{"requestPut": {"key": _key(pod.namespace, pod.name), "value": pod.data}} for pod in batch]
            self._call("txn", {"success": puts})
            self.pods += [(pod.namespace, pod.name) for pod in batch]
        namespace, name = self.pods[-1]
        cached = {"resourceVersion": "0", "fieldSelector": f"metadata.name={name}"}
        wait_until(
            lambda: self._kube.request("GET", self._kube.path("Pod", namespace=namespace), query=cached)["items"],
            "the API server's cache to fill",
            timeout=300,
        )

    def change(self, amount: int) -> None:
        """Gives that many pods a new value for an annotation, each in a write of its own."""
        for pod in self._random.sample(self.pods, amount):
            before, mark, after = self._read(*pod).partition(specimens.EDIT.encode())
            self._call("put", {"key": _key(*pod), "value": before + mark + self._word(8).encode() + after[8:]})

    def _read(self, namespace: str, name: str) -> bytes:
        return base64.b64decode(self._call("range", {"key": _key(namespace, name)})["kvs"][0]["value"])

    def _specimen(self, manifest: specimens.Object) -> Specimen:
        metadata = self._kube.create(manifest)["metadata"]
        name, namespace = metadata["name"], metadata["namespace"]
        self._kube.set_status("Pod", name, namespace, manifest["status"])
        stored = self._read(namespace, name)
        self._kube.delete("Pod", name, namespace, grace=0)
        created = int(datetime.fromisoformat(metadata["creationTimestamp"]).timestamp())
        return Specimen(stored, name, metadata["uid"], created)

    def _pods(self, sandbox: Sandbox) -> Iterator[Stored]:
        for number in count():
            namespace = f"team-{number // WORKLOADS_IN_A_NAMESPACE:03}"
            if number % WORKLOADS_IN_A_NAMESPACE == 0:
                sandbox.namespace(namespace)
            (shape,) = self._random.choices(specimens.SHAPES, [shape.share for shape in specimens.SHAPES])
            workload = {
                specimens.NAMESPACE: namespace,
                specimens.APP: f"{number:05}",
                specimens.TEMPLATE_HASH: self._word(10),
                specimens.OWNER_UID: self._uid(),
            }
            if number % 5 == 0:
                self._kube.create(_budget(f"{shape.name}-{number:05}", namespace))
            for _ in range(self._random.choice(REPLICAS)):
                (state,) = self._random.choices(list(specimens.STATES), list(specimens.STATES.values()))
                yield self._copy(self._specimens[shape, state], workload)

    def _copy(self, specimen: Specimen, workload: Mapping[str, str]) -> Stored:
        """Each replacement is as long as its placeholder, so the lengths that protobuf records stay right."""
        node = self._random.randrange(len(self.pods) // PODS_ON_A_NODE + 10)
        words = {
            **workload,
            specimens.SUFFIX: f"{next(self._serials):05x}",
            specimens.TOKEN_SUFFIX: self._word(5),
            specimens.NODE: f"ip-10-100-{100 + node // 100}-{100 + node % 100}.ec2.internal",
            specimens.ADDRESS: "10." + ".".join(str(self._random.randrange(100, 250)) for _ in range(3)),
            specimen.uid: self._uid(),
            **{placeholder: self._word(64) for placeholder in specimens.CONTAINER_IDS},
        }
        born = int(time.time()) - self._random.randrange(600, WEEK)
        times = {specimen.created: born} | {int(at.timestamp()): born + 3 * n for n, at in enumerate(specimens.MOMENTS)}
        data, name = specimen.stored, specimen.name
        for placeholder, word in reversed(words.items()):  # the longest first: they hold the shorter ones' letters
            data, name = data.replace(placeholder.encode(), word.encode()), name.replace(placeholder, word)
        for old, new in times.items():
            data = data.replace(varint(old), varint(new))
        return Stored(workload[specimens.NAMESPACE], name, data)

    def _word(self, length: int) -> str:
        return self._random.randbytes(length).hex()[:length]

    def _uid(self) -> str:
        return str(uuid.UUID(bytes=self._random.randbytes(16), version=4))

    def _call(self, method: str, request: object) -> Any:
        reply = urllib3.request("POST", f"{self._etcd}/v3/kv/{method}", body=msgspec.json.encode(request), timeout=60)
        if reply.status != 200:
            raise RuntimeError(f"etcd answered {reply.status}: {reply.data.decode()}")
        return reply.json()


def varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def _key(namespace: str, name: str) -> bytes:
    return f"/registry/pods/{namespace}/{name}".encode()


def _budget(app: str, namespace: str) -> specimens.Object:
    spec = {"maxUnavailable": 1, "selector": {"matchLabels": {"app": app}}}
    return builders.manifest("PodDisruptionBudget", app, namespace, spec=spec)
