"""Whole cycles and the second check under random demand, starts, releases, and repeated, late or lost messages."""

from dataclasses import dataclass, replace
from datetime import timedelta

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from podsteward.rules.rooms.fleet import Add, Remove, Step
from podsteward.rules.rooms.manifests import room_name
from podsteward.rules.rooms.observe import read_room
from podsteward.rules.rooms.reconcile import LeaseStatus, ReconcileInput, reconcile
from podsteward.rules.rooms.revalidate import block_reason
from podsteward.rules.rooms.scheduler import major
from podsteward.rules.rooms.versions import SchedulerVersion
from tests.support.rooms import NOW, OLD, buffer, first_version, occupancy, room_pod, service_level, version_of

HOLD_SECONDS = 180
WINDOW = range(600, 1800)  # in seconds from NOW, which is noon
SCHEDULED_MIN = 16
SCHEDULES = [{"hours": "12:10-12:30", "min": SCHEDULED_MIN, "max": 30}]
SIZES = st.sampled_from(
    [
        {"roomsReplicas": 6},
        {"roomsReplicas": 9},
        {"autoscaling": occupancy(min=3, max=14, cooldown=30)},
        {"autoscaling": buffer(3, max=14)},
        {"autoscaling": buffer(2, max=8, schedules=SCHEDULES, maxScaleDown=3)},
        {"autoscaling": service_level(min=0, max=40)},
        {"autoscaling": service_level(min=0, max=12, schedules=SCHEDULES)},
    ]
)
CANARIES = st.sampled_from([None, {"rooms": 2}, {"rooms": "30%"}, {"rooms": 3, "duration": "5m"}])
SOME = st.integers(1, 8)


@dataclass
class Server:
    version: str
    born: int
    status: str = "pending"
    validates: str = ""


@dataclass
class Message:
    id: str
    step: Step
    version: str
    sent: int


class FleetMachine(RuleBasedStateMachine):
    @initialize(size=SIZES, surge=st.sampled_from(["1", "3", "50%"]), drain=st.booleans())
    def deploy(self, size, surge, drain):
        self.settings = {"maxSurge": surge, "occupiedRooms": "drain" if drain else "replace"}
        self.size, self.loaded = size, first_version(**size, **self.settings)
        self.second, self.state, self.sent, self.waiting = 0, None, 0, 0
        self.messages = {}  # by lease
        self.servers = {f"first-{index}": Server(OLD, 0, "ready") for index in range(6)}

    @property
    def now(self):
        return NOW + timedelta(seconds=self.second)

    @property
    def scheduler(self):
        return self.loaded.active

    @property
    def record(self):
        return self.loaded.record

    def room(self, name):
        server = self.servers[name]
        marks = {"podsteward/validation": "true"}, {"podsteward/trial": server.validates}
        labels, annotations = marks if server.validates else ({}, {"podsteward/allocated-at": "2027-01-01T12:00:00Z"})
        pod = room_pod(name, server.status, server.version, age=-server.born, labels=labels, annotations=annotations)
        return read_room(self.scheduler, pod, self.now)

    def turn(self, before, after, number, among=lambda server: not server.validates):
        """Rooms of the active version first, as allocation prefers them. Returns how many there were."""
        chosen = [server for server in self.servers.values() if server.status == before and among(server)]
        for server in sorted(chosen, key=lambda server: self.scheduler.is_old(server.version))[:number]:
            server.status = after
        return min(number, len(chosen))

    def reconcile(self):
        leases = (LeaseStatus(busy=lease in self.messages) for lease in ("fleet", "validation"))
        inputs = ReconcileInput(self.now, self.state, *leases, waiting=self.waiting)
        return reconcile(self.loaded, [self.room(name) for name in self.servers], inputs)

    @rule(number=SOME)
    def matches_begin(self, number):
        self.waiting = number - self.turn("ready", "occupied", number)

    @rule(number=SOME)
    def matches_end(self, number):
        self.turn("occupied", "ready", number)

    @rule(number=SOME, outcome=st.sampled_from(["ready", "ready", "error"]))
    def rooms_start(self, number, outcome):
        self.turn("pending", outcome, number, among=lambda server: True)

    @precondition(lambda self: not self.record.candidate)
    @rule(size=SIZES, canary=CANARIES, validated=st.booleans())
    def release(self, size, canary, validated):
        version = self.record.next_version(is_major=True)
        entry, new = (
            SchedulerVersion(version, version, self.now),
            version_of(version, **size, **self.settings, canary=canary),
        )
        record = self.record.with_new_version(entry, new.document)
        record = record.promoted(entry, new, self.now) if validated else record
        self.loaded = replace(self.loaded, record=record, versions={**self.loaded.versions, version: new})

    @precondition(lambda self: self.record.stable)
    @rule(number=SOME, status=st.sampled_from(["ready", "occupied"]))
    def canary_rooms_crash(self, number, status):
        self.turn(status, "error", number, among=lambda server: self.scheduler.is_canary(server.version))

    @precondition(lambda self: self.record.stable and not self.record.candidate)
    @rule()
    def promote(self):
        self.loaded = replace(self.loaded, record=self.record.with_canary_promoted("promote", self.now))

    @precondition(lambda self: self.record.previous and not self.record.candidate)
    @rule()
    def undo(self):
        before, version = self.reconcile(), self.record.stable or self.record.previous
        chain_is_kept = len(self.record.kept_capacity) < 3 and before.record == self.record
        self.loaded = replace(
            self.loaded, record=self.record.switched_to(version, self.loaded.versions[version].document, self.now)
        )
        assert not chain_is_kept or self.reconcile().plan.fleet.desired >= before.plan.fleet.desired, "capacity is kept"

    @rule(seconds=st.sampled_from([3, 3, 60, 200, 500]), deliveries=st.sampled_from([0, 1, 1, 2]))
    def run_cycle(self, seconds, deliveries):
        """With no delivery, a message is late; it is lost if its lease runs out first."""
        self.second += seconds
        self.messages = {lease: one for lease, one in self.messages.items() if self.second - one.sent <= HOLD_SECONDS}
        result = self.reconcile()
        self.loaded, self.state, self.plan = replace(self.loaded, record=result.record), result.state, result.plan
        self.check_size(result.plan.fleet)
        if result.plan.step:
            self.check_fleet_step(result.plan)
        if result.canary and result.canary.step:
            self.check_canary_step(result.canary.step, result.plan)
        for lease, step in {"fleet": result.plan.step, "validation": result.second_step}.items():
            if step:
                assert lease not in self.messages, "one operation at a time"
                self.sent += 1
                self.messages[lease] = Message(str(self.sent), step, self.record.active, self.second)
        for message in [*self.messages.values()] * deliveries:
            self.execute(message)
        self.messages, self.waiting = {} if deliveries else self.messages, 0

    def check_size(self, fleet):
        autoscaling = self.scheduler.autoscaling
        if autoscaling and autoscaling.schedules:
            is_needed = self.second in WINDOW or self.second + 120 in WINDOW
            assert not is_needed or fleet.desired >= SCHEDULED_MIN, "rooms are ordered in time for a window"
            assert fleet.desired >= fleet.usage.in_use, "no match ends for a schedule"
        if autoscaling and self.scheduler.service_level and not self.record.kept_capacity:
            assert fleet.desired >= min(autoscaling.max, fleet.usage.in_use + self.waiting), "a refusal is demand"

    def check_fleet_step(self, plan):
        scheduler, step, desired = self.scheduler, plan.step, plan.fleet.desired
        live = [room for room in plan.rooms if room.live and not scheduler.is_canary(room.version)]
        old = [room for room in live if scheduler.is_old(room.version)]
        if isinstance(step, Add):
            surge = scheduler.max_surge.rooms(desired) if old and not scheduler.after_canary else len(old)
            assert len(live) + step.amount <= desired + surge, "the surge is bounded"
            assert step.version == (self.record.stable or self.record.active), "a canary's fleet stays as it is"
            return
        names = {target.name for target in step.targets}
        going = [room for room in live if room.name in names]
        serving, serving_going = sum(room.serving for room in live), sum(room.serving for room in going)
        assert not serving_going or serving - serving_going >= desired, "enough rooms serve, without any canary"
        assert not plan.fleet.rolling or all(room in old for room in going), "a rollout removes only old rooms"
        if not plan.fleet.rolling and scheduler.autoscaling and scheduler.autoscaling.max_scale_down:
            assert len(going) <= 3, "a scale-down is bounded"

    def check_canary_step(self, step, plan):
        rooms = {room.name: room for room in plan.rooms if self.scheduler.is_canary(room.version)}
        if isinstance(step, Add):
            live = sum(room.live for room in rooms.values())
            assert live + step.amount <= self.scheduler.canary.rooms.rooms(plan.fleet.desired), "a canary stays small"
        else:
            assert all(not rooms[target.name].in_use for target in step.targets), "it removes only its own idle rooms"

    def execute(self, message):
        step, candidate = message.step, self.record.candidate
        if isinstance(step, Remove):
            for target in step.targets:
                self.remove(target, message.version)
        elif step.validates == candidate if step.validates else not self.scheduler.is_old(step.version):
            for index in range(step.amount):
                server = Server(step.version, self.second, validates=step.validates.key if step.validates else "")
                self.servers.setdefault(room_name("arena", message.id, index), server)

    def remove(self, target, version):
        if target.name not in self.servers:
            return
        room = self.room(target.name)
        if not block_reason(
            self.scheduler, target, room, planned_under=version, deleting=False, since=None, now=self.now
        ):
            ends_match = self.servers.pop(target.name).status == "occupied"
            assert not ends_match or (target.chosen_as == "occupied" and not self.scheduler.drains)

    def settle(self):
        for _ in range(90):
            self.turn("occupied", "ready", len(self.servers))
            self.rooms_start(len(self.servers), "ready")
            if self.record.stable and not self.record.candidate:
                self.promote()
            self.run_cycle(60, 1)
            is_done = len(self.servers) == self.plan.fleet.desired and not self.record.candidate
            if self.plan.phase == "steady" and is_done:
                break
        states = [(major(server.version), server.status) for server in self.servers.values()]
        assert states == [(major(self.record.active), "ready")] * self.plan.fleet.desired

    def teardown(self):
        """Once matches end and rooms start, the fleet settles on the active version, or goes to nothing and wakes."""
        if not hasattr(self, "loaded"):
            return
        self.settle()
        if all(one.autoscaling and one.autoscaling.min == 0 for one in self.scheduler.capacities):
            self.second += 3600
            self.settle()
            assert not self.servers
            self.matches_begin(5)
            self.run_cycle(3, 1)
            assert 5 <= len(self.servers) <= 7


TestFleet = FleetMachine.TestCase
TestFleet.settings = settings(max_examples=150, stateful_step_count=60)
