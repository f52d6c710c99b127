"""A stack's status, for people. What needs attention comes last, where the eye is."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from podsteward.cli.output import print_table, say
from podsteward.model.durations import parse_time, show_duration
from podsteward.runtime import clock

Json = Mapping[str, Any]
_VERDICTS = ("remove", "held", "protected", "spared")


def show_status(report: Json) -> None:
    mode = "a dry run, so no pod is made or removed" if report["dryRun"] else "paused" if report["paused"] else "live"
    say(f"Stack {report['stack']} on the cluster {report['cluster']}: {mode}.")
    if paused := report["paused"]:
        say(f"{paused[0].upper()}{paused[1:]}.")
    _section(("CONTROLLER", "LAST CYCLE", "RESULT"), map(_cycle, report["cycles"]))
    _section(("POLICY", "LAST RUN", *map(str.upper, _VERDICTS), "STATUS"), map(_policy, report["policies"]))
    _section(
        ("SCHEDULER", "VERSION", "PHASE", "READY", "IN USE", "DESIRED", "STATUS"), map(_scheduler, report["schedulers"])
    )
    _section(("IN FLIGHT", "OPERATION"), ((one["slot"], one["id"]) for one in report["operations"]))
    _section(("NEEDS ATTENTION", "WHAT", "WHY"), ((n["subject"], n["code"], n["message"]) for n in report["attention"]))
    if not report["attention"]:
        say()
        say("Nothing needs attention.")


def _section(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    if filled := [["-" if cell is None else cell for cell in row] for row in rows]:
        say()
        print_table(headers, filled)


def _cycle(cycle: Json) -> tuple[object, ...]:
    result = "failed" if cycle["error"] else f"took {cycle['seconds']:.1f}s" if cycle["at"] else None
    return cycle["controller"], _ago(cycle["at"]), result


def _policy(policy: Json) -> tuple[object, ...]:
    return policy["name"], _ago(policy["at"]), *map(policy["counts"].get, _VERDICTS), policy["status"]


def _scheduler(one: Json) -> tuple[object, ...]:
    ready, in_use = one["rooms"].get("ready"), one["rooms"].get("in-use")
    return one["name"], one["version"], one["phase"], ready, in_use, one["desired"], one["summary"]


def _ago(time: str | None) -> str:
    return f"{show_duration(clock.now().replace(microsecond=0) - parse_time(time))} ago" if time else "never"
