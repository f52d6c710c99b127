"""What a release stored must open whole in every later one.

format-1.json is what the real handlers wrote in the sandbox, whose signing key it holds. format-1-notices.json has
the same for a notice whose channel is down, format-1-applysets.json for an applyset, a dry run and a policy's pause,
format-1-matchmaking.json for a room with two allocations, whose bus and forwarder are down, and
format-1-autoscaling.json for a canary under serviceLevel, and a rollback that keeps a min. Never edit one: a new format
gets a new file.
"""

import json
from datetime import timedelta
from pathlib import Path

import msgspec
import pytest

from podsteward.clients.aws.dynamodb import UnknownFormat
from podsteward.fleet.tokens import is_token_of
from podsteward.model.channels import Channel
from podsteward.model.durations import parse_time
from podsteward.model.operation import Outcome, decode_operation, encode_operation
from podsteward.model.pod import Pod
from podsteward.rules.reaper.state import OwnerState, PolicyState
from podsteward.rules.rooms.announcements import RoomState
from podsteward.rules.rooms.observe import read_room
from podsteward.rules.rooms.slots import allocations_of, decode_handovers
from podsteward.rules.rooms.state import FleetState, Refusals
from podsteward.rules.rooms.versions import OperationRecord, SchedulerRecord
from podsteward.rules.rooms.waiting import RefusedAllocation
from podsteward.runtime import clock
from podsteward.store.allocations import Claim, RefusedAllocationRepository
from podsteward.store.announced import AnnouncedRepository
from podsteward.store.channels import ChannelRepository, Outbox
from podsteward.store.control import Pause, PauseRepository, SigningKeyRepository
from podsteward.store.cycles import LastCycle
from podsteward.store.fleets import FleetRepository
from podsteward.store.forwarders import ForwarderRepository
from podsteward.store.heartbeats import HeartbeatRepository
from podsteward.store.history import HistoryRepository
from podsteward.store.leases import LeaseRepository
from podsteward.store.notices import NoticeRepository
from podsteward.store.policies import PolicyRepository
from podsteward.store.schedulers import SchedulerRepository
from tests.support.cli import podsteward
from tests.support.reaping import table_of

SAMPLE = json.loads(Path(__file__).with_name("format-1.json").read_text())
NOTICES = json.loads(Path(__file__).with_name("format-1-notices.json").read_text())
APPLYSETS = json.loads(Path(__file__).with_name("format-1-applysets.json").read_text())
MATCHMAKING = json.loads(Path(__file__).with_name("format-1-matchmaking.json").read_text())
AUTOSCALING = json.loads(Path(__file__).with_name("format-1-autoscaling.json").read_text())
THEN = parse_time("2026-12-25T11:23:06Z")
BODIES = {
    "allocation/arena": Claim,
    "control": Pause,
    "fleet": FleetState,
    "history": Outcome,
    "last-cycle": LastCycle,
    "operation/arena": OperationRecord,
    "owner": OwnerState,
    "policy-memory": PolicyState,
    "refusals": Refusals,
    "refused-allocation/arena": RefusedAllocation,
    "scheduler": SchedulerRecord,
}


def keeps(new, old):
    """Whether `new` has all that `old` has. It may have more."""
    if isinstance(old, dict):
        return all(key in new and keeps(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(keeps, new, old))
    return new == old


@pytest.fixture
def table(sandbox):
    for item in SAMPLE["items"]:
        sandbox.client("dynamodb").put_item(TableName=sandbox.stack.outputs["TableName"], Item=item)
    return table_of(sandbox)


@pytest.mark.parametrize("partition", BODIES)
def test_records_lose_no_field(partition):
    bodies = [item["body"]["S"] for item in SAMPLE["items"] + AUTOSCALING["items"] if item["pk"]["S"] == partition]
    assert bodies
    for body in bodies:
        assert keeps(
            json.loads(msgspec.json.encode(msgspec.json.decode(body, type=BODIES[partition]))), json.loads(body)
        )


def test_messages_lose_no_field():
    for body in SAMPLE["messages"] + NOTICES["messages"] + APPLYSETS["messages"] + AUTOSCALING["messages"]:
        assert keeps(json.loads(encode_operation(decode_operation(body))), json.loads(body))


def test_the_table_and_the_rooms_read_as_they_did(table):
    assert {policy.name: policy.revision for policy in PolicyRepository(table).load_all().policies} == {"old": 1}
    assert "zone outage" in PauseRepository(table).why_paused(THEN)
    assert [name for name, lease in LeaseRepository(table).all().items() if lease.busy(THEN)] == ["policy/env"]
    assert len(list(HistoryRepository(table).search(THEN, namespace="arena"))) == 5
    schedulers = SchedulerRepository(table)
    record = schedulers.get("arena").value
    sizes = [schedulers.load_version(record, record.version(f"v1.{n}.0")).scheduler.rooms_replicas for n in range(3)]
    assert sizes == [3, 2, 3]

    arena, heard = schedulers.active("arena"), HeartbeatRepository(table).of_scheduler("arena")
    rooms = [read_room(arena, msgspec.convert(room, Pod), THEN, heard) for room in SAMPLE["rooms"]]
    assert [room.status for room in rooms] == ["ready", "allocated"]
    for room in SAMPLE["rooms"]:
        assert is_token_of(SigningKeyRepository(table).get(), "arena", room["metadata"]["name"], room["token"])


def test_notices_and_channels_read_as_they_did(sandbox):
    for item in NOTICES["items"]:
        sandbox.client("dynamodb").put_item(TableName=sandbox.stack.outputs["TableName"], Item=item)
    table, operation = table_of(sandbox), decode_operation(NOTICES["messages"][0])
    (policy,), (target,), channels = (
        PolicyRepository(table).load_all().policies,
        operation.notices,
        ChannelRepository(table),
    )

    assert NoticeRepository(table).all(policy)[target.uid].written_at > operation.created_at
    assert channels.load_all() == {"red": Channel("red", parameter="/podsteward/red")}
    assert "ParameterNotFound" in channels.states()["red"].value.error
    (digest,) = Outbox(table).by_channel(["red"], operation.created_at)["red"].values()
    assert (digest.news, digest.pods) == ("notice", ("lab/idle: it is idle (rules.when)",))
    assert [one.result for one in HistoryRepository(table).of_operation(operation.id, operation.created_at)] == [
        "notice"
    ]


def test_applysets_authors_dry_runs_and_pauses_read_as_they_did(sandbox, monkeypatch):
    for item in APPLYSETS["items"]:
        sandbox.client("dynamodb").put_item(TableName=sandbox.stack.outputs["TableName"], Item=item)
    then = decode_operation(APPLYSETS["messages"][0]).created_at + timedelta(minutes=1)
    monkeypatch.setattr(clock, "now", lambda: then)

    def shown(*command):
        return podsteward(*command, "-o", "json").json

    assert [one["applyset"] for one in shown("get")["documents"]] == ["red"] * 4
    for title in ("policy/live", "scheduler/duels", "channel/red"):
        (version,) = shown("get", title, "--versions")["documents"]
        assert (version["note"], version["appliedBy"].rpartition(":")[2]) == ("9f2c1ab", "user/operator")
    assert [(one["name"], one["wouldRemove"]) for one in shown("history", "--dry-run")["policies"]] == [("a-trial", 1)]
    assert [one["source"] for one in shown("history", "--owner", "shop/Deployment/web")["outcomes"]] == ["live"]
    assert "ticket 7" in shown("status")["pausedPolicies"]["live"]
    assert PauseRepository(table_of(sandbox)).all(then + timedelta(hours=2)) == {}


def test_allocations_unsent_events_and_waiting_calls_read_as_they_did(sandbox):
    for item in MATCHMAKING["items"]:
        sandbox.client("dynamodb").put_item(TableName=sandbox.stack.outputs["TableName"], Item=item)
    table, pod = table_of(sandbox), msgspec.convert(MATCHMAKING["rooms"][0], Pod)
    then, arena = parse_time("2026-12-30T02:29:00Z"), SchedulerRepository(table).active("arena")
    heard = HeartbeatRepository(table).of_scheduler("arena")
    room = read_room(arena, pod, then, heard)

    assert (room.status, room.matches, room.reserved, room.labels) == ("active", 1, 1, '{"map":"dunes"}')
    assert [(one.idempotency_key, one.confirmed) for one in allocations_of(pod)] == [("one", True), ("two", False)]
    assert [one.metadata["match"] for one in decode_handovers(heard[pod.name].allocations, then)] == ["one", "two"]

    announced = AnnouncedRepository(table).get("arena", pod.name)
    assert (announced.sequence, announced.last.state) == (4, RoomState.of(room, pod))
    ((number, body),) = announced.unsent.values()
    assert (number, json.loads(body)["kind"]) == (5, "Player Event")

    forwarder = ForwarderRepository(table, "arena", arena.forwarders[0].name)
    waiting = [(one.sequence, one.call.event) for one in forwarder.waiting(then)]
    assert waiting == [(1, "ready"), (3, "occupied"), (5, "playerJoin")]
    assert "UNAVAILABLE" in forwarder.state().value.error


def test_a_canary_learned_demand_and_kept_capacity_read_as_they_did(sandbox):
    for item in AUTOSCALING["items"]:
        sandbox.client("dynamodb").put_item(TableName=sandbox.stack.outputs["TableName"], Item=item)
    table = table_of(sandbox)
    schedulers = SchedulerRepository(table)
    record, arena = schedulers.get("arena").value, schedulers.active("arena")

    assert (arena.version, arena.stable_version, arena.packed) == ("v2.0.0", "v1.1.0", True)
    assert (arena.canary.duration, arena.service_level.unmet_share) == (timedelta(minutes=30), 0.001)
    assert [(one.name, one.min) for one in arena.autoscaling.schedules] == [("final", 200)]
    assert arena.autoscaling.max_scale_down.rooms(10) == 5
    assert [(one.version, one.autoscaling.min) for one in schedulers.active("duels").kept_capacity] == [("v2.0.0", 3)]

    state = FleetRepository(table).state(record)
    assert (state.status.canary.canary.serving, state.status.canary.stable.serving) == (1, 4)
    assert (state.scaling.demand.hold.cause, state.scaling.demand.forecasts[-1].demand) == ("refusals", 3)
    (refused,) = RefusedAllocationRepository(table).recent("arena", record.created_at)
    assert (refused.idempotency_key, refused.backfill) == ("match 3", True)

    add, remove = map(decode_operation, AUTOSCALING["messages"])
    assert (len(add.host_ports), remove.above_use) == (4, 1)


def test_a_later_format_is_refused(table):
    table.update("scheduler", "arena", "SET formatVersion = :later", values={":later": 2})
    with pytest.raises(UnknownFormat, match="upgrade podsteward"):
        SchedulerRepository(table).get("arena")
    with pytest.raises(ValueError, match="format"):
        decode_operation(json.dumps(json.loads(SAMPLE["messages"][0]) | {"format": 2}))
