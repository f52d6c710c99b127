"""The planner and the second check under random demand, starts, versions, and repeated, late or lost messages."""

from dataclasses import dataclass, replace
from datetime import timedelta

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

from podsteward.rules.rooms.fleet import Add, Remove, Step
from podsteward.rules.rooms.manifests import room_name
from podsteward.rules.rooms.observe import read_room
from podsteward.rules.rooms.revalidate import block_reason
from podsteward.rules.rooms.scheduler import major
from podsteward.rules.rooms.state import ScalingState
from tests.support.rooms import NOW, buffer, cycle, occupancy, room_pod, scheduler

HOLD_SECONDS = 180
SIZES = [
    {"roomsReplicas": 6},
    {"autoscaling": occupancy(min=3, max=14, cooldown=30)},
    {"autoscaling": buffer(3, max=14)},
]
SOME = st.integers(1, 8)


@dataclass
class Server:
    version: str
    born: int
    status: str = "pending"


@dataclass
class Message:
    id: str
    step: Step
    version: str
    sent: int


class FleetMachine(RuleBasedStateMachine):
    @initialize(size=st.sampled_from(SIZES), surge=st.sampled_from(["1", "3", "50%"]), drain=st.booleans())
    def deploy(self, size, surge, drain):
        self.scheduler = scheduler(**size, maxSurge=surge, occupiedRooms="drain" if drain else "replace")
        self.second, self.state, self.message, self.sent = 0, ScalingState(), None, 0
        self.servers = {f"first-{index}": Server(self.scheduler.version, 0, "ready") for index in range(6)}

    @property
    def now(self):
        return NOW + timedelta(seconds=self.second)

    def pod(self, name):
        server = self.servers[name]
        return room_pod(name, server.status, server.version, age=-server.born)

    def turn(self, before, after, number):
        """Rooms of the active version first, as allocation prefers them."""
        chosen = [server for server in self.servers.values() if server.status == before]
        for server in sorted(chosen, key=lambda server: self.scheduler.is_old(server.version))[:number]:
            server.status = after

    @rule(number=SOME)
    def matches_begin(self, number):
        self.turn("ready", "occupied", number)

    @rule(number=SOME)
    def matches_end(self, number):
        self.turn("occupied", "ready", number)

    @rule(number=SOME, outcome=st.sampled_from(["ready", "ready", "error"]))
    def rooms_start(self, number, outcome):
        self.turn("pending", outcome, number)

    @rule(step=st.sampled_from([1, 1, -1]))
    def switch_version(self, step):
        self.scheduler = replace(self.scheduler, version=f"v{max(1, major(self.scheduler.version) + step)}.0.0")

    @rule(seconds=st.sampled_from([3, 3, 60, 200]), deliveries=st.sampled_from([0, 1, 1, 2]))
    def run_cycle(self, seconds, deliveries):
        """With no delivery, the message is late; it is lost if its slot runs out first."""
        self.second += seconds
        if self.message and self.second - self.message.sent > HOLD_SECONDS:
            self.message = None
        pods = [self.pod(name) for name in self.servers]
        self.plan = cycle(self.scheduler, pods, now=self.now, state=self.state, busy=bool(self.message))
        self.state = self.plan.state
        if self.plan.step:
            assert self.message is None, "one operation at a time"
            self.check(self.plan)
            self.sent += 1
            self.message = Message(str(self.sent), self.plan.step, self.scheduler.version, self.second)
        for _ in range(deliveries if self.message else 0):
            self.execute(self.message)
        self.message = None if deliveries else self.message

    def check(self, plan):
        desired, live = plan.fleet.desired, [room for room in plan.rooms if room.live]
        old = [room for room in live if self.scheduler.is_old(room.version)]
        if isinstance(plan.step, Add):
            surge = self.scheduler.max_surge.rooms(desired) if old else 0
            assert len(live) + plan.step.amount <= desired + surge, "the surge is bounded"
            return
        going = [room for room in live if room.name in {target.name for target in plan.step.targets}]
        serving, serving_going = sum(room.serving for room in live), sum(room.serving for room in going)
        assert not serving_going or serving - serving_going >= desired, "enough rooms go on serving"
        assert not plan.fleet.rolling or all(room in old for room in going), "a rollout removes only old rooms"

    def execute(self, message):
        if isinstance(message.step, Remove):
            for target in message.step.targets:
                self.remove(target, message.version)
        elif not self.scheduler.is_old(message.version):
            for index in range(message.step.amount):
                self.servers.setdefault(room_name("arena", message.id, index), Server(message.version, self.second))

    def remove(self, target, version):
        if target.name not in self.servers:
            return
        room = read_room(self.scheduler, self.pod(target.name), self.now)
        if not block_reason(
            self.scheduler, target, room, planned_under=version, deleting=False, since=None, now=self.now
        ):
            ends_match = self.servers.pop(target.name).status == "occupied"
            assert not ends_match or (target.chosen_as == "occupied" and not self.scheduler.drains)

    def teardown(self):
        """Once matches end and rooms start, the fleet settles on the active version."""
        if not hasattr(self, "scheduler"):
            return
        for _ in range(60):
            self.turn("occupied", "ready", len(self.servers))
            self.turn("pending", "ready", len(self.servers))
            self.run_cycle(60, 1)
            if self.plan.phase == "steady" and len(self.servers) == self.plan.fleet.desired:
                break
        states = [(server.version, server.status) for server in self.servers.values()]
        assert states == [(self.scheduler.version, "ready")] * self.plan.fleet.desired


TestFleet = FleetMachine.TestCase
TestFleet.settings = settings(max_examples=100, stateful_step_count=60)
