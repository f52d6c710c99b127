"""The API's pure decisions."""

from random import Random

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from podsteward.fleet.tokens import is_token_of, room_token
from podsteward.model.durations import show_time
from podsteward.model.kinds import Node
from podsteward.model.room_labels import LAST_REPORT
from podsteward.model.room_reports import Report
from podsteward.rules.rooms.allocation import fewest_spare, host_of, is_free
from podsteward.rules.rooms.manifests import report_patch
from podsteward.rules.rooms.observe import Heartbeat
from podsteward.rules.rooms.state import FleetStatus
from tests.support.rooms import NEW, NOW, OLD, ago, buffer, candidates, occupancy, room_pod, scheduler, service_level

KEPT, REFUSED = "the label stays", "too late"
REPORTS = {
    "first ping": ("unlabelled", 0, Report("ready"), "ready"),
    "nothing new": ("ready", 0, Report("ready"), KEPT),
    "a reservation outlasts ready": ("allocated", 299, Report("ready"), KEPT),
    "an expired one does not": ("allocated", 301, Report("ready"), "ready"),
    "confirmed": ("allocated", 10, Report("occupied"), "occupied"),
    "the match is over": ("occupied", 10, Report("ready"), "ready"),
    "terminated straight from a match": ("occupied", 10, Report("terminated"), "terminated"),
    "no way back from terminating": ("terminating", 0, Report("ready"), REFUSED),
    "nor from terminated": ("terminated", 0, Report("terminating"), REFUSED),
    "the deletion timeout is not restarted": ("terminating", 0, Report("terminating", 2), KEPT),
}


@pytest.mark.parametrize(("label", "allocated_for", "report", "expected"), REPORTS.values(), ids=REPORTS)
def test_what_a_report_does_to_its_pod(label, allocated_for, report, expected):
    pod = room_pod(status=label, annotations={"podsteward/allocated-at": show_time(ago(allocated_for))})

    patch = report_patch(scheduler(), pod, report, "change-1", NOW)

    assert (patch["metadata"].get("labels", {}).get("podsteward/status", KEPT) if patch else REFUSED) == expected
    assert not patch or patch["metadata"]["annotations"][LAST_REPORT] == "change-1"


def test_only_ready_rooms_are_candidates_with_old_ones_last():
    pods = [
        room_pod("old", version=OLD),
        *(room_pod(status, status) for status in ("pending", "error", "unlabelled", "allocated", "terminating")),
        room_pod("failing-its-probe", ready=False),
        room_pod("deleted", deleted=True),
        room_pod("validation", labels={"podsteward/validation": "true"}),
        room_pod("a"),
        room_pod("b"),
    ]

    orders = {tuple(pod.name for pod in candidates(scheduler(), pods, Random(seed))) for seed in range(20)}

    assert orders == {("a", "b", "old"), ("b", "a", "old")}


HEARTBEATS = {
    "pinging": (Heartbeat(ago(5)), True),
    "silent": (Heartbeat(ago(241)), False),
    "never heard": (None, False),
    "ready, not yet applied": (Heartbeat(ago(5), Report("ready")), True),
    "occupied, not yet applied": (Heartbeat(ago(5), Report("occupied")), False),
    "terminating, not yet applied": (Heartbeat(ago(5), Report("terminating")), False),
}


@pytest.mark.parametrize(("heartbeat", "free"), HEARTBEATS.values(), ids=HEARTBEATS)
def test_a_candidate_s_heartbeat_has_the_last_word(heartbeat, free):
    assert is_free(scheduler(), room_pod(age=1000), heartbeat, NOW) is free


BUFFERS = {
    "fixed replicas": (None, 0, False),
    "over half of a fixed buffer": (buffer(10), 6, False),
    "half of it": (buffer(10), 5, True),
    "over half of the ready target": (occupancy(0.2), 11, False),
    "half of that": (occupancy(0.2), 10, True),
    "over half of what serviceLevel found": (service_level(), 5, False),
    "half of the same": (service_level(), 4, True),
}


@pytest.mark.parametrize(("autoscaling", "left", "drained"), BUFFERS.values(), ids=BUFFERS)
def test_when_the_buffer_of_100_rooms_is_drained(autoscaling, left, drained):
    status = FleetStatus(cycle_at=NOW, version=NEW, phase="steady", summary="", desired=100, buffer=8)

    assert (left < fewest_spare(scheduler(autoscaling=autoscaling), status)) is drained


@given(st.permutations(["ExternalDNS", "ExternalIP", "InternalDNS", "InternalIP", "Hostname"]), st.integers(0, 5))
def test_the_host_is_the_most_public_address(kinds, how_many):
    addresses = [{"type": kind, "address": kind} for kind in kinds[:how_many]]
    node = msgspec.convert({"metadata": {"name": "a"}, "status": {"addresses": addresses}}, Node)

    assert host_of(node) == min(set(kinds[:how_many]) - {"Hostname"}, default="")  # the order is also the alphabet's


_part = st.text("ab-", min_size=1, max_size=2)


@given(st.tuples(_part, _part, _part), st.tuples(_part, _part, _part), st.text())
def test_a_token_fits_one_key_scheduler_and_room(one, other, noise):
    assert is_token_of(*one, room_token(*one))
    assert is_token_of(*other, room_token(*one)) is (one == other)
    assert not is_token_of(*one, noise)
