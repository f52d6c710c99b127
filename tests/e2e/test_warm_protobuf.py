"""The real API server sends each pod in both encodings, and the two decoders must agree."""

import gzip
import json
from pathlib import Path

import pytest
from msgspec import Struct, structs

from podsteward.clients.kube.client import Kubernetes
from podsteward.clients.kube.connection import from_kubeconfig
from podsteward.clients.kube.field_numbers import FIELD_NUMBERS, NEVER_SENT
from podsteward.clients.kube.replies import JSON, PROTOBUF, PROTOBUF_PREFIX, decode_items, read_page
from podsteward.clients.kube.transport import ApiStatusError, Transport, path_of
from podsteward.model.errors import TransientError
from podsteward.model.kinds import PODS
from podsteward.model.pod import Pod
from podsteward.sandbox import Sandbox, builders

TESTS = Path(__file__).parents[1]
FILES = [*sorted(TESTS.glob("recorded/cases/cluster-*.json")), TESTS / "support" / "every-field.json"]


@pytest.fixture(scope="module")
def loaded():
    """A transport, and the number of pods. The API server is bare, so pods stay as they are written."""
    with Sandbox(controllers=False) as sandbox:
        kube, total = sandbox.kube, 0
        for number, path in enumerate(FILES):
            items = json.loads(path.read_text())["items"]
            for item in items:
                if item["kind"] == "PriorityClass" and not kube.find("PriorityClass", item["metadata"]["name"]):
                    kube.create(item | {"metadata": {"name": item["metadata"]["name"]}})
            for item in items:
                if item["kind"] == "Pod":
                    create(sandbox, item, f"{item['metadata']['namespace']}-{number}")
                    total += 1
        connection = from_kubeconfig(str(sandbox.kubeconfig))
        yield Transport(lambda _: connection, lambda: 60), total


def create(sandbox, pod, namespace):
    kube, name = sandbox.kube, pod["metadata"]["name"]
    if not kube.find("Namespace", namespace):
        sandbox.namespace(namespace)
    if pod["spec"].get("runtimeClassName"):
        runtime = {"metadata": {"name": "vm"}, "handler": "vm", "overhead": {"podFixed": pod["spec"]["overhead"]}}
        kube.request("POST", "/apis/node.k8s.io/v1/runtimeclasses", runtime)
    metadata = pod["metadata"] | {"namespace": namespace, "resourceVersion": ""}
    kube.create(builders.manifest("Pod", name) | {"metadata": metadata, "spec": pod["spec"]})
    kube.set_status("Pod", name, namespace, {key: value for key, value in pod["status"].items() if key != "qosClass"})
    if "deletionTimestamp" in metadata and metadata.get("finalizers"):
        kube.delete("Pod", name, namespace, grace=3600)


def fetch(transport, encoding):
    return transport.call("GET", path_of(PODS), headers={"Accept": encoding})


def fields_in_use(value):
    if isinstance(value, tuple):
        for item in value:
            yield from fields_in_use(item)
    elif isinstance(value, Struct):
        for field in structs.fields(value):
            part = getattr(value, field.name)
            if part != field.default and part != {}:
                yield type(value), field.name
                yield from fields_in_use(part)


def test_both_decoders_agree_on_every_field_of_every_pod(loaded):
    transport, total = loaded
    encoded = fetch(transport, PROTOBUF)
    pods = decode_items(encoded, Pod)

    assert encoded.startswith(PROTOBUF_PREFIX)
    assert len(pods) == total
    assert pods == decode_items(fetch(transport, JSON), Pod)
    # A wrong number would go unseen on a field that no pod sets: give every-field.json a value for it.
    sent = {(model, name) for model, names in FIELD_NUMBERS.items() for name in names if names[name] != NEVER_SENT}
    assert sent == set(fields_in_use(pods))


def test_a_pod_decodes_the_same_whatever_shares_its_page(loaded, monkeypatch):
    transport, _ = loaded
    monkeypatch.setattr("podsteward.clients.kube.client.PAGE_SIZE", 2)
    assert tuple(Kubernetes(transport).list(PODS)) == decode_items(fetch(transport, JSON), Pod)


def test_a_page_that_is_cut_short_never_passes_for_a_shorter_list(loaded):
    encoded = loaded[0].call("GET", path_of(PODS), {"limit": 2}, headers={"Accept": PROTOBUF})
    content_end = len(encoded) - 4  # two empty fields of the envelope follow
    for length in range(content_end):
        with pytest.raises(TransientError):
            decode_items(encoded[:length], Pod)


def in_batches(data):
    return tuple(pod for batch in read_page(data, Pod)[1] for pod in batch)


@pytest.mark.parametrize("together", [1, 7, 10_000])
@pytest.mark.parametrize("encoding", [PROTOBUF, JSON])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_page_in_batches_equals_the_whole(loaded, monkeypatch, together, encoding, pack):
    monkeypatch.setattr("podsteward.clients.kube.replies.DECODED_TOGETHER", together)
    encoded = fetch(loaded[0], encoding)
    assert in_batches(pack(encoded)) == decode_items(encoded, Pod)


def test_batches_of_a_cut_or_damaged_page_never_pass_for_a_shorter_list(loaded):
    encoded = loaded[0].call("GET", path_of(PODS), {"limit": 2}, headers={"Accept": PROTOBUF})
    zipped = gzip.compress(encoded)
    cut = [encoded[:length] for length in range(len(encoded) - 4)] + [zipped[:length] for length in range(len(zipped))]
    wrong_checksum = zipped[:-8] + bytes(4) + zipped[-4:]
    for data in (*cut, wrong_checksum):
        with pytest.raises(TransientError):
            in_batches(data)


def test_an_empty_list_and_an_error_are_read_from_protobuf(loaded):
    kubernetes = Kubernetes(loaded[0])
    assert kubernetes.list(PODS, "nowhere") == []
    with pytest.raises(ApiStatusError, match=r"400 to GET /api/v1/pods: .*field label not supported: colour$"):
        kubernetes.list(PODS, fields="colour=red")
