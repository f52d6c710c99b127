"""Versions that pass their validation and go wrong later, and outages that only look like that."""

from dataclasses import dataclass, field
from datetime import timedelta

import pytest

from podsteward.model.durations import show_time
from podsteward.model.room_labels import USED
from podsteward.rules.rooms.manifests import status_patch
from podsteward.rules.rooms.observe import Heartbeat
from podsteward.rules.rooms.reconcile import reconcile_offline
from podsteward.rules.rooms.rollout import is_bad_version
from podsteward.rules.rooms.scaling import MASS_SILENCE
from podsteward.rules.rooms.state import ScalingState
from tests.support.rooms import (
    NEW,
    NOW,
    OLD,
    ago,
    asked,
    buffer,
    cycle,
    fleet,
    removed,
    room_pod,
    scheduler,
    trouble,
)

STARTUP = 10
HOUR = 3600


def exited(name, status, code, **options):
    ending = {"phase": "Failed" if code else "Succeeded", "states": [{"terminated": {"exitCode": code}}]}
    return room_pod(name, status, ready=False, **ending, **options)


@dataclass
class World:
    """`fate` is what each new room does after serving for `life` seconds. The first rooms are given by status."""

    subject: object
    first: dict
    version: str = OLD
    fate: str = "serves"
    life: int = 5
    hung: tuple = ()  # first rooms that stopped pinging at second 0
    api_works: object = lambda second: True
    second: int = 0
    made: int = 0
    gone: list = field(default_factory=list)

    def __post_init__(self):
        self.born = dict.fromkeys(self.first, -1000)
        self.heard = {name: Heartbeat(NOW) for name in self.first}
        self.state = ScalingState()

    def pod(self, name, now):
        born = self.born[name]
        served = self.second - born - STARTUP
        over = name not in self.first and self.fate != "serves" and served >= self.life
        if served >= 0 and not over and name not in self.hung and self.api_works(self.second):
            self.heard[name] = Heartbeat(now)
        elif over:  # it pinged to its end, whether or not a cycle ran meanwhile
            self.heard[name] = Heartbeat(NOW + timedelta(seconds=born + STARTUP + self.life))
        if name in self.first:
            return room_pod(name, self.first[name], self.version, age=-born)
        if over and self.fate != "hangs":
            return exited(name, "ready", int(self.fate == "crashes"), age=-born)
        status = "ready" if name in self.heard else "pending" if served < 0 else "unlabelled"
        return room_pod(name, status, age=-born, ready_changed=-born - STARTUP * (served >= 0))

    def run(self, until, *, probation=False):
        """True if it stopped for a rollback."""
        while self.second < until:
            now = NOW + timedelta(seconds=self.second)
            pods = [self.pod(name, now) for name in self.born]
            self.plan = cycle(self.subject, pods, now=now, heartbeats=self.heard, state=self.state)
            self.state = self.plan.state
            if probation and is_bad_version(self.subject, self.plan.rooms, self.state.failures):
                return True
            for _ in range(asked(self.plan)):
                self.made += 1
                self.born[f"new-{self.made}"] = self.second
            for name in removed(self.plan):
                del self.born[name]
                self.gone.append(name)
            self.second += 3 if self.plan.converging else 60 - self.second % 60
        return False


def idle(number):
    return {f"first-{index}": "ready" for index in range(number)}


@pytest.mark.parametrize("fate", ["crashes", "exits"])
@pytest.mark.parametrize("life", [5, 20, 55])
def test_no_old_room_goes_for_one_that_ends_within_min_ready_seconds(fate, life):
    world = World(scheduler(roomsReplicas=20, minReadySeconds=60), idle(20), fate=fate, life=life)

    assert world.run(600, probation=True)
    assert world.first.keys() <= world.born.keys()


def test_a_healthy_version_rolls_out_after_min_ready_seconds():
    world = World(scheduler(roomsReplicas=4, maxSurge="100%", minReadySeconds=60), idle(4))

    world.run(STARTUP + 60)
    assert (world.gone, world.plan.summary.partition(": ")[2]) == ([], "waiting for 4 new rooms to stay ready")
    assert not world.run(180, probation=True)
    assert world.gone == list(world.first)


def test_rooms_that_exit_unused_are_replaced_ever_more_slowly():
    world = World(scheduler(roomsReplicas=20), {}, fate="exits")

    world.run(900)

    assert world.made <= 8 * 20
    assert "before any match" in trouble(world.plan)[0]


def test_a_room_that_ends_after_its_match_has_not_failed():
    used = {USED: status_patch("occupied", NOW)["metadata"]["annotations"][USED]}
    pods = [exited("a", "occupied", 0), exited("b", "ready", 0, annotations=used), exited("c", "ready", 0, age=HOUR)]

    assert USED not in status_patch("ready", NOW)["metadata"]["annotations"]
    assert cycle(scheduler(), pods).state.failures.rooms == 0
    assert cycle(scheduler(), [room_pod(status="terminated")]).state.failures.rooms == 1


def test_one_failed_room_holds_the_old_ones_for_two_minutes_but_not_offline():
    subject, pods = scheduler(roomsReplicas=20), fleet(old_ready=20, new_ready=5)
    failed = cycle(subject, [*pods, room_pod("broken", "error")])

    def later(seconds):
        return asked(cycle(subject, pods, now=NOW + timedelta(seconds=seconds), state=failed.state))

    assert (removed(failed), later(119), later(120)) == (["broken"], 0, -5)
    assert "CrashLoopBackOff" in trouble(failed)[0]
    assert asked(reconcile_offline(subject, [*pods, room_pod("broken", "error")], NOW).plan) == -6


@pytest.mark.parametrize(
    ("status", "playing", "bad_after"),
    [("occupied", 0, 3), ("occupied", 8, 9), ("ready", 0, 11)],
    ids=["every match crashes", "many matches go well", "idle rooms crash"],
)
def test_crashes_add_up_although_idle_rooms_outnumber_each_cycle_s(status, playing, bad_after):
    subject, state = scheduler(roomsReplicas=20), ScalingState()
    for crashes in range(1, bad_after + 1):
        second = 40 * crashes
        others = [room_pod(f"{n}", "occupied" if n < playing else "ready", age=35 - second) for n in range(20)]
        pods = [*others, exited(f"crashed-{crashes}", status, 139, age=35 - second)]
        plan = cycle(subject, pods, now=NOW + timedelta(seconds=second), state=state)
        state = plan.state

        assert is_bad_version(subject, plan.rooms, state.failures) is (crashes == bad_after)
    assert f"{bad_after} rooms failed" in trouble(plan)[0]
    assert "exited with 139" in trouble(plan)[0]
    assert trouble(cycle(subject, others, now=NOW + timedelta(hours=1), state=state)) == ()


def test_a_version_that_pings_once_and_hangs_is_rolled_back():
    world = World(scheduler(roomsReplicas=20), idle(20), fate="hangs")

    assert world.run(1200, probation=True)
    assert "no ping" in world.state.failures.cause


@pytest.mark.parametrize("status", ["ready", "occupied"])
def test_hung_rooms_expire_once_a_room_made_since_keeps_pinging(status):
    first = {"a": status, "b": status, "c": "occupied"}
    world = World(scheduler(roomsReplicas=3, occupiedRooms="drain"), first, NEW, hung=("a", "b"))

    world.run(600)
    assert (world.made, world.gone) == (1, [])
    world.run(1500)
    assert (world.made, world.gone, world.plan.phase, trouble(world.plan)) == (2, ["a", "b"], "steady", ())


OUTAGES = {
    "unbroken": lambda second: second > 3 * HOUR,
    "with a flicker": lambda second: second == HOUR or second > 3 * HOUR,
}


@pytest.mark.parametrize("api_works", OUTAGES.values(), ids=OUTAGES)
def test_a_long_outage_expires_nothing_and_does_not_churn(api_works):
    first = idle(8) | {"match": "occupied"}
    # The first rooms miss the flicker, and are heard a cycle later than the stand-ins when the API is back.
    world = World(scheduler(autoscaling=buffer(8)), first, NEW, hung=tuple(first), api_works=api_works)

    assert not world.run(3 * HOUR + 61, probation=True)
    assert (world.gone, trouble(world.plan), world.plan.converging) == ([], (MASS_SILENCE,), False)
    assert 0 < world.made <= 6
    world.hung = ()
    world.run(4 * HOUR)
    assert (len(world.born), world.plan.phase) == (9, "steady")
    assert "match" in world.born


@pytest.mark.parametrize(
    ("status", "api_works", "gone"), [("occupied", False, False), ("occupied", True, True), ("ready", False, True)]
)
def test_a_lone_silent_room_keeps_its_match_until_an_extra_room_is_heard(status, api_works, gone):
    world = World(scheduler(roomsReplicas=1), {"lone": status}, NEW, hung=("lone",), api_works=lambda _: api_works)

    world.run(HOUR)

    assert ("lone" in world.gone) is gone
    assert gone or world.made == 1


@pytest.mark.parametrize("silent_for", [130, 320])
@pytest.mark.parametrize("version", [OLD, NEW])
def test_no_room_is_removed_as_idle_while_most_are_quiet(silent_for, version):
    pods = [room_pod(name, version=version, age=2000) for name in "abcd"]
    heartbeats = {pod.name: Heartbeat(ago(silent_for)) for pod in pods}

    assert asked(cycle(scheduler(roomsReplicas=2), pods, heartbeats=heartbeats)) == 0


@pytest.mark.parametrize(("unready_for", "named"), [(240, False), (241, True)])
def test_a_probed_room_that_hangs_in_use_is_named(unready_for, named):
    hung = room_pod("stuck", "occupied", OLD, age=HOUR, ready=False, ready_changed=unready_for)
    plan = cycle(scheduler(roomsReplicas=1, readiness="probe", occupiedRooms="drain"), [hung], heartbeats={})

    assert (asked(plan), "stuck" in "".join(trouble(plan))) == (0, named)


def test_min_ready_seconds_count_from_the_first_ping():
    subject = scheduler(roomsReplicas=1, maxSurge="1", minReadySeconds=60)

    def pinged(seconds):
        new = room_pod(age=100, annotations={"podsteward/status-since": show_time(ago(seconds))})
        return asked(cycle(subject, [*fleet(old_ready=1), new]))

    assert (pinged(59), pinged(60)) == (0, -1)
