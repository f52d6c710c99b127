"""What ApiClient really sends, to a TLS server on loopback, with the settings for EKS and with a kubeconfig."""

import gzip
import json
import socket
import ssl
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import urllib3

from podsteward.clients.kube.connection import from_endpoint, from_kubeconfig
from podsteward.clients.kube.transport import ApiStatusError, Transport
from podsteward.model.errors import TransientError
from podsteward.sandbox.control_plane import write_certificates
from podsteward.stack import files


class Handler(BaseHTTPRequestHandler):
    """Answers with the status that the path names, and echoes the request's body, gzipped."""

    protocol_version = "HTTP/1.1"

    def do_GET(self):
        body = gzip.compress(self.rfile.read(int(self.headers.get("Content-Length", 0))))
        self.server.requests.append((self.path, self.headers, self.client_address))
        if self.path == "/hang":
            return
        self.send_response(int(self.path[1:]))
        headers = {"Content-Length": len(body), "Content-Encoding": "gzip", "Location": "/200", "Retry-After": 1}
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_DELETE = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path):
    certificates = write_certificates(tmp_path)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificates.server, certificates.server_key)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        server.url, server.ca, server.requests = f"https://127.0.0.1:{server.server_port}", certificates.authority, []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(params=["endpoint", "kubeconfig"])
def connect(request, server, tmp_path, monkeypatch):
    def connect(ca=server.ca):
        if request.param == "endpoint":
            return from_endpoint(server.url, ca.read_text(), lambda: "Bearer token")
        kubeconfig = {
            "clusters": [{"name": "c", "cluster": {"server": server.url, "certificate-authority": str(ca)}}],
            "users": [{"name": "u", "user": {"token": "token"}}],
            "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}],
        }
        (tmp_path / "kubeconfig").write_text(json.dumps(kubeconfig))
        return from_kubeconfig(str(tmp_path / "kubeconfig"), "x")

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return connect


def transport(connection, seconds_left=60):
    return Transport(lambda _: connection, lambda: seconds_left)


def test_requests_carry_the_token_accept_gzip_and_share_a_connection(server, connect):
    shared = transport(connect())

    assert json.loads(shared.call("DELETE", "/200", body={"größe": (1,)})) == {"größe": [1]}
    assert shared.call("GET", "/200") == b""

    sent = {(headers["Authorization"], headers["Accept-Encoding"], client) for _, headers, client in server.requests}
    assert [headers for *headers, _ in sent] == [["Bearer token", "gzip"]]


@pytest.mark.parametrize(("path", "error"), [("/307", ApiStatusError), ("/503", TransientError)])
def test_urllib3_follows_no_redirect_and_repeats_no_write(server, connect, path, error):
    with pytest.raises(error, match=f"answered {path[1:]}"):
        transport(connect()).call("DELETE", path)
    assert len(server.requests) == 1


def test_a_request_times_out_with_the_function(server, connect):
    with pytest.raises(TransientError, match="timed out"):
        transport(connect(), seconds_left=0.5).call("DELETE", "/hang")


def test_a_certificate_from_another_ca_is_a_tls_error(connect, tmp_path_factory):
    other = write_certificates(tmp_path_factory.mktemp("other")).authority
    with pytest.raises(urllib3.exceptions.SSLError, match="CERTIFICATE_VERIFY_FAILED"):
        connect(other).request("GET", "/200", {}, None, (5, 5))


def test_an_endpoint_is_reached_without_the_environment_s_proxy(server, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("https_proxy", f"http://127.0.0.1:{closed.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "")
        assert transport(from_endpoint(server.url, server.ca.read_text(), str)).call("GET", "/200") == b""


def test_only_the_reaper_and_the_forwarder_import_kubernetes_protobuf_or_grpc_before_a_request():
    code = "import runpy, sys\nfor path in sys.argv[1:]: runpy.run_path(path)\n"
    code += "assert not {'kubernetes', 'google.protobuf', 'grpc'} & set(sys.modules)"
    handlers = files.ROOT.glob("functions/*/handler.py")
    others = [path for path in handlers if path.parent.name not in ("reaper", "forwarder")]
    subprocess.run([sys.executable, "-c", code, *others], check=True)
