"""One installed descheduler or pod-reaper: when it runs, whether it removes pods, and what is not known about it.

A setting that cannot be known could be the one that held the tool back. So the policy then becomes a dry run.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import TypeVar

import pydantic

from podsteward.documents.numbers import as_text
from podsteward.documents.parsing import RawDocument
from podsteward.model.durations import parse_duration, show_duration
from podsteward.model.errors import BadInput
from podsteward.model.meta import Json
from podsteward.model.text import quote
from podsteward.model.windows import parse_zone
from podsteward.rules.reaper.schedule import TICK, Schedule, parse_schedule

T = TypeVar("T")
Path = Sequence[str | int]
Holder = Callable[[str], RawDocument]  # gives the document that sets a key, since Helm's values come from several

_PLACEHOLDER = re.compile(r"\$[{(A-Za-z_]|\{\{")  # of Flux, Kubernetes, a shell or a template
_BEFORE_A_MINUTE = datetime(1999, 12, 31, 23, 59, 59, tzinfo=UTC)


@dataclass
class Installation:
    raw: RawDocument
    name: str
    namespace: str = ""
    schedule: str = Schedule.text
    dry_run: bool = False
    warnings: list[str] = field(default_factory=list)
    document: Json = field(default_factory=dict)  # the policy, without the three settings above

    def warn(self, raw: RawDocument, path: Path, message: str) -> None:
        self.warnings.append(raw.problem(path, message))

    def make_dry_run(self, raw: RawDocument, path: Path, why: str, fix: str = "") -> None:
        self.dry_run = True
        self.warn(raw, path, f"{why}, so the policy is imported as a dry run{f'; {fix}' if fix else ''}")

    def parse(self, raw: RawDocument, path: Path, value: object, parse: Callable[[str], T]) -> T | None:
        """None if the value is unset, or is filled in somewhere else."""
        if value is None or not (text := str(as_text(value)).strip()):
            return None
        if _PLACEHOLDER.search(text):
            self.make_dry_run(raw, path, f"the value of {quote(text)} is held elsewhere", "write it out")
            return None
        try:
            return parse(text)
        except ValueError as error:
            raise BadInput(raw.problem(path, str(error))) from None

    def read_spec(self, kind: str, holder: Holder) -> None:
        """A CronJob's or a Deployment's `spec`. The descheduler's chart has values of the same names."""

        def setting(key: str, parse: Callable[[str], T]) -> T | None:
            return self.parse(holder(key), [key], holder(key).data.get(key), parse)

        if kind in ("CronJob", "Job") and setting("suspend", parse_boolean):
            self.make_dry_run(holder("suspend"), ["suspend"], f"the {kind} is suspended")
        if kind != "CronJob":
            if setting("replicas", _parse_replicas) == 0:
                self.make_dry_run(holder("replicas"), ["replicas"], "no replica runs")
            return
        zone = setting("timeZone", parse_zone)
        if schedule := setting("schedule", parse_schedule):
            self.keep_schedule(holder("schedule"), ["schedule"], schedule, str(zone or ""))

    def keep_schedule(self, raw: RawDocument, path: Path, schedule: Schedule, zone: str = "") -> None:
        """Cycles start on whole minutes. An interval that would be rounded down to one is rounded up."""
        first = schedule.next_after(_BEFORE_A_MINUTE)
        interval = schedule.next_after(first) - first if schedule.cron else schedule.every
        has_zone = "TZ=" in schedule.text
        self.schedule = f"CRON_TZ={zone} {schedule.text}" if zone and schedule.cron and not has_zone else schedule.text
        if interval < TICK:
            self.schedule = self.schedule if schedule.cron else Schedule.text
            self.warn(raw, path, f"it runs every {show_duration(interval)}, and the policy at most once a minute")
        elif not schedule.cron and interval % TICK:
            self.schedule = f"@every {show_duration(interval + -interval % TICK)}"
            self.warn(raw, path, f"cycles start on whole minutes, so {schedule.text} becomes {self.schedule}")


def parse_interval(text: str) -> Schedule:
    return Schedule(f"@every {text}", parse_duration(text))


def parse_boolean(text: str) -> bool:
    """As Helm and kubectl read YAML, where yes and on are true."""
    try:
        return pydantic.TypeAdapter(bool).validate_python(text)
    except pydantic.ValidationError:
        raise ValueError(f"{quote(text)} is neither true nor false; write one of those") from None


def _parse_replicas(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,9}(\.0*)?", text):
        raise ValueError(f"{quote(text)} is not a number of replicas; write one such as 1")
    return int(float(text))
