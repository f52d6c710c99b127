"""A room's last report counts, whatever is done to its label."""

import pytest

from podsteward.model.durations import show_time
from podsteward.model.operation import Target
from podsteward.model.room_labels import ALLOCATED_AT, IDEMPOTENCY_KEY, RUNNING_MATCHES, STATUS
from podsteward.model.room_reports import Report
from podsteward.rules.rooms.allocation import held_under, is_free
from podsteward.rules.rooms.manifests import report_patch
from podsteward.rules.rooms.observe import Heartbeat, may_release, read_room
from podsteward.rules.rooms.revalidate import block_reason
from tests.support.rooms import NEW, NOW, OLD, ago, cycle, removed, room_pod, scheduler

DRAINS = scheduler(occupiedRooms="drain")
PLAYING = Heartbeat(ago(20), Report("occupied"), applied=True)


@pytest.mark.parametrize("label", ["ready", "terminated", "terminating", "junk", "unlabelled", "allocated"])
@pytest.mark.parametrize("report", [Report("occupied"), Report("ready", 2)], ids=["occupied", "ready with matches"])
@pytest.mark.parametrize("applied", [True, False], ids=["edited", "unapplied"])
def test_a_room_that_reported_a_match_is_in_use(label, report, applied):
    edited = {RUNNING_MATCHES: "0", ALLOCATED_AT: show_time(ago(900)), IDEMPOTENCY_KEY: "key"}
    pod, heartbeat = room_pod(status=label, age=999, annotations=edited), Heartbeat(ago(20), report, applied)
    heard = {pod.name: heartbeat}
    room = read_room(DRAINS, pod, NOW, heard)

    assert (room.status, room.matches, room.needs_upkeep) == ("occupied", max(1, report.matches), True)
    assert removed(cycle(DRAINS, [pod], heartbeats=heard)) == []
    assert removed(cycle(DRAINS, [pod], heartbeats=heard, deleting=True, since=NOW)) == []
    assert removed(cycle(DRAINS, [room_pod(status=label, version=OLD, age=999)], heartbeats=heard)) == []
    for chosen_as in ("ready", "dead"):
        target = Target("arena", pod.name, pod.uid, (), chosen_as)
        assert block_reason(scheduler(), target, room, planned_under=NEW, deleting=False, since=None, now=NOW)
    assert not is_free(DRAINS, pod, heartbeat, NOW)
    assert not may_release(DRAINS, pod, heartbeat, NOW)
    assert held_under(pod, heartbeat, "key")
    assert report_patch(DRAINS, pod, report, "change", NOW)["metadata"]["labels"][STATUS] == "occupied"


# The label and the applied report; then the status, and whether upkeep must restore the label.
OTHERS = {
    "a label in use protects": ("occupied", "ready", "occupied", False),
    "so does an allocation": ("allocated", "ready", "allocated", False),
    "an idle room can be retired by hand": ("terminated", "ready", "terminated", False),
    "an idle room has lost its label": ("unlabelled", "ready", "ready", True),
    "an ended room is not brought back": ("ready", "terminating", "terminating", True),
    "nothing was edited": ("ready", "ready", "ready", False),
}


@pytest.mark.parametrize(("label", "report", "status", "restored"), OTHERS.values(), ids=OTHERS)
def test_a_report_of_no_match(label, report, status, restored):
    pod, heartbeat = room_pod(status=label, age=999), Heartbeat(ago(20), Report(report), applied=True)
    room = read_room(DRAINS, pod, NOW, {pod.name: heartbeat})

    assert (room.status, room.needs_upkeep) == (status, restored)
    assert is_free(DRAINS, pod, heartbeat, NOW) is (status == "ready")


DEATHS = {
    "crashed": (room_pod(states=[{"terminated": {"exitCode": 1}}]), PLAYING, "room-error"),
    "silent": (room_pod(age=999), PLAYING._replace(seen_at=ago(241)), "room-silent"),
}


@pytest.mark.parametrize(("pod", "heartbeat", "code"), DEATHS.values(), ids=DEATHS)
def test_a_dead_room_goes_whatever_it_reported(pod, heartbeat, code):
    heard = {pod.name: heartbeat, "other": Heartbeat(NOW)}
    plan = cycle(scheduler(occupiedRooms="drain", roomsReplicas=1), [pod, room_pod("other")], heartbeats=heard)

    assert [(target.name, target.reasons[0].code) for target in plan.step.targets] == [(pod.name, code)]
