"""Rooms and rollouts, for people."""

from collections.abc import Mapping, Sequence
from typing import Any

from podsteward.admin.rollout import Progress
from podsteward.cli.output import print_table, say, warn
from podsteward.model.durations import parse_time, show_duration
from podsteward.runtime import clock

BAR_WIDTH = 20


def show_rooms(reports: Sequence[Mapping[str, Any]], rooms: Sequence[Mapping[str, Any]]) -> None:
    if rooms:
        print_table(("ROOM", "VERSION", "STATUS", "MATCHES", "AGE", "NODE", "NOTE"), map(_row, rooms))
        say()
    elif not any("error" in report for report in reports):
        say("No rooms found.")
    for report in reports:
        if "error" not in report:
            say(f"{report['name']} {report['version']}, {report['phase']}: {report['summary']}")
            for line in (*report["trouble"], *report["warnings"]):
                warn(f"{report['name']}: {line}")


def _row(room: Mapping[str, Any]) -> tuple[object, ...]:
    age = show_duration(clock.now().replace(microsecond=0) - parse_time(room["createdAt"]))
    note = "; ".join(filter(None, ["validation room" if room["validation"] else "", room["reason"]]))
    return room["name"], room["version"], room["status"], room["runningMatches"], age, room["node"] or "-", note


def progress_line(progress: Progress) -> str:
    total = max(progress.desired, progress.updated + progress.old)
    filled = BAR_WIDTH * progress.updated // total if total else 0
    bar = "#" * filled + "." * (BAR_WIDTH - filled)
    return f"[{bar}] {progress.updated} updated, {progress.old} old | {progress.message}"
