from datetime import timedelta

import pytest

from podsteward.controllers.dispatch import header
from podsteward.model.operation import RemovePods
from podsteward.store.leases import Slot
from tests.support.pods import MINUTE, NOW
from tests.support.reaping import stack_of

FREE = Slot("policy/a")


@pytest.fixture
def slots(sandbox):
    return stack_of(sandbox).slots


def operation():
    return RemovePods(**header("cycle", FREE, "a"), targets=())


def test_a_plan_from_an_older_view_is_dropped_even_when_the_slot_is_free_again(slots):
    first = operation()
    assert slots.claim(FREE, first, NOW)
    slots.release(first)
    assert not slots.claim(FREE, operation(), NOW)
    assert slots.claim(slots.all()[FREE.name], operation(), NOW)


def test_a_hold_expires_unless_an_executor_extends_it(slots):
    first = operation()
    slots.claim(FREE, first, NOW)
    assert slots.extend(first, NOW + MINUTE, NOW + timedelta(minutes=10))
    seen = slots.all()[FREE.name]
    assert not slots.claim(seen, operation(), NOW + timedelta(minutes=9))
    assert slots.claim(seen, operation(), NOW + timedelta(minutes=11))

    assert not slots.extend(first, NOW + timedelta(minutes=11), NOW + timedelta(minutes=20))
    slots.release(first)
    assert slots.all()[FREE.name].busy(NOW + timedelta(minutes=11))
