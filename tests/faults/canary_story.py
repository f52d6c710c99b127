"""Two releases with a canary: the first is rolled back, and the second is rolled out."""

from functools import partial

from podsteward.store.schedulers import SchedulerRepository
from tests.faults.cluster import is_ready, label
from tests.faults.room_stories import VERSION, RoomStory, is_counted
from tests.support.rooms import buffer

STABLE, BAD, GOOD = "v1.0.0", "v2.0.0", "v3.0.0"
CANARY_ROOMS = {BAD: 2, GOOD: 1}
RAISED_MIN = 3
SURGE = 2
DURATION = 50  # seconds for which the good canary must serve


def _rooms_of(version, pods):
    return {name: pod for name, pod in pods.items() if is_counted(pod) and label(pod, VERSION) == version}


class Canary(RoomStory):
    """The bad version raises `min` and passes its validation, but its other rooms crash. A match outlasts it."""

    name = "canary"
    rooms_at_first = 2
    page_size = 4
    exact_times = True
    stormy_minutes = 14
    waiting_minutes = 20  # the storm may leave both releases still to do

    def __init__(self, run):
        super().__init__(run)
        self._doomed = set()
        self._was_rolled_back = False
        self._proven_at = float("inf")

    def begin(self):
        self._release("game:1", self.rooms_at_first)
        self._release("game:2", RAISED_MIN, canary={"rooms": CANARY_ROOMS[BAD]})
        self._mark("arena-0", "occupied")

    def _release(self, image, rooms, **settings):
        self.timeline.note(f"the operator releases {image}, with a min of {rooms}")
        self.apply(image, autoscaling=buffer(1, min=rooms, max=rooms), maxSurge=str(SURGE), **settings)

    def tick_event(self):
        """An apply ends what a rollback keeps, so the operator first gives the fleet time to shrink by mistake."""
        pods = self.cluster.pods()
        is_whole = len(pods) == len(_rooms_of(STABLE, pods)) == RAISED_MIN
        if self._image == "game:2" and self._was_rolled_back and is_whole:
            self._release("game:3", RAISED_MIN, canary={"rooms": CANARY_ROOMS[GOOD], "duration": f"{DURATION}s"})
            self.play("arena-0", 330)
        self._was_rolled_back = bool(SchedulerRepository(self.run.table).get("arena").value.rolled_back)
        return super().tick_event()

    def control(self):
        pods = self.cluster.pods()
        for name, pod in _rooms_of(BAD, pods).items():
            if is_ready(pod) and name not in self._doomed:
                # The first crashes alone, so that the canary itself has a room to replace and remove.
                self.timeline.after(100 if self._doomed else 5, partial(self._crash, name))
                self._doomed.add(name)
        if any(map(is_ready, _rooms_of(GOOD, pods).values())):
            self._proven_at = min(self._proven_at, self.timeline.seconds + DURATION)

    def _crash(self, name):
        if name in _rooms_of(BAD, self.cluster.pods()):
            self.timeline.note(f"{name} crashes")
            self.cluster.become(name, "failed")

    def judge(self, write):
        is_proven = self.timeline.seconds >= self._proven_at
        others = {name: pod for name, pod in write.pods.items() if name != write.name}
        fleet = [*_rooms_of(STABLE, others).values(), *_rooms_of(GOOD, others).values()]
        if write.result == "created":
            version = label(self.cluster.pods()[write.name], VERSION)
            if version == GOOD and is_proven:
                self._judge_addition(write, len(fleet) + 1, RAISED_MIN + SURGE)
            else:
                self._judge_addition(write, len(_rooms_of(version, others)) + 1, CANARY_ROOMS.get(version, RAISED_MIN))
        elif is_counted(write.pod):
            version = label(write.pod, VERSION)
            if version == STABLE and not is_proven:
                self.broken("allowed", f"{write.name} of the stable version went before a canary had proved itself")
            self._judge_removal(write, fleet, 0 if version == BAD else RAISED_MIN)

    def unfinished(self):
        if self._image != "game:3":
            return [f"the fleet is not back at {RAISED_MIN} rooms of {STABLE} after a rollback"]
        pods = self.cluster.pods()
        miscount = [f"{len(pods)} rooms for {RAISED_MIN}"] if len(pods) != RAISED_MIN else []
        return miscount + [f"{name} is still there" for name in pods if name not in _rooms_of(GOOD, pods)]
