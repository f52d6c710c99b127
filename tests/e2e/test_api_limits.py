"""The limits on a scheduler's size, and on the number of schedulers."""

import json

import msgspec
import pytest

from podsteward.controllers.health.cycle import SchedulerResult
from podsteward.controllers.health.metrics import record_cycle
from podsteward.controllers.recorder import CycleRecorder
from podsteward.documents.parsing import MAX_DOCUMENT_BYTES
from podsteward.fleet import schedulers
from podsteward.fleet.schedulers import MAX_SCHEDULERS
from podsteward.rules.rooms.rollout import VALIDATION_ATTEMPTS
from podsteward.rules.rooms.versions import (
    KEPT_CHANGES,
    KEPT_VERSIONS,
    LoadedVersion,
    SchedulerRecord,
    SchedulerVersion,
)
from podsteward.runtime import clock
from podsteward.runtime.metrics import Metrics
from podsteward.store import keys
from podsteward.store.cycles import LastCycle, LastCycleRepository, Rollout
from podsteward.store.records import Records
from podsteward.store.schedulers import CROWDED_RECORD_BYTES
from tests.support.api import ArenaApi
from tests.support.cli import podsteward
from tests.support.rooms import NOW, OLD, document, scheduler, stored_form

ARENA = "/schedulers/arena"
SANDBOX_ITEM_BYTES = 405_000  # a little below DynamoDB's


@pytest.fixture
def arena(sandbox, monkeypatch):
    return ArenaApi(sandbox, monkeypatch)


def padded(size):
    return {"forwarders": [{"address": "x" * size}]}


def test_no_way_of_storing_passes_the_size_limit(arena, sandbox, tmp_path):
    swelling = document(forwarders=[{"name": "a"}] * 3000)  # small until its defaults are filled in
    (file := tmp_path / "arena.json").write_text(json.dumps([document(name="first"), swelling]))

    created = arena.manage("POST", "/schedulers", swelling)
    applied = podsteward("apply", "-f", file, "--no-preview")
    assert arena.schedulers.each() == {}
    assert arena.manage("POST", "/schedulers", document(**padded(100_000))).status == 200
    before = arena.record()
    patched = arena.manage("PATCH", ARENA, {"annotations": {"note": "x" * 40_000}})
    replaced = arena.manage("POST", ARENA, swelling)
    console = sandbox.invoke("health_controller", {"apply": swelling})

    assert (created.status, patched.status, replaced.status, applied.status) == (400, 400, 400, 2)
    messages = [reply.json["message"] for reply in (created, patched, replaced)]
    for message in (*messages, applied.err, *console["errors"]):
        assert "larger than 128 KiB, by" in message
    assert arena.record() == before
    assert len(list(arena.table.query(keys.scheduler_versions("arena")))) == 1


def store_oversized(arena):
    """A record that all but fills its item."""

    def record(size):
        data = stored_form(document(**padded(size)), OLD)
        made = SchedulerRecord.create("arena", SchedulerVersion(OLD, "first", clock.now()), data)
        return msgspec.structs.replace(made, changes=made.changes * 5)

    full = record(SANDBOX_ITEM_BYTES - 120 - len(msgspec.json.encode(record(0))))
    Records(arena.table, keys.SCHEDULERS, SchedulerRecord).put("arena", full)


def test_an_oversized_scheduler_runs_and_can_only_shrink(arena):
    store_oversized(arena)

    assert arena.plan()["phase"] == "steady"
    assert arena.manage("GET", ARENA).status == 200
    assert arena.manage("PATCH", ARENA, {"game": "a longer name"}).status == 400
    assert arena.manage("PATCH", ARENA, {"game": "short"}).status == 200
    assert arena.manage("PATCH", ARENA, padded(10)).status == 200


def test_an_oversized_scheduler_can_be_deleted(arena):
    store_oversized(arena)

    assert arena.manage("DELETE", ARENA).status == 200
    assert arena.plan()["summary"] == "deleted"


def test_the_largest_record_fits_its_item_with_all_its_history():
    data = stored_form(document(**padded(MAX_DOCUMENT_BYTES)), OLD)
    record = SchedulerRecord.create("a" * 63, SchedulerVersion(OLD, "0" * 32, NOW), data)
    for number in range(3 * KEPT_VERSIONS):
        entry = SchedulerVersion(record.next_version(is_major=True), f"{number:032}", NOW)
        record = record.with_new_version(entry, data)
        for _ in range(VALIDATION_ATTEMPTS):
            record = record.with_progress(entry.key, "in_progress", '"' * 5000, NOW)
        record = record.promoted(entry, LoadedVersion(data, scheduler()), NOW)

    assert (len(record.versions), len(record.changes)) == (KEPT_VERSIONS, KEPT_CHANGES)
    assert len(msgspec.json.encode(record)) < CROWDED_RECORD_BYTES


def test_a_full_stack_takes_new_versions_but_no_new_scheduler(arena, monkeypatch):
    monkeypatch.setattr(schedulers, "MAX_SCHEDULERS", 1)
    arena.apply()

    refused = arena.manage("POST", "/schedulers", document(name="second", namespace="arena"))

    assert (refused.status, list(arena.schedulers.each())) == (400, ["arena"])
    assert "at most 1 schedulers" in refused.json["message"]
    assert arena.apply(roomsReplicas=3)["action"] == "updated"


def test_the_last_cycle_keeps_every_scheduler_of_a_full_stack(arena, capsys):
    names = [f"{number:063}" for number in range(MAX_SCHEDULERS)]
    cycles = LastCycleRepository(arena.table, "health")
    stuck = Rollout(2, 10_000, NOW.replace(year=2020, microsecond=1))
    cycles.change(lambda _: LastCycle(rollouts=dict.fromkeys(names, stuck)))
    results = {name: SchedulerResult(name, error='"' * 600) for name in names}

    record_cycle(CycleRecorder(cycles, Metrics("stack")), results, dry_run=False, scheduled=True)

    emitted = {key: value for line in capsys.readouterr().out.splitlines() for key, value in json.loads(line).items()}
    assert emitted["FailedSchedulers"] == emitted["StuckRollouts"] == [MAX_SCHEDULERS]
    assert list(cycles.get().failed) == names
