import json

import pytest
import yaml

from tests.support.cli import podsteward
from tests.support.pods import CASES, ROOT, pod

RECORDED = [case for case in json.loads((CASES / "pod-reaper.json").read_text()) if case["cluster"] == "cluster-1.json"]
SETTINGS = [case["env"] for case in RECORDED if not case.get("refused")] + [
    {"MAX_DURATION": "1h", "MAX_PODS": "30", "POD_SORTING_STRATEGY": "youngest-first", "EVICT": "true"},
    {
        "MAX_DURATION": "1h",
        "PROTECTIONS": "no-owner,min-replicas=5",
        "GUARDS": "workload,caps.per-node=1",
        "MAX_PODS": "9",
    },
    {"MAX_DURATION": "1h", "TIME_WINDOWS": "Sat,Sun", "HONOR_ANNOTATIONS": "false", "RUN_DURATION": "1h"},
    {"RULES_ENABLED": "Duration"},
]
EXTRA_PODS = [
    pod("asks-more", annotations={"pod-reaper/max-duration": "900d"}),
    pod("asks-less", annotations={"pod-reaper/max-duration": "1m"}),
    pod("garbled", annotations={"pod-reaper/pod-statuses": ","}, status={"reason": "Evicted"}),
    pod("unstarted", phase="Pending", status={"startTime": None}),
    pod("critical", phase="Failed", priority=2_000_000_000),
]


def deployment(*containers):
    metadata = {"name": "reaper", "namespace": "tools"}
    return {
        "kind": "Deployment",
        "metadata": metadata,
        "spec": {"template": {"spec": {"containers": list(containers)}}},
    }


def container(name="main", **variables):
    env = [
        {"name": key, **(value if isinstance(value, dict) else {"value": value})} for key, value in variables.items()
    ]
    return {"name": name, "image": "example.com/tool", "env": env}


@pytest.fixture
def run_import(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*documents):
        (tmp_path / "manifest.yaml").write_text(yaml.safe_dump_all(documents))
        return podsteward("import", "-f", "manifest.yaml")

    return run


@pytest.mark.parametrize("variables", SETTINGS, ids=str)
def test_the_policy_makes_the_same_decisions(run_import, tmp_path, variables):
    cluster = json.loads((CASES / "cluster-1.json").read_text())["items"]
    (tmp_path / "cluster.json").write_text(json.dumps({"items": cluster + EXTRA_PODS}))
    (tmp_path / "policy.yaml").write_text(run_import(deployment(container(**variables))).out)
    (tmp_path / "env").write_text("".join(f"{name}={value}\n" for name, value in variables.items()))

    def decisions(*source):
        report = podsteward(
            "plan", *source, "--snapshot", "cluster.json", "--now", RECORDED[0]["now"], "--all", "-o", "json"
        )
        return [(one["namespace"], one["name"], one["verdict"]) for one in report.json["pods"]]

    assert decisions("-f", "policy.yaml") == decisions("--env-file", "env") != []


def test_each_reaping_container_becomes_a_policy_with_its_config_map(run_import):
    own_namespace = {"valueFrom": {"fieldRef": {"fieldPath": "metadata.namespace"}}}
    chaos = container("chaos", CHAOS_CHANCE=".01", NAMESPACE=own_namespace, DRY_RUN="true", GRACE_PERIOD="0s")
    old = container("old", MAX_DURATION={"valueFrom": {"configMapKeyRef": {"name": "limits", "key": "age"}}})
    limits = {"kind": "ConfigMap", "metadata": {"name": "limits"}, "data": {"age": "2h"}}
    elsewhere = {"kind": "ConfigMap", "metadata": {"name": "limits", "namespace": "ci"}, "data": {"age": "1m"}}

    first, second = yaml.safe_load_all(
        run_import(deployment(chaos, old, container("proxy", NAMESPACE="x")), limits, elsewhere).out
    )

    assert (first["name"], first["scope"], first["dryRun"], first["gracePeriod"]) == (
        "reaper-chaos",
        {"namespaces": ["tools"]},
        True,
        "0s",
    )
    assert (second["name"], second["rules"], second["action"]) == ("reaper-old", {"maxDuration": "2h"}, "delete")


@pytest.mark.parametrize(
    ("manifest", "says"),
    [
        (deployment(container(MAX_DURATION={"valueFrom": {"secretKeyRef": {}}})), "MAX_DURATION: comes from a source"),
        (
            deployment(container(MAX_DURATION="1h") | {"envFrom": [{"configMapRef": {"name": "more"}}]}),
            "ConfigMap more",
        ),
        (deployment(container(MAX_DURATION="soon")), "manifest.yaml: container main: MAX_DURATION"),
        (deployment(container(MAX_DURATION="1h", CONTAINER_STATUSES="")), "CONTAINER_STATUSES: is empty"),
        (deployment(container(MAX_DURATION="1h", MAX_UNREADDY="1h")), "did you mean MAX_UNREADY"),
        (deployment(container(REQUIRE_ANNOTATION_KEY="a", REQUIRE_ANNOTATION_VALUES="*")), "means any value"),
        (deployment(container(OTHER="1")), "no container sets"),
        (deployment("main"), "spec.template.spec.containers[0]: must be made of"),
    ],
)
def test_a_value_that_cannot_be_known_is_refused(run_import, manifest, says):
    ran = run_import(manifest)
    assert (ran.status, ran.out) == (2, "")
    assert says in ran.err


def test_the_example_imports():
    assert "maxDuration: 2h" in podsteward("import", "-f", ROOT / "examples" / "pod-reaper-deployment.yaml").out


def reaper(namespace="tools", image="target/pod-reaper:2.14.0", replicas=1, **variables):
    workload = deployment(container(MAX_DURATION="1h", **variables) | {"image": image})
    return workload | {
        "metadata": {"name": "reaper", "namespace": namespace},
        "spec": workload["spec"] | {"replicas": replicas},
    }


@pytest.mark.parametrize(
    ("workload", "schedule", "dry_run", "says"),
    [
        (reaper(POLL_INTERVAL="1h"), "@every 1h", False, ""),
        (reaper(POLL_INTERVAL="1h", SCHEDULE="@daily"), "@daily", False, "reads only one"),
        (
            reaper(POLL_INTERVAL="1h", SCHEDULE="@daily", image="target/pod-reaper:1.1.0"),
            "@every 1h",
            False,
            "only one",
        ),
        (reaper(SCHEDULE="0 3 * * *", TZ="Asia/Tokyo"), "CRON_TZ=Asia/Tokyo 0 3 * * *", False, ""),
        (reaper(SCHEDULE="@every 15s"), "@every 1m", False, "every 15s, and the policy at most once a minute"),
        (reaper(SCHEDULE="*/20 * 3 * * *"), "*/20 * 3 * * *", False, "every 20s"),
        (reaper(SCHEDULE="@every 70s"), "@every 2m", False, "whole minutes"),
        (reaper(replicas=0), "@every 1m", True, "no replica runs"),
        (reaper() | {"kind": "Job"}, "@every 1m", True, "a Job ends"),
        (reaper(MINIMUM_REPLICAS="1"), "@every 1m", False, "MINIMUM_REPLICAS: not among"),
        (reaper() | {"metadata": {"name": "env"}}, "@every 1m", False, "so this one is env-2"),
        (reaper(DRY_RUN="true"), "@every 1m", True, ""),
    ],
)
def test_the_schedule_and_the_dry_run_are_kept(run_import, workload, schedule, dry_run, says):
    ran = run_import(workload)
    policy = yaml.safe_load(ran.out)
    assert (policy["schedule"], policy.get("dryRun", False)) == (schedule, dry_run)
    assert says in ran.err if says else not ran.err


def test_in_a_cron_job_it_takes_that_schedule_and_is_a_dry_run(run_import):
    workload = reaper(RUN_DURATION="5m")
    policy = yaml.safe_load(
        run_import(workload | {"kind": "CronJob", "spec": {"schedule": "@daily", "jobTemplate": workload}}).out
    )
    assert (policy["schedule"], policy["dryRun"], "runDuration" in policy) == ("@daily", True, False)


def test_other_workloads_and_the_reaper_s_own_pods_become_no_policy(run_import):
    load_test = deployment(container(MAX_DURATION="5m")) | {"metadata": {"name": "load-test"}}
    backup = {"kind": "CronJob", "spec": {"jobTemplate": deployment(container())}}
    own_pod = {"kind": "Pod", "metadata": {"name": "reaper-x", "namespace": "tools", "ownerReferences": [{}]}}
    ran = run_import(backup, load_test, reaper(), own_pod | reaper()["spec"]["template"])
    assert [policy["name"] for policy in yaml.safe_load_all(ran.out)] == ["reaper"]
    assert "load-test has a variable of pod-reaper's, but not its name" in ran.err


def test_among_other_workloads_one_that_is_only_named_reaper_is_a_dry_run(run_import):
    ran = run_import(
        reaper(image="thelastpickle/cassandra-reaper"), deployment(container()) | {"metadata": {"name": "web"}}
    )
    assert yaml.safe_load(ran.out)["dryRun"] is True
    assert "may not be pod-reaper's" in ran.err


def test_reapers_of_one_name_in_two_namespaces_are_two_policies(run_import):
    policies = yaml.safe_load_all(run_import(reaper("dev"), reaper("ops", replicas=0)).out)
    assert [(one["name"], one.get("dryRun", False)) for one in policies] == [
        ("dev-reaper", False),
        ("ops-reaper", True),
    ]
