"""The health controller and both executors, against a real API server."""

import json
from pathlib import Path

import pytest

from podsteward.controllers.health import events
from podsteward.documents.scheduler.load import SCHEDULER
from podsteward.executors import add
from podsteward.executors.batches import OutcomeRecorder
from podsteward.fleet.schedulers import Verb
from podsteward.model.errors import Conflict, NotFound
from podsteward.model.room_reports import Report
from podsteward.runtime import clock
from podsteward.sandbox.aws_server import error_reply
from podsteward.store.control import PauseRepository
from podsteward.store.heartbeats import HeartbeatRepository
from podsteward.store.history import HistoryRepository
from tests.support.arena import Arena
from tests.support.rooms import document, raw

ROOT = Path(__file__).parents[2]


@pytest.fixture
def arena(sandbox, monkeypatch):
    return Arena(sandbox, monkeypatch)


def results(arena):
    latest = arena.operations.all("arena")[0]
    return sorted(
        str(outcome.result) for outcome in HistoryRepository(arena.table).of_operation(latest.id, latest.created_at)
    )


def test_a_fleet_grows_heals_and_shrinks(arena, kube):
    arena.apply(roomsReplicas=3)
    assert arena.plan()["operation"] == {"kind": "add", "amount": 3}
    assert arena.plan()["operation"] is None, "the first operation is still queued"
    arena.execute()
    broken, busy, _ = arena.rooms()
    assert results(arena) == ["created"] * 3

    arena.sandbox.kubelet.become(broken, "arena", "failed")
    arena.mark(busy, "occupied")
    arena.converge()
    assert len(arena.rooms()) == 3
    assert broken not in arena.rooms()

    assert arena.apply(roomsReplicas=1)["version"] == "v1.1.0"
    arena.converge()
    assert arena.rooms() == [busy]
    assert arena.status("arena").rooms == {"v1.0.0": {"occupied": 1}}
    assert {"PodstewardCreated", "PodstewardRemoved"} <= {event["reason"] for event in kube.list("Event", "arena")}


def test_w8_w12_an_add_that_fails_halfway_and_comes_again_makes_each_room_once(arena, sandbox):
    arena.apply(roomsReplicas=3)
    arena.plan()
    records = sandbox.receive("add_executor")

    def lose_the_record_of_the_last_rooms(call, carry_out):
        made = call.action == "dynamodb:BatchWriteItem" and len(arena.rooms()) == 3
        return error_reply(400, "RequestLimitExceeded") if made else carry_out()

    sandbox.aws.intercept = lose_the_record_of_the_last_rooms
    assert sandbox.deliver("add_executor", records, acknowledge=False).failed
    sandbox.aws.intercept, first = None, arena.rooms()
    for _ in range(2):
        assert not sandbox.deliver("add_executor", records, acknowledge=False).failed

    assert arena.rooms() == first
    assert results(arena) == ["created"] * 3


def test_an_add_short_of_time_puts_no_room_on_record_that_it_will_not_try(arena, sandbox, monkeypatch):
    def slow_event(*_):
        if len(arena.rooms()) == 3:
            monkeypatch.setattr(add, "WRAP_UP_SECONDS", 10**6)

    monkeypatch.setattr(OutcomeRecorder, "create_event", slow_event)
    monkeypatch.setattr(add, "BATCH_SIZE", 2)
    arena.apply(roomsReplicas=6)

    arena.cycle()

    assert (len(arena.rooms()), results(arena)) == (3, ["created"] * 3)


def test_an_add_makes_no_room_whose_intent_it_could_not_record(arena, sandbox, monkeypatch):
    intents = []

    def lose_the_third_intent(call, carry_out):
        if call.action == "dynamodb:BatchWriteItem" and b"may have been sent" in call.body:
            intents.append(call)
            if len(intents) >= 3:
                return error_reply(400, "AccessDeniedException")
        return carry_out()

    monkeypatch.setattr(add, "INTENTS_AT_ONCE", 2)
    arena.apply(roomsReplicas=6)
    sandbox.aws.intercept = lose_the_third_intent

    arena.cycle()

    assert (len(arena.rooms()), results(arena)) == (3, ["created"] * 3)


def test_w8_a_room_that_was_chosen_idle_and_is_in_use_since_stays(arena, sandbox):
    arena.apply(roomsReplicas=3)
    arena.cycle()
    arena.apply(roomsReplicas=0)
    allocated, unpatched, _ = arena.plan()["operation"]["rooms"]
    arena.mark(allocated, "allocated")
    HeartbeatRepository(arena.table).begin_change("arena", unpatched, Report("occupied", 1), clock.now())

    records = sandbox.receive("remove_executor")
    for _ in range(2):
        assert not sandbox.deliver("remove_executor", records, acknowledge=False).failed

    assert arena.rooms() == [allocated, unpatched]
    assert results(arena) == ["removed", "skipped", "skipped"]


def test_a_remove_that_comes_late_leaves_serving_rooms_to_the_next_cycle(arena):
    arena.apply()
    arena.cycle()
    arena.apply(roomsReplicas=1)
    arena.plan()

    arena.skip(61)
    arena.execute()
    assert len(arena.rooms()) == 2

    arena.cycle()
    assert len(arena.rooms()) == 1


def test_a_full_quota_causes_a_back_off_with_the_cause_on_show(arena, kube):
    def limit(pods):
        metadata = {"name": "few", "namespace": "arena"}
        kube.apply(
            {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata, "spec": {"hard": {"pods": pods}}}
        )
        kube.wait_until(
            lambda: kube.get("ResourceQuota", "few", "arena").get("status", {}).get("hard") == {"pods": pods}
        )

    limit("1")
    arena.apply()
    arena.cycle()

    refused = arena.cycle()
    assert (refused["phase"], refused["operation"]) == ("backing-off", None)
    assert "exceeded quota" in refused["trouble"][0]
    assert arena.operations.all("arena")[0].status == "error"

    limit("2")
    arena.skip(11)
    assert arena.converge()[-1]["trouble"] == []
    assert len(arena.rooms()) == 2


def test_w13_silence_expires_one_room_but_not_all(arena, sandbox):
    arena.apply(roomsReplicas=3, readiness="ping")
    arena.cycle()
    silent, *others = rooms = arena.rooms()
    for room in rooms:
        arena.mark(room, "ready")

    arena.skip(250)
    assert arena.cycle()["operation"] is None
    assert "heartbeats stopped" in [record["message"] for record in sandbox.logs() if record["level"] == "ERROR"]

    arena.skip(250)
    heartbeats = HeartbeatRepository(arena.table)
    for room in others:
        heartbeats.finish_change("arena", room, heartbeats.begin_change("arena", room, Report("ready"), clock.now()))
    arena.converge()
    assert set(rooms) - set(arena.rooms()) == {silent}


def test_a_dry_run_enqueues_and_remembers_nothing(arena, sandbox):
    assert sandbox.invoke("health_controller", {"apply": document(), "dryRun": True})["action"] == "created"
    assert arena.schedulers.all() == []
    arena.apply()
    sandbox.aws.calls.clear()

    asked_for = arena.plan(dryRun=True)
    sandbox.configure(DryRun="true")
    stack_wide = arena.plan(dryRun=False)

    assert asked_for["operation"] == stack_wide["operation"] == {"kind": "add", "amount": 2}
    assert {call.action for call in sandbox.aws.calls} <= {"dynamodb:Query", "dynamodb:GetItem", "eks:DescribeCluster"}


def test_broken_schedulers_do_not_stop_the_others(arena, sandbox):
    arena.apply()
    refused = sandbox.invoke("health_controller", {"apply": document(name="elsewhere")})
    arena.editor.store(SCHEDULER.read(raw(document(name="elsewhere"))), Verb.CREATE)
    arena.table.put({"pk": "scheduler", "sk": "damaged", "formatVersion": 1, "stamp": "x", "body": "{"})

    reports = {report["name"]: report for report in sandbox.invoke("health_controller", {})["schedulers"]}

    grant = "podsteward rbac --stack podsteward --rooms elsewhere | kubectl apply -f -"
    assert grant in refused["errors"][0]
    assert grant in reports["elsewhere"]["error"]
    assert arena.status("elsewhere").phase == "blocked"
    assert "is damaged" in reports["damaged"]["error"]
    assert reports["arena"]["enqueued"]

    arena.editor.delete("elsewhere")
    sandbox.invoke("health_controller", {})
    assert [record.name for record in arena.schedulers.all()] == ["arena"]


def test_a_scheduled_invocation_cycles_until_all_is_steady(arena, sandbox, monkeypatch):
    monkeypatch.setattr(events, "PAUSE_SECONDS", 0)
    tick = {"scheduledTime": "2027-01-01T12:00:00Z"}
    arena.apply()
    sandbox.kubelet.hold()
    arena.plan()
    sandbox.drain()
    monkeypatch.setattr(events, "MAX_CYCLES", 3)
    assert sandbox.invoke("health_controller", {})["cycles"] == 1
    assert sandbox.invoke("health_controller", tick, timeout=20)["cycles"] == 1
    assert sandbox.invoke("health_controller", {"scheduler": "arena", "converge": True})["cycles"] == 3

    sandbox.kubelet.release()
    sandbox.settle()
    assert sandbox.invoke("health_controller", tick)["cycles"] == 1


def test_a_queued_operation_can_be_canceled_once(arena):
    arena.apply()
    arena.plan()
    queued = arena.operations.all("arena")[0]

    arena.operations.cancel("arena", queued.id)
    arena.execute()

    assert arena.rooms() == []
    assert arena.operations.get("arena", queued.id).status == "canceled"
    with pytest.raises(Conflict):
        arena.operations.cancel("arena", queued.id)


def test_deleting_waits_for_a_pause_and_for_matches_and_leaves_the_namespace(arena, kube):
    arena.apply(occupiedRooms="drain")
    arena.cycle()
    busy, _ = arena.rooms()
    arena.mark(busy, "occupied")
    deletion = arena.editor.delete("arena").operation_id

    PauseRepository(arena.table).pause(clock.now())
    assert "paused" in arena.cycle()["summary"]
    PauseRepository(arena.table).resume()
    arena.converge()
    assert arena.rooms() == [busy]

    arena.mark(busy, "ready")
    arena.converge()
    assert arena.rooms() == []
    assert "deletionTimestamp" not in kube.get("Namespace", "arena")["metadata"]
    assert arena.operations.get("arena", deletion).status == "finished"
    with pytest.raises(NotFound):
        arena.schedulers.get("arena")
    assert arena.apply()["action"] == "created"


def test_the_api_server_admits_the_examples(arena, sandbox, kube):
    for path in (ROOT / "examples/schedulers").glob("*.yaml"):
        sandbox.grant_rooms(path.stem)
        assert sandbox.invoke("health_controller", {"apply": path.read_text()})["action"] == "created"

    sandbox.invoke("health_controller", {})
    sandbox.drain()

    assert [len(kube.names("Pod", name)) for name in ("arena", "duels", "lobby")] == [4, 3, 5]
    assert kube.names("Pod", "launch"), "its size depends on the day of the week"


def test_the_sample_events_run(arena, sandbox, monkeypatch):
    monkeypatch.setattr(events, "MAX_CYCLES", 1)
    for path in sorted((ROOT / "events/health_controller").glob("*.json")):  # apply.json comes first
        assert "errors" not in sandbox.invoke("health_controller", json.loads(path.read_text())), path

    stale = json.loads((ROOT / "events/add_executor/add-rooms.json").read_text())
    assert sandbox.invoke("add_executor", stale) == {"batchItemFailures": []}
    assert arena.rooms() == [], "an operation that does not hold its slot does nothing"
