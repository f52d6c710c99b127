"""`podsteward status`, after real cycles."""

import re
import shlex

import pytest

from podsteward.model.errors import ExternalError
from podsteward.sandbox.aws_server import error_reply
from podsteward.sandbox.builders import pod
from podsteward.store import keys
from tests.support.arena import Arena
from tests.support.cli import podsteward
from tests.support.reaping import OLD, store, table_of
from tests.support.trouble import break_policy, stall_rollout, start_loop, start_mass_match
from tests.support.watching import tick


@pytest.fixture
def arena(sandbox, monkeypatch):
    monkeypatch.setattr("podsteward.controllers.health.events.MAX_CYCLES", 1)
    return Arena(sandbox, monkeypatch)


def status():
    return podsteward("status", "-o", "json").json


def attention():
    return {(note["subject"], note["code"]): note["message"] for note in status()["attention"]}


def run_schedules(sandbox):
    return [sandbox.invoke(function, tick()) for function in ("reaper", "health_controller")]


def test_a_healthy_stack_on_one_screen(sandbox, namespace, arena):
    sandbox.configure(MaxDuration="1h", Namespace=namespace)
    sandbox.run(pod("old", namespace, **OLD), pod("young", namespace))
    arena.apply()
    arena.cycle()
    reaped, _ = run_schedules(sandbox)
    store(sandbox, "later", rules={"maxDuration": "1h"})

    report, screen = status(), podsteward("status").out

    assert [(one["slot"], one["id"]) for one in report["operations"]] == [
        ("policy/env", reaped["policies"][0]["operation"])
    ]
    assert (report["attention"], report["deadLetters"]) == ([], {"remove": 0, "add": 0})
    for line in (r".*: live\.", r"env +\w+ ago +1 +0 +0 +1 +enqueued", r"later +never .* has not run yet"):
        assert re.search(rf"(?m)^{line}$", screen), screen
    assert re.search(r"(?m)^arena +v1.0.0 +steady +2 +0 +2 ", screen)
    assert screen.endswith("Nothing needs attention.\n")

    sandbox.drain()
    podsteward("pause", "--note", "zone \x1b[2Joutage")
    assert status()["operations"] == []
    assert r"(zone \x1b[2Joutage)" in podsteward("status").out


def test_a_new_dry_run_without_rooms(sandbox):
    sandbox.configure(DryRun="true", Rooms="false")
    assert "a dry run" in podsteward("status").out
    assert attention().keys() == {("reaper", "cycles-stopped")}


def test_tripped_guards_come_with_the_commands_that_go_on(sandbox, namespace, arena):
    start_loop(sandbox, namespace)
    start_mass_match(sandbox, sandbox.namespace())
    break_policy(sandbox, "bad")
    run_schedules(sandbox)

    notes = attention()
    del notes["policy/bad", "policy-disabled"]
    assert notes.keys() == {("policy/looping", "loop"), ("policy/mass", "mass-match")}
    for message in notes.values():
        assert podsteward(*shlex.split(re.search(r"`podsteward (.*)`", message)[1])).status == 0
    sandbox.invoke("reaper", {})
    assert attention().keys() == {("policy/bad", "policy-disabled")}


def test_cycles_that_stop_or_fail_and_dead_letters(sandbox, arena):
    run_schedules(sandbox)
    arena.skip(16 * 60)
    sandbox.invoke("health_controller", {})
    refusal = error_reply(400, "AccessDeniedException", "no queries")
    sandbox.aws.intercept = lambda call, carry_out: refusal if call.action == "dynamodb:Query" else carry_out()
    with pytest.raises(ExternalError):
        sandbox.invoke("reaper", tick())
    sandbox.aws.intercept = None
    url = sandbox.queue("remove_executor").url
    sandbox.client("sqs").send_message(QueueUrl=url, MessageBody="?", MessageGroupId="a", MessageDeduplicationId="a")
    sandbox.drain()

    notes = attention()
    assert notes.keys() == {("reaper", "cycle-failed"), ("health", "cycles-stopped"), ("remove queue", "dead-letters")}
    assert "no queries" in notes["reaper", "cycle-failed"]
    run_schedules(sandbox)
    assert attention().keys() == {("remove queue", "dead-letters")}


def test_a_stuck_rollout_and_a_scheduler_that_fails(sandbox, kube, arena):
    stall_rollout(arena)
    run_schedules(sandbox)
    arena.skip(16 * 60)
    for room in arena.rooms("v1.0.0"):
        arena.mark(room, "occupied")
    run_schedules(sandbox)
    assert attention().keys() == {("scheduler/arena", "rollout-stuck"), ("scheduler/arena", "no-ready-rooms")}

    kube.delete("RoleBinding", "podsteward:rooms:health-controller", "arena")
    kube.wait_until(lambda: "error" in arena.plan())
    assert "podsteward rbac" in attention()["scheduler/arena", "scheduler-failed"]


def test_a_back_off_shows_its_cause(sandbox, arena):
    arena.apply("game:crash-loop")
    for _ in range(2):
        arena.cycle()
    assert "CrashLoopBackOff" in attention()["scheduler/arena", "backing-off"]


def test_the_record_costs_one_write_heals_itself_and_never_fails_a_cycle(sandbox):
    table_of(sandbox).put({"pk": keys.LAST_CYCLES, "sk": "reaper", "formatVersion": 1, "body": "?"})
    sandbox.invoke("reaper", tick())
    assert status()["cycles"][0]["scheduledAt"]

    sandbox.aws.calls.clear()
    sandbox.aws.intercept = lambda call, carry_out: (
        error_reply(400, "AccessDeniedException") if call.action == "dynamodb:PutItem" else carry_out()
    )
    assert "errors" not in sandbox.invoke("reaper", tick())
    assert [call.action for call in sandbox.aws.calls].count("dynamodb:PutItem") == 1
