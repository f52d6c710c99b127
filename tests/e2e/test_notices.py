"""Notices, the Events on workloads, the bus, and channels, with a real HTTP listener as the webhook."""

import json
from datetime import timedelta

import pytest

from podsteward.clients.kube.client import Kubernetes
from podsteward.model.durations import show_time
from podsteward.model.errors import TransientError
from podsteward.runtime import clock
from podsteward.sandbox.aws_server import error_reply
from podsteward.sandbox.builders import deployment, pod
from podsteward.stack import rbac
from tests.support.channels import TOKEN, listening, overhear, overhear_bus, webhook_channel
from tests.support.cli import podsteward
from tests.support.reaping import OLD, cycle, last_codes, named, outcomes, store, travel

IDLE = {"rules": {"when": {"expression": "'idle' in object.metadata.labels", "message": "it is idle"}}}
BARE = {"protections": {"noOwner": False}}
KEEP = "descheduler.alpha.kubernetes.io/prefer-no-eviction"
MINUTE = timedelta(minutes=1)


@pytest.fixture
def listener():
    with listening() as running:
        yield running


def idle(name, namespace):
    return pod(name, namespace, labels={"idle": "yes"})


def events(kube, namespace, kind="Pod"):
    ours = (one for one in kube.list("Event", namespace) if one["reason"].startswith("Podsteward"))
    return sorted((one for one in ours if one["regarding"]["kind"] == kind), key=lambda one: one["eventTime"])


def attention():
    found = podsteward("status", "-o", "json").json["attention"]
    return {one["subject"]: one["message"] for one in found if one["code"].startswith("channel")}


def test_one_pod_from_notice_to_removal(sandbox, kube, listener, monkeypatch):
    sandbox.configure(Rooms="false")
    on_bus, namespace = overhear_bus(sandbox), sandbox.namespace(labels={"team": "red"})
    webhook_channel(sandbox, "red", listener.url("red"))
    store(sandbox, **IDLE, notice="30m", notify={"namespaceLabel": "team"})
    sandbox.run(deployment("web", namespace, 2))
    name = kube.names("Pod", namespace)[0]
    kube.patch("Pod", name, namespace, {"metadata": {"labels": {"idle": "yes"}}})
    before = kube.get("Pod", name, namespace)

    first = cycle(sandbox)
    assert (last_codes(first), "1 pod to be announced" in first["summary"]) == ({"notice"}, True)
    (notice,), (on_the_bus,), (message,) = events(kube, namespace), on_bus(), listener.take()["red"]
    for told in (notice["note"], message):
        assert all(part in told for part in ("test", "it is idle", on_the_bus["detail"]["notBefore"], KEEP)), told
    assert (on_the_bus["detail-type"], on_the_bus["detail"]["name"]) == ("Pod Removal Notice", name)

    travel(monkeypatch, 29 * MINUTE)
    assert last_codes(cycle(sandbox)) == {"notice"}
    assert (kube.get("Pod", name, namespace), listener.take(), len(events(kube, namespace))) == (before, {}, 1)

    travel(monkeypatch, MINUTE)
    cycle(sandbox)
    assert name not in kube.names("Pod", namespace)
    assert [f"removed 1 pod.\n```\n{namespace}/{name}: it is idle" in one for one in listener.take()["red"]] == [True]
    assert [one["detail-type"] for one in on_bus()] == ["Pod Removed"]
    # kubectl describe finds an object's Events by its UID.
    uid, on_workload = (
        kube.get("Deployment", "web", namespace)["metadata"]["uid"],
        events(kube, namespace, "Deployment"),
    )
    assert [(one["reason"], one["regarding"]["uid"], name in one["note"]) for one in on_workload] == [
        ("PodstewardNotice", uid, True),
        ("PodstewardRemoved", uid, True),
    ]
    history = podsteward("history", "--all", "-o", "json").json["outcomes"]
    assert [one["result"] for one in history] == ["removed", "notice"]


RECOVERIES = {
    "recovers": ({"labels": {"idle": None}}, {"labels": {"idle": "yes"}}),
    "is protected": ({"annotations": {KEEP: "true"}}, {"annotations": {KEEP: None}}),
}


@pytest.mark.parametrize("seen_by", ["cycle", "executor"])
@pytest.mark.parametrize("how", RECOVERIES)
def test_a_pod_that_stayed_needs_a_new_notice(sandbox, kube, namespace, monkeypatch, how, seen_by):
    store(sandbox, **IDLE, **BARE, notice="30m")
    sandbox.run(idle("p", namespace))
    cycle(sandbox)
    travel(monkeypatch, 31 * MINUTE)
    if seen_by == "executor":
        assert named(sandbox.invoke("reaper", {}), "remove") == ["p"]
    kube.patch("Pod", "p", namespace, {"metadata": RECOVERIES[how][0]})
    sandbox.drain() if seen_by == "executor" else cycle(sandbox)

    kube.patch("Pod", "p", namespace, {"metadata": RECOVERIES[how][1]})
    assert last_codes(cycle(sandbox)) == {"notice"}
    assert [one["reason"] for one in events(kube, namespace)].count("PodstewardNotice") == 2
    assert kube.names("Pod", namespace) == ["p"]


def test_a_changed_policy_and_a_namesake_pod_each_need_a_new_notice(sandbox, kube, namespace, monkeypatch):
    store(sandbox, **IDLE, **BARE, notice="30m")
    sandbox.run(idle("p", namespace))
    cycle(sandbox)
    travel(monkeypatch, 2 * MINUTE)
    store(sandbox, **IDLE, **BARE, notice="1m")
    assert last_codes(cycle(sandbox)) == {"notice"}
    travel(monkeypatch, 2 * MINUTE)
    kube.delete("Pod", "p", namespace, grace=0)
    sandbox.run(idle("p", namespace))
    assert last_codes(cycle(sandbox)) == {"notice"}


def test_the_time_counts_from_when_the_notice_was_written(sandbox, kube, namespace, monkeypatch):
    store(sandbox, **IDLE, **BARE, notice="3m")
    sandbox.run(idle("p", namespace))
    sandbox.invoke("reaper", {})
    travel(monkeypatch, 2 * MINUTE)  # in the queue
    sandbox.drain()
    travel(monkeypatch, 2 * MINUTE)
    assert last_codes(cycle(sandbox)) == {"notice"}


def test_the_executor_removes_no_pod_whose_notice_has_not_run(sandbox, kube, namespace, monkeypatch):
    store(sandbox, **IDLE, **BARE, notice="2m")
    sandbox.run(idle("p", namespace))
    cycle(sandbox)
    with monkeypatch.context() as fast_clock:
        travel(fast_clock, 3 * MINUTE)
        assert named(sandbox.invoke("reaper", {}), "remove") == ["p"]
    sandbox.drain()
    assert (kube.names("Pod", namespace), len(events(kube, namespace))) == (["p"], 2)
    assert "stays until" in events(kube, namespace)[-1]["note"]


def test_a_notice_that_cannot_be_written_starts_no_time(sandbox, kube, namespace, monkeypatch):
    roles = rbac.manifests()
    for role in (one for one in roles if "rules" in one):
        role["rules"] = [rule for rule in role["rules"] if "events" not in rule["resources"]]
    sandbox.set_rbac(roles)
    store(sandbox, **IDLE, **BARE, notice="1m")
    sandbox.run(idle("p", namespace))
    cycle(sandbox)
    travel(monkeypatch, 5 * MINUTE)
    assert (last_codes(cycle(sandbox)), outcomes(sandbox)) == ({"notice"}, {"p": "skipped"})
    assert any(record.get("FailedOperations") for record in sandbox.logs())


def test_a_namespace_whose_events_fail_holds_up_no_other(sandbox, namespace, monkeypatch):
    broken, create = sandbox.namespace(), Kubernetes.create

    def failing(client, kind, place, *rest):
        if place == broken:
            raise TransientError('failed calling webhook "events.example.com"')
        return create(client, kind, place, *rest)

    monkeypatch.setattr(Kubernetes, "create", failing)
    store(sandbox, **IDLE, **BARE, notice="1m")
    sandbox.run(idle("untold", broken), idle("told", namespace))
    cycle(sandbox)
    assert outcomes(sandbox) == {"untold": "skipped", "told": "notice"}


def test_a_stuck_pod_in_a_namespace_that_is_being_deleted_goes_after_its_notice(sandbox, kube, namespace, monkeypatch):
    sandbox.run(pod("stuck", namespace, behaviour="stuck-terminating"))
    kube.delete("Pod", "stuck", namespace, grace=1)
    kube.delete("Namespace", namespace)
    store(sandbox, rules={"maxTerminating": "1m"}, force=True, notice="5m", **BARE)
    for expected in ("notice", "removed"):
        travel(monkeypatch, 10 * MINUTE)
        cycle(sandbox, settle=False)
        assert outcomes(sandbox) == {"stuck": expected}


def test_news_of_a_removal_survives_a_failure_of_the_outbox(sandbox, namespace, listener):
    def fail_the_outbox(call, carry_out):
        if b'"outbox"' in call.body and call.action == "dynamodb:BatchWriteItem":
            return error_reply(500, "InternalServerError")
        return carry_out()

    webhook_channel(sandbox, "red", listener.url("red"))
    store(sandbox, **IDLE, **BARE, notify="red")
    sandbox.run(idle("p", namespace))
    on_bus, _ = overhear_bus(sandbox), sandbox.invoke("reaper", {})
    sandbox.aws.intercept, records = fail_the_outbox, sandbox.receive("remove_executor")
    assert sandbox.deliver("remove_executor", records).failed
    sandbox.aws.intercept = None
    sandbox.deliver("remove_executor", records)
    sandbox.drain()
    assert (len(on_bus()), ["removed 1 pod" in text for text in listener.take()["red"]]) == (1, [True])


def test_an_odd_reply_does_not_put_the_url_into_a_log(sandbox, namespace, listener, caplog):
    listener.headers = {"Not A Name": "1"}
    webhook_channel(sandbox, "red", listener.url("red"))
    store(sandbox, **IDLE, **BARE, notify="red")
    sandbox.run(idle("p", namespace))
    cycle(sandbox)
    assert (list(listener.take()), TOKEN in caplog.text) == (["red"], False)


def test_a_pod_that_recovers_in_the_queue_is_not_announced(sandbox, kube, namespace):
    store(sandbox, **IDLE, **BARE, notice="1m")
    sandbox.run(idle("p", namespace))
    sandbox.invoke("reaper", {})
    kube.patch("Pod", "p", namespace, {"metadata": {"labels": {"idle": None}}})
    sandbox.drain()
    assert events(kube, namespace) == []


@pytest.mark.parametrize("dry", ["stack", "policy", "event"])
def test_a_dry_run_tells_nobody(sandbox, kube, namespace, listener, dry):
    sandbox.configure(DryRun=str(dry == "stack").lower())
    on_bus = overhear_bus(sandbox)
    webhook_channel(sandbox, "red", listener.url("red"))
    store(sandbox, **IDLE, **BARE, notice="30m", notify="red", dryRun=dry == "policy")
    sandbox.run(idle("p", namespace))
    assert last_codes(cycle(sandbox, {"dryRun": dry == "event"})) == {"notice"}
    assert (events(kube, namespace), on_bus(), listener.take()) == ([], [], {})


def test_each_channel_gets_one_message_a_cycle_about_its_own_pods(sandbox, listener):
    sns, namespaces = sandbox.client("sns"), {}
    topic = sns.create_topic(Name="podsteward-blue")["TopicArn"]
    on_topic = overhear(sandbox, "chat", lambda arn: sns.subscribe(TopicArn=topic, Protocol="sqs", Endpoint=arn))
    store(sandbox, "blue", kind="Channel", topic=topic)
    sandbox.client("secretsmanager").create_secret(Name="podsteward/platform", SecretString=listener.url("platform"))
    store(sandbox, "platform", kind="Channel", webhook={"secret": "podsteward/platform"})
    webhook_channel(sandbox, "red", listener.url("red"))
    for team in ("red", "blue", "unknown", ""):
        namespaces[team] = namespace = sandbox.namespace(labels={"team": team} if team else {})
        sandbox.run(idle("a", namespace), idle("b", namespace), pod("old", namespace, **OLD))
    notify = {"namespaceLabel": "team", "channel": "platform"}
    store(sandbox, "idle", **IDLE, **BARE, notice="30m", notify=notify)
    store(sandbox, "old", rules={"maxDuration": "1h"}, **BARE, notify=notify)

    cycle(sandbox)

    (shown,) = [json.loads(one["Message"]) for one in on_topic()]
    assert (shown["version"], shown["source"], shown["content"]["title"]) == ("1.0", "custom", "podsteward on sandbox")
    messages = listener.take() | {"blue": [shown["content"]["description"]]}
    for channel, teams in {"red": ["red"], "blue": ["blue"], "platform": ["unknown", ""]}.items():
        (message,) = messages[channel]
        listed = {line.partition(":")[0] for line in message.splitlines() if line.startswith("test-")}
        assert listed == {f"{namespaces[team]}/{name}" for team in teams for name in ("a", "b", "old")}
    assert "names the channel `unknown`, which does not exist" in messages["platform"][0]
    assert sandbox.invoke("notifier", {"doctor": True})["healthy"]
    assert (on_topic(), listener.take()) == ([], {})


@pytest.mark.parametrize("trouble", [404, 500, 302, "closed", "no parameter", "not a URL", "no channel"])
def test_a_dead_channel_is_retried_and_shown_and_stops_nothing(sandbox, kube, namespace, listener, trouble):
    with listening() as closed:
        urls = {"closed": closed.url("red"), "not a URL": f"hooks/{TOKEN}"}
    if trouble != "no channel":
        webhook_channel(sandbox, "red", urls.get(trouble, listener.url("red")))
    if trouble == "no parameter":
        sandbox.client("ssm").delete_parameter(Name="/podsteward/red")
    if isinstance(trouble, int):
        listener.status, listener.headers = trouble, {"Location": listener.url("elsewhere")}
    store(sandbox, "a", **IDLE, **BARE, notify="red")
    store(sandbox, "b", rules={"maxDuration": "1h"}, **BARE, notify="blue")
    sandbox.run(idle("p", namespace), pod("old", namespace, **OLD))

    with listening() as sound:
        webhook_channel(sandbox, "blue", sound.url("blue"))
        cycle(sandbox)
    assert list(sound.take()) == ["blue"]
    assert outcomes(sandbox) == {"p": "removed", "old": "removed"}
    assert list(attention()) == ["channel/red"]
    assert "news of 1 pod waits" in attention()["channel/red"]
    assert "elsewhere" not in listener.take()
    doctor = sandbox.invoke("notifier", {"doctor": True})
    assert TOKEN not in json.dumps([sandbox.logs(), attention(), doctor, podsteward("get").out])
    assert doctor["healthy"] == (trouble not in ("no parameter", "not a URL"))

    listener.status = 200
    webhook_channel(sandbox, "red", listener.url("red"))
    for _ in range(2):
        cycle(sandbox, {"scheduledTime": show_time(clock.now())})
    assert ([f"{namespace}/p" in text for text in listener.take()["red"]], attention()) == ([True], {})


def test_a_webhook_must_be_on_an_allowed_host(sandbox, listener):
    webhook_channel(sandbox, "red", listener.url("red"))
    reply = sandbox.invoke("notifier", {"doctor": True}, env={"WEBHOOK_HOSTS": "hooks.example.com"})
    assert "127.0.0.1 is not one of WebhookHosts" in reply["findings"][-1]["detail"]
    assert sandbox.environment("notifier")["WEBHOOK_HOSTS"] == "127.0.0.1"


def test_a_bus_that_is_down_holds_no_removal(sandbox, namespace):
    sandbox.aws.intercept = lambda call, go: error_reply(500, "Down") if call.action == "events:PutEvents" else go()
    store(sandbox, **IDLE, **BARE)
    sandbox.run(idle("p", namespace))
    cycle(sandbox)
    assert outcomes(sandbox) == {"p": "removed"}
    assert any(record["message"] == "event lost" for record in sandbox.logs())


def test_channels_are_managed_like_other_documents(sandbox, tmp_path):
    file = tmp_path / "red.yaml"
    file.write_text("kind: Channel\nname: red\nwebhook: {parameter: /podsteward/red}\n")
    store(sandbox, **IDLE, notify="red")
    assert attention() == {"policy/test": "there is no channel red; apply one"}

    assert podsteward("apply", "-f", file).out == "channel red: created as version 1\n"
    assert podsteward("apply", "-f", file).out == "channel red: unchanged at version 1\n"
    assert (podsteward("diff", "-f", file).status, attention()) == (0, {})
    assert "the webhook in the parameter /podsteward/red" in podsteward("get", "channels").out
    assert podsteward("get", "channel/red", "-o", "json").json["webhook"] == {"parameter": "/podsteward/red"}
    assert podsteward("delete", "-f", file).out == "channel red: deleted\n"
    assert podsteward("get", "channel/red").status == 2
