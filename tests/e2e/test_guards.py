"""Each guard over several cycles, with real Deployments and PDBs."""

from datetime import UTC, datetime, timedelta

import pytest
import yaml

from podsteward.cli.inputs import connect
from podsteward.clients.kube.transport import ApiStatusError
from podsteward.model.meta import Metadata
from podsteward.model.pod import Pod
from podsteward.runtime import clock
from podsteward.sandbox.builders import deployment, manifest, pdb, pod, stateful_set
from tests.support.cli import podsteward
from tests.support.reaping import OLD, cycle, last_codes, named, outcomes, store, travel

TOO_OLD = {"maxDuration": "1h"}


def test_caps_bind_and_blocked_pods_starve_nobody(sandbox, kube, namespace):
    store(
        sandbox,
        rules=TOO_OLD,
        order="name",
        guards={"workload": False, "loop": False, "caps": {"perCycle": 2, "perOwner": 1}},
    )
    sandbox.run(
        deployment("a-budgeted", namespace, 2, **OLD),
        pdb("a-budgeted", namespace, min_available=2),
        deployment("b-refused", namespace, **OLD),
        deployment("c", namespace, 2, **OLD),
        deployment("d", namespace, **OLD),
    )
    refuse_evictions_of(sandbox, namespace, "b-refused")

    first, second = cycle(sandbox), cycle(sandbox)

    assert [name[0] for name in named(first, "remove")] == ["b", "c"]
    assert {reason["code"] for pod in first["pods"] for reason in pod["reasons"][1:]} == {
        "pdb",
        "cap-owner",
        "cap-cycle",
    }
    assert [name[0] for name in named(second, "remove")] == ["c", "d"]
    assert sorted(outcomes(sandbox).values()) == ["refused", "removed", "removed", "removed"]


def refuse_evictions_of(sandbox, namespace, prefix):
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/eviction"]}
    validation = {"expression": f"!request.name.startsWith('{prefix}')", "reason": "Forbidden"}
    policy = {"matchConstraints": {"resourceRules": [rule]}, "validations": [validation]}
    sandbox.run(
        manifest("ValidatingAdmissionPolicy", "keep", spec=policy),
        manifest(
            "ValidatingAdmissionPolicyBinding", "keep", spec={"policyName": "keep", "validationActions": ["Deny"]}
        ),
    )
    sandbox.kube.wait_until(lambda: is_refused(sandbox, namespace, f"{prefix}-probe"))


def is_refused(sandbox, namespace, name):
    try:
        connect(str(sandbox.kubeconfig), None).evict(Pod(Metadata(name, namespace)))
    except ApiStatusError as refusal:
        return refusal.status == 403
    return False


def test_workload_one_replica_goes_and_the_next_only_once_its_replacement_is_ready(sandbox, kube, namespace):
    store(sandbox, rules=TOO_OLD, guards={"loop": False})
    sandbox.run(deployment("web", namespace, 3, **OLD), deployment("lone", namespace, **OLD))
    for _ in range(3):
        sandbox.kubelet.hold()
        (gone,) = named(cycle(sandbox, settle=False), "remove")
        waiting = cycle(sandbox, settle=False)
        assert (named(waiting, "remove"), last_codes(waiting)) == ([], {"workload"})
        assert gone.startswith("web")
        assert gone not in kube.names("Pod", namespace)
        sandbox.kubelet.release()
        sandbox.settle()

    store(sandbox, rules=TOO_OLD, scope={"labels": "app=lone"}, guards={"workload": {"allowLastReplica": True}})
    assert named(cycle(sandbox), "remove")[0].startswith("lone")


def test_workload_waits_for_a_replacement_that_a_quota_blocks_until_the_workload_is_scaled_down(
    sandbox, kube, namespace, monkeypatch
):
    store(sandbox, rules=TOO_OLD)
    sandbox.run(deployment("web", namespace, 4, **OLD))
    kube.create(manifest("ResourceQuota", "none", namespace, spec={"hard": {"pods": "0"}}))
    kube.wait_until(lambda: kube.get("ResourceQuota", "none", namespace)["status"].get("hard"))
    assert len(named(cycle(sandbox, settle=False), "remove")) == 1

    travel(monkeypatch, timedelta(hours=5))
    assert not named(cycle(sandbox, settle=False), "remove")

    kube.patch("Deployment", "web", namespace, {"spec": {"replicas": 3}})
    kube.wait_until(lambda: kube.list("ReplicaSet", namespace)[0]["spec"]["replicas"] == 3)
    assert len(named(cycle(sandbox, settle=False), "remove")) == 1


def test_workload_holds_across_policies_that_planned_at_the_same_time(sandbox, kube, namespace):
    store(sandbox, "a", rules=TOO_OLD, order="name")
    store(sandbox, "b", rules=TOO_OLD, order="pod-deletion-cost")
    sandbox.run(deployment("web", namespace, 3, **OLD))
    cheap = {"metadata": {"annotations": {"controller.kubernetes.io/pod-deletion-cost": "-1"}}}
    kube.patch("Pod", kube.names("Pod", namespace)[-1], namespace, cheap)
    sandbox.kubelet.hold()
    chosen = [named(sandbox.invoke("reaper", {"policy": name}), "remove")[0] for name in "ab"]
    sandbox.drain()
    assert sorted(outcomes(sandbox)[name] for name in chosen) == ["removed", "skipped"]


def may_read_only(sandbox, role, names):
    """Narrow one function's right to get ReplicaSets and StatefulSets to these names."""
    manifests = list(yaml.safe_load_all(podsteward("rbac").out))
    (rules,) = (one["rules"] for one in manifests if one["kind"] == "ClusterRole" and one["metadata"]["name"] == role)
    next(rule for rule in rules if rule["apiGroups"] == ["apps"])["resourceNames"] = names
    sandbox.set_rbac(manifests)
    sandbox.kube.wait_until(lambda: not sandbox.kube.allows(role, "get", "replicasets", api_group="apps"))


def controller_names(kube, namespace, app):
    return [kube.list("Pod", namespace, labels=f"app={app}")[0]["metadata"]["ownerReferences"][0]["name"]]


@pytest.mark.parametrize("workload", [deployment, stateful_set])
def test_a_controller_that_the_reaper_may_not_read_holds_only_its_own_pods(sandbox, kube, namespace, workload):
    store(sandbox, "old", rules=TOO_OLD, scope={"labels": "app"})
    store(sandbox, "other", rules={"podStatuses": ["Evicted"]})
    sandbox.run(workload("hidden", namespace, 2, **OLD), workload("web", namespace, 2, **OLD))
    sandbox.run(pod("ill", namespace, behaviour="evicted"))
    may_read_only(sandbox, "podsteward:reaper", controller_names(kube, namespace, "web"))

    reply = cycle(sandbox)

    assert sorted(name[:3] for name, result in outcomes(sandbox).items() if result == "removed") == ["ill", "web"]
    hidden = [one for one in reply["pods"] if one["name"].startswith("hidden")]
    assert [(one["verdict"], one["reasons"][-1]["code"]) for one in hidden] == [("held", "workload")] * 2
    assert "answered 403" in hidden[0]["reasons"][-1]["message"]
    assert "Needs attention: old" in reply["summary"]
    explained = sandbox.invoke("reaper", {"explain": f"{namespace}/{hidden[0]['name']}"})["policies"][0]
    assert (explained["verdict"], "answered 403" in explained["summary"]) == ("held", True)


@pytest.mark.parametrize("workload", [deployment, stateful_set])
def test_a_controller_that_the_executor_may_not_read_keeps_only_its_own_pods(sandbox, kube, namespace, workload):
    store(sandbox, rules=TOO_OLD)
    sandbox.run(workload("hidden", namespace, 2, **OLD), workload("web", namespace, 2, **OLD))
    may_read_only(sandbox, "podsteward:remove-executor", controller_names(kube, namespace, "web"))

    hidden, web = sorted(named(cycle(sandbox), "remove"))

    assert outcomes(sandbox) == {hidden: "skipped", web: "removed"}
    logs = sandbox.logs()
    assert any("answered 403" in record.get("detail", "") for record in logs if record.get("pod") == hidden)
    assert [record["FailedOperations"] for record in logs if "FailedOperations" in record] == [[1]]


def test_loop_backs_off_then_stops_and_alerts_until_resumed(sandbox, kube, namespace, monkeypatch):
    store(sandbox, rules={"containerStatuses": ["CrashLoopBackOff"]}, guards={"loop": {"rounds": 2}})
    sandbox.run(deployment("web", namespace, behaviour="crash-loop"))
    assert named(cycle(sandbox), "remove")
    assert "backing off" in cycle(sandbox)["pods"][0]["reasons"][-1]["message"]

    # The API server stamps the replacement with the real time, so the wait is shortened rather than skipped.
    store(sandbox, rules={"containerStatuses": ["CrashLoopBackOff"]}, guards={"loop": {"rounds": 2, "backoff": "1ms"}})
    assert named(cycle(sandbox), "remove")
    for hours in (1, 12, 12):
        travel(monkeypatch, timedelta(hours=hours))
        stopped = cycle(sandbox)
        assert (last_codes(stopped), len(stopped["policies"][0]["alerts"])) == ({"loop"}, 1)
    assert any(record["message"] == "guard tripped" for record in sandbox.logs())

    assert podsteward("resume", "--owner", f"{namespace}/Deployment/web").status == 0
    assert named(cycle(sandbox), "remove")


def test_mass_match_removes_nothing_until_the_operator_says_so(sandbox, kube, namespace):
    store(sandbox, rules={"maxUnready": "5m"})
    sandbox.run(deployment("web", namespace, 12, behaviour="unready", **OLD), deployment("db", namespace, 2))
    for _ in range(2):
        tripped = cycle(sandbox)
        assert not named(tripped, "remove")
        assert "12 of 14 running pods" in tripped["policies"][0]["alerts"][0]
        assert "podsteward resume --policy test" in tripped["policies"][0]["alerts"][0]

    assert podsteward("resume", "--policy", "test").status == 0
    sandbox.kubelet.choose = lambda _: "ready"
    assert len(named(cycle(sandbox), "remove")) == 3

    cycle(sandbox)  # the match has ended, and the acceptance with it
    sandbox.kubelet.choose = lambda _: "unready"
    sandbox.run(deployment("api", namespace, 12, **OLD))
    assert cycle(sandbox)["policies"][0]["alerts"]


def test_time_windows_follow_the_wall_clock_into_summer_time(sandbox, kube, namespace, monkeypatch):
    windows = {"timeZone": "Europe/Berlin", "allow": [{"days": "Mon-Fri", "hours": "09:00-17:00"}]}
    store(sandbox, rules={"podStatusPhases": "Running"}, guards={"windows": windows, "loop": False})
    sandbox.run(deployment("web", namespace, 3))

    def at(*moment):
        monkeypatch.setattr(clock, "now", lambda: datetime(2030, *moment, tzinfo=UTC))

    at(3, 29, 7, 30)  # Friday, 08:30
    assert last_codes(cycle(sandbox)) == {"time-window"}
    at(4, 1, 7, 30)  # Monday, 09:30
    assert len(named(cycle(sandbox), "remove")) == 1
    at(4, 1, 14, 59)
    (late,) = named(sandbox.invoke("reaper", {}), "remove")
    at(4, 1, 15, 0)
    sandbox.drain()
    assert late in kube.names("Pod", namespace)


def test_an_interval_waits_for_its_window(sandbox, namespace, monkeypatch):
    store(sandbox, schedule="@every 24h", rules=TOO_OLD, guards={"windows": {"allow": [{"hours": "01:00-05:00"}]}})
    sandbox.run(deployment("web", namespace, 3))
    removals = []
    for time in ("2030-01-01T12:00:00Z", "2030-01-02T01:00:00Z", "2030-01-02T02:00:00Z"):
        monkeypatch.setattr(clock, "now", lambda time=time: datetime.fromisoformat(time))
        removals.append(len(named(cycle(sandbox, {"scheduledTime": time}), "remove")))
    assert removals == [0, 1, 0]


def test_pause_stops_queued_operations_too(sandbox, kube, namespace):
    sandbox.configure(MaxDuration="1h")
    sandbox.run(deployment("web", namespace, **OLD))
    (old,) = named(sandbox.invoke("reaper", {}), "remove")
    assert podsteward("pause", "--note", "incident").status == 0
    sandbox.drain()
    paused = cycle(sandbox)
    assert (kube.names("Pod", namespace), outcomes(sandbox), last_codes(paused)) == (
        [old],
        {old: "skipped"},
        {"paused"},
    )
    assert "incident" in paused["summary"]

    sandbox.invoke("reaper", {"resume": True})
    cycle(sandbox)
    assert old not in kube.names("Pod", namespace)


def test_force_ends_a_stuck_pod_but_a_finalizer_is_only_reported(sandbox, kube, namespace, monkeypatch):
    store(sandbox, rules={"maxTerminating": "1m"}, force=True, protections={"noOwner": False})
    pods = [pod(name, namespace, behaviour="stuck-terminating") for name in ("finalized", "stuck")]
    pods[0]["metadata"]["finalizers"] = ["example.com/backup"]
    sandbox.run(*pods)
    for name in ("finalized", "stuck"):
        kube.delete("Pod", name, namespace)
    travel(monkeypatch, timedelta(minutes=2))

    reply = cycle(sandbox, settle=False)

    assert (named(reply, "held"), last_codes(reply), outcomes(sandbox)) == (
        ["finalized"],
        {"finalizer"},
        {"stuck": "removed"},
    )
    assert not kube.find("Pod", "stuck", namespace)
    kube.patch("Pod", "finalized", namespace, {"metadata": {"finalizers": None}})
