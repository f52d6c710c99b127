import json
import re
import tracemalloc

import pytest
import yaml

from podsteward.documents.snapshot import open_snapshot_file
from podsteward.model.errors import BadInput
from tests.support.pods import pod


def saved(value):
    return json.dumps({"items": [pod("web"), {"kind": "ConfigMap", "data": {"note": value}}]}, ensure_ascii=False)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "latin-1"])
def test_a_snapshot_reads_however_its_unread_fields_are_encoded(tmp_path, encoding):
    (path := tmp_path / "cluster.json").write_bytes(saved("café").encode(encoding))
    assert [one.name for one in open_snapshot_file(path).snapshot().pods] == ["web"]


def test_a_utf_8_snapshot_is_not_copied(tmp_path):
    (path := tmp_path / "cluster.json").write_bytes(saved("\N{ROCKET}" + "x" * 4_000_000).encode())
    tracemalloc.start()
    try:
        open_snapshot_file(path).snapshot()
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 1.5 * path.stat().st_size


def test_a_file_over_the_limit_is_refused_without_being_read(tmp_path):
    with (path := tmp_path / "huge.json").open("wb") as file:
        file.truncate(2**40)  # sparse
    with pytest.raises(BadInput, match=r"huge.json: is larger than 2 GiB; save it with `podsteward snapshot`"):
        open_snapshot_file(path).snapshot()


def test_a_time_that_python_cannot_hold_does_not_fail_the_file(tmp_path):
    times = ["0000-01-01T00:00:00Z", "2026-01-01T00:00:00Z"]
    items = [{"kind": "Pod", "metadata": {"name": time[:4]}, "status": {"startTime": time}} for time in times]
    (path := tmp_path / "odd.json").write_text(json.dumps({"items": items}))
    assert [pod.status.start_time.year for pod in open_snapshot_file(path).snapshot().pods] == [1, 2026]


@pytest.mark.parametrize(
    "text",
    [
        yaml.safe_dump({"kind": "List", "items": [pod("web"), pod("db")]}),
        yaml.safe_dump_all([pod("web"), pod("db")]),
        yaml.safe_dump_all(
            [{"kind": "PodList", "items": [{k: v for k, v in pod("web").items() if k != "kind"}]}, pod("db")]
        ),
        "# saved by hand\n---\n" + re.sub(r"'(20[^']*)'", r"\1", yaml.safe_dump([pod("web"), pod("db")])),
    ],
    ids=["list", "documents", "lists", "unquoted times"],
)
def test_yaml_reads_as_json_does(tmp_path, text):
    (tmp_path / "a.json").write_text(json.dumps({"items": [pod("web"), pod("db")]}))
    (tmp_path / "a.yaml").write_text(text)
    from_yaml, from_json = (open_snapshot_file(tmp_path / name).snapshot().pods for name in ("a.yaml", "a.json"))
    assert from_yaml == from_json != []


@pytest.mark.parametrize(
    ("text", "says"), [("", "is empty"), ("a: [", "a.yaml:2: not YAML"), ("a: " + "[" * 9999, "nest")]
)
def test_yaml_that_is_no_snapshot_is_refused(tmp_path, text, says):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(BadInput, match=says):
        open_snapshot_file(tmp_path / "a.yaml")
