"""serviceLevel and schedules through the handlers: refused allocations as demand, scaling to zero, and shrinking."""

import json
import re
import sys
from datetime import timedelta

import pytest
import yaml

from podsteward.runtime import clock
from podsteward.sandbox.game_servers import GameServers
from podsteward.stack.files import ROOT
from podsteward.store import keys
from tests.support.api import SteppedArena
from tests.support.cli import podsteward
from tests.support.game import EXAMPLE, joined, win
from tests.support.rooms import occupancy, service_level

CYCLE = {"scheduler": "arena", "converge": True}
HOUR = 3600


@pytest.fixture
def arena(sandbox, monkeypatch):
    return SteppedArena(sandbox, monkeypatch)


def stored_refusals(arena):
    return list(arena.table.query(keys.refused_allocations("arena")))


def test_a_spike_from_2_matches_to_60_is_ordered_at_once_and_takes_at_most_90_rooms(arena, sandbox):
    def still_refused(matches):
        replies = {match: arena.allocate(idempotencyKey=match) for match in matches}
        assert {reply.status for reply in replies.values()} <= {200, 429}
        placed.update({match: reply.json["roomId"] for match, reply in replies.items() if reply.status == 200})
        return [match for match in matches if match not in placed]

    placed, matches = {}, [f"match {number}" for number in range(60)]
    arena.apply(readiness="ping", autoscaling=service_level(min=2), timeouts={"startup": "1h", "heartbeat": "1h"})
    with GameServers(sandbox, [sys.executable, EXAMPLE / "server.py"]) as servers:
        arena.cycle()
        arena.await_pings(2)
        assert not still_refused(matches[:2])
        with joined(servers, placed["match 0"]) as first, joined(servers, placed["match 1"]) as second:
            assert arena.cycle()["desired"] == 3
            arena.await_pings(1)
            assert not still_refused(matches[2:3])
            arena.triggered()

            assert still_refused(matches[3:4])
            assert arena.triggered() == [CYCLE]
            assert still_refused(still_refused(still_refused(matches[3:]))) == matches[3:]
            *_, parts, service = podsteward("rooms", "arena").out.splitlines()
            assert re.fullmatch(r"  serviceLevel wants \d+: 3 in use \+ 57 waiting \+ \d+ trend \+ \d+ buffer", parts)
            assert service.startswith("  still learning, so the buffer is larger; 0.1% unmet is asked, and ")

            ordered = arena.cycle()
            size = ordered["desired"]
            assert ordered["operation"] == {"kind": "add", "amount": size - 3}
            assert 60 < len(arena.rooms()) == size <= 90

            arena.await_pings(size - 3)
            assert not still_refused(matches[3:])
            assert len(set(placed.values())) == 60
            for seconds in (0, 60, 120):
                arena.skip(seconds)
                later = arena.cycle()
                assert (later["serviceLevel"]["inUse"], later["serviceLevel"]["waiting"]) == (60, 0)
                assert set(placed.values()) < set(arena.rooms())
                assert len(arena.rooms()) <= size
            with joined(servers, placed["match 59"]) as last:
                assert win(first) and win(second) and win(last)


def test_refusals_count_without_a_key_but_not_for_a_selector_or_under_another_policy(arena):
    arena.apply(autoscaling=occupancy(min=2))
    arena.cycle()
    assert [arena.allocate().status for _ in range(6)] == [200] * 2 + [429] * 4
    assert not stored_refusals(arena)
    sized = arena.cycle()
    assert (sized["desired"], "serviceLevel" in sized) == (4, False)

    arena.apply(autoscaling=service_level(min=4))
    assert arena.allocate(selectors=[{"matchLabels": {"map": "moon"}}]).status == 429
    assert not stored_refusals(arena)

    assert [arena.allocate().status for _ in range(7)] == [200] * 2 + [429] * 5
    assert arena.plan(dryRun=True)["serviceLevel"]["waiting"] == 5

    arena.break_aws("dynamodb:PutItem", holding=keys.refused_allocations("arena").encode())
    uncounted = arena.allocate()
    assert (uncounted.status, "Retry-After" in uncounted.headers) == (429, True)
    assert arena.cycle()["serviceLevel"]["waiting"] == 5
    assert [arena.allocate().status for _ in range(6)] == [200] * 6


def test_an_unused_fleet_goes_to_zero_and_a_refused_allocation_wakes_it(arena):
    arena.apply(autoscaling=service_level(min=0))
    arena.cycle()
    arena.skip(HOUR - 300)
    arena.cycle()
    assert len(arena.rooms()) == 1

    arena.skip(300)
    arena.converge()
    assert arena.rooms() == []

    assert arena.allocate(idempotencyKey="early bird").status == 429
    assert arena.triggered() == [CYCLE]
    assert arena.cycle()["serviceLevel"]["waiting"] == 1
    assert arena.allocate(idempotencyKey="early bird").status == 200


def test_a_schedule_raises_the_fleet_and_after_it_the_fleet_shrinks_in_steps(arena):
    opens = clock.now() + timedelta(hours=3)
    final = {"name": "final", "hours": f"{opens:%H:%M}-{opens + timedelta(hours=1):%H:%M}", "min": 10}
    arena.apply(autoscaling=service_level(maxScaleDown=3, schedules=[final]), timeouts={"startup": "5m"})
    assert arena.cycle()["desired"] == 1

    arena.skip(3 * HOUR - 300)
    assert 'raised to the min of 10, under the schedule "final"' in arena.cycle()["sizing"]
    assert len(arena.rooms()) == 10

    arena.skip(HOUR + 300)
    playing = arena.allocate().json["roomId"]
    arena.report(playing, "occupied")
    sizes = []
    for _ in range(4):
        desired = arena.cycle()["desired"]
        sizes.append(len(arena.rooms()))

    assert sizes == [7, 4, desired, desired]
    assert 1 < desired < 4
    assert playing in arena.rooms()


def test_a_scale_down_keeps_the_buffer_if_a_match_begins_before_it_is_carried_out(arena):
    arena.apply(autoscaling=service_level(min=4))
    arena.cycle()
    arena.apply(autoscaling=service_level(min=0))
    going = arena.plan()["operation"]["rooms"]
    (spared,) = set(arena.rooms()) - set(going)

    arena.report(spared, "occupied")
    arena.execute()

    assert len(arena.rooms()) == 2


def test_the_new_keys_survive_a_second_apply_and_maestro_s_clients_and_null_clears_them(arena, tmp_path):
    def stored():
        return {key: value for key, value in arena.record().document.items() if key != "spec"}

    launch = yaml.safe_load((ROOT / "examples" / "schedulers" / "launch.yaml").read_text()) | {"name": "arena"}
    launch["autoscaling"]["maxScaleDown"] = "10%"
    (tmp_path / "arena.json").write_text(json.dumps(launch))
    assert "created" in podsteward("apply", "-f", tmp_path).out
    assert "unchanged" in podsteward("apply", "-f", tmp_path).out
    before = stored()
    assert (before["canary"]["rooms"], before["autoscaling"]["schedules"][0]["min"]) == ("10%", 200)

    read = arena.manage("GET", "/maestro/schedulers/arena").json["scheduler"]
    assert not {"canary", "placement", "schedules", "maxScaleDown"} & {*read, *read["autoscaling"]}
    assert arena.manage("POST", "/maestro/schedulers/arena", read).status == 200
    assert (stored(), arena.record().active) == (before, "v1.1.0")
    assert "unchanged" in podsteward("apply", "-f", tmp_path).out

    assert arena.manage("PATCH", "/schedulers/arena", {"canary": None}).status == 200
    assert stored() == {key: value for key, value in before.items() if key != "canary"}
    cleared = {"autoscaling": {"schedules": None, "maxScaleDown": None}}
    assert arena.manage("PATCH", "/schedulers/arena", cleared).status == 200
    assert before["autoscaling"].keys() - stored()["autoscaling"].keys() == {"schedules", "maxScaleDown"}
