"""The switch that stops all removal, queued operations too, without a deploy."""

from podsteward.model.durations import show_time
from podsteward.model.meta import Data, Time
from podsteward.model.text import clip
from podsteward.runtime import clock
from podsteward.runtime.bootstrap import Stack
from podsteward.store.records import Records


class Pause(Data, frozen=True):
    since: Time | None = None
    note: str = ""


def _switch(stack: Stack) -> Records[Pause]:
    return Records(stack.table, "control", Pause)


def pause(stack: Stack, note: str = "") -> None:
    _switch(stack).put("pause", Pause(clock.now(), clip(note, 200)))


def resume(stack: Stack) -> None:
    _switch(stack).put("pause", Pause())


def why_paused(stack: Stack) -> str | None:
    stored = _switch(stack).get("pause")
    if not stored or not stored.value.since:
        return None
    note = f" ({stored.value.note})" if stored.value.note else ""
    return f"all removal is paused since {show_time(stored.value.since)}{note}; `podsteward resume` goes on"
