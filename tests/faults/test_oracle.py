"""The oracle can fail: with one safeguard switched off, the run that needs it breaks the invariant that it keeps."""

import re

import msgspec
import pytest

from podsteward.clients import idle
from podsteward.clients.aws import sqs
from podsteward.clients.aws.dynamodb import Table
from podsteward.clients.kube import transport
from podsteward.clients.kube.client import Kubernetes
from podsteward.controllers.reaper import cycle
from podsteward.executors import remove, remove_pods
from podsteward.executors.consumer import Consumer
from podsteward.executors.remove_pods import PodRevalidator
from podsteward.executors.remove_rooms import RemoveRoomsExecutor
from podsteward.fleet import events
from podsteward.fleet.rooms import RoomPods
from podsteward.model.operation import Result
from podsteward.model.text import clip
from podsteward.rules.reaper.guards import table, workload
from podsteward.rules.reaper.guards.table import Cap
from podsteward.rules.reaper.strategies import duplicates
from podsteward.rules.rooms import autoscaling, fleet, observe, service_level, versions
from podsteward.rules.rooms.announcements import Announced
from podsteward.store.channels import Outbox
from podsteward.store.heartbeats import HeartbeatRepository
from podsteward.store.history import HistoryRepository
from podsteward.store.leases import Lease, LeaseRepository
from podsteward.store.notices import NoticeRepository
from tests.faults.cases import STORIES, failure, seeds_of
from tests.faults.plans import Plan, Scripted

RECORD, LIST_ROOMS, POD_PAGES = HistoryRepository.record, RoomPods.list_cached, Kubernetes.pod_pages
READ, BATCH, IN_ORDER = remove._Removal._read, Table._batch, events._in_order
TRIED = set()


def without(result):
    def record(history, operation, outcomes):
        RECORD(history, operation, [outcome for outcome in outcomes if outcome.result is not result])

    return record


def only_the_first_read(removal, target):
    return vars(removal).setdefault(target.uid, READ(removal, target))


def without_the_rest(store, operation, request, _, verb):
    return BATCH(store, operation, request, "no such field", verb)


def without_matches(rooms):
    return fleet.RoomUsage(serving=len(rooms), in_use=0, matches=0)


def one_room_too_many(history, demand, *_):
    return demand // 2 + 1


def only_new_events(records):
    """Each event is tried once."""
    fresh = [one for one in IN_ORDER(records) if one.id not in TRIED]
    TRIED.update(one.id for one in fresh)
    return fresh


def first_page(*given):
    yield next(POD_PAGES(*given))


def first_room(*given):
    return [(namespace, pods[:1]) for namespace, pods in LIST_ROOMS(*given)]


def held_until_announced(period, notice, now):
    return None if notice else "it has no notice"


RECOVERS = {("remove_executor message", 4): "raced"}
LATE_ADD = {("add_executor message", 1): ("delay", 310)}
AFTER_FIRST_READ = {("remove_executor get pods", 1): "changes"}
JUDGED = {("remove_executor BatchWriteItem history", 1): "changes"}
UNPROCESSED = {
    (f"{function} BatchGetItem heartbeat", nth): "unprocessed"
    for function, reads in (("reaper", 1), ("remove_executor", 3))
    for nth in range(1, reads + 1)
}
# name: (owner, attribute, replacement), story, script, the invariant that must break
MUTATIONS = {
    "lease check": ((LeaseRepository, "renew", lambda *_: True), "grow", LATE_ADD, "lease"),
    "lease expiry": ((Lease, "busy", lambda lease, _: bool(lease.operation)), "grow", LATE_ADD, "converges"),
    "revalidation of pods": (
        (PodRevalidator, "block_reasons", lambda *_: {}),
        "crashes",
        {("remove_executor message", 1): "raced"},
        "allowed",
    ),
    "revalidation of rooms": (
        (RemoveRoomsExecutor, "block_reasons", lambda *_: {}),
        "shrink",
        {("remove_executor message", 1): "raced"},
        "allowed",
    ),
    "whole lists of pods": ((Kubernetes, "pod_pages", first_page), "outage", {}, "allowed"),
    "caps": ((Cap, "group", lambda *_: ""), "litter", {}, "cap"),
    "whole lists of rooms": ((RoomPods, "list_cached", first_room), "grow", {}, "once"),
    "intent before the request": (
        (HistoryRepository, "record", without(Result.UNCONFIRMED)),
        "litter",
        {("remove_executor delete pods", 1): "die-after"},
        "history",
    ),
    "dead letters": (
        (Consumer, "_run", lambda *_: None),
        "grow",
        {("add_executor message", 1): "garble"},
        "dead-letter",
    ),
    "workload guard": (
        (PodRevalidator, "block_reasons", lambda *_: {}),
        "guard",
        {("remove_executor message", 1): ("delay", 63)},
        "budget",
    ),
    "expiry of idle connections": ((idle, "MAX_IDLE_SECONDS", float("inf")), "litter", {}, "idle"),
    "autoscaling's maximum": ((fleet, "desired_size", lambda *_: fleet.Size(4)), "autoscale", {}, "once"),
    "autoscaling's free rooms": ((fleet.RoomUsage, "of", without_matches), "autoscale", {}, "budget"),
    "autoscaling's cooldown": ((autoscaling, "_why_not_shrink", lambda *_: None), "autoscale", {}, "cap"),
    "an even share of replicas": ((duplicates, "ceil", lambda _: 1), "rebalance", {}, "allowed"),
    "a denial is no outage": ((transport, "_DENIED", re.compile("(?!)")), "webhook", {}, "dead-letter"),
    "refusals on record": ((HistoryRepository, "record", without(Result.REFUSED)), "webhook", {}, "history"),
    "the wait for a notice": ((table, "notice_block_reason", held_until_announced), "notice", {}, "notice"),
    "a new notice after a recovery": ((NoticeRepository, "withdraw", lambda *_: None), "notice", RECOVERS, "notice"),
    "channels hear of notices": ((Outbox, "add", lambda *_: None), "notice", {}, "converges"),
    "refused pods go last": ((remove_pods, "MAX_REFUSALS_KEPT", 1), "webhook", {}, "converges"),
    "short keys": ((workload, "MAX_WORKLOAD_BYTES", float("inf")), "odd", {}, "converges"),
    "the last read of a pod": (
        (remove._Removal, "_read", only_the_first_read),
        "recovery",
        AFTER_FIRST_READ,
        "allowed",
    ),
    "the last read of a report": ((remove._Removal, "_rooms_in_use", lambda *_: set()), "relabel", JUDGED, "allowed"),
    "a fleet honours reports": ((HeartbeatRepository, "of_scheduler", lambda *_: {}), "relabel", {}, "allowed"),
    "the reaper honours reports": ((HeartbeatRepository, "last_reports", lambda *_: {}), "old-rooms", {}, "allowed"),
    "announcements of deletions": ((Announced, "is_present", False), "shrink", {}, "list"),
    "events are sent again": (
        (events, "_in_order", only_new_events),
        "matches",
        {("management_api PutEvents", 1): "500"},
        "list",
    ),
    "reserved slots": ((observe, "reserved_slots", lambda _: 0), "backfill", {}, "once"),
    "unprocessed keys": ((Table, "_batch", without_the_rest), "old-rooms", UNPROCESSED, "allowed"),
    "a spike's small buffer": ((service_level, "_extra_rooms", one_room_too_many), "spike", {}, "once"),
    "a rollback keeps the min": ((versions, "_capacity_of", lambda _: {}), "canary", {}, "allowed"),
}


@pytest.fixture
def short_calm(monkeypatch):
    """A run that never converges would go on for half an hour of cycles."""
    monkeypatch.setattr("tests.faults.run.CALM_MINUTES", 6)


@pytest.mark.usefixtures("short_calm")
@pytest.mark.parametrize("safeguard", MUTATIONS)
def test_a_missing_safeguard_is_caught(rig, monkeypatch, safeguard):
    mutation, story, script, invariant = MUTATIONS[safeguard]
    sound = rig.play(STORIES[story], Scripted(script), 0) if script else rig.without_faults(STORIES[story])
    assert sound.oracle.violations == []

    monkeypatch.setattr(*mutation)

    assert invariant in dict(rig.play(STORIES[story], Scripted(script), 0).oracle.violations)


@pytest.mark.usefixtures("short_calm")
def test_a_character_that_sqs_refuses_is_caught(rig, monkeypatch):
    """Two safeguards keep it out of a message, and either is enough."""
    monkeypatch.setattr(cycle, "clip_for_json", clip)
    monkeypatch.setattr(sqs, "encode_operation", lambda operation: msgspec.json.encode(operation).decode())

    run = rig.play(STORIES["odd"], Plan(), 0)

    assert any("InvalidMessageContents" in line for line in run.timeline.trace)
    assert "converges" in dict(run.oracle.violations)


def test_a_failure_names_the_command_that_replays_it(rig, monkeypatch):
    monkeypatch.setattr(Cap, "group", lambda *_: "")
    litter = seeds_of(["litter"], 5)  # a seed's faults may keep the cap by chance
    case, report = next((case, report) for case in litter if (report := failure(case, case.play(rig))))
    assert f"make soak ARGS='--seed {case.number}'" in report


@pytest.mark.parametrize("story", ["warm", "matches"])
def test_a_seed_replays_call_for_call(rig, story):
    (seed,) = seeds_of([story], 1)
    assert seed.play(rig).timeline.trace == seed.play(rig).timeline.trace


def test_a_dead_function_cleans_nothing_up(rig):
    """Its other removal is in the same pool, and its handlers would record, hand on the slot and call SQS."""
    run = rig.play(STORIES["shrink"], Scripted({("remove_executor delete pods", 1): "die-before"}), 0)

    death = next(number for number, line in enumerate(run.timeline.trace) if "die-before" in line)
    victim = run.timeline.trace[death].split()[1]
    assert [line for line in run.timeline.trace[death + 1 :] if f" {victim} " in line] == []
    assert run.oracle.violations == []
