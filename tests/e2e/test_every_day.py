"""Pausing one policy or for a while, a workload's history, and the record of dry runs."""

import json
from datetime import timedelta

import pytest

from podsteward.controllers.reaper import dry_run
from podsteward.rules.reaper.decisions import Verdict
from podsteward.sandbox.aws_server import error_reply
from podsteward.sandbox.builders import deployment, pod, stateful_set
from podsteward.store import keys
from tests.support.cli import podsteward
from tests.support.reaping import OLD, cycle, last_codes, named, outcomes, store, table_of, travel

CRASHING = {"containerStatuses": ["CrashLoopBackOff"]}
ILL = {"behaviour": "crash-loop"}


@pytest.fixture
def two_policies(sandbox, namespace):
    for name in "ab":
        store(
            sandbox, name, rules={"maxDuration": "1h"}, scope={"labels": f"of={name}"}, protections={"noOwner": False}
        )
    sandbox.run(*(pod(name, namespace, labels={"of": name}, **OLD) for name in "ab"))


def test_a_policy_s_pause_holds_its_queued_operation_and_no_other(sandbox, two_policies):
    sandbox.invoke("reaper", {})
    assert podsteward("pause", "--policy", "a", "--note", "ticket 7").status == 0
    sandbox.drain()
    assert outcomes(sandbox) == {"a": "skipped", "b": "removed"}
    assert "The policy a is paused since" in podsteward("status").out
    assert "But the policy a is paused" in podsteward("resume").out
    assert last_codes(cycle(sandbox)) == {"paused"}

    podsteward("pause")
    assert "But all removal is paused" in podsteward("resume", "--policy", "a").out
    assert last_codes(cycle(sandbox)) == {"paused"}
    assert "massMatchAccepted" not in table_of(sandbox).get(keys.POLICY_STATES, "a")["body"]
    podsteward("resume")
    assert named(cycle(sandbox), "remove") == ["a"]


@pytest.mark.parametrize(("options", "held"), [([], ["a", "b"]), (["--policy", "a"], ["a"])])
def test_a_pause_for_a_while_ends_by_itself(sandbox, two_policies, monkeypatch, options, held):
    sandbox.invoke("reaper", {})
    podsteward("pause", "--for", "2h", *options)
    assert "stood already, and is longer" in podsteward("pause", "--for", "1m", *options).out
    sandbox.drain()
    travel(monkeypatch, timedelta(minutes=119))
    assert named(cycle(sandbox), "held") == held
    travel(monkeypatch, timedelta(minutes=2))
    assert "paused" not in podsteward("status").out
    assert named(cycle(sandbox), "remove") == held


def test_resuming_late_or_twice_overrules_no_guard(sandbox, two_policies, monkeypatch):
    def is_overruled():
        return "massMatchAccepted" in table_of(sandbox).get(keys.POLICY_STATES, "a")["body"]

    sandbox.invoke("reaper", {})
    podsteward("pause", "--policy", "a", "--for", "1h")
    travel(monkeypatch, timedelta(hours=2))
    for _ in range(2):
        assert "No guard is overruled" in podsteward("resume", "--policy", "a").out
    assert not is_overruled()
    podsteward("resume", "--policy", "a", "--mass-match")
    assert is_overruled()


def test_the_console_pauses_a_policy_and_bad_pauses_are_refused(sandbox, two_policies):
    assert (
        "The policy b is paused until"
        in sandbox.invoke("reaper", {"pause": True, "policy": "b", "for": "1h"})["summary"]
    )
    assert named(sandbox.invoke("reaper", {"dryRun": True}), "held") == ["b"]
    assert "goes with a pause" in sandbox.invoke("reaper", {"for": "1h"})["errors"][0]
    for options in (["--policy", "c"], ["--policy", ""], ["--for", "0"], ["--for", "2"]):
        assert podsteward("pause", *options).status == 2
    assert podsteward("status", "-o", "json").json["paused"] is None


def test_a_team_finds_its_removed_pods_by_their_workload(sandbox, kube, namespace):
    store(sandbox, rules=CRASHING, protections={"noOwner": False})
    workloads = [
        deployment("web", namespace, **ILL),
        deployment("web-api", namespace, **ILL),
        stateful_set("db", namespace, **ILL),
    ]
    sandbox.run(*workloads, pod("bare", namespace, **ILL))
    web = kube.names("Pod", namespace, labels="app=web")
    assert len(named(cycle(sandbox), "remove")) == 4

    def removed(*options):
        return [one["name"] for one in podsteward("history", *options, "-o", "json").json["outcomes"]]

    assert removed("--owner", f"{namespace}/Deployment/web") == removed("--owner", "deploy/web", "-n", namespace) == web
    assert removed("--owner", f"{namespace}/statefulset/db") == ["db-0"]
    assert removed("--owner", "other/Deployment/web") == []
    assert podsteward("history", "--owner", "web").status == 2
    assert podsteward("history", "--owner", f"{namespace}/Deployment/web").err == ""

    for item in table_of(sandbox).query(keys.HISTORY):
        table_of(sandbox).put(
            item | {"body": json.dumps({k: v for k, v in json.loads(item["body"]).items() if k != "owner"})}
        )
    assert "4 records of an older release" in podsteward("history", "--owner", f"{namespace}/Deployment/web").err


def record(*options):
    return podsteward("history", "--dry-run", *options, "-o", "json").json["policies"]


def test_a_week_of_dry_runs_shows_each_pod_once_and_no_removal(sandbox, kube, namespace, monkeypatch):
    other = sandbox.namespace()
    store(sandbox, "tried", rules=CRASHING, dryRun=True, guards={"massMatch": False})
    sandbox.run(deployment("web", namespace, 4, **ILL))
    sandbox.invoke("reaper", {"dryRun": True})
    assert record() == []

    cycle(sandbox)
    sandbox.aws.calls.clear()
    cycle(sandbox)
    assert not [call for call in sandbox.aws.calls if b"dry-run" in call.body and "Get" not in call.action]
    travel(monkeypatch, timedelta(days=3))
    sandbox.run(deployment("job", other, **ILL))
    cycle(sandbox)
    kube.delete("Deployment", "job", other)
    kube.wait_until(lambda: not kube.names("Pod", other))
    travel(monkeypatch, timedelta(days=3))
    cycle(sandbox)

    (tried,) = record("--since", "7d")
    assert {
        one["namespace"]: (one["wouldRemove"], one["held"], one["reasons"], one["heldBy"]) for one in tried["groups"]
    } == {
        namespace: (3, 1, ["container-statuses"], ["cap-owner"]),
        other: (1, 0, ["container-statuses"], []),
    }
    assert [len(one["pods"]) for one in record("--since", "1d") + record("--owner", f"{other}/Deployment/job")] == [
        4,
        1,
    ]
    assert "would have removed 4 pods, and held 1" in podsteward("history", "--dry-run").out
    assert "would-remove" in podsteward("history", "--dry-run", "--all").out
    assert (podsteward("history", "--all", "-o", "json").json, len(kube.names("Pod", namespace))) == (
        {"outcomes": []},
        4,
    )


def test_the_record_is_bounded_and_its_failure_stops_no_cycle(sandbox, namespace, monkeypatch):
    monkeypatch.setitem(dry_run.MOST_PODS, Verdict.REMOVE, 2)
    sandbox.configure(DryRun="true", MaxDuration="1h")
    sandbox.run(*(pod(f"old-{n}", namespace, **OLD) for n in range(5)))
    refusal = error_reply(400, "AccessDenied")
    sandbox.aws.intercept = lambda call, carry_out: (
        refusal if b"dry-run-index" in call.body and "Put" in call.action else carry_out()
    )
    assert len(named(cycle(sandbox), "remove")) == 5
    sandbox.aws.intercept = None
    cycle(sandbox)
    cycle(sandbox)

    assert [(one["name"], one["wouldRemove"], one["omitted"]) for one in record()] == [("env", 2, 3)]
    items = [item for partition in (keys.DRY_RUNS, keys.DRY_RUN_INDEXES) for item in table_of(sandbox).query(partition)]
    assert ["expiresAt" in item for item in items] == [True, True]
