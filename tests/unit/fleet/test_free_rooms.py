"""A fleet that takes many pages gives its rooms in the order of one that fits on a page."""

from collections import Counter
from dataclasses import replace
from random import Random

import msgspec
import pytest

from podsteward.fleet import free_rooms as paging
from podsteward.model import room_labels as names
from podsteward.model.pod import PodSpec
from podsteward.model.selectors import parse_selector
from podsteward.rules.rooms.allocation import Ranking, RoomRequest
from podsteward.rules.rooms.labels import RoomSelector, encode_labels
from podsteward.rules.rooms.reconcile import reconcile_offline
from podsteward.rules.rooms.scheduler import Canary, IntOrPercent
from tests.support.rooms import NEW, NOW, OLD, buffer, fleet, fleet_status, free_rooms, room_pod, scheduler

SELECTORS = [
    *(RoomSelector(parse_selector(text)) for text in ("", "map=dunes", "map!=dunes", "map=moon", "mode=duel")),
    *(RoomSelector(parse_selector(text)) for text in ("topology.kubernetes.io/zone=a", "!podsteward/status,map")),
    *(RoomSelector(version=version) for version in ("v1", "v2.1", "v3", "v9")),
]
NODES = ("empty", "quiet", "busy")


@pytest.fixture(autouse=True)
def small_pages(monkeypatch):
    for name, value in {"FIRST_PAGE_SIZE": 4, "LARGEST_PAGE_SIZE": 8, "FEWEST_CHOICES": 2}.items():
        monkeypatch.setattr(paging, name, value)


def with_canary(subject, rooms):
    return replace(subject, stable_version=OLD, canary=Canary(rooms))


def random_room(name, random):
    status = random.choice(["ready", "ready", "unlabelled", "pending", "active", "occupied"])
    own = random.choice([{}, {"map": "dunes"}, {"map": "harbor", "mode": "duel"}])
    matches = {"active": random.randint(1, 3), "occupied": 4}.get(status, 0)
    annotations = {names.OWN_LABELS: encode_labels(own), names.RUNNING_MATCHES: str(matches)}
    labels = {"topology.kubernetes.io/zone": random.choice("ab"), "mode": random.choice(["duel", "teams"])}
    version = random.choice([OLD, NEW, NEW, "v2.1.0", "v3.0.0"])
    pod = room_pod(name, status, version, labels=labels, annotations=annotations)
    return msgspec.structs.replace(pod, spec=PodSpec(random.choice(NODES)))


@pytest.mark.parametrize("seed", range(60))
def test_every_free_room_comes_once_and_in_the_order_of_the_whole_fleet(seed):
    random = Random(seed)
    pods = [random_room(f"room-{number:02}", random) for number in range(random.choice([5, 20, 60]))]
    share, losses, packed = random.choice([None, 0, 100]), random.choice([0, 0, 3, 8]), random.random() < 0.5
    subject = replace(scheduler(readiness="probe", matchAllocation={"maxMatches": 4}), packed=packed)
    subject = subject if share is None else with_canary(subject, IntOrPercent(share, percent=True))
    request = RoomRequest(selectors=random.sample(SELECTORS, random.randrange(4)), backfill=random.random() < 0.5)
    ranking = Ranking(subject, NOW, request, share == 100, losses, NODES if packed else ())
    ranks = {one.pod.name: one.rank for one in ranking.candidates(pods)}

    listed = free_rooms(subject, pods, request, random)
    status = fleet_status(emptiest_nodes=NODES, rooms={pod.labels[names.VERSION]: {} for pod in pods})
    given = [pod.name for pod in listed.best_first(losses, lambda: status)]

    assert sorted(given) == sorted(ranks)
    assert [ranks[name] for name in given] == sorted(ranks.values())


REQUESTS = {
    "any room": (RoomRequest(), 4),
    "the active version, behind the old rooms": (RoomRequest(), 8),
    "a version that no room has, and then any": (
        RoomRequest(selectors=[RoomSelector(version="v9"), RoomSelector()]),
        4,
    ),
    "backfill, with no room in use": (RoomRequest(backfill=True), 4),
}


@pytest.mark.parametrize("case", REQUESTS)
def test_the_first_room_takes_only_a_few_pods_to_find(case):
    request, read = REQUESTS[case]
    old = [room_pod(f"a-{number}", version=OLD) for number in range(50 if "old" in case else 0)]
    listed = free_rooms(scheduler(matchAllocation={"maxMatches": 4}), old + fleet(new_ready=50), request)

    assert next(listed.best_first(0, fleet_status)).labels[names.VERSION] == NEW
    assert listed.pods_read == read


def test_a_room_of_a_version_that_no_cycle_has_seen_is_still_found():
    pods, request = (
        [*fleet(new_ready=20), room_pod("z", version="v7.0.0")],
        RoomRequest("", [RoomSelector(version="v7")]),
    )

    assert [pod.name for pod in free_rooms(scheduler(), pods, request).best_first(0, fleet_status)] == ["z"]


def test_after_a_lost_race_the_choice_is_among_more_rooms():
    def firsts(losses):
        lists = (free_rooms(scheduler(), fleet(new_ready=20), random=Random(seed)) for seed in range(100))
        return {next(listed.best_first(losses, fleet_status)).name for listed in lists}

    assert (len(firsts(0)), len(firsts(1))) == (4, 20)


def test_a_number_of_canary_rooms_gets_its_share_though_none_is_on_the_first_page():
    pods = [room_pod(f"a-{number}", version=OLD) for number in range(8)] + fleet(new_ready=2)
    subject, status = (
        with_canary(scheduler(), IntOrPercent(2)),
        fleet_status(rooms={OLD: {"ready": 8}, NEW: {"ready": 2}}),
    )

    firsts = (next(free_rooms(subject, pods, random=Random(seed)).best_first(0, lambda: status)) for seed in range(400))

    assert Counter(pod.labels[names.VERSION] for pod in firsts)[NEW] / 400 == pytest.approx(0.2, abs=0.06)


def test_spare_rooms_are_counted_without_reading_on():
    listed = free_rooms(with_canary(scheduler(), IntOrPercent(2)), fleet(new_ready=2, old_pending=2, old_ready=30))

    assert (listed.count_spare(3, without=()), listed.pods_read) == (0, 4)
    list(listed.best_first(0, fleet_status))
    assert listed.count_spare(3, without=()) == 3
    assert listed.count_spare(99, without={"uid-old-ready-000"}) == 29


@pytest.mark.parametrize(("amount", "mark"), [(4, "c"), (8, "a"), (10, "")])
def test_the_low_water_mark_has_over_half_of_the_buffer_from_it_on(amount, mark):
    pods = [*map(room_pod, "edcba"), room_pod("f", "occupied"), room_pod("g", "pending")]

    assert reconcile_offline(scheduler(autoscaling=buffer(amount)), pods, NOW).state.status.low_water_mark == mark
