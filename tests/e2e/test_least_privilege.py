"""No right is unused. That none is missing, conftest.py checks after every test.

The tests before the last take the paths that need a right and that no other test takes.
"""

from contextlib import suppress
from pathlib import Path

import pytest

from podsteward.model.errors import ExternalError
from podsteward.runtime import clock
from podsteward.sandbox.aws_server import error_reply
from podsteward.sandbox.builders import deployment, manifest, pdb, pod, stateful_set
from podsteward.store.leases import LeaseRepository
from tests.support.arena import Arena
from tests.support.reaping import OLD, cycle, last_codes, named, outcomes, store, table_of

TOO_OLD = {"maxDuration": "1h"}


def test_both_checks_read_all_that_protections_ask_for(sandbox, namespace):
    protections = {
        "priority": "high",
        "pvc": True,
        "pvcStorageClasses": ["fast"],
        "noPdb": True,
        "namespaceSelector": "team notin (a)",
    }
    store(sandbox, rules=TOO_OLD, protections=protections, scope={"nodes": {"labels": "kubernetes.io/os=linux"}})
    sandbox.run(
        manifest("PriorityClass", "high", value=1000),
        deployment("web", namespace, 2, **OLD),
        pdb("web", namespace, max_unavailable=1),
    )
    cycle(sandbox)
    assert list(outcomes(sandbox).values()) == ["removed"]


@pytest.mark.parametrize("workload", [deployment, stateful_set])
def test_both_checks_notice_a_scale_down(sandbox, kube, namespace, workload):
    store(sandbox, rules=TOO_OLD, guards={"loop": False})
    sandbox.run(web := workload("web", namespace, 4, **OLD))
    cycle(sandbox)
    kube.patch(web["kind"], "web", namespace, {"spec": {"replicas": 3}})
    kube.wait_until(lambda: len(kube.list("Pod", namespace)) == 3)
    sandbox.settle()

    (name,) = named(cycle(sandbox), "remove")
    assert outcomes(sandbox)[name] == "removed"


@pytest.mark.parametrize("function", ["reaper", "health_controller"])
def test_a_cycle_frees_its_lease_when_the_queue_refuses(sandbox, monkeypatch, function):
    Arena(sandbox, monkeypatch).apply()
    sandbox.configure(MaxDuration="1h")
    sandbox.run(pod("old", "arena", **OLD))
    refusal = error_reply(400, "AccessDenied")
    sandbox.aws.intercept = lambda call, carry_out: refusal if call.action == "sqs:SendMessage" else carry_out()
    with suppress(ExternalError):
        sandbox.invoke(function, {})
    assert [lease.busy(clock.now()) for lease in LeaseRepository(table_of(sandbox)).all().values()] == [False]


@pytest.mark.parametrize("function", ["add_executor", "remove_executor"])
def test_an_executor_hurries_a_malformed_message_on(sandbox, function):
    queue = sandbox.queue(function)
    sandbox.client("sqs").send_message(
        QueueUrl=queue.url, MessageBody="?", MessageGroupId="a", MessageDeduplicationId="a"
    )
    sandbox.drain(retry=False)
    assert queue.dead_letters() == 1


def test_an_add_whose_record_was_lost_finds_its_room_again(sandbox, monkeypatch):
    def lose_the_outcome(call, carry_out):
        if call.action == "dynamodb:BatchWriteItem" and b"a room of" in call.body:
            return error_reply(503, "ServiceUnavailable")
        return carry_out()

    arena = Arena(sandbox, monkeypatch)
    arena.apply(roomsReplicas=1)
    arena.plan()
    sandbox.aws.intercept = lose_the_outcome
    records = sandbox.receive("add_executor")
    assert sandbox.deliver("add_executor", records).failed
    sandbox.aws.intercept = None
    arena.skip(61)
    sandbox.deliver("add_executor", records)
    assert outcomes(sandbox) == dict.fromkeys(arena.rooms(), "created") != {}


def test_the_console_pauses_and_says_where_a_pod_went(sandbox, namespace):
    sandbox.configure(MaxDuration="1h")
    sandbox.run(pod("old", namespace, **OLD))
    sandbox.invoke("reaper", {"pause": True})
    assert last_codes(cycle(sandbox)) == {"paused"}
    sandbox.invoke("reaper", {"resume": True})
    cycle(sandbox)
    assert "policy/env removed it" in sandbox.invoke("reaper", {"explain": f"{namespace}/old"})["errors"][0]


def test_rooms_need_none_of_the_reaper_s_rights(sandbox, monkeypatch):
    sandbox.set_rbac([])
    arena = Arena(sandbox, monkeypatch)
    arena.apply(roomsReplicas=2)
    arena.cycle()
    arena.apply(roomsReplicas=1)
    arena.cycle()
    assert len(arena.rooms()) == 1


def test_no_right_is_unused(request, usage):
    ran = {item.path for item in request.session.items}
    narrowed = request.config.option.keyword or any("::" in argument for argument in request.config.args)
    if narrowed or not ran >= set(Path(__file__).parent.glob("test_*.py")) or request.session.testsfailed:
        pytest.skip("only a run of all the end-to-end tests, all passing, shows what is unused")
    assert usage.unused() == []
