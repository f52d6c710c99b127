"""When a policy is due. EventBridge invokes the reaper every minute, and each policy has its own schedule."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo

from cronsim import CronSim, CronSimError

from podsteward.model.durations import parse_duration
from podsteward.model.text import quote
from podsteward.model.windows import parse_zone

TICK = timedelta(minutes=1)
CATCH_UP = timedelta(minutes=65)  # a cron time that was missed for longer, in an outage, is dropped
_SHORTHANDS = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}


@dataclass(frozen=True)
class Schedule:
    text: str = "@every 1m"
    every: timedelta = TICK
    cron: str = ""
    zone: tzinfo = UTC

    def is_due(self, tick: datetime, last_run: datetime | None, first_seen: datetime) -> bool:
        if self.cron:
            return self.next_after(max(last_run or first_seen - TICK, tick - CATCH_UP)) <= tick
        # Ticks arrive a little early or late. Allow half a tick, so that `@every 5m` does not become every 6m.
        return last_run is None or (tick > last_run and tick - last_run >= self.every - TICK / 2)

    def next_after(self, moment: datetime) -> datetime:
        if not self.cron:
            return moment + self.every
        times = (time.astimezone(UTC) for time in CronSim(self.cron, moment.astimezone(self.zone)))
        # Within a repeated hour, cronsim starts from the wall clock and may answer with the past.
        return next((time for time in times if time > moment), datetime.max.replace(tzinfo=UTC))


def parse_schedule(text: str) -> Schedule:
    """`@every 5m`, `@hourly`, or cron with five fields or seconds first; `CRON_TZ=Zone` may lead."""
    text = " ".join(text.split())
    zoned = re.fullmatch(r"(?:CRON_)?TZ=(\S+) (.+)", text)
    zone, body = (parse_zone(zoned[1]), zoned[2]) if zoned else (UTC, text)
    if body.startswith("@every "):
        return Schedule(text, every=parse_duration(body.removeprefix("@every ")))
    cron = _SHORTHANDS.get(body, body).replace("?", "*")
    try:
        CronSim(cron, datetime(2000, 1, 1, tzinfo=UTC))
    except (CronSimError, ValueError) as error:
        forms = "write @every 5m, @hourly, or cron such as */5 * * * *"
        raise ValueError(f"{quote(text)} is not a schedule ({str(error).lower()}); {forms}") from None
    return Schedule(text, cron=cron, zone=zone)
