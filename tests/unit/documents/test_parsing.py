"""A document that arrives as data stays data, and keeps the limits of a file."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from podsteward.documents.files import read_text
from podsteward.documents.parsing import DOCUMENTS, document_from
from podsteward.model.errors import BadInput


@pytest.mark.parametrize("character", "\x7f\x85\x9f\u2028\u2029\ufeff\uffff\U0001f600\t\0", ids=ascii)
def test_every_character_survives_as_an_object_and_as_json_text(character):
    data = {"description": f"a {character} b", character: [character]}

    for given_as in (data, json.dumps(data), json.dumps(data, ensure_ascii=False)):
        assert document_from(given_as, "event").data == data


@given(st.dictionaries(st.text(), st.text() | st.integers() | st.floats(allow_nan=False, allow_infinity=False)))
def test_an_object_is_never_changed(data):
    assert document_from(data, "event").data == data


def nested(depth):
    return {"a": nested(depth - 1)} if depth else 1


REFUSED = {
    "nothing": (None, "holds 0 documents"),
    "two": ([{}, {}], "holds 2 documents"),
    "a number": (5, "is not a document"),
    "too deep": (nested(DOCUMENTS.depth), "nested more than"),
    "too many values": ({"a": [0] * 20_000}, "more than 20000 values"),
    "too large": ({"a": "x" * 140_000}, "larger than 128 KiB"),
    "half a character": ({"a": "\ud800"}, "surrogate"),
    "infinity": ({"a": float("inf")}, "not finite"),
}


@pytest.mark.parametrize(("value", "complaint"), REFUSED.values(), ids=REFUSED)
def test_a_bad_object_is_refused_with_its_source(value, complaint):
    with pytest.raises(BadInput, match=f"^event: .*{complaint}"):
        document_from(value, "event")


def test_an_object_may_be_as_deep_as_a_file():
    assert (
        document_from(nested(DOCUMENTS.depth - 1), "event").data
        == document_from(json.dumps(nested(DOCUMENTS.depth - 1)), "file").data
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_a_file_reads_the_same_in_each_encoding(tmp_path, encoding):
    (tmp_path / "p.yaml").write_bytes("description: café\r\n".encode(encoding))

    assert read_text(tmp_path / "p.yaml") == "description: café\n"
