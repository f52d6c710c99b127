import pytest

from podsteward.rules.rooms.slots import Allocation
from podsteward.rules.rooms.waiting import RefusedAllocation, rooms_awaited
from tests.support.rooms import NOW, ago

# Each refusal and allocation is its age in seconds and its key. The last cycle was 20 seconds ago.
CASES = {
    "each key": ([(1, "a"), (2, "b")], [], 2),
    "retries under one key": ([(1, "a"), (3, "a"), (70, "a")], [], 1),
    "each refusal without a key": ([(1, ""), (1, ""), (19, "")], [], 3),
    "one without a key that a cycle has seen": ([(21, "")], [], 0),
    "one with a key that a cycle has seen": ([(59, "a")], [], 1),
    "a key that has given up": ([(61, "a")], [], 0),
    "a key that has its room": ([(5, "a"), (5, "b")], [(5, "a")], 1),
    "a retry without a key that has its room": ([(5, ""), (5, "")], [(3, "")], 1),
    "a retry under another key": ([(5, "a")], [(3, "b")], 0),
    "allocations from before the refusals": ([(5, "a"), (5, "")], [(9, ""), (6, "c")], 2),
    "a key that was refused again since": ([(9, "a"), (1, "a")], [(5, "c")], 1),
}


@pytest.mark.parametrize(("refused", "allocated", "rooms"), CASES.values(), ids=CASES)
def test_what_counts_as_waiting(refused, allocated, rooms):
    refusals = [RefusedAllocation(ago(age), key) for age, key in refused]

    assert (
        rooms_awaited(refusals, [Allocation("id", ago(age), key) for age, key in allocated], 1, ago(20), NOW) == rooms
    )


def test_backfills_share_rooms_and_other_allocations_do_not():
    refusals = [RefusedAllocation(NOW, str(number), backfill=number < 9) for number in range(11)]

    assert rooms_awaited(refusals, [], 4, None, NOW) == 3 + 2
