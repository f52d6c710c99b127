"""Whatever one room's pod says, the other rooms are judged as before and the fleet goes on."""

from datetime import UTC, datetime
from random import Random

import msgspec
import pytest
from msgspec.structs import replace

from podsteward.api.replies import RoomSummary
from podsteward.fleet.rooms import ListedRoom
from podsteward.model import room_labels as names
from podsteward.model.room_reports import Report
from podsteward.rules.rooms.allocation import is_free
from podsteward.rules.rooms.announcements import RoomState
from podsteward.rules.rooms.manifests import allocation_patch, report_patch
from podsteward.rules.rooms.observe import Heartbeat
from podsteward.rules.rooms.reconcile import ReconcileInput, observe_rooms, reconcile
from podsteward.rules.rooms.slots import Allocation, handovers_of
from podsteward.rules.rooms.versions import LoadedScheduler
from tests.support.rooms import NOW, OLD, ago, asked, candidates, cycle, fleet, occupancy, removed, room_pod, scheduler

LABELS = ["", "ready", "occupied", "allocated", "terminating", "Ready", "v999999999.0.0", "9" * 63]
TEXTS = [
    *LABELS,
    *("9" * 250_000, "\uffff" * 80_000, "\N{ARABIC-INDIC DIGIT THREE}", "\N{SUPERSCRIPT TWO}", "-1", "0", "99999999"),
    *("0000-01-01T00:00:00Z", "0001-01-01T00:00:00+23:59", "8999-12-31T23:59:59Z", "9999-12-31T23:59:59-23:59"),
    *('{"a": 1}', '{"a": "' + "b" * 200_000 + '"}', "[" * 100_000, "[]", "[{}]"),
    *(
        f'[{{"id": "a", "allocatedAt": "{time}", "metadata": {{"a": 1}}}}]'
        for time in ("0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59Z")
    ),
    "[" + ",".join(['{"id": "a", "allocatedAt": "2027-01-01T12:00:00Z"}'] * 4000) + "]",
]
TIMES = [datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC), ago(999), None]
ANNOTATIONS = [
    *(names.READINESS, names.MAX_MATCHES, names.VALIDATES, names.STATUS_SINCE, names.RUNNING_MATCHES),
    *(names.ALLOCATED_AT, names.IDEMPOTENCY_KEY, names.USED, names.LAST_REPORT, names.OWN_LABELS, names.ALLOCATIONS),
]


def odd_pod(random):
    pod = room_pod(
        "odd",
        random.choice(["ready", "occupied", "pending", "error", "unlabelled"]),
        ready=random.random() < 0.7,
        labels={key: random.choice(LABELS) for key in (names.STATUS, names.VERSION) if random.random() < 0.3},
        annotations={key: random.choice(TEXTS) for key in random.sample(ANNOTATIONS, 4)},
    )
    conditions = (replace(pod.status.conditions[0], last_transition_time=random.choice(TIMES)),)
    metadata = replace(pod.metadata, creation_timestamp=random.choice(TIMES))
    return replace(pod, metadata=metadata, status=replace(pod.status, conditions=conditions))


@pytest.mark.parametrize("readiness", ["ping", "probe"])
def test_beside_one_odd_room_the_others_are_judged_as_before(readiness):
    settings = {"autoscaling": occupancy(), "matchAllocation": {"maxMatches": 2}, "occupiedRooms": "drain"}
    subject = scheduler(readiness=readiness, minReadySeconds=10, **settings)
    loaded, others = LoadedScheduler.unstored(subject, NOW), fleet(new_ready=4, new_occupied=6)

    def run(pods, heard):
        heard = {pod.name: Heartbeat(NOW) for pod in others} | heard
        return reconcile(loaded, observe_rooms(loaded, pods, heard, NOW), ReconcileInput(NOW))

    alone = run(others, {})
    full = room_pod("full", "occupied", annotations={names.RUNNING_MATCHES: "2", names.ALLOCATED_AT: ""})
    most = run([*others, full], {full.name: Heartbeat(NOW)}).plan.fleet.desired
    for seed in range(400):
        random = Random(seed)
        pod = odd_pod(random)
        heartbeat = random.choice([None, Heartbeat(NOW, Report("ready"), True), Heartbeat(NOW, Report("occupied"))])

        result = run([*others, pod], {pod.name: heartbeat} if heartbeat else {})

        assert result.rooms[:-1] == alone.rooms, seed
        assert alone.plan.fleet.desired <= result.plan.fleet.desired <= most, seed
        assert not result.plan.silence.statuses_stale, seed
        assert not any("occupied" in name for name in removed(result.plan)), seed
        shown = RoomSummary.of(ListedRoom(result.rooms[-1], pod, heartbeat), "", 1)
        patch = report_patch(subject, pod, Report("occupied"), "change", NOW)
        written = (
            allocation_patch(pod, Allocation("b", NOW)),
            handovers_of(subject, pod),
            RoomState.of(result.rooms[-1], pod),
        )
        assert len(msgspec.json.encode([result.state, result.plan.step, shown, patch, *written])) < 4000, seed
        assert len([one for one in candidates(subject, [*others, pod], random) if one is not pod]) == 4, seed


def test_a_time_in_the_future_holds_no_rollout():
    subject = scheduler(roomsReplicas=1, minReadySeconds=10)
    new = room_pod("new", annotations={names.STATUS_SINCE: "8999-01-01T00:00:00Z"})

    assert removed(cycle(subject, [room_pod("old", version=OLD), new])) == ["old"]


def test_an_unknown_readiness_is_no_outage():
    odd = room_pod("odd", "occupied", age=999, annotations={names.READINESS: "junk"})

    assert asked(cycle(scheduler(readiness="probe", roomsReplicas=1), [odd, *fleet(new_ready=2)], heartbeats={})) == -2


@pytest.mark.parametrize(("size", "free"), [(250_000, True), (262_000, False)])
def test_a_room_whose_annotations_are_full_is_not_offered(size, free):
    pod = room_pod(annotations={"note": "\N{LATIN SMALL LETTER E WITH ACUTE}" * (size // 2)})

    assert is_free(scheduler(), pod, Heartbeat(NOW), NOW) is free
