"""The doctor on a healthy stack, and with each hop broken in turn. Every address here is on loopback."""

import base64
import json
import re
import shlex
import socket
import subprocess
import sys
import threading
from collections import defaultdict

import pytest
import yaml
from werkzeug import Response

from podsteward.admin.catalog import Catalog
from podsteward.admin.deployment import Deployment
from podsteward.admin.doctor import findings
from podsteward.admin.doctor.cluster import route_fix
from podsteward.admin.doctor.needs import NEEDS, permissions_for
from podsteward.admin.doctor.resources import check_resources
from podsteward.clients.kube.probes import Permission
from podsteward.documents.kinds import load_policy
from podsteward.documents.parsing import document_from
from podsteward.documents.scheduler.load import SCHEDULER
from podsteward.model.kinds import CLUSTER_SCOPED
from podsteward.sandbox.aws_server import error_reply
from podsteward.sandbox.control_plane import write_certificates
from podsteward.stack import files, rbac
from tests.support.cli import podsteward
from tests.support.reaping import store, table_of
from tests.support.rooms import document, raw

EVENT = json.loads((files.EVENTS / "doctor.json").read_text())
FUNCTIONS = sorted(name.replace("-", "_") for name in NEEDS)
AFTER_TCP = {"tls", "token", "permissions"}
TOO_OLD = {"maxDuration": "1h"}


def doctor(sandbox, function="reaper", env=None, **event):
    return sandbox.invoke(function, EVENT | event, env=env)


def having(reply, status):
    return [finding for finding in reply["findings"] if finding["status"] == status]


def hops(reply, status):
    return {finding["hop"] for finding in having(reply, status)}


def only_failure(reply, hop, skipped=()):
    assert [finding["hop"] for finding in having(reply, "failed")] == [hop], reply
    assert hops(reply, "skipped") == set(skipped)
    assert not reply["healthy"]
    return having(reply, "failed")[0]


def store_scheduler(sandbox):
    Catalog(table_of(sandbox)).apply(SCHEDULER.read(raw(document(roomsReplicas=0))))


def table_items(sandbox):
    return sandbox.client("dynamodb").scan(TableName=sandbox.stack.outputs["TableName"])["Items"]


def follow(sandbox, finding):
    """Run the `podsteward rbac` command of a fix, and apply what it prints."""
    command = re.search(r"`podsteward (rbac .*) \| kubectl apply -f -`", finding["fix"])[1]
    sandbox.set_rbac(list(yaml.safe_load_all(podsteward(*shlex.split(command)).out)))
    return command


def narrow(sandbox, manifests):
    sandbox.set_rbac(manifests)
    sandbox.kube.wait_until(lambda: not sandbox.kube.allows("podsteward:reaper", "list", "nodes", ""))
    sandbox.kube.wait_until(lambda: not sandbox.kube.allows("podsteward:remove-executor", "list", "nodes", ""))


@pytest.fixture
def port():
    """A port of our own that refuses connections; after `listen()` it takes them and never answers."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held


def url_of(port, scheme="https"):
    return f"{scheme}://127.0.0.1:{port.getsockname()[1]}"


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(findings, "CALL_SECONDS", 1.5)


def granted(path):
    manifests = list(yaml.safe_load_all(path.read_text()))
    rules = {role["metadata"]["name"]: role["rules"] for role in manifests if "rules" in role}
    rights = defaultdict(set)
    for binding in manifests:
        for subject in binding.get("subjects", ()):
            rights[subject["name"].removeprefix("podsteward:")] |= {
                Permission(resource, verb, group)
                for rule in rules[binding["roleRef"]["name"]]
                for group in rule["apiGroups"]
                for resource in rule["resources"]
                for verb in rule["verbs"]
            }
    return rights


def test_the_table_of_needs_equals_the_manifests():
    reaping = {name: needs.for_every_policy | needs.for_some_policies for name, needs in NEEDS.items()}
    assert {name: rights for name, rights in reaping.items() if rights} == granted(files.REAPER_RBAC)
    assert {name: needs.for_rooms for name, needs in NEEDS.items() if needs.for_rooms} == granted(files.ROOMS_RBAC)
    assert CLUSTER_SCOPED == rbac.CLUSTER_SCOPED


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        pytest.param({"action": "evict"}, {"create pods/eviction"}, id="evict"),
        pytest.param({"action": "delete"}, {"delete pods"}, id="delete"),
        pytest.param(
            {"force": True, "rules": {"maxTerminating": "1h"}}, {"create pods/eviction", "delete pods"}, id="force"
        ),
    ],
)
def test_the_executor_needs_only_the_policys_way_of_removing(settings, expected):
    policy = load_policy(document_from({"kind": "ReaperPolicy", "name": "p", "rules": TOO_OLD} | settings, "test"))
    assert {str(right) for right in permissions_for(policy, "remove-executor") if "pods" in right.resource} == expected


def test_a_cold_start_does_not_import_the_doctor():
    code = (
        "import runpy, sys\n"
        "for path in sys.argv[1:]: runpy.run_path(path)\n"
        "print(*sorted(name for name in sys.modules if 'doctor.' in name or name.endswith('.probes')))"
    )
    handlers = [files.ROOT / "functions" / name / "handler.py" for name in FUNCTIONS]
    loaded = subprocess.run([sys.executable, "-c", code, *handlers], capture_output=True, text=True, check=True)
    assert loaded.stdout.split() == ["podsteward.admin.doctor.entry"]


def test_every_function_is_healthy_and_changes_nothing(sandbox):
    sandbox.configure(Forwarders="true")
    sandbox.grant_rooms("arena")
    store_scheduler(sandbox)
    store(sandbox, rules=TOO_OLD)
    before, audited = table_items(sandbox), len(sandbox.audit_events())

    replies = {name: doctor(sandbox, name, schedulers=["arena", "gone"], environment={}) for name in FUNCTIONS}
    deliveries = sandbox.drain()

    assert hops(replies.pop("notifier"), "ok") == {"settings", "table-read", "channels"}
    assert hops(replies.pop("forwarder"), "ok") == {"settings", "table-read", "forwarders"}
    for name, reply in replies.items():
        assert reply["summary"] == "Nothing failed.", reply
        assert {"settings", "dns", "tls", "token", "permissions", "table-write", "documents"} < hops(reply, "ok")
        assert ("event-bus" in hops(reply, "ok")) == ("EVENT_BUS_NAME" in sandbox.environment(name))
        assert ("may run rooms in arena" in str(reply)) == (name != "reaper")
    assert {"add-queue", "remove-queue", "next-function"} < hops(replies["health_controller"], "ok")
    assert [delivery.failed for delivery in deliveries] == [[], [], []]
    assert table_items(sandbox) == before
    touched = {event["objectRef"]["resource"] for event in sandbox.audit_events()[audited:]}
    assert touched == {"selfsubjectreviews", "selfsubjectaccessreviews"}


def test_from_the_console_a_function_says_what_it_could_not_check(sandbox):
    reply = doctor(sandbox, "rooms_api")
    assert reply["healthy"]
    assert hops(reply, "skipped") == {"documents", "permissions"}


@pytest.mark.parametrize("event", [{"doctor": False}, {"doctor": True, "dryRun": True}])
def test_a_mistaken_event_is_refused_and_runs_no_cycle(sandbox, event):
    assert sandbox.invoke("reaper", event)["errors"]
    assert sandbox.aws.calls == []


@pytest.mark.parametrize(("name", "value"), [("LOG_LEVEL", "loud"), ("TABLE_NAME", ""), ("REMOVE_QUEUE_URL", "")])
def test_invalid_settings(sandbox, name, value):
    assert name in only_failure(doctor(sandbox, env={name: value}), "settings", {"settings"})["detail"]


def test_an_invalid_environment_policy_stops_no_other_check(sandbox):
    reply = doctor(sandbox, env={"MAX_DURATION": "soon"})
    assert "MAX_DURATION" in only_failure(reply, "environment-policy")["detail"]
    assert {"permissions", "documents"} < hops(reply, "ok")


@pytest.mark.parametrize(
    ("change", "fix"),
    [({"name": "another"}, "set ClusterName"), ({"status": "CREATING", "endpoint": None}, "wait cluster-active")],
)
def test_no_cluster(sandbox, change, fix):
    sandbox.aws.cluster |= change
    skipped = {"authentication-mode", "dns", "tcp", *AFTER_TCP}
    assert fix in only_failure(doctor(sandbox), "describe-cluster", skipped)["fix"]


def test_a_cluster_without_access_entries(sandbox):
    sandbox.aws.cluster["accessConfig"] = {"authenticationMode": "CONFIG_MAP"}
    fix = only_failure(doctor(sandbox), "authentication-mode", {"token", "permissions"})["fix"]
    assert "update-cluster-config --name sandbox" in fix


@pytest.mark.parametrize(("hangs", "detail"), [(False, "does not resolve"), (True, "no answer within")])
def test_a_name_that_does_not_resolve(sandbox, monkeypatch, hangs, detail):
    real, over = socket.getaddrinfo, threading.Event()

    def resolve(host, *arguments, **options):
        if host == "127.0.0.1":
            return real(host, *arguments, **options)
        over.wait(60 if hangs else 0)
        raise socket.gaierror(socket.EAI_NONAME, "unknown name")

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    sandbox.aws.cluster["endpoint"] = "https://cluster.invalid"
    reply = sandbox.invoke("reaper", EVENT, timeout=6)  # a check gets no more than the function has left
    over.set()

    failure = only_failure(reply, "dns", {"tcp", *AFTER_TCP})
    assert detail in failure["detail"]
    assert "enableDnsSupport" in failure["fix"]


def test_a_closed_port(sandbox, port):
    sandbox.aws.cluster["endpoint"] = url_of(port)
    sandbox.aws.cluster["resourcesVpcConfig"] |= {"endpointPublicAccess": False, "endpointPrivateAccess": True}
    failure = only_failure(doctor(sandbox), "tcp", AFTER_TCP)
    assert "refused" in failure["detail"]
    assert "sg-0123456789abcdef0 accept port 443" in failure["fix"]


def test_a_port_that_drops_connections(sandbox, port, impatient):
    port.listen(0)
    sandbox.aws.cluster["endpoint"] = url_of(port)
    with socket.create_connection(port.getsockname()):  # with its backlog full, Linux ignores the next
        assert "timed out" in only_failure(doctor(sandbox), "tcp", AFTER_TCP)["detail"]


@pytest.mark.parametrize(
    ("public", "private", "cidr", "expected"),
    [
        pytest.param(False, True, "0.0.0.0/0", "is private: set SubnetIds.*vpc-1.*sg-1", id="private"),
        pytest.param(True, True, "192.0.2.0/24", "only 192.0.2.0/24, so use the private.*sg-1", id="both, limited"),
        pytest.param(True, False, "192.0.2.0/24", "only 192.0.2.0/24.*NAT.*publicAccessCidrs", id="public, limited"),
        pytest.param(True, True, "0.0.0.0/0", "leads to the private endpoint.*sg-1", id="both, open"),
        pytest.param(True, False, "0.0.0.0/0", "public and open.*NAT", id="public, open"),
    ],
)
def test_the_fix_for_a_route_fits_the_endpoint(public, private, cidr, expected):
    flags = {"endpointPublicAccess": public, "endpointPrivateAccess": private, "publicAccessCidrs": [cidr]}
    assert re.search(expected, route_fix(flags | {"vpcId": "vpc-1", "clusterSecurityGroupId": "sg-1"}))


def test_a_listener_that_never_answers(sandbox, port, impatient):
    port.listen()
    sandbox.aws.cluster["endpoint"] = url_of(port)
    assert "says nothing" in only_failure(doctor(sandbox), "tls", {"token", "permissions"})["detail"]


def test_a_wrong_ca(sandbox, tmp_path):
    other = write_certificates(tmp_path).authority.read_bytes()
    sandbox.aws.cluster["certificateAuthority"] = {"data": base64.b64encode(other).decode()}
    failure = only_failure(doctor(sandbox), "tls", {"token", "permissions"})
    assert "CERTIFICATE_VERIFY_FAILED" in failure["detail"]
    assert "inspects TLS" in failure["fix"]


def test_no_access_entry(sandbox):
    sandbox.authenticator.revoked.add("add_executor")
    failure = only_failure(doctor(sandbox, "add_executor"), "token", {"permissions"})
    assert "401" in failure["detail"]
    assert "--kubernetes-groups podsteward:add-executor" in failure["fix"]


def test_an_access_entry_in_another_group(sandbox):
    (warning,) = having(doctor(sandbox, env={"STACK_NAME": "staging"}), "warning")
    assert (warning["hop"], "lacks the group staging:reaper" in warning["detail"]) == ("token", True)


def test_no_rbac_and_its_fix(sandbox):
    narrow(sandbox, [])
    failure = only_failure(doctor(sandbox), "permissions")
    assert failure["detail"] == "may not list pods, watch pods across the cluster"
    assert follow(sandbox, failure) == "rbac --stack podsteward"
    assert doctor(sandbox)["healthy"]


def test_a_right_is_missed_only_once_a_policy_needs_it(sandbox, namespace):
    sandbox.configure(WatchNamespaces=namespace)
    narrow(sandbox, rbac.manifests(namespaces=[namespace]))
    store(sandbox, "plain", rules=TOO_OLD)
    both = ("reaper", "remove_executor")
    assert [doctor(sandbox, name, environment={})["summary"] for name in both] == ["Nothing failed."] * 2

    store(sandbox, "by-team", rules=TOO_OLD, scope={"namespaces": {"labels": {"matchLabels": {"team": "a"}}}})
    failures = [only_failure(doctor(sandbox, name), "permissions") for name in both]

    assert {f["detail"] for f in failures} == {"may not list namespaces across the cluster; needed by policy/by-team"}
    assert follow(sandbox, failures[0]) == f"rbac --stack podsteward -n {namespace} --cluster-reads"
    assert all(doctor(sandbox, name)["healthy"] for name in both)


def test_a_watched_namespace_that_is_not_granted(sandbox, namespace):
    sandbox.configure(WatchNamespaces=f"{namespace},forgotten")
    narrow(sandbox, rbac.manifests(namespaces=[namespace]))
    assert only_failure(doctor(sandbox), "permissions")["detail"] == "may not list pods, watch pods in forgotten"


@pytest.mark.parametrize(
    "policy",
    [
        {"strategies": {"RemovePodsViolatingTopologySpreadConstraint": {}}},
        {"rules": TOO_OLD, "scope": {"namespaces": {"include": ["elsewhere"]}}},
    ],
)
def test_a_policy_that_watch_namespaces_rules_out(sandbox, namespace, policy):
    sandbox.configure(WatchNamespaces=namespace)
    store(sandbox, **policy)
    assert "clear WatchNamespaces" in only_failure(doctor(sandbox), "documents")["fix"]


def test_a_scheduler_without_its_grant(sandbox):
    sandbox.namespace("arena")
    store_scheduler(sandbox)
    failure = only_failure(doctor(sandbox, "upkeep", schedulers=["arena"]), "permissions")
    assert "create poddisruptionbudgets.policy" in failure["detail"]

    assert follow(sandbox, failure) == "rbac --stack podsteward --rooms arena"

    assert doctor(sandbox, "upkeep", schedulers=["arena"])["healthy"]
    sandbox.kube.wait_until(lambda: not sandbox.kube.allows("podsteward:reaper", "list", "pods", ""))
    only_rooms = doctor(sandbox, schedulers=["arena"])
    assert (only_rooms["healthy"], hops(only_rooms, "warning")) == (True, {"permissions"})


@pytest.mark.parametrize(
    ("function", "action", "hop", "skipped"),
    [
        ("reaper", "sqs:SendMessage", "remove-queue", set()),
        ("add_executor", "sqs:GetQueueAttributes", "add-queue", set()),
        ("management_api", "lambda:InvokeFunction", "next-function", set()),
        ("management_api", "events:PutEvents", "event-bus", set()),
        ("reaper", "dynamodb:GetItem", "table-read", {"table-write", "documents", "permissions"}),
        ("reaper", "dynamodb:UpdateItem", "table-write", set()),
        ("reaper", "dynamodb:Query", "documents", {"permissions"}),
    ],
)
def test_a_right_that_iam_denies(sandbox, function, action, hop, skipped):
    denial = error_reply(400, "AccessDeniedException")
    sandbox.aws.intercept = lambda call, carry_out: denial if call.action == action else carry_out()
    assert f"allow {action}" in only_failure(doctor(sandbox, function), hop, skipped)["fix"]


def test_a_deleted_queue_and_table(sandbox):
    sandbox.client("sqs").delete_queue(QueueUrl=sandbox.stack.outputs["RemoveQueueUrl"])
    sandbox.client("dynamodb").delete_table(TableName=sandbox.stack.outputs["TableName"])
    failures = having(doctor(sandbox), "failed")
    assert [(f["hop"], "was deleted" in f["fix"]) for f in failures] == [("remove-queue", True), ("table-read", True)]


def test_no_route_to_any_aws_service(sandbox, port, impatient):
    port.listen()
    reply = doctor(sandbox, "health_controller", env={"AWS_ENDPOINT_URL": url_of(port, "http")})
    endpoints = {f["hop"]: re.search(r"VPC endpoint for (\w+)", f["fix"])[1] for f in having(reply, "failed")}
    assert endpoints == {
        "describe-cluster": "eks",
        "add-queue": "sqs",
        "remove-queue": "sqs",
        "next-function": "lambda",
        "table-read": "dynamodb",
    }


def test_each_document_that_does_not_load_is_named(sandbox):
    sandbox.grant_rooms("arena")
    store_scheduler(sandbox)
    store(sandbox, "good", rules=TOO_OLD)
    table = table_of(sandbox)
    table.put({"pk": "policy", "sk": "torn", "formatVersion": 1, "body": "{"})
    table.put({"pk": "scheduler", "sk": "newer", "formatVersion": 99})
    record = table.get("scheduler", "arena")
    table.put(record | {"body": record["body"].replace("maxSurge", "maxSplurge")})

    def broken(reply):
        return sorted(finding["detail"].split()[0] for finding in having(reply, "failed"))

    assert broken(doctor(sandbox)) == ["policy/torn"]
    assert broken(doctor(sandbox, "remove_executor")) == ["policy/torn", "scheduler/arena", "scheduler/newer"]
    assert broken(doctor(sandbox, "rooms_api", schedulers=["arena", "newer"])) == ["scheduler/arena", "scheduler/newer"]


def test_the_command_folds_findings_and_reports_on_the_whole_stack(sandbox):
    sandbox.configure(DryRun="true")
    sandbox.grant_rooms("arena")
    store_scheduler(sandbox)
    podsteward("pause", "--note", "outage")
    dead = sandbox.queue("remove_executor").dead_letter_url
    sandbox.client("sqs").send_message(QueueUrl=dead, MessageBody="x", MessageGroupId="x", MessageDeduplicationId="x")

    report = podsteward("doctor", "-o", "json").json

    assert report["summary"] == "Nothing failed. 3 warnings."
    assert hops(report, "warning") == {"dead-letters", "dry-run", "pause"}
    assert {"event-bus", "schedules", "event-sources"} < hops(report, "ok")
    assert report["functions"] == sorted(NEEDS.keys() - {"forwarder"})
    assert [f["functions"] for f in report["findings"] if f["hop"] == "tls"] == [
        sorted(NEEDS.keys() - {"notifier", "forwarder"})
    ]

    sandbox.configure(Forwarders="true")
    sandbox.aws.cluster["accessConfig"] = {"authenticationMode": "CONFIG_MAP"}
    ran = podsteward("doctor")

    assert ran.status == 1
    assert re.search(r"^failed +authentication-mode +all +the mode is CONFIG_MAP.*\(fix 1\)$", ran.out, re.MULTILINE)
    assert ran.out.count("update-cluster-config") == 1


def test_the_command_judges_the_executor_by_the_reapers_variables_and_survives_a_refused_invocation(sandbox):
    sandbox.configure(Rooms="false", MaxDuration="1h", Evict="true")
    manifests = rbac.manifests()
    for role in manifests:
        if "rules" in role:
            role["rules"] = [rule for rule in role["rules"] if "pods/eviction" not in rule["resources"]]
    sandbox.set_rbac(manifests)
    evicting = {"MAX_DURATION": "1h", "EVICT": "true"}
    sandbox.kube.wait_until(lambda: not doctor(sandbox, "remove_executor", environment=evicting)["healthy"])

    failure = only_failure(json.loads(podsteward("doctor", "-o", "json").out), "permissions")
    assert failure["functions"] == ["remove-executor"]
    assert failure["detail"] == "may not create pods/eviction across the cluster; needed by policy/env"

    denial = error_reply(403, "AccessDeniedException")
    sandbox.aws.intercept = lambda call, carry_out: denial if "podsteward-reaper" in call.path else carry_out()
    report = json.loads(podsteward("doctor", "-o", "json").out)
    assert only_failure(report, "invoke", {"permissions"})["functions"] == ["reaper"]


def test_the_check_of_the_bus_publishes_nothing_and_sees_an_entry_that_is_denied(sandbox):
    results = []

    def record(call, carry_out):
        reply = carry_out()
        results.extend(json.loads(reply.data)["Entries"] if call.action == "events:PutEvents" else ())
        return reply

    sandbox.aws.intercept = record
    assert "event-bus" in hops(doctor(sandbox, "management_api"), "ok")
    assert [result.get("EventId") for result in results] == [None]

    denial = Response(json.dumps({"FailedEntryCount": 1, "Entries": [{"ErrorCode": "AccessDeniedException"}]}))
    sandbox.aws.intercept = lambda call, carry_out: denial if call.action == "events:PutEvents" else carry_out()
    assert "allow events:PutEvents" in only_failure(doctor(sandbox, "management_api"), "event-bus")["fix"]


def resources(status, without=()):
    """The command's findings about the bus and the triggers, as `hop: detail; fix`."""
    runner, deployment = findings.CheckRunner(lambda: 60), Deployment("podsteward")
    for output in without:
        del deployment.outputs[output]
    check_resources(runner, deployment)
    return [f"{one.hop}: {one.detail}; {one.fix}" for one in runner.findings if one.status == status]


@pytest.mark.parametrize(("rooms", "checked"), [("true", 5), ("false", 3)])
def test_every_trigger_of_the_template_is_checked(sandbox, rooms, checked):
    sandbox.configure(Rooms=rooms)
    functions = sandbox.stack.functions.values()
    started = {one.name for one in functions for event in one.events if event["Type"] != "HttpApi"}

    found = resources("ok")

    assert len(found) == checked
    assert set(re.findall(r"(?:starts|feeds) ([\w-]+)", str(found))) == started


def test_a_deleted_bus_and_its_fix(sandbox):
    sandbox.client("events").delete_event_bus(Name="podsteward-rooms")
    (failure,) = resources("failed")

    sandbox.client("events").create_event_bus(Name=re.search(r"create-event-bus --name ([\w-]+)`", failure)[1])

    assert resources("failed") == []


@pytest.mark.parametrize("output", ["ReaperScheduleName", "HealthScheduleName"])
def test_a_schedule_that_is_disabled_points_elsewhere_or_is_gone(sandbox, output):
    scheduler, name = sandbox.client("scheduler"), sandbox.stack.outputs[output]
    stored = scheduler.get_schedule(Name=name)
    schedule = {key: stored[key] for key in ("Name", "ScheduleExpression", "FlexibleTimeWindow", "Target")}
    target = schedule["Target"]
    function = target["Arn"].rpartition(":")[2]

    scheduler.update_schedule(**schedule, State="DISABLED")
    (disabled,) = resources("failed")
    scheduler.update_schedule(**schedule | {"Target": target | {"Arn": target["Arn"] + "-old"}}, State="ENABLED")
    (elsewhere,) = resources("failed")
    scheduler.delete_schedule(Name=name)
    (gone,) = resources("failed")

    assert re.fullmatch(f"schedules: .* is disabled.*enable {name}", disabled)
    assert re.fullmatch(f"schedules: .*{function}-old;.*make {function} the target of {name}", elsewhere)
    assert gone.endswith(f"create a schedule named {name} that invokes {function} with the payload {target['Input']}")


OTHER = {"UUID": "other", "FunctionArn": "arn:aws:lambda:us-east-1:123456789012:function:other"}
CREATE = "--batch-size 1 --function-response-types ReportBatchItemFailures --scaling-config MaximumConcurrency=5"


@pytest.mark.parametrize(
    ("changes", "fix"),
    [
        pytest.param([{"State": "Disabled"}], "--uuid {UUID} --enabled", id="disabled"),
        pytest.param([], f"--function-name {{function}} --event-source-arn {{EventSourceArn}} {CREATE}", id="gone"),
        pytest.param([OTHER], "--uuid other --function-name {function}", id="points elsewhere"),
        pytest.param([{}, OTHER], "--uuid other --no-enabled", id="a second reader"),
        pytest.param([{"State": "Updating"}, OTHER | {"State": "Disabled"}], None, id="a disabled second reader"),
    ],
)
def test_an_event_source_mapping(sandbox, changes, fix):
    mappings = sandbox.aws.event_source_mappings
    mapping = mappings.pop()
    mappings += [mapping | change for change in changes]

    commands = [re.fullmatch(r"event-sources: .*-mapping (.*)`", failure)[1] for failure in resources("failed")]

    assert commands == ([fix.format(function=mapping["FunctionArn"].rpartition(":")[2], **mapping)] if fix else [])


@pytest.mark.parametrize(
    "action", ["events:DescribeEventBus", "scheduler:GetSchedule", "lambda:ListEventSourceMappings"]
)
def test_a_right_that_the_operator_lacks_is_only_a_warning(sandbox, action):
    denial = error_reply(403, "AccessDeniedException")
    sandbox.aws.intercept = lambda call, carry_out: denial if call.action == action else carry_out()

    assert resources("failed") == []
    assert {warning.rpartition(" which need ")[2] for warning in resources("warning")} == {action}


def test_a_stack_without_the_triggers_outputs_gets_a_warning(sandbox):
    (warning,) = resources("warning", without=["ReaperScheduleName"])
    assert "earlier release" in warning
