"""A game server in miniature: one player guesses a number over TCP, and the rooms API hears how the room is doing."""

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


def tell(method: str, route: str, body: dict[str, Any]) -> None:
    """A failure must not end the match. The next ping says it again."""
    headers = {"Authorization": f"Bearer {os.environ['PODSTEWARD_ROOM_TOKEN']}"}
    request = urllib.request.Request(f"{ROOM}/{route}", json.dumps(body).encode(), headers, method=method)
    try:
        with urllib.request.urlopen(request, timeout=30) as reply:
            if not (answer := json.load(reply))["success"]:
                print(f"{route}: {answer['message']}", flush=True)
    except OSError as error:
        print(f"{route}: {error}", flush=True)


class Room:
    def __init__(self) -> None:
        self.status = "ready"
        self.stopping = False
        self._one_ping = threading.RLock()  # so that an old status cannot overtake a new one

    def report(self, status: str | None = None) -> None:
        with self._one_ping:
            self.status = status or self.status
            tell("PUT", "ping", {"status": self.status})

    def keep_pinging(self) -> None:
        while True:
            self.report()
            threading.Event().wait(PING_SECONDS)

    def stop(self, *_: object) -> None:
        """On SIGTERM. A match goes on until it ends, or the pod's grace period does."""
        if self.status == "occupied" and not self.stopping:
            print("asked to stop during a match", flush=True)
        self.stopping = True

    def host(self, player: socket.socket, player_id: str) -> None:
        self.report("occupied")
        tell("POST", "playerevent", {"event": "playerJoin", "metadata": {"playerId": player_id}})
        try:
            play(player)
        except (OSError, UnicodeError) as error:
            print(f"the player is gone: {error}", flush=True)
        tell("POST", "playerevent", {"event": "playerLeft", "metadata": {"playerId": player_id}})
        self.report("terminating" if self.stopping else "ready")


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
            room.host(player, f"{address}:{port}")
    room.report("terminated")


if __name__ == "__main__":
    main()
