"""Which of Maestro's calls a change stands for, and how its values are written."""

import pytest

from podsteward.model.room_reports import Report
from podsteward.rules.rooms.allocation import OpenPort
from podsteward.rules.rooms.announcements import RoomDetails, RoomState
from podsteward.rules.rooms.forwarding import Call, as_go_prints, call_for_change, message_of
from podsteward.rules.rooms.observe import Heartbeat
from podsteward.rules.rooms.scheduler import Forwarder
from tests.support.rooms import NOW, scheduler

PORTS = (OpenPort("metrics", "TCP", 1), OpenPort("clientPort", "UDP", 2))
ROOM = RoomDetails("game", "arena", "v1.0.0", "room", "host", PORTS)
BEFORE = RoomState("uid", "active", 1)
GONE = ("SendRoomStatus", "terminated")
CHANGES = {
    "pending": (RoomState("uid", "pending"), None, None),
    "allocated": (RoomState("uid", "allocated", reserved=1), None, None),
    "a slot is reserved": (RoomState("uid", "active", 1, reserved=1), None, None),
    "ready": (RoomState("uid", "ready"), None, ("SendRoomResync", "ready")),
    "half full, and says ready": (RoomState("uid", "active", 2), Report("ready", 2), ("SendRoomResync", "ready")),
    "half full, and says nothing": (RoomState("uid", "active", 2), None, ("SendRoomResync", "occupied")),
    "says ready, but a slot is reserved": (RoomState("uid", "active", 2, reserved=1), Report("ready", 2), None),
    "says terminated": (RoomState("uid", "terminated"), Report("terminated"), ("SendRoomResync", "terminated")),
    "has exited": (RoomState("uid", "terminated"), Report("ready"), GONE),
    "says terminating": (RoomState("uid", "terminating"), Report("terminating"), ("SendRoomResync", "terminating")),
    "being removed": (RoomState("uid", "terminating", leaving=True), None, GONE),
    "crashed": (RoomState("uid", "error"), None, GONE),
    "silent": (RoomState("uid", "expired"), None, GONE),
    "deleted": (BEFORE.once_deleted(), None, GONE),
}


@pytest.mark.parametrize(("state", "report", "expected"), CHANGES.values(), ids=CHANGES)
def test_the_call_for_a_change(state, report, expected):
    call = call_for_change(ROOM, state, BEFORE, report and Heartbeat(NOW, report))

    assert (call and (call.method, call.event)) == expected


def test_the_port_is_the_one_named_client_port():
    assert message_of(Call("SendRoomStatus", ROOM, "ready"), Forwarder("a", ""))["room"]["port"] == 2


@pytest.mark.parametrize(
    ("value", "text"),
    [
        *((245, "245"), (245.0, "245"), (100, "100"), (0, "0"), (-0.5, "-0.5"), (999999, "999999")),
        *((1000000, "1e+06"), (1234567, "1.234567e+06"), (0.0001, "0.0001"), (0.00001, "1e-05")),
        *(
            (True, "true"),
            (None, "<nil>"),
            ("é", "é"),
            ([1, "a"], "[1 a]"),
            ({"b": 1, "a": [False]}, "map[a:[false] b:1]"),
        ),
    ],
)
def test_values_are_written_as_go_prints_them(value, text):
    assert as_go_prints(value) == text


@pytest.mark.parametrize(
    ("address", "host"),
    [
        *(("Match.example.com:80", "match.example.com"), ("dns:///10.0.0.1:80", "10.0.0.1"), ("[::1]:80", "[::1]")),
        *(("example.com", ""), ("unix:///run/a.sock", ""), ("dns://10.0.0.2/a:80", ""), ("a:80,b:80", ""), ("", "")),
        *(("a:65535", "a"), ("a:65536", ""), ("a:0", "")),
    ],
)
def test_only_a_host_and_a_port_are_an_address(address, host):
    assert Forwarder("a", address).host == host


def test_forwarders_of_one_name_are_told_apart():
    given = [{"name": name, "enable": enable} for name, enable in [("a", True), ("a", True), ("b", False), ("", True)]]

    assert [one.name for one in scheduler(forwarders=given).forwarders] == ["a", "a[1]", "[3]"]
