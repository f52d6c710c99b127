"""Simulated time. Things happen in the order of their times, and nothing really waits."""

import heapq
import itertools
from datetime import UTC, datetime, timedelta

HEAD_START = timedelta(minutes=10)  # so that whatever the API server stamps is in the simulated past


def since(entries, moment):
    """Each entry begins with a time, and stands until the next. These have stood at `moment`, or later."""
    ends = [start for start, *_ in entries[1:]] + [float("inf")]
    return [entry for entry, end in zip(entries, ends, strict=True) if end >= moment]


class Timeline:
    def __init__(self, on_the_minute=False):
        self.seconds = 0.0
        self.trace = []
        self._origin = datetime.now(UTC).replace(microsecond=0) + HEAD_START
        if on_the_minute:
            self._origin = self._origin.replace(second=0)
        self._agenda = []
        self._order = itertools.count()

    def now(self):
        return self._origin + timedelta(seconds=self.seconds)

    def stamp(self, ago=0):
        return f"{self.now() - timedelta(seconds=ago):%Y-%m-%dT%H:%M:%SZ}"

    def note(self, text):
        self.trace.append(f"{self.seconds:8.2f}  {text}")

    def after(self, seconds, action):
        heapq.heappush(self._agenda, (self.seconds + seconds, next(self._order), action))

    def skip(self, seconds):
        """Move on, unless something else is due first."""
        if self._agenda and self._agenda[0][0] <= self.seconds + seconds:
            return False
        self.seconds += seconds
        return True

    def run(self):
        while self._agenda:
            self.seconds, _, action = heapq.heappop(self._agenda)
            action()
