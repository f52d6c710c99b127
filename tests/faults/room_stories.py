"""The scenarios of rooms, with a plain statement of how many there may be and which may go."""

from datetime import datetime
from functools import partial

from podsteward.admin.catalog import Catalog
from podsteward.documents.parsing import RawDocument
from podsteward.documents.scheduler.load import SCHEDULER
from podsteward.sandbox import builders
from tests.faults.cluster import is_leaving, is_ready, label
from tests.faults.story import Story
from tests.faults.timeline import since
from tests.support.api import believed
from tests.support.rooms import document, occupancy

STATUS, VERSION = "podsteward/status", "podsteward/version"
IN_USE = ("allocated", "active", "occupied")
PATIENT = {"startup": "24h", "heartbeat": "24h"}  # the API server's clock is not the simulated one


def is_counted(pod):
    return not (is_leaving(pod) or label(pod, "podsteward/validation") or pod["status"]["phase"] == "Failed")


class RoomStory(Story):
    cycle = "health_controller"
    page_size = 2
    rooms_at_first = 0
    readiness = "probe"

    @classmethod
    def prepare(cls, sandbox):
        sandbox.grant_rooms(cls.name)

    def __init__(self, run):
        super().__init__(run)
        self._wishes = []  # (since, rooms, surge)
        self._crashes = []
        self._made = set()
        self._heard = {}  # by room and number
        self._image = "game:1"
        for name in self.kube.names("PodDisruptionBudget", self.name):  # or only the first run would make one
            self.kube.delete("PodDisruptionBudget", name, self.name)

    def pods(self):
        labels = {"podsteward/scheduler": "arena", VERSION: "v1.0.0", "podsteward/stack": self.run.sandbox.stack.name}
        rooms = (
            builders.pod(f"arena-{n}", self.name, labels=labels, node="node-a") for n in range(self.rooms_at_first)
        )
        return [(room, "ready", 0) for room in rooms]

    def wish(self, rooms, image="game:1"):
        self.timeline.note(f"the operator asks for {rooms} rooms of {image}")
        self.apply(image, roomsReplicas=rooms)
        self._wishes.append((self.timeline.seconds, rooms, int(image != "game:1")))

    def apply(self, image="game:1", **size):
        settings = {"maxSurge": "1", "occupiedRooms": "drain", "timeouts": PATIENT, **size}
        data = document(image, namespace=self.name, readiness=self.readiness, **settings)
        Catalog(self.run.table).apply(SCHEDULER.read(RawDocument("arena.yaml", data)))
        self._image = image

    def meddle(self, name):
        pod = self.cluster.pods().get(name)
        if pod and is_ready(pod) and is_counted(pod) and label(pod, STATUS) not in IN_USE:
            self.play(name, self.random.choice((30, 100)))

    def play(self, name, seconds):
        self._mark(name, "occupied")
        self.timeline.after(seconds, partial(self._mark, name, "ready"))

    def _mark(self, name, status):
        if name in self.cluster.pods():
            self.timeline.note(f"{name} is {status}")
            self.cluster.patch(name, {"metadata": {"labels": {STATUS: status}}})

    def crash_one(self):
        idle = [name for name, pod in self.cluster.pods().items() if is_ready(pod) and is_counted(pod)]
        for name in idle[:1]:
            self.timeline.note(f"{name} crashes")
            self.cluster.become(name, "failed")
            self._crashes.append(self.timeline.seconds)

    def saw_bus_event(self, kind, detail):
        if kind.startswith("Pod "):  # the reaper's
            return
        event = detail | {"kind": kind}
        if self._heard.setdefault((detail["roomId"], detail["sequence"]), event) != event:
            self.broken("list", f"two events of {detail['roomId']} have the number {detail['sequence']}")

    def statuses(self):
        """Of the pods, once things have settled."""
        rooms = {name: pod for name, pod in self.cluster.pods().items() if not label(pod, "podsteward/validation")}
        return {name: label(pod, STATUS) or "ready" for name, pod in rooms.items()}

    def misinformed(self):
        listed = believed(event for event in self._heard.values() if event["kind"] == "Room Status Changed")
        wrong = [] if listed == self.statuses() else [f"the bus's listener has {listed} for {self.statuses()}"]
        lost = [
            (room, number - 1) for room, number in self._heard if number > 1 and (room, number - 1) not in self._heard
        ]
        return wrong + [f"the event {number} of {room} never came" for room, number in lost]

    def judge(self, write):
        # A cycle may act on any wish that stood while it ran, or since.
        wishes = [wish[1:] for wish in since(self._wishes, write.cycle.started)]
        others = [pod for name, pod in write.pods.items() if name != write.name and is_counted(pod)]
        if write.result == "created":
            self._judge_addition(write, len(others) + 1, max(rooms + surge for rooms, surge in wishes))
        elif is_counted(write.pod):
            crashed = sum(moment >= write.cycle.started for moment in self._crashes)
            self._judge_removal(write, others, min(rooms for rooms, _ in wishes) - crashed)

    def _judge_addition(self, write, rooms, ceiling):
        if write.name in self._made:
            self.broken("once", f"{write.name} was made twice")
        self._made.add(write.name)
        if write.operation["validation"]:
            if any(label(pod, "podsteward/validation") and not is_leaving(pod) for pod in write.pods.values()):
                self.broken("once", f"{write.name} is a second validation room")
        elif rooms > ceiling:
            self.broken("once", f"{write.name} makes {rooms} rooms, where {ceiling} are the most that is wanted")

    def _judge_removal(self, write, others, floor):
        if label(write.pod, STATUS) in IN_USE:
            self.broken("allowed", f"{write.name} was removed while it was {label(write.pod, STATUS)}")
        if len(others) < floor:
            self.broken("budget", f"removing {write.name} left {len(others)} rooms of {floor}")
        replaced = any(label(pod, VERSION) != label(write.pod, VERSION) for pod in others)
        if replaced and is_ready(write.pod) and (serving := sum(map(is_ready, others))) < floor:
            self.broken("budget", f"removing {write.name} left {serving} rooms serving of {floor}")

    def unfinished(self):
        pods, wanted = self.cluster.pods(), self._wishes[-1][1]
        version = "v1" if self._image == "game:1" else "v2"
        stray = [name for name, pod in pods.items() if not (is_counted(pod) and label(pod, VERSION)[:2] == version)]
        miscount = [f"{len(pods)} rooms for {wanted}"] if len(pods) != wanted else []
        return miscount + [f"{name} is still there" for name in stray]


class Grow(RoomStory):
    """A new fleet comes up in three batches, and one of its rooms crashes."""

    name = "grow"
    watches = True
    batch_size = 2

    def begin(self):
        self.wish(4)
        self.timeline.after(50, self.crash_one)


class Roll(RoomStory):
    """A new version is validated and rolled out, while a match goes on in an old room."""

    name = "roll"
    rooms_at_first = 2
    stormy_minutes = 5

    def begin(self):
        self.wish(2)
        self.wish(2, "game:2")
        self.play("arena-0", 150)


class Shrink(RoomStory):
    """A fleet is scaled down in two steps, past rooms that are in use."""

    name = "shrink"
    rooms_at_first = 4

    def begin(self):
        self.wish(2)
        self.play("arena-0", 100)
        self.timeline.after(self.random.choice((1, 59, 61)), partial(self.wish, 1))


class Autoscale(RoomStory):
    """Half of the rooms are kept free. Two matches take the fleet to its maximum, and it shrinks as each ends."""

    name = "autoscale"
    rooms_at_first = 2
    stormy_minutes = 4
    most, cooldown = 3, 100

    def begin(self):
        self._shrunk = {}  # by operation id: when it was planned
        self.apply(autoscaling=occupancy(0.5, min=1, max=self.most, cooldown=self.cooldown))
        self.play("arena-0", 50)
        self.play("arena-1", 110)

    def _matches(self):
        return sum(label(pod, STATUS) in IN_USE for pod in self.cluster.pods().values())

    def _mark(self, name, status):
        super()._mark(name, status)
        self._wishes.append((self.timeline.seconds, max(1, min(2 * self._matches(), self.most)), 0))

    def judge(self, write):
        super().judge(write)
        if write.result == "removed" and write.operation["id"] not in self._shrunk:
            planned = datetime.fromisoformat(write.operation["createdAt"]).timestamp()
            # A stored time has whole seconds.
            if any(abs(planned - earlier) < self.cooldown - 1 for earlier in self._shrunk.values()):
                self.broken("cap", f"{write.name} went in a second scale-down within the cooldown")
            self._shrunk[write.operation["id"]] = planned

    def unfinished(self):
        return super().unfinished() + (["a match goes on"] if self._matches() else [])
