import pytest
from msgspec import structs

from podsteward.clients.kube.field_numbers import FIELD_NUMBERS
from podsteward.clients.kube.protobuf import Decoder
from podsteward.clients.kube.replies import decode
from podsteward.model.pod import Pod, Terminated
from tests.support.pod_server import enveloped, field


def test_every_field_of_the_model_has_a_number_and_no_other_has():
    Decoder(Pod, FIELD_NUMBERS)
    for model, numbers in FIELD_NUMBERS.items():
        assert set(numbers) == {field.name for field in structs.fields(model)}


def test_a_field_without_a_number_is_named_in_the_error():
    with pytest.raises(NotImplementedError, match=r"Terminated\.reason has no number"):
        Decoder(Pod, FIELD_NUMBERS | {Terminated: {"exit_code": 1, "finished_at": 6}})


def test_text_that_is_not_utf_8_does_not_fail_the_list():
    pod = decode(enveloped(field(1, field(1, b"a")) + field(3, field(4, b"cut \xc3"))), Pod)
    assert pod.status.reason == "cut \ufffd"
