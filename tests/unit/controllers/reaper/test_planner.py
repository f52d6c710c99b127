import gc
import json
import threading
import weakref
from dataclasses import replace
from datetime import UTC, datetime
from io import BytesIO
from unittest.mock import Mock
from urllib.parse import parse_qsl, urlsplit

import pytest
from urllib3 import HTTPResponse
from urllib3.exceptions import ReadTimeoutError

from podsteward.clients.kube import transport
from podsteward.clients.kube.client import Kubernetes
from podsteward.controllers.reaper import planner
from podsteward.controllers.reaper.planner import Planner
from podsteward.documents.pod_reaper.policy import load_environment_policy
from podsteward.executors.remove_pods import PodRevalidator
from podsteward.model.errors import TransientError
from podsteward.model.kinds import PODS
from podsteward.model.operation import Target
from podsteward.model.snapshot import ObjectRef
from podsteward.rules.reaper.guards.workload import DESIRED_REPLICAS
from podsteward.rules.reaper.plan import plan_reaping
from podsteward.rules.reaper.state import PlanInput
from podsteward.runtime import snapshots
from tests.support.pod_server import Server
from tests.support.pods import NOW, holds, pod, removed, text, unguarded


def test_ten_policies_share_one_list():
    server = Server()
    server.put("a", "web")
    policy = load_environment_policy({"MAX_DURATION": "1h"})
    policies = [replace(policy, name=f"policy-{number}") for number in range(10)]

    plans = Planner(Kubernetes(server.transport())).plan(policies, PlanInput(datetime.now(UTC)))

    assert [plan.in_scope for plan in plans] == [1] * 10
    assert server.requests == ["list"]


def guarded(name="test", **guards):
    return unguarded(name, {"workload": True} | guards, rules={"maxDuration": "1h"}, order="name")


class Workloads(Server):
    """Deployments of two old pods each, in pages of 50 pods. `on_read` may answer for a ReplicaSet or a later page."""

    def __init__(self, number):
        super().__init__()
        self.items = [pod(f"w{index:03}-{end}", owner=f"w{index:03}") for index in range(number) for end in "ab"]
        self.on_read = lambda name: None

    def request(self, method, url, *, preload_content=True, **_):
        parts = urlsplit(url)
        name, start = parts.path.rpartition("/")[2], int(dict(parse_qsl(parts.query)).get("continue", 0))
        self.requests.append(name)
        body = {"metadata": {}, "items": []}
        if name == "pods":
            more = str(start + 50) if start + 50 < len(self.items) else ""
            body = {"metadata": {"continue": more}, "items": self.items[start : start + 50]}
        elif "/replicasets/" in parts.path:
            body = {"metadata": {"name": name, "annotations": {DESIRED_REPLICAS[0]: "2"}}, "spec": {"replicas": 2}}
        status = self.on_read(name) if start or "/replicasets/" in parts.path else None
        data = json.dumps({"message": "no"} if status else body).encode()
        return HTTPResponse(BytesIO(data), status=status or 200, preload_content=preload_content)

    @property
    def reads(self):
        return [name for name in self.requests if name.endswith("-abc")]

    def plan(self, *policies):
        return Planner(Kubernetes(self.transport())).plan(policies, PlanInput(NOW))


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(transport, "FIRST_PAUSE_SECONDS", 0)


def test_no_request_is_made_while_a_plan_is_made(monkeypatch):
    server, during_plans = Workloads(120), []

    def counting(policies, inputs):
        before = len(server.requests)
        plans = plan_reaping(policies, inputs)
        during_plans.append(len(server.requests) - before)
        return plans

    monkeypatch.setattr(planner, "plan_reaping", counting)

    assert len(server.plan(guarded())[0].removals) == 120
    assert (server.requests.count("pods"), len(server.reads)) == (5, 120)
    assert during_plans == [0, 0, 0]


def test_a_plan_holds_the_pods_whose_controller_is_unread_and_names_it():
    server = Workloads(2)
    inputs = Planner(Kubernetes(server.transport())).read([guarded()], PlanInput(NOW))
    (plan,) = plan_reaping([guarded()], inputs)
    assert (removed(plan), [ref.name for ref in plan.unread], server.reads) == ([], ["w000-abc", "w001-abc"], [])


def test_controllers_are_read_side_by_side():
    server, eight_at_once = Workloads(24), threading.Barrier(8, timeout=5)

    def wait_for_the_others(name):
        eight_at_once.wait()

    server.on_read = wait_for_the_others
    assert len(server.plan(guarded())[0].removals) == 24


def test_caps_bound_the_reads_and_policies_share_them():
    server = Workloads(300)
    plans = server.plan(guarded("a", caps={"livePerCycle": 5}), guarded("b", caps={"livePerCycle": 5}))
    assert [len(plan.removals) for plan in plans] == [5, 5]
    assert len(server.reads) == planner.FIRST_BATCH


def test_unreadable_workloads_do_not_starve_those_behind_them():
    server = Workloads(100)
    server.on_read = lambda name: 403 if name.endswith("-abc") and name < "w050" else None
    (plan,) = server.plan(guarded(caps={"livePerCycle": 2}))
    assert (removed(plan), len(plan.alerts)) == (["w050-a", "w051-a"], 1)


def time_out():
    raise ReadTimeoutError(None, "", "timed out")


@pytest.fixture(params=[(lambda: 403, "403"), (lambda: 503, "503"), (time_out, "timed out")], ids=lambda row: row[1])
def failing(request):
    """Two workloads, of which the first one's ReplicaSet cannot be read; and a word of the error."""
    server, (fail, word) = Workloads(2), request.param
    server.on_read = lambda name: fail() if name == "w000-abc" else None
    return server, word


def test_a_failed_read_holds_only_that_workload(failing):
    server, word = failing
    (plan,) = server.plan(guarded())
    assert (removed(plan), holds(plan)["w000-a"]) == (["w001-a"], ["workload"])
    assert "the ReplicaSet w000-abc could not be read" in text(plan.decisions["ns/w000-a"])
    assert word in text(plan.decisions["ns/w000-a"])


def test_explain_gives_the_error_of_a_failed_read(failing):
    server, word = failing
    (found,) = Planner(Kubernetes(server.transport())).explain("ns", "w000-a", [guarded()], PlanInput(NOW))["policies"]
    assert found["verdict"] == "held"
    assert word in found["summary"]


def test_a_failed_read_in_the_executor_keeps_only_that_workload_or_is_retried(failing):
    server, word = failing
    kubernetes, states = Kubernetes(server.transport()), Mock(**{"owners.return_value": {}})
    chosen = [(Target("ns", one.name, one.uid, chosen_as="rules"), one) for one in kubernetes.list(PODS)[::2]]

    revalidator = PodRevalidator(guarded, states, kubernetes, ())
    if word != "403":
        with pytest.raises(TransientError, match=word):
            revalidator.block_reasons(chosen)
        assert not states.swap_owner.called
        return

    blocked = revalidator.block_reasons(chosen)

    assert list(blocked) == ["ns-w000-a"]
    assert word in blocked["ns-w000-a"]
    assert [call.args[0] for call in states.swap_owner.call_args_list] == ["ns/Deployment/w001"]


def test_a_read_that_hangs_does_not_use_up_the_cycle(monkeypatch):
    monkeypatch.setattr(snapshots, "LOOKUP_SECONDS", 1)
    server, planned = Workloads(2), threading.Event()

    def hang(name):
        if name == "w000-abc":
            planned.wait(30)

    server.on_read = hang
    (plan,) = server.plan(guarded())
    planned.set()
    assert removed(plan) == ["w001-a"]
    assert "no answer from Kubernetes within" in text(plan.decisions["ns/w000-a"])


def test_a_broken_list_never_passes_for_a_short_one():
    server = Workloads(30)
    server.on_read = lambda name: 500
    with pytest.raises(TransientError):
        server.plan(guarded())


def test_a_list_that_expires_starts_again():
    server, statuses = Workloads(30), iter([410])
    server.on_read = lambda name: next(statuses, None)
    assert (server.plan(guarded())[0].in_scope, server.requests.count("pods")) == (60, 4)


def test_the_snapshot_is_freed_without_the_garbage_collector(monkeypatch):
    seen = []

    def recording(policies, inputs):
        seen.append(weakref.ref(inputs.snapshot))
        return plan_reaping(policies, inputs)

    monkeypatch.setattr(planner, "plan_reaping", recording)
    gc.disable()
    try:
        Workloads(2).plan(guarded())
        assert [snapshot() for snapshot in seen] == [None, None]
    finally:
        gc.enable()


def test_namespaces_take_turns_when_owners_are_read():
    refs = [ObjectRef(PODS, name, namespace) for namespace, names in (("big", "abc"), ("small", "d")) for name in names]
    assert [ref.name for ref in planner._in_turns(refs)] == ["a", "d", "b", "c"]
