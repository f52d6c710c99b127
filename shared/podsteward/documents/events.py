"""The events that the functions accept from a schedule, the Lambda console or the command line."""

from datetime import timedelta
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import StrictBool

from podsteward.documents.schema import Name, Schema, Text, from_text
from podsteward.model.durations import parse_duration
from podsteward.model.text import quote


class CycleEvent(Schema):
    scheduled_time: str | None = None  # set by EventBridge; an event without it was sent by hand
    dry_run: StrictBool = False  # can turn a dry run on, never off


def parse_pod_key(text: str) -> tuple[str, str]:
    parts = text.split("/")
    if len(parts) != 2 or not all(part and part.replace("-", "").replace(".", "").isalnum() for part in parts):
        raise ValueError(f"{quote(text)} does not name a pod; write NAMESPACE/POD")
    return parts[0], parts[1]


def parse_pause(text: str) -> timedelta:
    if (span := parse_duration(text)) < timedelta(seconds=1):
        raise ValueError(f"{quote(text)} would end the pause at once; write a duration such as 2h")
    return span


class Resume(Schema):
    """`true` ends a pause. `policy` ends its pause or overrules its mass match, and `owner` the loop guard."""

    policy: Text | None = None
    owner: Text | None = None
    mass_match: StrictBool | None = None

    @pydantic.model_validator(mode="before")
    @classmethod
    def _from_switch(cls, data: Any) -> Any:
        if data is False:
            raise ValueError('must be true, or name a policy or an owner; {"pause": true} pauses')
        return {} if data is True else data

    @pydantic.model_validator(mode="after")
    def _names_its_policy(self) -> Self:
        if self.mass_match and not self.policy:
            raise ValueError("massMatch needs a policy; name it")
        return self


class ReaperEvent(CycleEvent):
    policy: Text | None = None
    explain: Annotated[tuple[str, str] | None, from_text(parse_pod_key)] = None
    preview: Annotated[list[Any], pydantic.Field(min_length=1)] | None = None
    pause: Literal[True] | None = None
    note: str = ""
    span: Annotated[timedelta | None, from_text(parse_pause)] = pydantic.Field(None, alias="for")
    resume: Resume | None = None

    @pydantic.model_validator(mode="after")
    def _asks_one_thing(self) -> Self:
        asked = [key for key in ("explain", "preview", "pause", "resume") if getattr(self, key)]
        asked += ["policy"] if self.resume and self.policy else []
        asked += ["dryRun"] if (self.pause or self.resume) and self.dry_run else []
        if len(asked) > 1:
            raise ValueError(f"{' and '.join(asked)} do not go together; send one of them")
        if (self.note or self.span) and not self.pause:
            raise ValueError(f'{"note" if self.note else "for"} goes with a pause; add "pause": true')
        return self


class HealthEvent(CycleEvent):
    scheduler: Name | None = None
    converge: StrictBool = False  # keep cycling, as a scheduled invocation does; an allocation sends this
    list_rooms: StrictBool = False
    apply: Any = None  # a scheduler document, or its text


class UpkeepEvent(Schema):
    scheduler: Name
    namespace: Name
    deleted: StrictBool = False


class ForwarderEvent(Schema):
    scheduler: Name
    resync: StrictBool = False  # also send each room's status, and every call that was refused
