"""The events that the cycles accept."""

from pydantic import StrictBool

from podsteward.config.schema import Schema


class CycleEvent(Schema):
    scheduled_time: str | None = None  # set by EventBridge; an event without it was sent by hand
    dry_run: StrictBool = False  # can turn a dry run on, never off
