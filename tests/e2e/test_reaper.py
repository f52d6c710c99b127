"""The environment policy, from the event to the pod, through the real handlers."""

import json
from datetime import timedelta

import pytest

from podsteward.model.durations import show_time
from podsteward.model.errors import BadInput
from podsteward.runtime import clock
from podsteward.sandbox.builders import deployment, pdb, pod
from tests.support.pods import ROOT
from tests.support.reaping import OLD, cycle, named, outcomes, travel

ILL = {"behaviour": "unready", **OLD}


def test_a_dry_run_gives_the_verdicts_of_a_live_one_and_a_budget_is_spent_as_the_server_spends_it(
    sandbox, kube, namespace
):
    sandbox.configure(MaxDuration="1h", Evict="true", DryRun="true")
    critical = pod("dns", namespace, spec={"priorityClassName": "system-node-critical"}, **OLD)
    sandbox.run(deployment("web", namespace, 4, **OLD), pdb("web", namespace, min_available=2), critical)
    before = kube.names("Pod", namespace)

    dry = cycle(sandbox, {"dryRun": False})
    assert dry["dryRun"]
    assert kube.names("Pod", namespace) == before
    assert [len(named(dry, verdict)) for verdict in ("remove", "held", "protected")] == [2, 2, 1]

    sandbox.configure(DryRun="false")
    assert cycle(sandbox, {"dryRun": True})["dryRun"]
    live = cycle(sandbox)
    assert [(p["name"], p["verdict"]) for p in live["pods"]] == [(p["name"], p["verdict"]) for p in dry["pods"]]
    assert outcomes(sandbox) == dict.fromkeys(named(live, "remove"), "removed")
    assert sorted(set(before) - set(kube.names("Pod", namespace))) == named(live, "remove")


def test_the_executor_checks_again_and_records_each_pod(sandbox, kube, namespace):
    sandbox.configure(MaxUnready="5m", Evict="true", Protections="no-eviction")
    names = ["budgeted", "gone", "ill", "protected", "recovered", "replaced"]
    sandbox.run(*(pod(name, namespace, labels={"app": name}, **ILL) for name in names))
    reply = sandbox.invoke("reaper", {})
    assert named(reply, "remove") == names

    for name in ("gone", "replaced"):
        kube.delete("Pod", name, namespace)
    kube.wait_until(lambda: not kube.find("Pod", "replaced", namespace))
    sandbox.kubelet.become("recovered", namespace, "ready")
    kube.patch("Pod", "protected", namespace, {"metadata": {"annotations": {"karpenter.sh/do-not-disrupt": "true"}}})
    sandbox.run(pod("replaced", namespace, **ILL), pdb("budgeted", namespace, min_available=1))
    records = sandbox.receive("remove_executor")
    for _ in range(2):
        assert not sandbox.deliver("remove_executor", records, acknowledge=False).failed

    results = ["refused", "gone", "removed", "skipped", "skipped", "replaced"]
    assert outcomes(sandbox) == dict(zip(names, results, strict=True))
    assert kube.names("Pod", namespace) == ["budgeted", "protected", "recovered", "replaced"]
    (event,) = [event for event in kube.list("Event", namespace) if event["reason"] == "PodstewardRemoved"]
    assert reply["cycle"] in event["note"]
    assert "MAX_UNREADY: 5m" in event["note"]


def test_one_operation_at_a_time_and_a_late_one_does_nothing(sandbox, kube, namespace, monkeypatch):
    sandbox.configure(MaxDuration="1h")
    sandbox.run(pod("old", namespace, **OLD))
    sandbox.invoke("reaper", {})
    assert sandbox.invoke("reaper", {})["policies"][0]["status"].startswith("waiting")

    travel(monkeypatch, timedelta(minutes=4))
    sandbox.drain()
    assert kube.names("Pod", namespace) == ["old"]
    cycle(sandbox)
    assert kube.names("Pod", namespace) == []


def test_going_back_to_a_dry_run_stops_what_is_queued(sandbox, kube, namespace):
    sandbox.configure(MaxDuration="1h")
    sandbox.run(pod("old", namespace, **OLD))
    assert sandbox.invoke("reaper", {})["policies"][0]["status"] == "enqueued"
    sandbox.configure(DryRun="true")
    sandbox.drain()
    assert kube.names("Pod", namespace) == ["old"]


def test_a_tick_follows_the_schedule_and_counts_once(sandbox, kube, namespace, monkeypatch):
    sandbox.configure(MaxDuration="1h", MaxPods="1", Schedule="@every 5m")
    sandbox.run(*(pod(name, namespace, **OLD) for name in "abc"))
    left = []
    for minutes in (0, 1, 4):
        travel(monkeypatch, timedelta(minutes=minutes))
        tick = {"scheduledTime": show_time(clock.now())}
        cycle(sandbox, tick)
        cycle(sandbox, tick)
        left.append("".join(kube.names("Pod", namespace)))
    assert left == ["bc", "bc", "c"]


def test_invalid_settings_fail_before_anything_is_read(sandbox):
    with pytest.raises(BadInput, match=r"DRY_RUN.*MAX_DURATION"):
        sandbox.invoke("reaper", {}, env={"MAX_DURATION": "soon", "DRY_RUN": "perhaps"})
    assert not sandbox.aws.calls


def test_with_no_settings_the_cycle_says_that_the_policy_is_off(sandbox):
    assert "environment policy is off" in sandbox.invoke("reaper", {})["summary"]


@pytest.mark.parametrize(
    ("event", "says"),
    [({"dryrun": True}, "did you mean dryRun"), ({"policy": "evn"}, "did you mean env"), ([], "JSON object")],
)
def test_a_mistaken_event_runs_nothing(sandbox, namespace, event, says):
    sandbox.configure(MaxDuration="1h")
    sandbox.run(pod("old", namespace, **OLD))
    assert says in sandbox.invoke("reaper", event)["errors"][0]
    assert not sandbox.drain()


def test_each_log_level_adds_its_lines(sandbox, namespace):
    sandbox.configure(MaxDuration="1h", Protections="no-owner,local-storage", RulesEnabled="Duration,Unready")
    bare = pod("bare", namespace, spec={"volumes": [{"name": "v", "emptyDir": {}}]}, **OLD)
    sandbox.run(deployment("old", namespace, **OLD), pod("young", namespace), bare)
    seen, added = set(), {}
    for level in ("Warning", "Info", "Debug", "Trace"):
        sandbox.invoke("reaper", {"dryRun": True}, env={"LOG_LEVEL": level})
        records = sandbox.logs()
        added[level] = {record["message"].partition(":")[0].partition(",")[0] for record in records} - seen
        seen |= added[level]
    assert added["Warning"] == {"the rule Unready has no MAX_UNREADY"}
    assert added["Info"] >= {"rules loaded", "reap pod"}
    assert added["Debug"] == {"cycle started", "cycle ended", "pod spared", "pod stays"}
    assert added["Trace"] == {"rule answered"}
    (stays,) = [record for record in records if "lacks the eviction annotation" in record["message"]]
    assert (stays["namespace"], stays["pod"], stays["failed_checks"]) == (
        namespace,
        "bare",
        ["no-owner", "local-storage"],
    )


def test_a_long_list_is_paged_and_the_reply_stays_small(sandbox, kube, namespace, monkeypatch):
    monkeypatch.setattr("podsteward.clients.kube.client.PAGE_SIZE", 20)
    sandbox.configure(MaxDuration="1h")
    sandbox.run(*(pod(f"p{number}", namespace, node="node-a", **OLD) for number in range(110)))
    reply = cycle(sandbox, settle=False)
    assert (len(reply["pods"]), reply["podsOmitted"]) == (40, 70)
    assert kube.names("Pod", namespace) == []


def test_a_malformed_message_ends_in_the_dead_letters(sandbox):
    queue = sandbox.queue("remove_executor")
    sandbox.client("sqs").send_message(
        QueueUrl=queue.url, MessageBody="{", MessageGroupId="g", MessageDeduplicationId="1"
    )
    sandbox.drain()
    assert queue.dead_letters() == 1


SAMPLES = {
    "cycle": "1 pod to remove",
    "dry-run": "1 pod would be removed",
    "one-policy": "1 pod to remove",
    "scheduled": "1 pod to remove",
    "explain": "env: remove",
    "pause": "paused",
    "resume": "is resumed",
    "preview": "1 spared",
}


@pytest.mark.parametrize("path", sorted((ROOT / "events" / "reaper").iterdir()), ids=lambda path: path.stem)
def test_sample_events(sandbox, path):
    sandbox.configure(MaxDuration="1h")
    sandbox.run(pod("web", sandbox.namespace("shop"), **OLD))
    reply = sandbox.invoke("reaper", json.loads(path.read_text()))
    assert SAMPLES[path.stem] in reply["summary"]


@pytest.mark.parametrize("name", ["remove-pods", "remove-rooms"])
def test_a_sample_message_opens_and_does_nothing_without_its_slot(sandbox, name):
    event = json.loads((ROOT / "events" / "remove_executor" / f"{name}.json").read_text())
    assert sandbox.invoke("remove_executor", event) == {"batchItemFailures": []}
    assert any("lost its lease" in record["message"] for record in sandbox.logs())
