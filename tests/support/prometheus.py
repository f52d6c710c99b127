"""A real Prometheus server, the proxy that checks credentials before one, and policies that ask it."""

from contextlib import contextmanager

import urllib3
from werkzeug import Response

from podsteward.sandbox.binaries import fetch
from podsteward.sandbox.kube import wait_until
from podsteward.sandbox.processes import free_ports
from podsteward.stack.loopback import serve_on_loopback
from tests.support.descheduler import document, profile


def start_prometheus(processes):
    """Its URL. It scrapes nothing, and ends with `processes`."""
    (port,), program = free_ports(1), fetch(["prometheus=2.34"]) / "bin" / "prometheus"
    (config := processes.folder / "prometheus.yaml").write_text("{}")
    flags = [f"--config.file={config}", f"--web.listen-address=127.0.0.1:{port}", f"--storage.tsdb.path=tsdb-{port}"]
    processes.start("prometheus", [program, *flags], env={})

    def is_ready():
        try:
            return urllib3.request("GET", f"http://127.0.0.1:{port}/-/ready", retries=False).status == 200
        except urllib3.exceptions.HTTPError:
            return False

    wait_until(is_ready, "Prometheus to start")
    return f"http://127.0.0.1:{port}"


@contextmanager
def proxy_before(url, answer):
    """`answer(request)` gives a response of the proxy's own, or None to let the request pass."""

    def handle(request):
        body = request.get_data()
        if (own := answer(request)) is not None:
            return own
        reply = urllib3.request(
            "POST", f"{url}/api/v1/query", body=body, headers={"Content-Type": request.content_type}
        )
        return Response(reply.data, reply.status)

    server = serve_on_loopback(handle)
    try:
        yield f"http://127.0.0.1:{server.port}"
    finally:
        server.shutdown()


def query_for(loads):
    """PromQL that gives each instance its value."""
    return " or ".join(f'label_replace(vector({load}), "instance", "{name}", "", "")' for name, load in loads.items())


def low_utilization(query, **arguments):
    return {
        "thresholds": {"MetricResource": 30},
        "targetThresholds": {"MetricResource": 70},
        "metricsUtilization": {"source": "Prometheus", "prometheus": {"query": query}},
    } | arguments


def policy_asking(query, arguments=None, **server):
    plugins = profile({"LowNodeUtilization": low_utilization(query, **arguments or {})})
    return document(plugins, metricsProviders=[{"source": "Prometheus", "prometheus": server}])
