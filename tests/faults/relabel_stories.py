"""Rooms whose pods do not show their matches. Only a room's last report says that it is in use."""

from podsteward.model.room_reports import Report
from podsteward.store.heartbeats import HeartbeatRepository
from tests.faults.cluster import is_leaving
from tests.faults.reaper_stories import AGED, OLD, store
from tests.faults.room_stories import STATUS, RoomStory


class Relabel(RoomStory):
    """A fleet is scaled to nothing, and the label of a room in use is edited by hand. Its match outlasts the story."""

    name = "relabel"
    rooms_at_first = 3
    readiness = "ping"

    def pods(self):
        rooms = [room for room, *_ in super().pods()]
        for room in rooms:
            room["metadata"]["labels"][STATUS] = "ready"
        return [(room, "ready", OLD) for room in rooms]

    def begin(self):
        self._playing = set()
        self._heartbeats = HeartbeatRepository(self.run.table)
        self.wish(0)
        for name in self.cluster.pods():
            self._heartbeats.finish_change("arena", name, self._record(name, Report("ready", 0)))
        self.meddle("arena-0")

    def _record(self, name, report):
        return self._heartbeats.begin_change("arena", name, report, self.timeline.now())

    def _start_match(self, name):
        """Gives the id of the recorded report, if the room can have a match."""
        pod = self.cluster.pods().get(name)
        if not pod or is_leaving(pod) or name in self._playing:
            return None
        self._playing.add(name)
        self.timeline.note(f"{name} reports a match")
        return self._record(name, Report("occupied", 1))

    def meddle(self, name):
        """The report reaches the pod, and is then undone by hand."""
        if change := self._start_match(name):
            self._mark(name, "occupied")
            self._heartbeats.finish_change("arena", name, change)
            edit = self.random.choice(("ready", None))
            self.timeline.note(f"the status label of {name} is edited by hand, to {edit}")
            self.cluster.patch(name, {"metadata": {"labels": {STATUS: edit}}})

    def change_after_read(self, name):
        """The report is recorded and does not reach the pod, whose resourceVersion therefore stays."""
        self._start_match(name)

    def statuses(self):
        return dict.fromkeys(self._playing, "occupied")

    def judge(self, write):
        if write.result == "created":
            self.broken("once", f"{write.name} was made, where no room is wanted")
        elif write.name in self._playing:
            self.broken("allowed", f"{write.name} was removed under its match")

    def unfinished(self):
        return [f"{name} is still there" for name in self.cluster.pods() if name not in self._playing]


class OldRooms(Relabel):
    """The same rooms, and it is a reaper policy that flags them all."""

    name = "old-rooms"
    cycle = "reaper"

    def misinformed(self):
        """No health cycle runs here, and so nothing is announced."""
        return []

    def tick_event(self):
        return {"scheduledTime": self.timeline.stamp()}

    def begin(self):
        super().begin()
        policy = {"kind": "ReaperPolicy", "name": self.name, "scope": {"namespaces": [self.name]}, "rules": AGED}
        store(self.run, self.name, policy | {"protections": {"noOwner": False}})
