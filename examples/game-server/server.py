"""A game server in miniature: each player guesses a number over TCP, and the rooms API hears how the room is doing."""

import json
import os
import random
import signal
import socket
import threading
import urllib.request
from typing import Any

ROOM = "{PODSTEWARD_API_URL}/scheduler/{MAESTRO_SCHEDULER_NAME}/rooms/{MAESTRO_ROOM_ID}".format_map(os.environ)
PING_SECONDS = float(os.environ.get("PING_SECONDS", "30"))
IDLE_SECONDS = 300  # a player who says nothing for this long has left
MAP = random.choice(["dunes", "harbor"])  # a real server would have spent a while loading it


def tell(method: str, route: str, body: dict[str, Any]) -> dict[str, Any]:
    """A failure must not end the match. The next ping says it again."""
    headers = {"Authorization": f"Bearer {os.environ['PODSTEWARD_ROOM_TOKEN']}"}
    request = urllib.request.Request(f"{ROOM}/{route}", json.dumps(body).encode(), headers, method=method)
    try:
        with urllib.request.urlopen(request, timeout=30) as reply:
            answer: dict[str, Any] = json.load(reply)
    except OSError as error:
        answer = {"success": False, "message": error}
    if not answer["success"]:
        print(f"{route}: {answer['message']}", flush=True)
    return answer


class Room:
    def __init__(self) -> None:
        self.matches = 0
        self.stopping = False
        self._known: set[str] = set()
        self._one_ping = threading.Lock()  # so that an old status cannot overtake a new one

    def report(self, more_matches: int = 0) -> None:
        with self._one_ping:
            self.matches += more_matches
            status = "occupied" if self.matches else "terminated" if self.stopping else "ready"
            reply = tell("PUT", "ping", {"status": status, "runningMatches": self.matches, "labels": {"map": MAP}})
            for allocation in reply.get("allocations", ()):
                if allocation["allocationId"] not in self._known:
                    self._known.add(allocation["allocationId"])
                    print(f"allocated: {json.dumps(allocation['metadata'])}", flush=True)

    def keep_pinging(self) -> None:
        while True:
            self.report()
            threading.Event().wait(PING_SECONDS)

    def stop(self, *_: object) -> None:
        """On SIGTERM. A match goes on until it ends, or the pod's grace period does."""
        if self.matches and not self.stopping:
            print("asked to stop during a match", flush=True)
        self.stopping = True

    def host(self, player: socket.socket, player_id: str) -> None:
        self.report(+1)
        tell("POST", "playerevent", {"event": "playerJoin", "metadata": {"playerId": player_id}})
        try:
            play(player)
        except (OSError, UnicodeError) as error:
            print(f"the player is gone: {error}", flush=True)
        tell("POST", "playerevent", {"event": "playerLeft", "metadata": {"playerId": player_id}})
        self.report(-1)


def play(player: socket.socket) -> None:
    secret = random.randint(1, 100)
    player.settimeout(IDLE_SECONDS)
    with player, player.makefile() as lines:
        player.sendall(b"guess my number, from 1 to 100\n")
        while line := lines.readline(20):
            guess = int(line) if line.strip().isdecimal() else 0
            player.sendall(b"right\n" if guess == secret else b"higher\n" if guess < secret else b"lower\n")
            if guess == secret:
                return


def main() -> None:
    room = Room()
    signal.signal(signal.SIGTERM, room.stop)
    with socket.create_server((os.environ.get("HOST", "127.0.0.1"), int(os.environ.get("PORT", "7777")))) as door:
        print(f"listening on port {door.getsockname()[1]}", flush=True)
        threading.Thread(target=room.keep_pinging, daemon=True).start()
        door.settimeout(0.5)
        while not room.stopping:
            try:
                player, (address, port) = door.accept()
            except TimeoutError:
                continue
            threading.Thread(target=room.host, args=(player, f"{address}:{port}")).start()
    room.report()  # Python then waits for the matches that still run


if __name__ == "__main__":
    main()
