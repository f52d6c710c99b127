"""LowNodeUtilization against a real Prometheus server."""

import json

import pytest
from werkzeug import Response

from podsteward.sandbox import cluster
from podsteward.sandbox.authenticator import signer_of
from podsteward.sandbox.aws_server import Call
from podsteward.sandbox.builders import deployment
from podsteward.sandbox.processes import free_ports
from podsteward.stack import rbac
from tests.support.cli import podsteward
from tests.support.prometheus import policy_asking, proxy_before, query_for, start_prometheus
from tests.support.reaping import cycle, named, outcomes
from tests.support.rights import WORKSPACE

LOADS = {"node-a": 0.9, "node-b": 0.1, "node-c": 0.5}
HOT = query_for(LOADS)


@pytest.fixture(scope="module")
def prometheus(running_sandbox):
    return start_prometheus(running_sandbox.processes)


@pytest.fixture
def apply(sandbox, namespace, tmp_path):
    sandbox.run(deployment("web", namespace, 3, node="node-a"))

    def apply(*documents):
        (tmp_path / "policy.json").write_text(json.dumps(documents))
        assert podsteward("apply", "-f", tmp_path / "policy.json", "--no-preview").status == 0
        return tmp_path / "policy.json"

    return apply


def test_one_pod_leaves_the_loaded_node_and_plans_agree(sandbox, apply, prometheus, tmp_path):
    file = apply(policy_asking(HOT, url=prometheus))
    (tmp_path / "cluster.json").write_text(podsteward("snapshot", "-f", file).out)
    plans = [
        podsteward("plan", "-f", file, *saved, "-o", "json").json
        for saved in ([], ["--snapshot", tmp_path / "cluster.json"])
    ]

    reply = cycle(sandbox)

    (victim,) = named(reply, "remove")
    assert outcomes(sandbox) == {victim: "removed"}
    assert "node-a uses 90% of its MetricResource" in reply["pods"][0]["reasons"][0]["message"]
    assert [named(plan, "remove") for plan in plans] == [[victim], [victim]]


def test_an_answer_that_cannot_be_trusted_evicts_nothing_and_says_why(sandbox, apply, prometheus):
    def spoil(request):
        samples = [{"metric": {"instance": name}, "value": [0, str(load)]} for name, load in LOADS.items()]
        whole = {"status": "success", "data": {"resultType": "vector", "result": samples}}
        return {
            "thanos": Response(json.dumps(whole | {"warnings": ["a store did not answer"]})),
            "victoria": Response(json.dumps(whole | {"isPartial": True})),
            "cut": Response(json.dumps(whole)[:-9]),
            "page": Response("<html>secret</html>"),
            "moved": Response(status=307, headers={"Location": f"{prometheus}/api/v1/query"}),
        }[request.path.split("/")[1]]

    twice = f'{HOT} or label_replace({query_for({"node-a": 0})}, "job", "b", "", "")'
    with proxy_before(prometheus, spoil) as proxy:
        cases = {
            "gives no sample": ("no_such_metric", prometheus),
            "no sample for 1 node, such as node-c": (query_for({"node-a": 0.9, "node-b": 0.1}), prometheus),
            "has the value 90": (query_for(LOADS | {"node-a": 90}), prometheus),
            "has the value -0.1": (query_for(LOADS | {"node-b": -0.1}), prometheus),
            "has the value NaN": (query_for(LOADS | {"node-c": "NaN"}), prometheus),
            "no label `instance`": (f"{HOT} or vector(0.5)", prometheus),
            "several samples": (twice, prometheus),
            "instant vector": ("0.5", prometheus),
            "answered 400: invalid parameter": ("sum(", prometheus),
            "answered 404, but not as Prometheus": (HOT, f"{prometheus}/nowhere"),
            "no answer from": (HOT, f"http://127.0.0.1:{free_ports(1)[0]}"),
            "not one of PrometheusHosts": (HOT, prometheus.replace("127.0.0.1", "localhost")),
            "may be partial: a store": (HOT, f"{proxy}/thanos"),
            "may be partial: it says so": (HOT, f"{proxy}/victoria"),
            "cut answered 200, but not": (HOT, f"{proxy}/cut"),
            "page answered 200, but not": (HOT, f"{proxy}/page"),
            "answered 307": (HOT, f"{proxy}/moved"),
        }
        apply(
            *(
                policy_asking(query, url=url) | {"podsteward": {"name": f"p{n:02}"}}
                for n, (query, url) in enumerate(cases.values())
            )
        )
        reply = cycle(sandbox)

    assert (reply["pods"], outcomes(sandbox)) == ([], {})
    for says, policy in zip(cases, reply["policies"], strict=True):
        assert says in policy["alerts"][0]
        assert "LowNodeUtilization evicts no pod" in policy["alerts"][0]
    assert "secret" not in json.dumps(reply)
    assert len(
        [one for one in podsteward("status", "-o", "json").json["attention"] if one["code"] == "policy-skipped"]
    ) == len(cases)


def test_a_bearer_token_comes_from_the_one_secret_that_is_granted(sandbox, kube, namespace, apply, prometheus):
    def check(request):
        return None if request.headers.get("Authorization") == "Bearer s3cret" else Response(status=401)

    def finding():
        (found,) = (one for one in sandbox.invoke("reaper", {"doctor": True})["findings"] if one["hop"] == "prometheus")
        return f"{found['status']}: {found['detail']}"

    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "token", "namespace": namespace}}
    with proxy_before(prometheus, check) as url:
        apply(policy_asking(HOT, url=url, authToken={"secretReference": {"namespace": namespace, "name": "token"}}))
        assert f"podsteward rbac --prometheus-token {namespace}/token" in finding()
        granted = podsteward("rbac", "--prometheus-token", f"{namespace}/token", "-o", "json").json["items"]
        assert granted[-2:] == rbac.token_read(f"{namespace}/token")
        cluster.apply_rbac(kube, granted)
        assert "(404); create it" in finding()
        for data, says in (
            ({"other": "s3cret"}, "no token under the key"),
            ({"prometheusAuthToken": "old"}, "answered 401"),
        ):
            kube.apply(secret | {"stringData": data})
            assert says in finding()
        kube.apply(secret | {"stringData": {"prometheusAuthToken": "s3cret\n"}})
        assert finding().startswith("ok: policy/descheduler gets 3 samples")
        assert len(named(cycle(sandbox), "remove")) == 1
    assert "s3cret" not in json.dumps(sandbox.logs())


def test_amazon_s_service_gets_the_reaper_s_signature(sandbox, apply, prometheus):
    signers = []

    def check(request):
        signers.append(signer_of(request, "eu-west-1", "aps"))
        sandbox.aws.observe(Call(signers[-1], "aps:QueryMetrics", request.path, b""))

    sandbox.configure(PrometheusWorkspaceArn=WORKSPACE)
    with proxy_before(prometheus, check) as url:
        apply(policy_asking(HOT, url=f"{url}/workspaces/ws-1", sigv4={"region": "eu-west-1"}))
        assert len(named(cycle(sandbox), "remove")) == 1
    assert signers == ["reaper"]


def test_no_credential_goes_unencrypted_to_another_host(sandbox, apply, prometheus):
    apply(policy_asking(HOT, url=prometheus.replace("127.0.0.1", "localhost"), sigv4={"region": "eu-west-1"}))
    reply = sandbox.invoke("reaper", {}, env={"PROMETHEUS_HOSTS": "localhost"})
    assert "which is not encrypted; use https" in reply["policies"][0]["alerts"][0]
