"""PROTECTIONS, GUARDS and TIME_WINDOWS: one-line forms of a ReaperPolicy's blocks."""

import re
from typing import Any

from podsteward.documents.parsing import RawDocument
from podsteward.documents.policy_blocks import GuardsBlock, WindowsBlock
from podsteward.documents.reaper.protections import ProtectionsBlock
from podsteward.documents.schema import S, validate
from podsteward.model.errors import BadInput
from podsteward.model.text import camel_case, quote, split_list, suggest
from podsteward.rules.reaper.protections import PROTECTIONS


def parse_protections(text: str) -> ProtectionsBlock:
    return _validated(ProtectionsBlock, protections_block(text))


def parse_guards(text: str) -> GuardsBlock:
    return _validated(GuardsBlock, guards_block(text))


def parse_time_windows(text: str) -> WindowsBlock:
    return _validated(WindowsBlock, windows_block(text))


def protections_block(text: str) -> dict[str, Any]:
    """`no-owner,local-storage,min-replicas=2`."""
    always = {check.code: check.always for check in PROTECTIONS}
    block: dict[str, Any] = {}
    for code, value in _entries(text):
        if code not in always:
            raise ValueError(f"{quote(code)} is not a protection; {suggest(code, always)}")
        if not always[code]:
            block[camel_case(code)] = value
    return block


def guards_block(text: str) -> dict[str, Any]:
    """`workload,loop,caps.per-node=2`."""
    block: dict[str, dict[str, Any]] = {}
    for path, value in _entries(text):
        guard, dot, setting = path.partition(".")
        if guard == "windows":
            raise ValueError("time windows have their own variable; set TIME_WINDOWS")
        block.setdefault(camel_case(guard), {})[camel_case(setting) if dot else "enabled"] = value
    return block


def windows_block(text: str) -> dict[str, Any]:
    """`Mon-Fri 09:00-17:00; not 2026-12-24..2027-01-02; TZ=Europe/Berlin`."""
    block: dict[str, Any] = {}
    for entry in re.sub(r"\s*,\s*", ",", text).split(";"):
        words, window = entry.split(), {}
        side = "deny" if words[:1] == ["not"] else "allow"
        for word in words[side == "deny" :]:
            if word.startswith("TZ="):
                if block.setdefault("timeZone", word[3:]) != word[3:]:
                    raise ValueError(f"{quote(text)} names two time zones; all windows share one")
                continue
            key = "hours" if ":" in word else "dates" if word[0].isdigit() else "days"
            if key in window:
                raise ValueError(
                    f"{quote(entry.strip())} gives {key} twice; put ; between windows, and TZ= before a zone"
                )
            window[key] = word
        if window or side == "deny":
            block.setdefault(side, []).append(window)
    if not block.keys() & {"allow", "deny"}:
        raise ValueError(f"{quote(text)} has no window; write one such as Mon-Fri 09:00-17:00")
    return block


def _entries(text: str) -> list[tuple[str, str | bool]]:
    parts = [entry.partition("=") for entry in split_list(text)]
    entries = [(_dashed(name), value.strip() if equals else True) for name, equals, value in parts]
    if len(dict(entries)) < len(entries):
        raise ValueError(f"{quote(text)} names something twice; keep one")
    return entries


def _dashed(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|_", "-", name.strip()).lower().replace("daemon-set", "daemonset")


def _validated(schema: type[S], block: dict[str, Any]) -> S:
    try:
        return validate(schema, RawDocument("", block))
    except BadInput as error:
        raise ValueError("; ".join(error.problems)) from None
