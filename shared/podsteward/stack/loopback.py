"""An HTTP server on 127.0.0.1, for the sandbox and for `podsteward proxy`."""

import socket
import threading
from collections.abc import Callable
from ssl import SSLContext
from typing import Any

from werkzeug import Request, Response
from werkzeug.serving import BaseWSGIServer, WSGIRequestHandler, make_server

from podsteward.model.errors import BadInput


class _SilentHandler(WSGIRequestHandler):
    def log(self, *_: Any) -> None:
        """Log nothing, since a request line may hold a room's token."""


def serve_on_loopback(
    handle: Callable[[Request], Response], port: int = 0, tls: SSLContext | None = None
) -> BaseWSGIServer:
    """Serve from a background thread. The socket is opened here, since werkzeug exits if the port is taken."""
    try:
        listening = socket.create_server(("127.0.0.1", port), backlog=512)
    except OSError as error:
        raise BadInput(f"--port: cannot listen on {port} ({error.strerror}); choose another, or 0") from error
    with listening:
        host, port = listening.getsockname()
        app, fd = Request.application(handle), listening.fileno()
        server = make_server(host, port, app, threaded=True, request_handler=_SilentHandler, ssl_context=tls, fd=fd)
    threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
    return server
