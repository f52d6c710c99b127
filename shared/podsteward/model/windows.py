"""Time windows: weekdays, hours and dates by the wall clock of a time zone, for guards and autoscaling schedules."""

import re
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from podsteward.model.text import quote, split_list

DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
MINUTES_A_DAY = 24 * 60
LOOK_AHEAD_DAYS = 370


@dataclass(frozen=True)
class Window:
    days: frozenset[int] = frozenset(range(7))
    hours: tuple[int, int] = (0, MINUTES_A_DAY)  # minutes of the day, the end excluded
    dates: tuple[tuple[date, date], ...] = ()  # both ends included; none means every date

    def covers(self, local: datetime) -> bool:
        (start, end), minute = self.hours, local.hour * 60 + local.minute
        if start < end:
            return start <= minute < end and self._opens_on(local.date())
        # A window across midnight belongs to the day on which it opens.
        if minute >= start:
            return self._opens_on(local.date())
        return minute < end and self._opens_on(local.date() - timedelta(1))

    def _opens_on(self, day: date) -> bool:
        return day.weekday() in self.days and (not self.dates or any(a <= day <= b for a, b in self.dates))


@dataclass(frozen=True)
class Windows:
    zone: tzinfo = UTC
    allow: tuple[Window, ...] = ()  # none means always
    deny: tuple[Window, ...] = ()

    def is_open(self, now: datetime) -> bool:
        local = now.astimezone(self.zone)
        allowed = not self.allow or any(window.covers(local) for window in self.allow)
        return allowed and not any(window.covers(local) for window in self.deny)

    def next_opening(self, now: datetime) -> datetime | None:
        """The next time that removal is allowed. It tries each window's edges, and each hour for clock changes."""
        edges = {minute % MINUTES_A_DAY for window in self.allow + self.deny for minute in window.hours}
        minutes = sorted(edges | set(range(0, MINUTES_A_DAY, 60)))
        midnight = now.astimezone(self.zone).replace(hour=0, minute=0, second=0, microsecond=0)
        for day in range(LOOK_AHEAD_DAYS):
            walls = (midnight + timedelta(days=day, minutes=minute) for minute in minutes)
            moments = sorted({wall.replace(fold=fold).astimezone(UTC) for wall in walls for fold in (0, 1)})
            if opening := next((moment for moment in moments if moment > now and self.is_open(moment)), None):
                return opening
        return None

    def block_reason(self, now: datetime) -> str | None:
        if self.is_open(now):
            return None
        then = "none opens within a year"
        if opening := self.next_opening(now):
            then = f"the next opens {opening.astimezone(self.zone):%a %Y-%m-%d %H:%M}"
        return f"{now.astimezone(self.zone):%a %H:%M} in {self.zone} is outside the policy's time windows; {then}"


def parse_zone(name: str) -> tzinfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError(f"{quote(name)} is not a time zone; write an IANA name such as Europe/Berlin") from None


def parse_days(text: str) -> frozenset[int]:
    """`Mon-Fri`, `Sat,Sun` or `Fri-Mon`."""
    days: set[int] = set()
    for span in split_list(text):
        first, dash, last = span.partition("-")
        start, end = _day(first), _day(last if dash else first)
        days |= {(start + step) % 7 for step in range((end - start) % 7 + 1)}
    return frozenset(days)


def _day(word: str) -> int:
    for number, name in enumerate(DAYS):
        if len(word.strip()) >= 3 and name.startswith(word.strip().lower()):
            return number
    raise ValueError(f"{quote(word)} is not a weekday; write it like Mon-Fri or Sat,Sun")


def parse_hours(text: str) -> tuple[int, int]:
    parts = re.fullmatch(r"([0-9]{1,2}):([0-5][0-9])\s*-\s*([0-9]{1,2}):([0-5][0-9])", text)
    start, end = (int(parts[1]) * 60 + int(parts[2]), int(parts[3]) * 60 + int(parts[4])) if parts else (0, 0)
    if start == end or start >= MINUTES_A_DAY or end > MINUTES_A_DAY:
        raise ValueError(f"{quote(text)} is not a span of hours; write it like 09:00-17:00 or 22:00-06:00")
    return start, end


def parse_dates(text: str) -> tuple[tuple[date, date], ...]:
    """`2026-12-24`, `2026-12-24..2027-01-02`, or several with commas."""
    spans = []
    for span in split_list(text):
        first, dots, last = span.partition("..")
        try:
            spans.append((date.fromisoformat(first.strip()), date.fromisoformat((last if dots else first).strip())))
        except ValueError:
            raise ValueError(f"{quote(span)} is not a date; write 2026-12-24 or 2026-12-24..2027-01-02") from None
        if spans[-1][0] > spans[-1][1]:
            raise ValueError(f"{quote(span)} ends before it starts; swap the dates")
    return tuple(spans)
