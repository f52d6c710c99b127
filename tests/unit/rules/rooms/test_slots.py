"""Slots, selectors and the order in which rooms are given."""

from datetime import timedelta
from random import Random

import pytest
from msgspec.structs import replace

from podsteward.model import room_labels as names
from podsteward.model.durations import show_time
from podsteward.model.room_reports import Report
from podsteward.model.selectors import parse_selector
from podsteward.rules.rooms.allocation import RoomRequest, held_under, is_free
from podsteward.rules.rooms.labels import RoomSelector
from podsteward.rules.rooms.manifests import allocation_patch, report_patch
from podsteward.rules.rooms.observe import Heartbeat, read_room, releasable_slots
from podsteward.rules.rooms.slots import Allocation, decode_handovers, handovers_of
from tests.support.rooms import NOW, OLD, ago, candidates, room_pod, scheduler

FOUR = scheduler(matchAllocation={"maxMatches": 4})
BACKFILL = RoomRequest(backfill=True)


def patched(pod, patch):
    def merged(part):
        whole = getattr(pod, part) | patch["metadata"].get(part, {})
        return {key: value for key, value in whole.items() if value is not None}

    return replace(pod, metadata=replace(pod.metadata, labels=merged("labels"), annotations=merged("annotations")))


def playing(name, matches, **options):
    return room_pod(name, "active", annotations={names.RUNNING_MATCHES: str(matches)}, **options)


def order(pods, request, **options):
    return [pod.name for pod in candidates(FOUR, pods, Random(0), request, **options)]


def test_backfill_goes_to_the_fullest_room_of_the_active_version():
    reserved = patched(pod := playing("one-and-two", 1), allocation_patch(pod, Allocation("a", NOW)))
    pods = [
        *(playing("old", 3, version=OLD), room_pod("empty"), playing("one", 1), playing("two", 2), playing("full", 4)),
        *(playing("unready", 3, ready=False), playing("leaving", 3, deleted=True)),
        patched(reserved, allocation_patch(reserved, Allocation("b", NOW))),
    ]

    assert order(pods, BACKFILL) == ["one-and-two", "two", "one", "empty", "old"]
    assert order(pods, RoomRequest()) == ["empty"]
    assert order(pods, BACKFILL, losses=3)[-2:] == ["empty", "old"]


SELECTED = {
    "a scheduler's label": ("mode=ranked", "", True),
    "the room's own": ("map=dunes", "", True),
    "the room's over the scheduler's": ("size=small", "", False),
    "its version": ("", "v2.10.0", True),
    "its major version": ("", "v2", True),
    "the start of a number": ("", "v2.1", False),
    "both must hold": ("map=dunes", "v1", False),
}


@pytest.mark.parametrize(("labels", "version", "matches"), SELECTED.values(), ids=SELECTED)
def test_what_a_selector_matches(labels, version, matches):
    own = {names.OWN_LABELS: '{"map":"dunes","size":"large"}'}
    pod = room_pod(version="v2.10.0", labels={"mode": "ranked", "size": "small"}, annotations=own)

    assert RoomSelector(parse_selector(labels), version).matches(pod) is matches


def test_an_earlier_selector_outranks_the_version_and_fullness():
    pods = [playing("fuller", 3), room_pod("asked-for", version=OLD, labels={"map": "dunes"})]
    selectors = [RoomSelector(parse_selector("map=dunes")), RoomSelector()]

    assert order(pods, RoomRequest(selectors=selectors, backfill=True)) == ["asked-for", "fuller"]


def test_a_room_that_an_earlier_release_allocated_keeps_its_slot_and_its_key():
    pod = room_pod(status="allocated", annotations={names.ALLOCATED_AT: show_time(ago(9)), names.IDEMPOTENCY_KEY: "a"})

    pod = patched(pod, allocation_patch(pod, Allocation("new", NOW, "b")))

    assert read_room(FOUR, pod, NOW).reserved == 2
    assert [held_under(pod, None, key).allocated_at for key in "ab"] == [ago(9), NOW]


def test_a_repeat_renews_its_expired_slot_and_takes_no_other():
    pod = patched(pod := playing("room", 1), allocation_patch(pod, Allocation("first", ago(400), "a")))
    assert len(releasable_slots(FOUR, pod, Heartbeat(NOW, Report("occupied"), True), NOW)) == 1
    assert releasable_slots(FOUR, pod, Heartbeat(NOW, Report("occupied", 2), False), NOW) == []
    assert releasable_slots(FOUR, pod, Heartbeat(ago(200), Report("occupied"), True), NOW) == []

    pod = patched(pod, allocation_patch(pod, Allocation("second", NOW, "a")))

    assert (read_room(FOUR, pod, NOW).reserved, held_under(pod, None, "a")) == (1, Allocation("first", NOW, "a"))


@pytest.mark.parametrize("seed", range(30))
def test_no_order_of_allocations_matches_and_pings_gives_a_slot_twice(seed):
    """Pings come late, and some never reach the pod. A match starts within the timeout, or never."""
    random, pod, now = Random(seed), room_pod(), NOW
    heartbeat, waiting, running, given = Heartbeat(now, Report("ready"), True), {}, 0, 0
    for step in range(300):
        now += timedelta(seconds=random.choice((1, 1, 5, 20)))
        waiting = {key: since for key, since in waiting.items() if now - since < timedelta(seconds=200)}
        action = random.choice(("allocate", "allocate", "start", "end", "ping", "lost ping"))
        if action == "allocate" and is_free(FOUR, pod, heartbeat, now, BACKFILL):
            pod = patched(pod, allocation_patch(pod, Allocation(str(step), now, str(step), {"step": step})))
            waiting[str(step)], given = now, given + 1
            assert decode_handovers(handovers_of(FOUR, pod), now)[-1].metadata == {"step": step}
        elif action == "start" and waiting:
            del waiting[random.choice(list(waiting))]
            running += 1
        elif action == "end" and running:
            running -= 1
        elif action.endswith("ping"):
            heartbeat = Heartbeat(now, Report("occupied" if running else "ready", running), action == "ping")
            pod = patched(pod, report_patch(FOUR, pod, heartbeat.report, "a", now)) if heartbeat.applied else pod
        assert running + len(waiting) <= 4, step
        assert not waiting or pod.labels[names.STATUS] in names.IN_USE, step
    assert given > 4
