import json

from podsteward.model.durations import show_time
from podsteward.runtime import clock
from podsteward.sandbox.builders import deployment, pdb, pod
from tests.support.cli import podsteward
from tests.support.reaping import OLD

POLICY = {"kind": "ReaperPolicy", "name": "old", "rules": {"maxDuration": "1h"}, "overrides": {"maxDuration": {}}}


def test_a_snapshot_plans_like_the_cluster_and_holds_no_secret(sandbox, kube, namespace, tmp_path):
    container = {"name": "main", "image": "app:1", "args": ["hunter2"], "env": [{"name": "KEY", "value": "hunter2"}]}
    notes = {
        "kubectl.kubernetes.io/last-applied-configuration": "hunter2",
        "team": "red",
        "pod-reaper/max-duration": "9h",
    }
    leaky = pod("leaky", namespace, annotations=notes, spec={"containers": [container]}, **OLD)
    sandbox.run(leaky, deployment("web", namespace, 3, **OLD), pdb("web", namespace, min_available=3))
    kube.set_status(
        "Pod", "leaky", namespace, {"conditions": [{"type": "Custom", "status": "False", "message": "hunter2"}]}
    )
    live = ["--kubeconfig", sandbox.kubeconfig]

    def plan(policy, *cluster):
        (tmp_path / "p.json").write_text(json.dumps(policy))
        return podsteward("plan", "-f", tmp_path / "p.json", *cluster, "--now", now, "--all", "-o", "json").json

    def saved(*options):
        (tmp_path / "cluster.json").write_text(podsteward("snapshot", *live, *options).out)
        return "--snapshot", tmp_path / "cluster.json"

    now, by_team = show_time(clock.now()), POLICY | {"scope": {"annotations": {"exclude": {"team": "red"}}}}
    assert plan(POLICY, *saved()) == plan(POLICY, *live)
    assert "hunter2" not in (tmp_path / "cluster.json").read_text()
    assert "--keep-annotation team" in plan(by_team, *saved())["policies"][0]["summary"]
    assert plan(by_team, *saved("--keep-annotation", "team")) == plan(by_team, *live)
    assert len(plan(by_team, *live)["pods"]) == 3
