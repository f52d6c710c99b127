import json
import tracemalloc

import pytest

from podsteward.documents.snapshot import read_snapshot_file
from tests.support.pods import pod


def saved(value):
    return json.dumps({"items": [pod("web"), {"kind": "ConfigMap", "data": {"note": value}}]}, ensure_ascii=False)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "latin-1"])
def test_a_snapshot_reads_however_its_unread_fields_are_encoded(tmp_path, encoding):
    (path := tmp_path / "cluster.json").write_bytes(saved("café").encode(encoding))
    assert [one.name for one in read_snapshot_file(path).pods] == ["web"]


def test_a_utf_8_snapshot_is_not_copied(tmp_path):
    (path := tmp_path / "cluster.json").write_bytes(saved("\N{ROCKET}" + "x" * 4_000_000).encode())
    tracemalloc.start()
    try:
        read_snapshot_file(path)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 1.5 * path.stat().st_size
