"""A spike under serviceLevel, where refused allocations are the only sign of the demand."""

from tests.faults.cluster import STARTS, is_leaving, is_ready, label
from tests.faults.match_story import Matches
from tests.faults.room_stories import IN_USE, STATUS
from tests.support.rooms import service_level

NODES = ("node-a", "node-b")
MOST_LEFT = 2  # four square roots of the usual use, which so short a spike leaves far below one room


class Spike(Matches):
    """Five matches ask a packed fleet of one room, and retry under their keys until each has a room.

    A small fleet may have more than half of its demand as a buffer, but not in a spike: over twice its usual use, and
    four rooms. This fleet starts empty, so five matches are the smallest spike.
    """

    name = "spike"
    rooms_at_first = 0
    readiness = "probe"
    page_size = 4
    exact_times = True
    waiting_minutes = 12  # the fleet may keep its size for ten minutes after the demand falls
    matches = ("first", "second", "third", "fourth", "fifth")
    tries, retry_seconds = 100, 25
    match_seconds = 130  # so that no room is free again before the new ones have started

    def begin(self):
        self.apply(autoscaling=service_level(min=0), placement="packed")
        self._wishes.append((0, 1, 0))
        self.timeline.after(self.random.choice((20, 40, 59)), self._spike)

    def _spike(self):
        self._spike_at = self.timeline.seconds
        # One room must stay, and the fleet may grow to the demand and a half.
        self._wishes.append((self._spike_at, 1, len(self.matches) * 3 // 2 - 1))
        self._ask_for_rooms()

    def control(self):
        for number, (name, pod) in enumerate(self.cluster.pods().items()):
            if "nodeName" not in pod["spec"] and not is_leaving(pod):
                self.cluster.bind(name, NODES[number % len(NODES)])

    def _start_match(self, room, match):
        super()._start_match(room, match)
        # Without faults, all rooms are ordered by the first retry, and taken by the first retry after they start.
        waited = self.timeline.seconds - self._spike_at
        if waited > max(STARTS) + 2 * self.retry_seconds and not self.run.plan.injected:
            self.broken("converges", f"the {match} match waited for {waited:.0f} seconds, though nothing failed")

    def unfinished(self):
        pods = self.cluster.pods()
        waiting = [f"the {match} match has no room" for match in self.matches if match not in self._given]
        busy = [
            f"{name} is not free" for name, pod in pods.items() if label(pod, STATUS) in IN_USE or not is_ready(pod)
        ]
        return waiting + busy + ([] if 1 <= len(pods) <= MOST_LEFT else [f"{len(pods)} rooms for no match"])
