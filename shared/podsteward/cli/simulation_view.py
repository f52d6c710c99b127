"""A simulation's cycles and totals, as a table or as JSON."""

from collections.abc import Sequence
from typing import Any

from podsteward.cli.output import print_table, say
from podsteward.model.durations import show_duration
from podsteward.rules.rooms.simulation import GROUPS, Frame, Scenario, Totals


def show_simulation(frames: Sequence[Frame], totals: Totals, scenario: Scenario) -> None:
    headers = ("TIME", "DEMAND", "WAITING", "DESIRED", *(group.upper() for group in GROUPS), "OLD", "OPERATION")
    print_table(headers, map(_row, frames))
    waiting = f"up to {totals.most_waiting} at once, for {show_duration(totals.short_for)} in all"
    lines = [
        ("Matches without a room", waiting if totals.most_waiting else "none"),
        ("Matches cut short", str(totals.matches_ended or "none")),
        ("Rooms", f"{totals.peak_rooms} at the peak; {totals.room_hours:.1f} room-hours, {totals.idle_share:.0%} idle"),
    ]
    if scenario.rollout_at is not None:
        took = totals.rollout_took
        outcome = "unfinished at the end" if took is None else f"took {show_duration(took)}"
        lines.append(("Rollout", totals.rollout_failure or outcome))
    say()
    print_table(("", ""), lines)


def _row(frame: Frame) -> tuple[object, ...]:
    old = sum(sum(rooms.values()) for version, rooms in frame.rooms.items() if version != frame.version)
    numbers = (frame.demand, frame.waiting, frame.desired, *map(frame.count, GROUPS), old)
    return show_duration(frame.elapsed), *numbers, "; ".join(filter(None, [frame.event, frame.action]))


def simulation_report(frames: Sequence[Frame], totals: Totals) -> dict[str, Any]:
    return {
        "cycles": [
            {
                "seconds": frame.elapsed.total_seconds(),
                "demand": frame.demand,
                "waiting": frame.waiting,
                "desired": frame.desired,
                "rooms": frame.rooms,
                "operation": frame.action or None,
                "version": frame.version,
                "event": frame.event or None,
            }
            for frame in frames
        ],
        "totals": {
            "peakRooms": totals.peak_rooms,
            "roomHours": round(totals.room_hours, 2),
            "idleShare": round(totals.idle_share, 3),
            "mostWaiting": totals.most_waiting,
            "shortSeconds": totals.short_for.total_seconds(),
            "matchesCutShort": totals.matches_ended,
            "rolloutSeconds": None if totals.rollout_took is None else totals.rollout_took.total_seconds(),
            "rolloutFailure": totals.rollout_failure or None,
        },
    }
