"""Choosing rooms' host ports. Two rooms with the same port cannot share a node, so the least used ports are chosen."""

from collections import Counter
from collections.abc import Iterable
from random import Random

from podsteward.model.pod import Pod
from podsteward.rules.rooms.allocation import ports_of
from podsteward.rules.rooms.scheduler import HostPort, RoomTemplate

DRAWS = 4
MAX_PORTS_CHOSEN = 50_000  # for one operation, so that its message stays well under SQS's limit


def choose_host_ports(
    template: RoomTemplate, pods: Iterable[Pod], rooms: int, random: Random
) -> tuple[tuple[int, ...], ...]:
    """For each new room, a port for each of the template's `host_ports`. `pods` are the rooms that exist."""
    if not template.host_ports:
        return ()
    used = Counter(port.port for pod in pods if not pod.finished for port in ports_of(pod))
    chooser = _Chooser(template, used, random)
    return tuple(chooser.next_room() for _ in range(min(rooms, MAX_PORTS_CHOSEN // len(template.host_ports))))


class _Chooser:
    def __init__(self, template: RoomTemplate, used: Counter[int], random: Random) -> None:
        self._wanted, self._used, self._random = template.host_ports, used, random
        containers = template.pod_spec["containers"]
        self._fixed = {port.get("hostPort") for container in containers for port in container.get("ports") or ()}
        self._least: dict[range, list[tuple[int, int]]] = {}  # each range's least used ports, with their use

    def next_room(self) -> tuple[int, ...]:
        """Ports are distinct within the room, so the narrowest range chooses first."""
        chosen: dict[HostPort, int] = {}
        for wanted in sorted(self._wanted, key=lambda wanted: wanted.end - wanted.start):
            chosen[wanted] = self._least_used(range(wanted.start, wanted.end + 1), {*self._fixed, *chosen.values()})
            self._used[chosen[wanted]] += 1
        return tuple(chosen[wanted] for wanted in self._wanted)

    def _least_used(self, choices: range, taken: set[int | None]) -> int:
        """Ties are drawn at random, since other schedulers may choose from the same range."""
        # In a wide range a few draws find an unused port, which saves looking at them all.
        for port in self._random.choices(choices, k=DRAWS):
            if not self._used[port] and port not in taken:
                return port
        least = self._least.get(choices, [])
        while least and (self._used[least[-1][1]] != least[-1][0] or least[-1][1] in taken):
            least.pop()
        if not least:
            free = [port for port in choices if port not in taken] or [choices[0]]
            fewest = min(self._used[port] for port in free)
            least = self._least[choices] = [(fewest, port) for port in free if self._used[port] == fewest]
            self._random.shuffle(least)
        return least.pop()[1]
