"""Versions, validation and rollback, through the handlers and the command line."""

import json

import pytest

from podsteward.cli.commands import rooms as rooms_commands
from podsteward.cli.main import main
from podsteward.documents.scheduler.load import SCHEDULER
from podsteward.fleet.schedulers import Verb
from podsteward.model.errors import AlreadyExists, BadInput, ChangeUnderWay, Conflict, NotFound
from podsteward.store import keys
from tests.support.api import ArenaApi
from tests.support.arena import Arena, only_the_validation_room_works
from tests.support.rooms import document, raw


@pytest.fixture
def arena(sandbox, monkeypatch):
    return Arena(sandbox, monkeypatch)


@pytest.fixture
def run(capsys):
    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main(list(arguments))
        return stop.value.code, "".join(capsys.readouterr())

    return run


def test_a_rollout_ends_no_match_and_can_be_undone(arena, run, monkeypatch):
    arena.apply(occupiedRooms="drain")
    arena.cycle()
    busy, _ = arena.rooms()
    arena.mark(busy, "occupied")

    assert arena.apply("game:2", occupiedRooms="drain")["action"] == "validating"
    assert arena.apply("game:2", occupiedRooms="drain")["action"] == "unchanged"
    reports = arena.converge()
    assert reports[-1]["phase"] == "draining"
    assert (arena.rooms("v1.0.0"), len(arena.rooms("v2.0.0"))) == ([busy], 1)
    assert "1 updated, 1 old" in run("rollout", "status", "arena")[1]
    assert run("rollout", "status", "arena", "--watch", "--timeout", "0")[0] == 1
    assert [room["name"] for room in json.loads(run("rooms", "--status", "occupied", "-o", "json")[1])["rooms"]] == [
        busy
    ]

    assert run("rollout", "undo", "arena") == (0, "scheduler arena: switched to v1.0.0\n")
    assert "waiting for the next health cycle" in run("rollout", "status", "arena")[1]
    monkeypatch.setattr(rooms_commands, "_wait", arena.cycle)
    status, lines = run("rollout", "status", "arena", "--watch")
    assert (status, lines.splitlines()[-1].partition("| ")[2]) == (0, "v1.0.0 is rolled out to 2 rooms")
    assert arena.rooms() == arena.rooms("v1.0.0")
    assert busy in run("rooms", "arena")[1]
    assert [line.split()[::2] for line in run("rollout", "history", "arena")[1].splitlines()[1:]] == [
        ["v2.0.0"],
        ["v1.0.0", "active"],
    ]


def test_undo_to_a_version_that_does_not_drain_ends_no_match(arena):
    arena.apply()
    arena.apply("game:2", occupiedRooms="drain")
    arena.converge()
    busy, _ = arena.rooms("v2.0.0")
    arena.mark(busy, "occupied")

    arena.editor.undo("arena")

    assert arena.apply()["action"] == "unchanged"
    assert (arena.converge()[-1]["phase"], arena.rooms("v2.0.0")) == ("draining", [busy])


def test_an_old_room_stays_if_its_replacement_ends_between_the_plan_and_its_execution(arena):
    arena.apply()
    arena.cycle()
    arena.apply("game:2")
    arena.cycle()
    arena.cycle()
    assert arena.plan()["operation"]["rooms"] == arena.rooms("v1.0.0")

    arena.mark(arena.rooms("v2.0.0")[0], "terminated")
    arena.execute()

    assert len(arena.rooms("v1.0.0")) == 1


def test_w14_scaling_goes_on_while_a_bad_version_fails_its_validation(arena, run):
    arena.apply()
    arena.apply("game:2-image-pull-error")

    first, *_ = arena.converge()

    assert (first["operation"]["amount"], first["validation"]["operation"]["amount"]) == (2, 1)
    assert len(arena.rooms("v1.0.0")) == len(arena.rooms()) == 2
    assert [entry.version for entry in arena.record().versions] == ["v1.0.0"]
    status, said = run("rollout", "status", "arena")
    assert status == 1
    assert "v2.0.0 failed its validation, and v1.0.0 stays active: container game: ImagePullBackOff" in said

    assert arena.apply()["action"] == "unchanged"
    arena.plan()
    assert run("rollout", "status", "arena")[0] == 0, "applying the document that runs settles the failure"


def test_a_validation_room_gets_its_own_version_s_time_to_start(arena):
    arena.apply(roomsReplicas=0, timeouts={"startup": "1m"})
    arena.apply("game:2-pending", roomsReplicas=0, timeouts={"startup": "10m"})
    arena.cycle()

    arena.skip(300)
    assert arena.plan()["validation"] == {"summary": "validating v2.0.0, attempt 1 of 3", "operation": None}
    arena.skip(301)
    assert "not ready within 10m" in arena.plan()["validation"]["summary"]


def test_a_misspelt_key_in_a_template_fails_its_validation(arena):
    arena.apply(roomsReplicas=0)
    arena.apply(
        spec={"template": {"spec": {"containers": [{"name": "game", "image": "game:2", "readinesProbe": {}}]}}},
        roomsReplicas=0,
    )

    for _ in range(4):
        arena.cycle()
        arena.skip(30)

    change = arena.record().changes[-1]
    assert change.status == "error"
    assert "readinesProbe" in change.history[-1].event


def test_w14_a_version_that_goes_bad_after_the_switch_rolls_back(arena, sandbox, run):
    sandbox.kubelet.choose = only_the_validation_room_works
    arena.apply(roomsReplicas=3)
    arena.cycle()
    before = arena.rooms()
    arena.apply("game:2", roomsReplicas=3)

    reports = arena.converge()

    assert [report["version"] for report in reports[:3]] == ["v1.0.0", "v2.0.0", "v1.0.0"]
    assert arena.rooms() == before
    status, said = run("rollout", "status", "arena")
    assert status == 1
    assert "v2.0.0 was rolled back to v1.0.0, as its rooms fail: container game: CrashLoopBackOff" in said
    assert run("rollout", "undo", "arena")[0] == 2, "undo must not lead back into the bad version"
    assert arena.apply("game:3", roomsReplicas=3)["version"] == "v3.0.0"


def test_numbering_and_refusals(arena):
    assert arena.editor.store(SCHEDULER.read(raw(document(version="v7.0.0"))), Verb.CREATE).version == "v1.0.0"
    assert arena.editor.store(SCHEDULER.read(raw(document())), Verb.REPLACE).version == "v1.1.0"
    assert arena.editor.patch("arena", {"rooms_replicas": "4"}).version == "v1.2.0"
    arena.editor.switch("arena", "v1.0.0")
    assert arena.editor.patch("arena", {"game": "other"}).version == "v1.3.0"
    assert arena.schedulers.active("arena").rooms_replicas == 0
    assert arena.schedulers.load_version(arena.record(), arena.record().version("v1.2.0")).scheduler.rooms_replicas == 4

    for error, attempt in [
        (AlreadyExists, lambda: arena.editor.store(SCHEDULER.read(raw(document())), Verb.CREATE)),
        (NotFound, lambda: arena.editor.switch("arena", "v9.0.0")),
        (NotFound, lambda: arena.editor.delete("x" * 5000)),
        (Conflict, lambda: arena.editor.patch("arena", {"name": "arena"})),
        (BadInput, lambda: arena.editor.patch("arena", {"namespace": "elsewhere"})),
    ]:
        with pytest.raises(error):
            attempt()

    arena.editor.patch("arena", {"occupiedRooms": "drain", "drainTimeout": "1h"})
    arena.editor.patch("arena", {"occupiedRooms": "replace", "drainTimeout": None})
    assert not arena.schedulers.active("arena").drains

    major = arena.editor.patch("arena", {"spec": {"containers": [{"ports": []}]}})
    assert (major.action, major.version) == ("validating", "v2.0.0")
    with pytest.raises(ChangeUnderWay):
        arena.editor.switch("arena", "v1.0.0")
    arena.operations.cancel("arena", major.operation_id)
    assert arena.record().state == "in-sync"


def test_of_two_concurrent_edits_one_wins(arena, monkeypatch):
    arena.editor.store(SCHEDULER.read(raw(document())), Verb.CREATE)
    both_read = arena.schedulers.get("arena")
    with monkeypatch.context() as racing:
        racing.setattr(arena.schedulers, "get", lambda *_: both_read)
        arena.editor.patch("arena", {"roomsReplicas": 1})
        with pytest.raises(Conflict):
            arena.editor.patch("arena", {"roomsReplicas": 2})

    record = arena.record()
    assert arena.schedulers.document(record, record.find("v1.1.0"))["roomsReplicas"] == 1
    assert sum("expiresAt" in item for item in arena.table.query("version/arena")) == 1, "the loser's document"


def test_a_dry_run_promotes_and_rolls_back_as_the_live_cycle_does_and_stores_nothing(arena, sandbox):
    sandbox.kubelet.choose = only_the_validation_room_works
    arena.apply(roomsReplicas=3)
    arena.cycle()
    arena.apply("game:2", roomsReplicas=3)

    versions = []
    for _ in range(4):
        before = arena.record()
        dry = arena.plan(dryRun=True)
        assert arena.record() == before
        assert dry | {"enqueued": None} == arena.cycle() | {"enqueued": None}
        versions.append(dry["version"])

    assert versions == ["v1.0.0", "v2.0.0", "v1.0.0", "v1.0.0"]


def test_a_validation_room_has_one_status_under_its_own_version_s_timeouts(sandbox, monkeypatch):
    arena = ArenaApi(sandbox, monkeypatch)
    arena.apply(roomsReplicas=0, timeouts={"startup": "1m"})
    arena.apply("game:2", roomsReplicas=0, timeouts={"startup": "10m"})
    sandbox.kubelet.choose = lambda pod: "pending"
    arena.cycle()

    for seconds, status in ((300, "pending"), (400, "expired")):
        arena.skip(seconds)
        by_api = arena.manage("GET", "/schedulers/arena/rooms").json["rooms"]
        by_controller = sandbox.invoke("health_controller", {"dryRun": True, "listRooms": True})["rooms"]
        assert [room["status"] for room in by_api + by_controller] == [status, status]


def test_a_fleet_goes_on_without_its_fallback_s_document(arena):
    arena.apply()
    arena.cycle()
    arena.apply("game:2")
    arena.cycle()
    arena.cycle()
    assert arena.record().fallback == "v1.0.0"
    arena.table.delete(keys.scheduler_versions("arena"), arena.record().versions[0].key)

    assert arena.converge()[-1]["phase"] == "steady"
    assert arena.rooms() == arena.rooms("v2.0.0")
    arena.skip(3600)
    arena.cycle()
    assert not arena.record().fallback


def test_only_the_cycle_that_deletes_a_scheduler_says_so(arena):
    arena.apply(roomsReplicas=0)
    arena.editor.delete("arena")
    assert arena.plan(dryRun=True)["summary"].startswith("0 rooms")
    assert arena.plan()["summary"] == "deleted"


def test_rooms_are_listed_though_the_fleet_s_item_is_damaged(sandbox, monkeypatch):
    arena = ArenaApi(sandbox, monkeypatch)
    arena.apply()
    arena.cycle()
    arena.table.put(arena.table.get(keys.FLEETS, "arena") | {"body": "{"})
    assert arena.manage("GET", "/schedulers/arena/rooms").json["total"] == 2


def test_status_reads_trouble_that_was_stored_without_codes(arena, run):
    arena.apply()
    arena.cycle()
    item = arena.table.get(keys.FLEETS, "arena")
    state = json.loads(item["body"])
    silence = "most rooms stopped pinging at once, so none is expired for it; check the rooms API and the network"
    state["status"]["trouble"] = [silence, "new rooms fail: container game exited with 1"]
    arena.table.put(item | {"body": json.dumps(state)})

    notes = json.loads(run("status", "-o", "json")[1])["attention"]

    assert [note["code"] for note in notes if "arena" in note["subject"]][:2] == ["heartbeat-silence", "backing-off"]
