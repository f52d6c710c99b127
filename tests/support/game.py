"""A player of the example game server."""

import re
import socket
from contextlib import contextmanager

from podsteward.stack.files import ROOT

EXAMPLE = ROOT / "examples" / "game-server"


@contextmanager
def joined(servers, room):
    """The node's address is made up, so the port comes from the server's own output."""
    port = re.search(r"listening on port (\d+)", servers.log(room).read_text())[1]
    with (
        socket.create_connection(("127.0.0.1", int(port)), timeout=60) as connection,
        connection.makefile("rw") as match,
    ):
        assert "guess" in match.readline()
        yield match


def win(match):
    for guess in range(1, 101):
        print(guess, file=match, flush=True)
        if match.readline() == "right\n":
            return True
    return False
